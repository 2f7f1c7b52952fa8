//! The plain and caching allocators of a device.
//!
//! A block belongs to the stream that was current when it was made, and goes back to that stream's heap. The next
//! user there is queued behind the last, so it may have the block at once. If other streams have used the block, it
//! stays out of the heap until their events have passed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{self, NonNull};

use foldspar_core::Result;
use foldspar_core::memory::{Backing, Charged, Heap, Pool, Reuse};

use crate::order::{self, Retired};
use crate::source::{Source, UNIT};
use crate::{GPUS, Gpu, RawStream, Stream, driver, lock, pinned};

#[derive(Default)]
pub(crate) struct Cache {
    heaps: BTreeMap<RawStream, Heap<Charged<Source>>>,
    /// By the address of each.
    blocks: BTreeMap<usize, Block>,
    retired: Vec<(RawStream, Retired)>,
}

struct Block {
    end: usize,
    home: RawStream,
    /// As for [`Retired::new`].
    users: Option<Vec<RawStream>>,
}

impl Cache {
    /// Returns the retired blocks that are idle to their heaps.
    fn collect(&mut self) {
        for (home, block) in self.retired.extract_if(.., |(_, block)| block.is_idle()) {
            self.heaps.get_mut(&home).expect("heaps stay").free(block.addresses);
        }
    }

    /// Waits for the device, and takes back every retired block.
    fn collect_all(&mut self, gpu: &Gpu) -> Result<()> {
        gpu.synchronize()?;
        self.retired.iter_mut().for_each(|(_, block)| block.settle());
        self.collect();
        Ok(())
    }

    fn allocate(&mut self, gpu: &'static Gpu, size: usize) -> Result<usize> {
        let home = gpu.current_stream().raw;
        let source = gpu.page().map_or(Source::Segments(gpu), |page| Source::Pages(gpu, page));
        self.collect();
        let heap = self.heaps.entry(home).or_insert_with(|| Heap::new(Charged(gpu.device(), source)));
        let start = match heap.reuse(size) {
            Some(start) => start,
            None => {
                if self.retired.iter().any(|(_, block)| block.needs_device_wait()) {
                    self.collect_all(gpu)?;
                }
                self.heaps.get_mut(&home).expect("heaps stay").allocate(size)?
            }
        };
        self.blocks.insert(start, Block { end: start + size, home, users: Some(Vec::new()) });
        Ok(start)
    }

    fn free(&mut self, start: usize) {
        let Block { end, home, users } = self.blocks.remove(&start).expect("the block is this cache's");
        self.retired.push((home, Retired::new(start..end, Some(home), users.as_deref())));
    }

    fn block_at(&mut self, address: usize) -> Option<&mut Block> {
        self.blocks
            .range_mut(..=address)
            .next_back()
            .map(|(_, block)| block)
            .filter(|block| address < block.end)
    }
}

impl Gpu {
    /// Says that another library has the block at `address`, and may use it on any stream.
    pub fn lend(&self, address: usize) {
        if let Some(block) = lock(&self.cache).block_at(address) {
            block.users = None;
        }
    }

    /// Says that `stream` may use the block at `address`, in work that foldspar does not see, until it is freed.
    pub fn record_stream(&self, address: usize, stream: &Stream) {
        if let Some(Block { users: Some(users), .. }) = lock(&self.cache).block_at(address)
            && !users.contains(&stream.raw)
        {
            users.push(stream.raw);
        }
    }

    /// Waits until no stream of any device uses `addresses`, which are on this one. If that fails, so has their work.
    pub(crate) fn vacate(&self, addresses: Range<usize>) {
        let _ = (order::wait(addresses), self.synchronize());
    }

    fn kept(&self) -> &'static Gpu {
        GPUS[self.index].get().expect("every `Gpu` is kept there")
    }

    /// The backing of the plain allocator, which is used only for its count of reserved bytes.
    fn ledger(&self) -> Charged<Source> {
        Charged(self.device(), Source::Segments(self.kept()))
    }

    fn allocate_plain(&self, size: usize) -> Result<usize> {
        self.check_room(size)?;
        self.ledger().commit(0..size)?;
        driver().allocate(self.index, size).inspect_err(|_| self.ledger().decommit(0..size))
    }
}

impl Pool for Gpu {
    fn allocate(&self, size: usize, reuse: Reuse) -> Result<NonNull<u8>> {
        let start = match reuse {
            Reuse::Plain => self.allocate_plain(size)?,
            Reuse::Caching => lock(&self.cache).allocate(self.kept(), size.next_multiple_of(UNIT))?,
        };
        Ok(NonNull::new(ptr::without_provenance_mut(start)).expect("the driver gives no memory at address 0"))
    }

    unsafe fn free(&self, pointer: NonNull<u8>, size: usize, reuse: Reuse) {
        let start = pointer.addr().get();
        if reuse == Reuse::Caching {
            return lock(&self.cache).free(start);
        }
        self.vacate(start..start + size);
        // SAFETY: `allocate_plain` got it from the driver, and its work has ended.
        unsafe { driver().free(self.index, start) };
        self.ledger().decommit(0..size);
    }

    fn release(&self) {
        let mut cache = lock(&self.cache);
        if !cache.retired.is_empty() {
            // What cannot be waited for stays retired.
            let _ = cache.collect_all(self);
        }
        cache.heaps.values_mut().for_each(Heap::release);
        drop(cache);
        pinned::release();
    }
}
