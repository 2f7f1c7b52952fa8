//! Host memory that devices copy to and from by themselves. It is slow to obtain, so it is cached.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Mutex;

use foldspar_core::memory::{Arrival, Heap, Memory};
use foldspar_core::{Device, Error, Result};

use crate::order::{self, Retired};
use crate::source::{Source, UNIT};
use crate::{Gpu, lock, opened};

struct Cache {
    heap: Heap<Source>,
    /// By the address of each: its end, and whether it has been lent.
    blocks: BTreeMap<usize, (usize, bool)>,
    retired: Vec<Retired>,
}

static CACHE: Mutex<Option<Cache>> = Mutex::new(None);

impl Cache {
    fn collect(&mut self) {
        self.retired
            .extract_if(.., |block| block.is_idle())
            .for_each(|block| self.heap.free(block.addresses));
    }

    fn collect_all(&mut self) -> Result<()> {
        if self.retired.iter().any(Retired::needs_device_wait) {
            opened().try_for_each(Gpu::synchronize)?;
        }
        self.retired.iter_mut().for_each(Retired::settle);
        self.collect();
        Ok(())
    }

    fn allocate(&mut self, size: usize) -> Result<usize> {
        self.collect();
        if let Some(start) = self.heap.reuse(size) {
            return Ok(start);
        }
        if self.retired.iter().any(Retired::needs_device_wait) {
            self.collect_all()?;
        }
        self.heap.allocate(size).or_else(|_| self.collect_all().and_then(|()| self.heap.allocate(size)))
    }

    fn block_at(&mut self, address: usize) -> Option<&mut (usize, bool)> {
        self.blocks
            .range_mut(..=address)
            .next_back()
            .map(|(_, block)| block)
            .filter(|block| address < block.0)
    }
}

/// Makes the host wait for the copies that read or fill a block.
struct InUse(Range<usize>);

impl Arrival for InUse {
    fn wait(&self, _: &Memory) -> Result<()> {
        order::wait(self.0.clone())
    }
}

/// `len` pinned bytes, which every device can use. [`Memory::wait`] waits for the copies that are queued on them, and
/// once dropped they are not reused before those end.
pub fn allocate(gpu: &'static Gpu, len: usize) -> Result<Memory> {
    let size = len.max(1).next_multiple_of(UNIT);
    let mut cache = lock(&CACHE);
    let cache = cache.get_or_insert_with(|| Cache {
        heap: Heap::new(Source::Pinned(gpu)),
        blocks: BTreeMap::new(),
        retired: Vec::new(),
    });
    let start = cache.allocate(size).map_err(|cause| {
        let (cause, used) = (cause.message(), cache.heap.used());
        Error::memory("allocate", format!("{len} bytes cannot be pinned: {cause}; {used} bytes are pinned"))
    })?;
    cache.blocks.insert(start, (start + size, false));
    let first = NonNull::new(ptr::with_exposed_provenance_mut(start)).expect("no memory is at address 0");
    // SAFETY: the block is in use until the deleter frees it.
    let memory = unsafe { Memory::foreign(Device::Cpu, first, len, Box::new(move || free(start))) };
    Ok(memory.arriving(Box::new(InUse(start..start + size))))
}

fn free(start: usize) {
    let mut cache = lock(&CACHE);
    let cache = cache.as_mut().expect("the block came from it");
    let (end, is_lent) = cache.blocks.remove(&start).expect("the block is this cache's");
    cache.retired.push(Retired::new(start..end, None, (!is_lent).then_some(&[])));
}

/// Whether `address` is in a block that [`allocate`] gave.
pub fn holds(address: usize) -> bool {
    // A process that uses no GPU takes no lock here, and so cannot hang on one after a fork.
    opened().next().is_some() && lock(&CACHE).as_mut().is_some_and(|cache| cache.block_at(address).is_some())
}

/// Says that another library has the block at `address`, and may copy it on any stream.
pub fn lend(address: usize) {
    if holds(address)
        && let Some(block) = lock(&CACHE).as_mut().and_then(|cache| cache.block_at(address))
    {
        block.1 = true;
    }
}

pub(crate) fn release() {
    if let Some(cache) = lock(&CACHE).as_mut() {
        // What cannot be waited for stays retired.
        let _ = cache.collect_all();
        cache.heap.release();
    }
}
