//! The host's allocator, for `foldspar.memory`.

use std::sync::Arc;

use foldspar::Device::Cpu;
use foldspar::memory::{self, Allocator, CachingAllocator, PlainAllocator, Stats};
use pyo3::prelude::*;

#[derive(IntoPyObject)]
pub struct Figures {
    allocated: usize,
    max_allocated: usize,
    reserved: usize,
    max_reserved: usize,
    limit: Option<usize>,
    allocations: u64,
}

#[pyfunction]
pub fn memory_stats() -> Figures {
    let Stats { allocated, max_allocated, reserved, max_reserved, limit, allocations, .. } =
        memory::stats(Cpu);
    Figures { allocated, max_allocated, reserved, max_reserved, limit, allocations }
}

#[pyfunction]
pub fn reset_peak_stats() {
    memory::reset_peak_stats(Cpu);
}

#[pyfunction]
pub fn empty_cache(py: Python<'_>) {
    py.detach(|| memory::empty_cache(Cpu));
}

#[pyfunction]
pub fn set_limit(limit: Option<usize>) {
    memory::set_limit(Cpu, limit);
}

#[pyfunction]
pub fn set_allocator(caching: bool) {
    let allocator: Arc<dyn Allocator> =
        if caching { Arc::new(CachingAllocator::new()) } else { Arc::new(PlainAllocator::new()) };
    memory::set_allocator(Cpu, allocator);
}
