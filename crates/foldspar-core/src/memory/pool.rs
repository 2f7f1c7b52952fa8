//! The memory of devices other than the host: what their back ends provide, and the count of what is in use.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::ledger::Ledger;
use super::policy::Backing;
use crate::{Device, Error, Result};

/// Which of the built-in allocators a block is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// It comes from the system and goes straight back.
    Plain,
    /// It is kept for later requests.
    Caching,
}

/// The built-in allocators of one device. It takes its memory through a [`Charged`] backing.
pub trait Pool: Sync {
    /// The address of `size` bytes, a multiple of [`ALIGNMENT`](super::ALIGNMENT). `size` is not zero.
    fn allocate(&self, size: usize, reuse: Reuse) -> Result<NonNull<u8>>;

    /// Takes back a block, on any thread. Work that is queued on the device may still use it.
    ///
    /// # Safety
    /// [`Pool::allocate`] gave `pointer` for this `size` and `reuse`, and no more work on it will be queued.
    unsafe fn free(&self, pointer: NonNull<u8>, size: usize, reuse: Reuse);

    /// Gives back all the memory that is not in use.
    fn release(&self);
}

/// What is kept for one device.
pub(super) struct Record {
    pool: OnceLock<&'static dyn Pool>,
    pub allocated: AtomicUsize,
    pub max_allocated: AtomicUsize,
    pub allocations: AtomicU64,
}

impl Record {
    pub fn of(device: Device) -> &'static Record {
        static RECORDS: [Record; Device::SLOTS] = [const {
            Record {
                pool: OnceLock::new(),
                allocated: AtomicUsize::new(0),
                max_allocated: AtomicUsize::new(0),
                allocations: AtomicU64::new(0),
            }
        }; Device::SLOTS];
        &RECORDS[device.slot()]
    }

    pub fn count_allocation(&self, size: usize) {
        self.max_allocated.fetch_max(self.allocated.fetch_add(size, Relaxed) + size, Relaxed);
        self.allocations.fetch_add(1, Relaxed);
    }

    pub fn count_free(&self, size: usize) {
        self.allocated.fetch_sub(size, Relaxed);
    }
}

/// Makes `pool` serve `device`. A back end does this once, when it opens the device.
pub fn register(device: Device, pool: &'static dyn Pool) {
    Record::of(device).pool.get_or_init(|| pool);
}

pub(super) fn of(device: Device) -> Result<&'static dyn Pool> {
    let closed = || Error::device("allocate", format!("{device} is not open; put a tensor there first"));
    Record::of(device).pool.get().copied().ok_or_else(closed)
}

/// A backing whose committed bytes count as reserved on a device, and so are subject to its limit.
pub struct Charged<B>(pub Device, pub B);

impl<B: Backing> Backing for Charged<B> {
    fn page(&self) -> Option<usize> {
        self.1.page()
    }

    fn reserve(&mut self, size: usize) -> Result<Range<usize>> {
        self.1.reserve(size)
    }

    fn unreserve(&mut self, region: Range<usize>) {
        self.1.unreserve(region);
    }

    fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        Ledger::of(self.0).charge(pages.len(), || self.1.commit(pages))
    }

    fn decommit(&mut self, pages: Range<usize>) {
        self.1.decommit(pages.clone());
        Ledger::of(self.0).refund(pages.len());
    }
}
