//! Best fit with splitting and coalescing, over regions whose pages are committed on demand.

use std::ops::Range;

use super::LARGE_PAGE;
use super::ranges::Ranges;
use crate::Result;

/// A device's memory, as a heap sees it.
pub trait Backing {
    /// The unit of `commit` and `decommit`, a power of two. `None` where regions only come and go whole.
    fn page(&self) -> Option<usize>;

    /// A new region of at least `size` that starts and ends on a page and touches no other region.
    fn reserve(&mut self, size: usize) -> Result<Range<usize>>;

    /// Gives up a region, none of which is committed.
    fn unreserve(&mut self, region: Range<usize>);

    /// Puts memory behind `pages`, which have none.
    fn commit(&mut self, pages: Range<usize>) -> Result<()>;

    /// Gives back the memory behind `pages`.
    fn decommit(&mut self, pages: Range<usize>);
}

/// Hands out ranges of offsets. It keeps no record of them, so one may be freed in pieces.
///
/// Holes would make the committed bytes drift above the bytes in use, by a quarter on some models. So the
/// heap has a budget, a little above the most that was ever in use, and to grow past it, it first gives
/// back the pages of its holes.
pub struct Heap<B> {
    backing: B,
    regions: Ranges,
    pub(super) free: Ranges,
    committed: Ranges,
    peak_used: usize,
}

/// The fixed part of the budget. It spares small jobs all trimming.
const SLACK: usize = 6 << 20;
/// How far below its budget a heap trims, so that the next few pages need no search for holes.
const TRIM_AHEAD: usize = 1 << 20;
/// A heap with less than this committed grows by [`SMALL_STEP`], and a larger one by large pages.
const SMALL_HEAP: usize = 4 << 20;
const SMALL_STEP: usize = 64 << 10;
/// How many of the best fits are tried for one that needs no new pages.
const CANDIDATES: usize = 8;

impl<B: Backing> Heap<B> {
    /// A heap that has no memory yet.
    pub const fn new(backing: B) -> Heap<B> {
        Heap { backing, regions: Ranges::new(), free: Ranges::new(), committed: Ranges::new(), peak_used: 0 }
    }

    /// The device's memory, for regions that the heap is to know nothing of.
    pub fn backing(&mut self) -> &mut B {
        &mut self.backing
    }

    /// The bytes handed out and not yet freed.
    pub fn used(&self) -> usize {
        self.regions.total() - self.free.total()
    }

    /// The start of `size` bytes, if a close fit is committed already.
    pub fn reuse(&mut self, size: usize) -> Option<usize> {
        let mut starts = self.free.at_least(size).take(CANDIDATES).map(|fit| fit.start);
        let start = starts.find(|&start| self.committed.covers(start..start + size))?;
        drop(starts);
        self.free.remove(start..start + size);
        self.peak_used = self.peak_used.max(self.used());
        Some(start)
    }

    /// The start of `size` committed bytes. Before it fails, it gives back all it can and tries again.
    pub fn allocate(&mut self, size: usize) -> Result<usize> {
        if let Some(start) = self.reuse(size) {
            return Ok(start);
        }
        self.grow(size).or_else(|_| {
            self.release();
            self.grow(size).inspect_err(|_| self.release())
        })
    }

    /// Takes back `range`, keeping its pages for later.
    pub fn free(&mut self, range: Range<usize>) {
        self.free.insert(range);
    }

    /// Gives back every page and region that holds nothing, and forgets the peak.
    pub fn release(&mut self) {
        self.trim_to(0);
        let empty = self.regions.at_least(0).filter(|region| self.free.covers(region.clone()));
        for region in empty.collect::<Vec<_>>() {
            self.unreserve(region);
        }
        self.peak_used = self.used();
    }

    fn grow(&mut self, size: usize) -> Result<usize> {
        let best_fit = self.free.at_least(size).next();
        let start = best_fit.map_or_else(|| self.reserve(size), Ok)?.start;
        let block = start..start + size;
        self.free.remove(block.clone());
        let peak = self.peak_used.max(self.used());
        self.commit_within(block.clone(), peak + peak / 12 + SLACK).inspect_err(|_| self.free(block))?;
        self.peak_used = peak;
        Ok(start)
    }

    fn reserve(&mut self, size: usize) -> Result<Range<usize>> {
        let region = self.backing.reserve(size)?;
        self.regions.insert(region.clone());
        self.free.insert(region.clone());
        Ok(region)
    }

    fn unreserve(&mut self, region: Range<usize>) {
        self.regions.remove(region.clone());
        self.free.remove(region.clone());
        self.backing.unreserve(region);
    }

    /// Commits the pages of `block`, and some after it if `budget` and the backing allow.
    fn commit_within(&mut self, block: Range<usize>, budget: usize) -> Result<()> {
        let region = self.regions.last_from(block.start).expect("every block lies in a region");
        let pages = match self.backing.page() {
            Some(page) => block.start / page * page..block.end.next_multiple_of(page),
            None => region.clone(),
        };
        let needed = self.missing(pages.clone());
        if self.committed.total() + needed > budget {
            self.trim_to(budget.saturating_sub(needed + TRIM_AHEAD));
        }
        let step = if self.committed.total() + needed < SMALL_HEAP { SMALL_STEP } else { LARGE_PAGE };
        let ahead = pages.start..pages.end.next_multiple_of(step).min(region.end);
        if self.committed.total() + self.missing(ahead.clone()) <= budget && self.commit(ahead).is_ok() {
            return Ok(());
        }
        self.commit(pages)
    }

    fn missing(&self, pages: Range<usize>) -> usize {
        self.committed.gaps_in(pages).iter().map(Range::len).sum()
    }

    fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        for gap in self.committed.gaps_in(pages).into_iter().rev() {
            self.backing.commit(gap.clone())?;
            self.committed.insert(gap);
        }
        Ok(())
    }

    /// Gives back free pages until at most `target` bytes are committed, or none is left. It starts with
    /// the far ends of the longest holes, which best fit reaches last.
    fn trim_to(&mut self, target: usize) {
        let page = self.backing.page();
        let mut emptied = Vec::new();
        for hole in self.free.at_least(page.unwrap_or(0)).rev() {
            if self.committed.total() <= target {
                break;
            }
            let Some(page) = page else {
                if self.regions.last_from(hole.start).as_ref() == Some(&hole)
                    && self.committed.covers(hole.clone())
                {
                    self.committed.remove(hole.clone());
                    self.backing.decommit(hole.clone());
                    emptied.push(hole);
                }
                continue;
            };
            for part in self.committed.parts_of(hole.start.next_multiple_of(page)..hole.end / page * page) {
                let excess = self.committed.total().saturating_sub(target).next_multiple_of(page);
                let pages = part.end - excess.min(part.len())..part.end;
                if !pages.is_empty() {
                    self.committed.remove(pages.clone());
                    self.backing.decommit(pages);
                }
            }
        }
        emptied.into_iter().for_each(|region| self.unreserve(region));
    }
}
