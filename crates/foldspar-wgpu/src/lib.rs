//! foldspar's GPU back end: WGSL kernels, run through wgpu on Vulkan, Metal or DirectX 12.
//!
//! `kernels` turns each primitive into launches. `shader` writes the source of a launch, once for each kind.
//! `runtime` owns the device: its memory, its queue, and the copies to and from it.
//!
//! This crate is internal and may change in any release. Depend on `foldspar`.

mod array;
mod job;
mod kernels;
mod launch;
mod nest;
mod runtime;
mod shader;

pub use runtime::{Adapter, Count, Gpu, adapters};
