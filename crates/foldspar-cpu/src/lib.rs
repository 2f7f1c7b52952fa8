//! foldspar's CPU back end: SIMD kernels, chosen at run time, and the thread pool that runs them.
//!
//! This crate is internal and may change in any release. Depend on `foldspar`.

pub mod matmul;
mod pool;

pub use pool::{num_threads, set_num_threads};
pub mod simd;
