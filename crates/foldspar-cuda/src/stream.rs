//! Streams, events, and each thread's current streams.

use std::cell::RefCell;
use std::sync::Arc;

use foldspar_core::Result;

use crate::{Gpu, RawEvent, RawStream, driver, lock};

/// A point in a stream's work.
#[derive(Clone, Debug)]
pub struct Event(Arc<OwnedEvent>);

#[derive(Debug)]
struct OwnedEvent(RawEvent);

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // SAFETY: this was its only owner.
        unsafe { driver().destroy(self.0) }
    }
}

impl Event {
    pub(crate) fn record(stream: RawStream) -> Result<Event> {
        Ok(Event(Arc::new(OwnedEvent(driver().record(stream)?))))
    }

    /// Whether the work before it has ended.
    pub fn is_done(&self) -> Result<bool> {
        driver().is_done(self.0.0)
    }

    /// Waits until it has.
    pub fn wait(&self) -> Result<()> {
        driver().wait(self.0.0)
    }

    pub(crate) fn hold(&self, stream: RawStream) -> Result<()> {
        driver().hold(stream, self.0.0)
    }
}

/// A queue of work on one device.
#[derive(Clone)]
pub struct Stream {
    pub(crate) gpu: &'static Gpu,
    pub(crate) raw: RawStream,
    _lease: Option<Arc<Lease>>,
}

/// Makes a stream of ours spare again.
struct Lease(&'static Gpu, RawStream);

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.0.spare_streams).push(self.1);
    }
}

thread_local! {
    /// The streams of this thread's scopes, innermost last.
    static CURRENT: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) };
}

impl Gpu {
    /// A stream that nothing else is using.
    pub fn new_stream(&'static self) -> Result<Stream> {
        let spare = lock(&self.spare_streams).pop();
        let raw = spare.map_or_else(|| driver().create_stream(self.index), Ok)?;
        Ok(Stream { gpu: self, raw, _lease: Some(Arc::new(Lease(self, raw))) })
    }

    /// The stream with this handle. 0 and 1 are the default one.
    ///
    /// # Safety
    /// It is a stream of this device while the result, its clones, and the blocks that they are recorded on live.
    pub unsafe fn stream(&'static self, handle: usize) -> Stream {
        let raw = RawStream { device: self.index, handle: handle.max(RawStream::LEGACY) };
        Stream { gpu: self, raw, _lease: None }
    }

    /// The stream that takes work by default.
    pub fn default_stream(&'static self) -> Stream {
        // SAFETY: it always exists.
        unsafe { self.stream(RawStream::LEGACY) }
    }

    /// The stream that takes this thread's work.
    pub fn current_stream(&'static self) -> Stream {
        let innermost = |scopes: &RefCell<Vec<Stream>>| {
            scopes.borrow().iter().rfind(|stream| stream.raw.device == self.index).cloned()
        };
        CURRENT.try_with(innermost).ok().flatten().unwrap_or_else(|| self.default_stream())
    }
}

impl Stream {
    /// Its device and handle.
    pub fn raw(&self) -> RawStream {
        self.raw
    }

    /// The point after all the work that it holds now.
    pub fn record(&self) -> Result<Event> {
        Event::record(self.raw)
    }

    /// Holds its later work back until `event`.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        event.hold(self.raw)
    }

    /// Makes it this thread's current stream on its device, until [`Stream::leave`].
    pub fn enter(&self) {
        let _ = CURRENT.try_with(|scopes| scopes.borrow_mut().push(self.clone()));
    }

    /// Ends this thread's latest [`Stream::enter`] of this stream.
    pub fn leave(&self) {
        let _ = CURRENT.try_with(|scopes| {
            let mut scopes = scopes.borrow_mut();
            scopes.iter().rposition(|stream| stream.raw == self.raw).map(|at| scopes.remove(at))
        });
    }
}
