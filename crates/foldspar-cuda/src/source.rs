//! The three kinds of memory that the allocation policy is applied to.

use std::ops::Range;

use foldspar_core::memory::{Backing, LARGE_PAGE, check_available};
use foldspar_core::{Error, Result};

use crate::{Gpu, driver};

/// What blocks are aligned and rounded to. cuBLAS and cuDNN want 256 bytes, and PyTorch gives this.
pub(crate) const UNIT: usize = 512;

#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// Wide ranges of a device's addresses, mapped a page at a time.
    Pages(&'static Gpu, usize),
    /// Separate allocations, on a device without the virtual memory calls.
    Segments(&'static Gpu),
    /// Separate allocations of pinned host memory.
    Pinned(&'static Gpu),
}

impl Gpu {
    /// The unit in which its memory is mapped.
    pub(crate) fn page(&self) -> Option<usize> {
        self.properties.page.map(|page| page.max(LARGE_PAGE))
    }

    /// Refuses at once what would fail after thousands of pages, and with the driver's figures.
    pub(crate) fn check_room(&self, size: usize) -> Result<()> {
        let (free, capacity) = (driver().free_bytes(self.index)?, self.properties.capacity);
        if size <= free {
            return Ok(());
        }
        Err(Error::memory("allocate", format!("the driver has {free} of the device's {capacity} bytes free")))
    }

    /// Opens mapped memory to this device, and to its peers if the driver has room for that.
    pub(crate) fn grant(&self, addresses: Range<usize>) -> Result<()> {
        let users = [&[self.index], &self.peers[..]].concat();
        let grant = |users| driver().grant(self.index, addresses.clone(), users);
        grant(&users).or_else(|_| grant(&users[..1]))
    }

    /// Each page is a mapping of its own, because a mapping can only be given back whole.
    fn map_pages(&self, pages: Range<usize>, page: usize) -> Result<()> {
        self.check_room(pages.len())?;
        let mut mapped = pages.start..pages.start;
        let outcome = pages.clone().step_by(page).try_for_each(|start| {
            driver().map(self.index, start..start + page, false).map(|_| mapped.end += page)
        });
        outcome.and_then(|()| self.grant(pages)).inspect_err(|_| self.unmap_pages(mapped, page))
    }

    fn unmap_pages(&self, pages: Range<usize>, page: usize) {
        for start in pages.step_by(page) {
            // SAFETY: `map_pages` mapped each, and either no block was ever in it or the device has been waited for.
            unsafe { driver().unmap(self.index, start..start + page) };
        }
    }
}

impl Backing for Source {
    fn page(&self) -> Option<usize> {
        if let Source::Pages(_, page) = *self { Some(page) } else { None }
    }

    /// Each region stops short of what the driver gives, so that no two touch.
    fn reserve(&mut self, size: usize) -> Result<Range<usize>> {
        let segment = size.max(LARGE_PAGE - UNIT);
        let (start, size) = match *self {
            Source::Pages(gpu, page) => {
                gpu.check_room(size)?;
                let reserve = |size: usize| {
                    let size = size.next_multiple_of(page);
                    driver().reserve(gpu.index, size + page, page).map(|start| (start, size))
                };
                reserve(gpu.properties.capacity).or_else(|_| reserve(size))?
            }
            Source::Segments(gpu) => {
                gpu.check_room(segment)?;
                (driver().allocate(gpu.index, segment + UNIT)?, segment)
            }
            Source::Pinned(gpu) => {
                check_available(segment)?;
                (driver().allocate_pinned(gpu.index, segment + UNIT)?, segment)
            }
        };
        Ok(start..start + size)
    }

    fn unreserve(&mut self, region: Range<usize>) {
        // SAFETY: `reserve` obtained it so, and `decommit` has waited for any work that used it.
        unsafe {
            match *self {
                Source::Pages(gpu, page) => driver().unreserve(gpu.index, region.start..region.end + page),
                Source::Segments(gpu) => driver().free(gpu.index, region.start),
                Source::Pinned(gpu) => driver().free_pinned(gpu.index, region.start),
            }
        }
    }

    fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        if let Source::Pages(gpu, page) = *self { gpu.map_pages(pages, page) } else { Ok(()) }
    }

    fn decommit(&mut self, pages: Range<usize>) {
        // A device's free block may still be in use on its own stream. If the wait fails, so has that work.
        if let Source::Pages(gpu, _) | Source::Segments(gpu) = *self {
            let _ = gpu.synchronize();
        }
        if let Source::Pages(gpu, page) = *self {
            gpu.unmap_pages(pages, page);
        }
    }
}
