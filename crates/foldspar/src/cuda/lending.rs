//! Keeps streams in order when memory passes to or from another library or process.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use foldspar_core::memory::Memory;
use foldspar_cuda::{Event, copy::span, order, pinned};

use super::{Stream, gpu, gpu_of, with_stream};
use crate::threads::lock;
use crate::{Device, Error, Result, Tensor};

/// Counts what the current stream holds as a write to `tensor`, if that has CUDA memory. The result follows every
/// use of it so far.
pub(crate) fn claim(tensor: &Tensor) -> Result<Option<Event>> {
    let gpu = gpu_of(tensor.device())?.filter(|_| tensor.numel() > 0);
    gpu.map(|gpu| order::claim(&gpu.current_stream(), span(tensor.raw()))).transpose()
}

/// Waits until no stream uses `tensor`.
#[cfg(target_os = "linux")]
pub(crate) fn settle(tensor: &Tensor) -> Result<()> {
    tensor.data.storage.memory().wait()?;
    claim(tensor)?.map_or(Ok(()), |event| event.wait())
}

/// Readies `tensor` for a library that will first use it on `stream`, or else on the default one.
pub(crate) fn lend(tensor: &Tensor, stream: Option<&Stream>) -> Result<()> {
    let address = tensor.data.storage.memory().as_ptr().addr();
    if let Some(other) = stream.map(Stream::device).filter(|&other| other != tensor.device()) {
        return Err(Error::device(
            "",
            format!("got a stream of {other}; the tensor is on {}", tensor.device()),
        ));
    }
    let Some(gpu) = gpu_of(tensor.device())? else {
        pinned::lend(address);
        return Ok(());
    };
    gpu.lend(address);
    let stream = stream.map_or_else(|| gpu.default_stream(), |stream| stream.0.clone());
    claim(tensor)?.map_or(Ok(()), |ready| stream.wait_event(&ready))
}

/// Waits for foldspar's copies of borrowed `addresses` on `device`, which their owner knows nothing of.
pub(crate) fn before_return(device: Device, addresses: Range<usize>) {
    if matches!(device, Device::Cuda(_)) {
        // If the wait fails, so have the copies.
        let _ = order::wait(addresses);
    }
}

/// The blocks that another library's tensors are in, by their addresses.
static BLOCKS: Mutex<BTreeMap<usize, Memory>> = Mutex::new(BTreeMap::new());

/// The address of `size` bytes for a library that takes its memory from foldspar, and will use them on `stream`.
pub fn allocate(size: usize, stream: &Stream) -> Result<usize> {
    let memory = with_stream(stream, || Memory::allocate(stream.device(), size.max(1)))?;
    let address = memory.as_ptr().addr();
    if let Some(gpu) = gpu_of(stream.device())? {
        gpu.record_stream(address, &stream.0);
    }
    lock(&BLOCKS).insert(address, memory);
    Ok(address)
}

/// Takes back what [`allocate`] gave. Work on the block's own stream may still use it.
pub fn free(address: usize) {
    let block = lock(&BLOCKS).remove(&address);
    drop(block);
}

/// [`Tensor::record_stream`] for what [`allocate`] gave. Any other address is left alone.
///
/// # Safety
/// `handle` is a stream of the device that `address` is on, until that memory is freed.
pub unsafe fn record_stream(address: usize, handle: usize) {
    let device = lock(&BLOCKS).get(&address).map(Memory::device);
    if let Some(Device::Cuda(index)) = device
        && let Ok(gpu) = gpu(index)
    {
        // SAFETY: the caller's promise.
        gpu.record_stream(address, &unsafe { gpu.stream(handle) });
    }
}
