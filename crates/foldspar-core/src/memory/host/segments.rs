//! Regions from Rust's global allocator, for systems without `mmap`.

use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr;

use crate::memory::ALIGNMENT;
use crate::memory::policy::{Backing, LARGE_PAGE};
use crate::{Error, Result};

pub struct Segments;

impl Segments {
    pub const fn new() -> Segments {
        Segments
    }
}

/// The spare byte keeps a region from touching the next.
fn layout_for(size: usize) -> Layout {
    Layout::from_size_align(size + 1, ALIGNMENT).expect("the ledger admits no size near `isize::MAX`")
}

impl Backing for Segments {
    fn page(&self) -> Option<usize> {
        None
    }

    fn reserve(&mut self, size: usize) -> Result<Range<usize>> {
        let size = size.max(LARGE_PAGE);
        // SAFETY: the size is not zero.
        match unsafe { alloc::alloc(layout_for(size)) }.expose_provenance() {
            0 => Err(Error::memory("allocate", "the system gives no memory")),
            start => Ok(start..start + size),
        }
    }

    fn unreserve(&mut self, region: Range<usize>) {
        // SAFETY: `reserve` allocated this address with this layout, and no block lies in it.
        unsafe { alloc::dealloc(ptr::with_exposed_provenance_mut(region.start), layout_for(region.len())) }
    }

    fn commit(&mut self, _pages: Range<usize>) -> Result<()> {
        Ok(())
    }

    fn decommit(&mut self, _pages: Range<usize>) {}
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::policy::Heap;

    #[test]
    fn blocks_in_segments_keep_their_bytes() -> Result<()> {
        let mut heap = Heap::new(Segments::new());
        let mut blocks = Vec::new();
        for (size, mark) in [64, 3 << 20, 1 << 20, 1 << 20, 4096].into_iter().zip(1u8..) {
            let start = heap.allocate(size)?;
            assert_eq!(start % ALIGNMENT, 0);
            // SAFETY: the block is ours until it is freed, below.
            let bytes =
                unsafe { std::slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), size) };
            bytes.fill(mark);
            blocks.push((start, bytes, mark));
        }
        for (start, bytes, mark) in blocks {
            assert!(bytes.iter().all(|&byte| byte == mark), "block {mark}");
            heap.free(start..start + bytes.len());
            heap.release();
        }
        Ok(())
    }
}
