//! Copies between a CUDA device and the host, or another CUDA device.

use foldspar_core::{Access, View};
use foldspar_cuda::{Stream, copy as queue, pinned};

use super::{gpu_of, pinned_like};
use crate::compile::trace;
use crate::device::transfer::{self, arranged, blank};
use crate::{Device, Result, Tensor, autograd};

/// Whether this module copies from one of these different devices to the other.
pub(crate) fn links(from: Device, to: Device) -> bool {
    matches!((from, to), (Device::Cuda(_), Device::Cuda(_) | Device::Cpu) | (Device::Cpu, Device::Cuda(_)))
}

/// A copy of `tensor` on the [linked](links) device `to`, which does not block. One on the CPU is pinned.
pub(crate) fn moved(tensor: &Tensor, to: Device) -> Result<Tensor> {
    let copy = if to.is_cpu() { pinned_like(tensor.raw())? } else { blank(tensor.raw(), to)? };
    // SAFETY: the copy is new, and has the tensor's shape and type.
    unsafe { run(tensor.raw(), copy.raw(), true)? };
    Ok(copy)
}

/// Copies `source` straight into the memory of `target`. False if that takes more than a copy, or new memory.
pub(crate) fn overwrite(target: &mut Tensor, source: &Tensor, non_blocking: bool) -> Result<bool> {
    let is_plain = links(source.device(), target.device())
        && (source.shape(), source.dtype()) == (target.shape(), target.dtype())
        && !(source.is_conj() || trace::is_tracing() || autograd::is_recorded(&[target, source]))
        && target.is_writable("")?;
    if is_plain {
        target.data.storage.forget_packed();
        // SAFETY: they have one shape and type, and the target may be written in place.
        unsafe { run(source.raw(), target.raw(), non_blocking)? };
    }
    Ok(is_plain)
}

/// Copies `from` to `to`, on a [linked](links) device. With `non_blocking` it may return once the copy is queued.
///
/// # Safety
/// That of [`transfer::run`].
pub(crate) unsafe fn run(from: View<'_>, to: View<'_>, non_blocking: bool) -> Result<()> {
    if to.bytes() == 0 {
        return Ok(());
    }
    // SAFETY: the caller's promise. Each stop on the way is new, and has that shape and type too.
    unsafe {
        if !to.layout.is_dense() {
            let stop = blank(to, to.device())?;
            run(from, stop.raw(), non_blocking)?;
            return to.storage.memory().wait().and_then(|()| transfer::copy(stop.raw(), to));
        }
        if from.device().is_cpu() && !(is_watched(from) && from.lies_like(to)) {
            from.storage.memory().wait()?;
            if non_blocking && !pinned::holds(from.first().addr()) {
                let stop = pinned_like(to)?;
                return transfer::copy(from, stop.raw()).and_then(|()| alike(stop.raw(), to, true));
            }
        }
        if to.device().is_cpu() && !is_watched(to) {
            to.storage.memory().wait()?;
        }
        arranged(from, to.layout, |from| alike(from, to, non_blocking))
    }
}

/// Whether every use of this host memory waits for the copies that are queued on it. An outsider's use would not.
fn is_watched(host: View<'_>) -> bool {
    host.storage.access() == Access::Private && pinned::holds(host.first().addr())
}

/// # Safety
/// That of [`run`], and the views lie alike with no gaps.
unsafe fn alike(from: View<'_>, to: View<'_>, non_blocking: bool) -> Result<()> {
    let (stream, host) = match (stream_of(from)?, stream_of(to)?) {
        // SAFETY: the caller's promise. Every owner of device memory waits for its jobs before it lets go.
        (Some(source), Some(target)) => return unsafe { queue::between(&source, &target, from, to) },
        (Some(stream), None) => (stream, to),
        (None, stream) => (stream.expect("one end is a CUDA device"), from),
    };
    // SAFETY: the same holds for watched host memory, and any other is waited for here.
    let copied = unsafe { queue::with_host(&stream, from, to)? };
    if non_blocking && is_watched(host) { Ok(()) } else { copied.wait() }
}

fn stream_of(view: View<'_>) -> Result<Option<Stream>> {
    Ok(gpu_of(view.device())?.map(|gpu| gpu.current_stream()))
}
