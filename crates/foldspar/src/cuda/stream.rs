//! Streams and events.

use std::ffi::c_void;
use std::{fmt, ptr};

use super::gpu;
use crate::ops::named;
use crate::{Device, Result};

/// A queue of copies on one device. Those of different streams can overlap.
///
/// foldspar orders its own copies of the same memory across streams. Events are for the rest: other libraries' work,
/// and the host.
#[derive(Clone)]
pub struct Stream(pub(crate) foldspar_cuda::Stream);

/// A point in the work of a [`Stream`].
#[derive(Clone, Debug)]
pub struct Event(foldspar_cuda::Event);

impl Stream {
    /// A stream on device `index` that does not wait for the default one.
    pub fn new(index: usize) -> Result<Stream> {
        named("Stream", || gpu(index)?.new_stream().map(Stream))
    }

    /// Another library's `cudaStream_t` on device `index`. Null is the default stream.
    ///
    /// # Safety
    /// It must be a stream of that device's primary context for as long as this value, its clones, or the tensors
    /// that it is [recorded](crate::Tensor::record_stream) on exist. `cudaStreamPerThread` names a stream for each
    /// thread, so [`with_stream`] must not be given it.
    pub unsafe fn from_raw(index: usize, handle: *mut c_void) -> Result<Stream> {
        // SAFETY: the caller's promise.
        named("Stream", || Ok(Stream(unsafe { gpu(index)?.stream(handle.expose_provenance()) })))
    }

    /// The `cudaStream_t`. That of the default stream is `cudaStreamLegacy`, which is 1.
    pub fn as_raw(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.0.raw().handle)
    }

    /// Where its work runs.
    pub fn device(&self) -> Device {
        Device::Cuda(self.0.raw().device)
    }

    /// The point after all the work that it holds now.
    pub fn record_event(&self) -> Result<Event> {
        named("record_event", || self.0.record().map(Event))
    }

    /// Holds its later work back until `event`. The host does not wait.
    pub fn wait_event(&self, event: &Event) -> Result<()> {
        named("wait_event", || self.0.wait_event(&event.0))
    }

    /// Waits until it has done all that it holds.
    pub fn synchronize(&self) -> Result<()> {
        named("synchronize", || self.0.record()?.wait())
    }
}

impl Event {
    /// Whether the work before it has ended.
    pub fn query(&self) -> Result<bool> {
        named("query", || self.0.is_done())
    }

    /// Waits until it has.
    pub fn synchronize(&self) -> Result<()> {
        named("synchronize", || self.0.wait())
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Stream) -> bool {
        self.0.raw() == other.0.raw()
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:p} on {})", self.as_raw(), self.device())
    }
}

/// The stream that takes this thread's work on device `index`: that of [`with_stream`], or else the default one,
/// which is PyTorch's too.
pub fn current_stream(index: usize) -> Result<Stream> {
    named("current_stream", || Ok(Stream(gpu(index)?.current_stream())))
}

/// Runs `f` with `stream` taking this thread's work on its device. Scopes nest.
pub fn with_stream<T>(stream: &Stream, f: impl FnOnce() -> T) -> T {
    struct Leave<'a>(&'a Stream);

    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            leave(self.0);
        }
    }

    enter(stream);
    let _leave = Leave(stream);
    f()
}

/// The start of [`with_stream`], for a language whose scopes are not closures.
pub fn enter(stream: &Stream) {
    stream.0.enter();
}

/// Its end.
pub fn leave(stream: &Stream) {
    stream.0.leave();
}
