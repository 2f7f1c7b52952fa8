//! A GPU's memory: made-up addresses, and the buffers behind them.
//!
//! Addresses are cut into windows, each the size of the largest binding, and a window has one buffer at most. A region
//! starts where a window does, so a tensor that is too long for one binding simply goes on in the next window.
//!
//! All work is done in the order that it was queued, so a block can be reused as soon as it is freed.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;

use foldspar_core::memory::{self, ALIGNMENT, Backing, Charged, Heap, LARGE_PAGE, Pool, Reuse};
use foldspar_core::{Error, Result};
use wgpu::BufferUsages;

use super::{Gpu, lock};

/// No host memory is this high, so a stray read faults.
const FIRST_ADDRESS: usize = 1 << (usize::BITS - 1);

/// Small blocks share regions of up to this size. The fewer buffers there are, the more bind groups can be reused.
const MOST_SHARED: usize = 64 << 20;

struct Regions {
    gpu: &'static Gpu,
    next: usize,
}

impl Regions {
    fn exactly(&mut self, size: usize) -> Result<Range<usize>> {
        let (start, window) = (self.next, self.gpu.adapter().window);
        let next = start.checked_add(size).and_then(|end| (end / window + 1).checked_mul(window));
        self.next = next
            .filter(|_| size as u64 <= 1 << 40)
            .ok_or_else(|| Error::memory("allocate", "no GPU has so much"))?;
        Ok(start..start + size)
    }
}

impl Backing for Regions {
    fn page(&self) -> Option<usize> {
        None
    }

    fn reserve(&mut self, size: usize) -> Result<Range<usize>> {
        let stats = memory::stats(self.gpu.driver.name);
        let room = stats.limit.map_or(usize::MAX, |limit| limit.saturating_sub(stats.reserved));
        let roomy =
            (stats.reserved / 8).clamp(LARGE_PAGE, MOST_SHARED).max(size).next_multiple_of(LARGE_PAGE);
        self.exactly(if roomy <= room / 2 { roomy } else { size })
    }

    fn unreserve(&mut self, _: Range<usize>) {}

    fn commit(&mut self, region: Range<usize>) -> Result<()> {
        let (driver, window) = (&self.gpu.driver, self.gpu.adapter().window);
        if driver.adapter.shares_memory {
            memory::check_available(region.len())?;
        }
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let buffer =
            |start: usize| Ok((start / window, driver.buffer(window.min(region.end - start), usage)?));
        let buffers: Vec<_> = region.clone().step_by(window).map(buffer).collect::<Result<_>>()?;
        self.gpu.queue().buffers.add(buffers);
        Ok(())
    }

    fn decommit(&mut self, region: Range<usize>) {
        let window = self.gpu.adapter().window;
        self.gpu.queue().buffers.remove(region.step_by(window).map(|start| start / window));
    }
}

/// The built-in allocators of one GPU. Its lock is taken before the queue's.
pub struct Allocators {
    gpu: &'static Gpu,
    heap: Mutex<Heap<Charged<Regions>>>,
}

impl Allocators {
    pub fn new(gpu: &'static Gpu) -> Allocators {
        let regions = Charged(gpu.driver.name, Regions { gpu, next: FIRST_ADDRESS });
        Allocators { gpu, heap: Mutex::new(Heap::new(regions)) }
    }
}

impl Pool for Allocators {
    fn allocate(&self, size: usize, reuse: Reuse) -> Result<NonNull<u8>> {
        self.gpu.driver.check()?;
        let (mut heap, size) = (lock(&self.heap), size.next_multiple_of(ALIGNMENT));
        let address = match reuse {
            Reuse::Caching => heap.allocate(size)?,
            Reuse::Plain => {
                let region = heap.backing().1.exactly(size)?;
                heap.backing().commit(region.clone()).map(|()| region.start)?
            }
        };
        Ok(NonNull::new(std::ptr::without_provenance_mut(address)).expect("addresses start high"))
    }

    unsafe fn free(&self, pointer: NonNull<u8>, size: usize, reuse: Reuse) {
        if self.gpu.driver.is_forked() {
            return;
        }
        let block = pointer.addr().get()..pointer.addr().get() + size.next_multiple_of(ALIGNMENT);
        match reuse {
            Reuse::Caching => lock(&self.heap).free(block),
            Reuse::Plain => lock(&self.heap).backing().decommit(block),
        }
    }

    fn release(&self) {
        if self.gpu.driver.is_forked() {
            return;
        }
        lock(&self.heap).release();
        self.gpu.landings.clear();
        // The driver frees a buffer once the work on it is done. If that fails, so will the next operation.
        let _ = self.gpu.finish();
    }
}
