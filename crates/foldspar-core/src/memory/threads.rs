//! What each thread keeps to itself: a cache of host blocks, and its share of the count of allocated bytes.
//!
//! One shared counter would bounce between cores on every operation. So each thread counts its own bytes,
//! and the peak is split among the threads as allowances. While every thread is within its allowance, the
//! total cannot be above the peak. A thread that passes its own takes what others are not using, and only
//! what is still lacking raises the peak.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Mutex, MutexGuard};

use super::lock;
use super::policy::Cache;
use super::spin::SpinLock;

/// Aligned so that two threads never share a pair of cache lines.
#[derive(Default)]
#[repr(align(128))]
pub struct Thread {
    pub cache: SpinLock<Cache>,
    /// Allocated here less freed here, so it may be negative. Only its own thread writes it.
    bytes: AtomicI64,
    /// Written only with the registry locked.
    allowance: AtomicI64,
    allocations: AtomicU64,
}

impl Thread {
    #[inline]
    pub fn count_allocation(&self, size: usize) {
        let bytes = self.bytes.load(Relaxed) + size as i64;
        self.bytes.store(bytes, Relaxed);
        self.allocations.store(self.allocations.load(Relaxed) + 1, Relaxed);
        if bytes > self.allowance.load(Relaxed) {
            self.raise_allowance();
        }
    }

    #[inline]
    pub fn count_free(&self, size: usize) {
        self.bytes.store(self.bytes.load(Relaxed) - size as i64, Relaxed);
    }

    fn unused_allowance(&self) -> i64 {
        self.allowance.load(Relaxed) - self.bytes.load(Relaxed)
    }

    #[cold]
    fn raise_allowance(&self) {
        let registry = registry();
        let mut lacking = (-self.unused_allowance()).max(0);
        self.allowance.fetch_add(lacking, Relaxed);
        for other in &registry.all {
            let taken = other.unused_allowance().clamp(0, lacking);
            if taken > 0 {
                other.allowance.fetch_sub(taken, Relaxed);
                lacking -= taken;
            }
        }
    }
}

/// The records of all threads. One whose thread has ended keeps its counts and its cache, which anyone may
/// drain, and passes to the next new thread.
pub struct Registry {
    pub all: Vec<&'static Thread>,
    vacant: Vec<&'static Thread>,
}

pub fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry { all: Vec::new(), vacant: Vec::new() });
    lock(&REGISTRY)
}

impl Registry {
    pub fn allocated(&self) -> usize {
        self.sum(|thread| &thread.bytes)
    }

    pub fn max_allocated(&self) -> usize {
        self.sum(|thread| &thread.allowance)
    }

    pub fn allocations(&self) -> u64 {
        self.all.iter().map(|thread| thread.allocations.load(Relaxed)).sum()
    }

    pub fn reset_peak(&mut self) {
        for thread in &self.all {
            thread.allowance.store(thread.bytes.load(Relaxed), Relaxed);
        }
    }

    /// Threads that are running may make the sum pass through a negative value.
    fn sum(&self, counter: impl Fn(&Thread) -> &AtomicI64) -> usize {
        self.all.iter().map(|thread| counter(thread).load(Relaxed)).sum::<i64>().max(0) as usize
    }
}

/// The sole use of a record.
struct Lease(&'static Thread);

impl Lease {
    #[cold]
    fn new() -> Lease {
        let mut registry = registry();
        Lease(registry.vacant.pop().unwrap_or_else(|| {
            let thread = Box::leak(Box::default());
            registry.all.push(thread);
            thread
        }))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        registry().vacant.push(self.0);
    }
}

/// Calls `f` with this thread's record.
#[inline]
pub fn with_current<T>(f: impl FnOnce(&Thread) -> T) -> T {
    thread_local! {
        static LEASE: Lease = Lease::new();
    }
    // The destructor of another thread-local may drop a tensor after the lease has ended.
    let brief_lease;
    f(match LEASE.try_with(|lease| lease.0) {
        Ok(thread) => thread,
        Err(_) => {
            brief_lease = Lease::new();
            brief_lease.0
        }
    })
}
