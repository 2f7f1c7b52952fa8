//! The allocation policy. It deals in offsets and never touches the bytes, so it suits any device.

mod cache;
mod heap;
mod ranges;
#[cfg(test)]
mod tests;

pub use cache::Cache;
pub use heap::{Backing, Heap};

/// A large page on x86-64 and AArch64, and the unit in which GPUs map memory.
pub const LARGE_PAGE: usize = 2 << 20;
