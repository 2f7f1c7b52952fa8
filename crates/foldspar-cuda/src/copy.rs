//! Queues copies. Each waits for the earlier jobs on its bytes, whatever their stream.
//!
//! # Safety
//! For every function here: the views are not empty and lie within their storages, and `to` neither overlaps itself
//! nor `from`. Their memory is not given back to its owner before [`order::wait`] for it would return.
#![allow(clippy::missing_safety_doc)]

use std::ops::Range;

use foldspar_core::{Result, View};

use crate::order::{self, Uses};
use crate::{Event, RawStream, Stream, Walk, driver, pinned};

/// The size of each of the two pinned buffers that a copy between strangers takes turns in.
const STAGE: usize = 8 << 20;

/// The addresses from the lowest element of `view`, which is not empty, to its highest.
pub fn span(view: View<'_>) -> Range<usize> {
    let (low, high) = view.layout.reach().expect("a view lies within its storage");
    let at =
        |index: isize| view.first().addr().wrapping_add_signed(index * view.dtype.element_size() as isize);
    at(low)..at(high + 1)
}

unsafe fn run(stream: RawStream, reads: Range<usize>, to: usize) -> Result<Event> {
    let uses = Uses { reads: reads.clone(), writes: to..to + reads.len() };
    // SAFETY: the caller's promise.
    order::submit(stream, uses, || unsafe { driver().copy(stream, reads, to) })
}

/// Copies between the host and the device of `stream`. The views lie alike, with no gaps.
pub unsafe fn with_host(stream: &Stream, from: View<'_>, to: View<'_>) -> Result<Event> {
    // SAFETY: the caller's promise.
    unsafe { run(stream.raw, span(from), span(to).start) }
}

/// Copies between any two layouts of one shape on the device of `stream`.
pub unsafe fn within(stream: &Stream, from: View<'_>, to: View<'_>) -> Result<Event> {
    let (walk, uses) = (Walk::new(from, to), Uses { reads: span(from), writes: span(to) });
    // SAFETY: the caller's promise.
    unsafe {
        if walk.is_run() {
            return run(stream.raw, uses.reads, walk.to);
        }
        order::submit(stream.raw, uses, || driver().walk(stream.raw, &walk))
    }
}

/// Sets every byte of `to`, which has no gaps.
pub unsafe fn fill(stream: &Stream, to: View<'_>, byte: u8) -> Result<Event> {
    // SAFETY: the caller's promise.
    order::submit(stream.raw, Uses::writing(span(to)), || unsafe {
        driver().fill(stream.raw, span(to), byte)
    })
}

/// Copies from the device of `source` to that of `target`. The views lie alike, with no gaps. The copy comes after
/// what both streams hold, and before what they get later.
pub unsafe fn between(source: &Stream, target: &Stream, from: View<'_>, to: View<'_>) -> Result<()> {
    let (there, here) = (source.raw.device, target.raw.device);
    let (reads, writes) = (span(from), span(to));
    if !source.gpu.peers.contains(&here) || driver().reach(here, there).is_err() {
        // SAFETY: the caller's promise.
        return unsafe { staged(source, target, reads, writes.start) };
    }
    target.wait_event(&source.record()?)?;
    let uses = Uses { reads: reads.clone(), writes: writes.clone() };
    // SAFETY: the caller's promise.
    let copy = || unsafe { driver().copy_peer(target.raw, there, reads, writes.start) };
    source.wait_event(&order::submit(target.raw, uses, copy)?)
}

/// One device fills a pinned buffer while the other empties the one before.
unsafe fn staged(source: &Stream, target: &Stream, from: Range<usize>, to: usize) -> Result<()> {
    let buffers = pinned::allocate(source.gpu, from.len().min(2 * STAGE))?;
    for offset in (0..from.len()).step_by(STAGE) {
        let (stop, size) = (buffers.as_ptr().addr() + offset % (2 * STAGE), STAGE.min(from.len() - offset));
        // SAFETY: the caller's promise, and the buffers are not reused before their jobs end.
        unsafe {
            run(source.raw, from.start + offset..from.start + offset + size, stop)?;
            run(target.raw, stop..stop + size, to + offset)?;
        }
    }
    Ok(())
}
