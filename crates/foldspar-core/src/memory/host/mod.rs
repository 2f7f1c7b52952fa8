//! The host's memory: one heap for the process, behind a cache on each thread.

pub mod capacity;
#[cfg(unix)]
mod mapped;
#[cfg(any(test, not(unix)))]
mod segments;

use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard};

#[cfg(unix)]
use mapped::Mapped as System;
#[cfg(not(unix))]
use segments::Segments as System;

use super::ledger::Ledger;
use super::policy::{Backing, Heap};
use super::pool::Charged;
use super::threads::{self, Thread};
use super::{ALIGNMENT, lock};
use crate::{Device, Result};

/// Its offsets are addresses. Locks are taken in this order: the heap, the list of threads, a cache.
static HEAP: Mutex<Heap<Charged<System>>> = Mutex::new(Heap::new(Charged(Device::Cpu, System::new())));

pub fn heap() -> MutexGuard<'static, Heap<Charged<System>>> {
    lock(&HEAP)
}

/// `size` bytes, if `thread` has such a block at hand.
#[inline]
pub fn take_cached(thread: &Thread, size: usize) -> Option<NonNull<u8>> {
    thread.cache.lock().take(padded(size)).and_then(pointer_to)
}

/// `size` bytes. `size` is not zero.
pub fn allocate(thread: &Thread, size: usize) -> Result<NonNull<u8>> {
    if let Some(pointer) = take_cached(thread, size) {
        return Ok(pointer);
    }
    Ledger::of(Device::Cpu).admit(size)?;
    let size = padded(size);
    let mut heap = heap();
    let reused = thread.cache.lock().refill(&mut heap, size);
    let address = match reused {
        Some(address) => address,
        None => {
            drain_caches(&mut heap);
            heap.allocate(size)?
        }
    };
    Ok(pointer_to(address).expect("no region holds the null address"))
}

/// Takes back a block, on any thread.
///
/// # Safety
/// This module handed out `pointer` for `size`, and nobody uses it any more.
#[inline]
pub unsafe fn free(thread: &Thread, pointer: NonNull<u8>, size: usize) {
    #[cold]
    fn make_room(thread: &Thread, address: usize, size: usize) {
        let mut heap = heap();
        thread.cache.lock().make_room(&mut heap, address, size);
    }
    let (address, size) = (pointer.addr().get(), padded(size));
    let is_kept = thread.cache.lock().keep(address, size);
    if !is_kept {
        make_room(thread, address, size);
    }
}

/// Gives every unused page back to the system, including those in the caches of other threads.
pub fn release() {
    let mut heap = heap();
    drain_caches(&mut heap);
    heap.release();
}

fn drain_caches(heap: &mut Heap<impl Backing>) {
    for thread in &threads::registry().all {
        thread.cache.lock().drain(heap);
    }
}

/// A size that overflows becomes zero, which no cache holds.
#[inline]
fn padded(size: usize) -> usize {
    size.wrapping_add(ALIGNMENT - 1) & !(ALIGNMENT - 1)
}

/// Both backings expose the provenance of their regions.
#[inline]
fn pointer_to(address: usize) -> Option<NonNull<u8>> {
    NonZeroUsize::new(address).map(NonNull::with_exposed_provenance)
}
