//! Reading and steering a device's memory.

use std::sync::atomic::Ordering::Relaxed;

use super::ledger::Ledger;
use super::pool::{self, Record};
use super::{current, host, threads};
use crate::Device;

/// A device's memory figures, over all threads and allocators. Sizes are in bytes.
///
/// Memory that foldspar only borrows, such as a mapped file, is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// What live tensors and running operations asked for.
    pub allocated: usize,
    /// The most that `allocated` has been since [`reset_peak_stats`].
    pub max_allocated: usize,
    /// What has been taken from the system: the allocated bytes, their padding, and the cache.
    pub reserved: usize,
    /// The most that `reserved` has been since [`reset_peak_stats`].
    pub max_reserved: usize,
    /// The bound on `reserved` from [`set_limit`].
    pub limit: Option<usize>,
    /// How many allocations the process has made.
    pub allocations: u64,
}

/// All the figures of `device`.
pub fn stats(device: Device) -> Stats {
    let (allocated, max_allocated, allocations) = if device.is_cpu() {
        let threads = threads::registry();
        (threads.allocated(), threads.max_allocated(), threads.allocations())
    } else {
        let Record { allocated, max_allocated, allocations, .. } = Record::of(device);
        (allocated.load(Relaxed), max_allocated.load(Relaxed), allocations.load(Relaxed))
    };
    let ledger = Ledger::of(device);
    let reserved = ledger.reserved();
    // Another thread may be between raising a figure and raising its peak.
    Stats {
        allocated,
        max_allocated: max_allocated.max(allocated),
        reserved,
        max_reserved: ledger.max_reserved().max(reserved),
        limit: ledger.limit(),
        allocations,
    }
}

/// The bytes in use on `device`. See [`Stats::allocated`].
pub fn allocated(device: Device) -> usize {
    stats(device).allocated
}

/// The peak of [`allocated`] since [`reset_peak_stats`].
pub fn max_allocated(device: Device) -> usize {
    stats(device).max_allocated
}

/// The bytes taken from the system for `device`, in use or cached. See [`Stats::reserved`].
pub fn reserved(device: Device) -> usize {
    stats(device).reserved
}

/// The peak of [`reserved`] since [`reset_peak_stats`].
pub fn max_reserved(device: Device) -> usize {
    stats(device).max_reserved
}

/// Lowers both peaks to the present figures.
pub fn reset_peak_stats(device: Device) {
    if device.is_cpu() {
        threads::registry().reset_peak();
    } else {
        let record = Record::of(device);
        record.max_allocated.store(record.allocated.load(Relaxed), Relaxed);
    }
    Ledger::of(device).reset_peak();
}

/// Gives unused memory back to the system.
///
/// It releases the allocators of this thread's scopes, the process-wide one, and the built-in cache,
/// including the part that other threads hold.
pub fn empty_cache(device: Device) {
    current::all(device).iter().for_each(|allocator| allocator.release());
    if device.is_cpu() {
        host::release();
    } else if let Ok(pool) = pool::of(device) {
        pool.release();
    }
}

/// Bounds the [`reserved`] bytes of `device`, or lifts the bound.
///
/// An allocation that would pass the limit first empties the cache, and then fails with an error that gives
/// the figures. Tensors that exist already are not affected. Memory is reserved in whole pages.
pub fn set_limit(device: Device, limit: Option<usize>) {
    let ledger = Ledger::of(device);
    ledger.set_limit(limit);
    if ledger.is_over_limit() {
        empty_cache(device);
    }
}
