//! foldspar's CPU back end: SIMD kernels, chosen at run time, and the thread pool that runs them.
//!
//! This crate is internal and may change in any release. Depend on `foldspar`.

mod arg_reduce;
mod attention;
mod backend;
mod block;
mod conv;
mod epilogue;
mod generate;
mod image;
mod index;
mod lines;
mod map;
pub mod matmul;
mod max_pool;
mod nest;
mod normalize;
mod pool;
mod random;
mod reduce;
mod resample;
mod route;
mod scalar;
mod scan;
mod scratch;
mod search;
pub mod simd;
mod softmax;
mod sort;
#[cfg(test)]
mod tests;
mod tile;
mod work;

pub use backend::Cpu;
pub use pool::{num_threads, occupy_core, set_num_threads};
pub use work::multiply_adds;
