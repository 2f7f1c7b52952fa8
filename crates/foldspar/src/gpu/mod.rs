//! The GPUs that Vulkan, Metal or DirectX 12 can reach.
//!
//! [`Tensor::to_gpu`](crate::Tensor::to_gpu) and [`Module::to_gpu`](crate::nn::Module::to_gpu) are all that a program
//! needs. This module tells what there is, and what has been asked of it.
//!
//! ```
//! use foldspar::prelude::*;
//!
//! let x = Tensor::new([3], [1., 2., 3.])?.to_gpu()?;
//! assert_eq!(x.mul(&x).sum()?, [14.]);
//! for adapter in foldspar::gpu::adapters() {
//!     println!("{} is {}", adapter.device, adapter.name);
//! }
//! # Ok::<(), foldspar::Error>(())
//! ```

#[cfg(feature = "gpu")]
mod backend;

/// Without the `gpu` feature, no machine has one.
#[cfg(not(feature = "gpu"))]
mod backend {
    use super::{Adapter, Counts};
    use crate::device::Accelerator;

    pub fn adapters() -> Vec<Adapter> {
        Vec::new()
    }

    pub fn open(_: usize) -> crate::Result<Option<&'static dyn Accelerator>> {
        Ok(None)
    }

    pub fn counts(_: usize) -> Counts {
        Counts::default()
    }
}

use std::sync::OnceLock;

pub(crate) use backend::open;

use crate::Device;

/// A GPU, as its driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapter {
    /// What to give [`Tensor::to`](crate::Tensor::to).
    pub device: Device,
    /// The name of the product.
    pub name: String,
    /// `vulkan`, `metal` or `dx12`.
    pub api: String,
    /// Whether it is a program that runs on the CPU. That gives right answers, but slowly.
    pub is_software: bool,
    /// Whether it computes in f64. If not, the CPU does that for it.
    pub has_f64: bool,
}

/// What the process has asked of a GPU so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Runs of a shader.
    pub dispatches: u64,
    /// Batches of work handed to the driver.
    pub submissions: u64,
    /// Shaders compiled.
    pub pipelines: u64,
    /// Buffers created, for tensors or for copies.
    pub buffers: u64,
    /// Tensors copied from the host.
    pub uploads: u64,
    /// Tensors copied to the host.
    pub downloads: u64,
    /// Operations that the GPU lacks, which ran on the CPU.
    pub fallbacks: u64,
}

/// The machine's GPUs, the best first.
pub fn adapters() -> Vec<Adapter> {
    backend::adapters()
}

/// The counts of `device`. They are zero if it is not a GPU, or has not been used.
pub fn counts(device: Device) -> Counts {
    if let Device::Gpu(index) = device { backend::counts(index) } else { Counts::default() }
}

/// The best GPU, or else the CPU, with one warning.
pub(crate) fn or_cpu() -> Device {
    static CHOSEN: OnceLock<Device> = OnceLock::new();
    *CHOSEN.get_or_init(|| {
        crate::find_device("gpu").unwrap_or_else(|error| {
            eprintln!("foldspar: `to_gpu` leaves tensors on the CPU: {}", error.message());
            Device::Cpu
        })
    })
}
