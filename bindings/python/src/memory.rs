//! The devices' allocators, for `foldspar.memory`.

use std::sync::Arc;

use foldspar::memory::{self, Allocator, CachingAllocator, PlainAllocator, Stats};
use pyo3::prelude::*;

use crate::device::Present;

#[derive(IntoPyObject)]
pub struct Figures {
    allocated: usize,
    max_allocated: usize,
    reserved: usize,
    max_reserved: usize,
    limit: Option<usize>,
    allocations: u64,
}

impl From<Stats> for Figures {
    fn from(stats: Stats) -> Figures {
        let Stats { allocated, max_allocated, reserved, max_reserved, limit, allocations, .. } = stats;
        Figures { allocated, max_allocated, reserved, max_reserved, limit, allocations }
    }
}

#[pyfunction]
pub fn memory_stats(device: Present) -> Figures {
    memory::stats(device.0).into()
}

#[pyfunction]
pub fn reset_peak_stats(device: Present) {
    memory::reset_peak_stats(device.0);
}

#[pyfunction]
pub fn empty_cache(py: Python<'_>, device: Present) {
    py.detach(|| memory::empty_cache(device.0));
}

#[pyfunction]
pub fn set_limit(limit: Option<usize>, device: Present) {
    memory::set_limit(device.0, limit);
}

#[pyfunction]
pub fn set_allocator(caching: bool, device: Present) {
    let allocator: Arc<dyn Allocator> =
        if caching { Arc::new(CachingAllocator::new()) } else { Arc::new(PlainAllocator::new()) };
    memory::set_allocator(device.0, allocator);
}
