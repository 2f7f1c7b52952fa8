//! Freed blocks that one thread keeps for requests of the same size.

use std::ops::Range;

use super::{Backing, Heap};
use crate::memory::ALIGNMENT;

/// A bounded store of blocks in front of a [`Heap`]. Sizes are multiples of [`ALIGNMENT`] and are matched
/// exactly, so no bytes are lost to size classes.
pub struct Cache {
    /// The starts of the small blocks of size `i * ALIGNMENT`, at index `i`.
    bins: [Vec<usize>; LARGEST_SMALL / ALIGNMENT + 1],
    small_bytes: usize,
    large: Vec<Range<usize>>,
    large_bytes: usize,
}

const LARGEST_SMALL: usize = 32 << 10;
pub(super) const MAX_SMALL_BYTES: usize = 1 << 20;
/// A block on its own may be larger.
pub(super) const MAX_LARGE_BYTES: usize = 32 << 20;
const MAX_LARGE_BLOCKS: usize = 32;
/// Blocks of up to a page are fetched this many bytes at a time, to share the cost of a visit to the heap.
const RUN: usize = 16 << 10;

impl Default for Cache {
    fn default() -> Cache {
        Cache { bins: [const { Vec::new() }; _], small_bytes: 0, large: Vec::new(), large_bytes: 0 }
    }
}

impl Cache {
    /// The start of the block of `size` that was freed last, whose bytes are the likeliest to be in the
    /// processor's cache.
    #[inline]
    pub fn take(&mut self, size: usize) -> Option<usize> {
        if size <= LARGEST_SMALL {
            let start = self.bins[size / ALIGNMENT].pop()?;
            self.small_bytes -= size;
            return Some(start);
        }
        let index = self.large.iter().rposition(|block| block.len() == size)?;
        self.large_bytes -= size;
        Some(self.large.swap_remove(index).start)
    }

    /// Keeps a block, if there is room.
    #[inline]
    #[must_use]
    pub fn keep(&mut self, start: usize, size: usize) -> bool {
        if size <= LARGEST_SMALL {
            if self.small_bytes + size > MAX_SMALL_BYTES {
                return false;
            }
            self.bins[size / ALIGNMENT].push(start);
            self.small_bytes += size;
        } else {
            let is_full = self.large.len() == MAX_LARGE_BLOCKS || self.large_bytes + size > MAX_LARGE_BYTES;
            if is_full && !self.large.is_empty() {
                return false;
            }
            self.large.push(start..start + size);
            self.large_bytes += size;
        }
        true
    }

    /// After [`Cache::take`] has failed: a block from the pages that `heap` has committed already.
    pub fn refill(&mut self, heap: &mut Heap<impl Backing>, size: usize) -> Option<usize> {
        // Best fit chooses well only if it sees the large holes.
        self.drain_large(heap);
        let count = RUN / size;
        if count >= 4
            && let Some(start) = heap.reuse(count * size)
        {
            (1..count).rev().for_each(|i| self.make_room(heap, start + i * size, size));
            return Some(start);
        }
        heap.reuse(size)
    }

    /// Keeps a block, moving others to `heap` if there is no room.
    pub fn make_room(&mut self, heap: &mut Heap<impl Backing>, start: usize, size: usize) {
        while !self.keep(start, size) {
            if size <= LARGEST_SMALL {
                self.drain_small(heap);
            } else {
                self.drain_large(heap);
            }
        }
    }

    /// Moves every block to `heap`.
    pub fn drain(&mut self, heap: &mut Heap<impl Backing>) {
        self.drain_small(heap);
        self.drain_large(heap);
    }

    fn drain_large(&mut self, heap: &mut Heap<impl Backing>) {
        self.large.drain(..).for_each(|block| heap.free(block));
        self.large_bytes = 0;
    }

    fn drain_small(&mut self, heap: &mut Heap<impl Backing>) {
        if std::mem::take(&mut self.small_bytes) == 0 {
            return;
        }
        let mut blocks = Vec::new();
        for (bin, starts) in self.bins.iter_mut().enumerate() {
            blocks.extend(starts.drain(..).map(|start| start..start + bin * ALIGNMENT));
        }
        // Most are neighbours, and joining them here is several times cheaper than in the heap's trees.
        blocks.sort_unstable_by_key(|block| block.start);
        for run in blocks.chunk_by(|a, b| a.end == b.start) {
            heap.free(run[0].start..run[run.len() - 1].end);
        }
    }
}
