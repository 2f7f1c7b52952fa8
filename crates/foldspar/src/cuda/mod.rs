//! The memory of NVIDIA GPUs. Tensors are made, viewed and copied on a [`Device::Cuda`], but not computed on.
//!
//! The driver is loaded at run time. Without one there are no devices, and every figure is zero.
//!
//! ```
//! use foldspar::prelude::*;
//! use foldspar::{TensorOptions, cuda};
//!
//! if cuda::is_available() {
//!     let batch = Tensor::ones([1000, 1000])?.pin_memory()?;
//!     let stream = cuda::Stream::new(0)?;
//!     let options = TensorOptions::new().device(Device::Cuda(0)).non_blocking(true);
//!     let there = cuda::with_stream(&stream, || batch.to(options))?;
//!     assert_eq!(cuda::memory_allocated(0), 4_000_000);
//!     // This copy is on the default stream, and waits for the first by itself.
//!     assert_eq!(there.to_cpu().sum()?, [1e6]);
//! }
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! [`memory`] has the other figures, the limit and the choice of allocator, as for any device.

mod backend;
pub(crate) mod copy;
pub(crate) mod lending;
pub(crate) mod stream;

use std::sync::Arc;

pub(crate) use backend::open;
use foldspar_core::{Access, Layout, Storage, View};
use foldspar_cuda::{Gpu, pinned};
pub use stream::{Event, Stream, current_stream, with_stream};

use crate::ops::named;
use crate::{Device, Error, Result, Tensor, device, memory};

/// Whether the machine has NVIDIA's driver, and a GPU for it.
pub fn is_available() -> bool {
    device_count() > 0
}

/// How many devices there are. They are `Device::Cuda(0)` and up.
pub fn device_count() -> usize {
    foldspar_cuda::device_count()
}

/// The name of the product that device `index` is, if there is such a device.
pub fn device_name(index: usize) -> Option<String> {
    foldspar_cuda::properties(index).map(|properties| properties.name)
}

/// The bytes that tensors use on device `index`.
pub fn memory_allocated(index: usize) -> usize {
    memory::allocated(Device::Cuda(index))
}

/// The peak of [`memory_allocated`] since [`memory::reset_peak_stats`].
pub fn max_memory_allocated(index: usize) -> usize {
    memory::max_allocated(Device::Cuda(index))
}

/// The bytes taken from the driver on device `index`, in use or cached.
pub fn memory_reserved(index: usize) -> usize {
    memory::reserved(Device::Cuda(index))
}

/// The peak of [`memory_reserved`] since [`memory::reset_peak_stats`].
pub fn max_memory_reserved(index: usize) -> usize {
    memory::max_reserved(Device::Cuda(index))
}

/// Device `index`, opened.
pub(crate) fn gpu(index: usize) -> Result<&'static Gpu> {
    device::open(Device::Cuda(index))?;
    Ok(foldspar_cuda::open(index)?.expect("it has just been opened"))
}

/// The same for `device`, if that is a CUDA one.
pub(crate) fn gpu_of(device: Device) -> Result<Option<&'static Gpu>> {
    if let Device::Cuda(index) = device { gpu(index).map(Some) } else { Ok(None) }
}

/// A tensor in pinned memory with unspecified values, that nests its dimensions as `like` does.
fn pinned_like(like: View<'_>) -> Result<Tensor> {
    // Opening a device takes some of its memory, so any that is open will do.
    let gpu = foldspar_cuda::opened().next().map_or_else(|| gpu(0), Ok)?;
    let storage = Storage::new(pinned::allocate(gpu, like.bytes())?, Access::Private);
    let layout = Layout::ordered(like.shape().clone(), like.layout.order().into_iter());
    Ok(Tensor::from_storage(Arc::new(storage), layout, like.dtype))
}

impl Tensor {
    /// This CPU tensor in pinned memory, which GPUs copy at full speed while the host goes on. It is not copied if
    /// it is there already.
    ///
    /// # Errors
    /// If it is not on the CPU, or there is no CUDA device.
    pub fn pin_memory(&self) -> Result<Tensor> {
        named("pin_memory", || {
            if !self.readable("")?.device().is_cpu() {
                return Err(Error::device(
                    "",
                    format!("got a tensor on {}; it takes CPU ones", self.device()),
                ));
            }
            if self.is_pinned() {
                return Ok(self.clone());
            }
            let mut pinned = pinned_like(self.raw())?;
            pinned.copy_(self.detach())?;
            Ok(Tensor { edge: self.edge.clone(), ..pinned })
        })
    }

    /// Whether this tensor is in memory that foldspar has pinned.
    pub fn is_pinned(&self) -> bool {
        self.device().is_cpu() && pinned::holds(self.data.storage.memory().as_ptr().addr())
    }

    /// Keeps this tensor's memory, once freed, from being reused until `stream` has done what it then holds. Only
    /// work that foldspar did not queue needs this, such as a kernel given [`Tensor::data_ptr`].
    pub fn record_stream(&self, stream: &Stream) {
        if let Ok(Some(gpu)) = gpu_of(self.device()) {
            gpu.record_stream(self.data.storage.memory().as_ptr().addr(), &stream.0);
        }
    }
}
