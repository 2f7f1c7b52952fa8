//! The policy against a simulated device that checks every call.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use fastrand::Rng;

use super::cache::{MAX_LARGE_BYTES, MAX_SMALL_BYTES};
use super::{Backing, Cache, Heap};
use crate::memory::ALIGNMENT;
use crate::{Error, Result};

const PAGE: usize = 16 << 10;
const MIB: usize = 1 << 20;
const WIDE: usize = 1 << 30;

#[derive(Default)]
struct Model {
    is_paged: bool,
    region_size: usize,
    limit: usize,
    next_region: usize,
    regions: Vec<Range<usize>>,
    pages: BTreeSet<usize>,
    /// The end of each block in use, by its start.
    live: BTreeMap<usize, usize>,
}

impl Model {
    fn new(is_paged: bool, region_size: usize, limit: usize) -> RefCell<Model> {
        RefCell::new(Model { is_paged, region_size, limit, ..Model::default() })
    }

    fn committed(&self) -> usize {
        self.pages.len() * PAGE
    }

    fn is_unused(&self, range: &Range<usize>) -> bool {
        self.live.range(..range.end).next_back().is_none_or(|(_, &end)| end <= range.start)
    }

    fn assert_in_a_region(&self, range: &Range<usize>) {
        assert!(self.regions.iter().any(|region| region.start <= range.start && range.end <= region.end));
    }

    fn hand_out(&mut self, block: Range<usize>) {
        assert_eq!(block.start % ALIGNMENT, 0);
        assert!(self.is_unused(&block), "{block:?} overlaps a block in use");
        assert!(pages_of(&block).all(|page| self.pages.contains(&page)), "{block:?} is not committed");
        self.assert_in_a_region(&block);
        self.live.insert(block.start, block.end);
    }

    fn take_any(&mut self, rng: &mut Rng) -> Option<Range<usize>> {
        let start = *rng.choice(self.live.keys())?;
        self.live.remove(&start).map(|end| start..end)
    }
}

fn pages_of(range: &Range<usize>) -> Range<usize> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

impl Backing for &RefCell<Model> {
    fn page(&self) -> Option<usize> {
        self.borrow().is_paged.then_some(PAGE)
    }

    fn reserve(&mut self, size: usize) -> Result<Range<usize>> {
        let model = &mut *self.borrow_mut();
        let region =
            model.next_region..model.next_region + size.max(model.region_size).next_multiple_of(PAGE);
        model.next_region = region.end + PAGE;
        model.regions.push(region.clone());
        Ok(region)
    }

    fn unreserve(&mut self, region: Range<usize>) {
        let model = &mut *self.borrow_mut();
        assert!(model.is_unused(&region) && model.pages.range(pages_of(&region)).next().is_none());
        model
            .regions
            .remove(model.regions.iter().position(|known| *known == region).expect("a whole region"));
    }

    fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        let model = &mut *self.borrow_mut();
        assert_eq!((pages.start % PAGE, pages.end % PAGE), (0, 0));
        assert!(model.is_paged || model.regions.contains(&pages));
        model.assert_in_a_region(&pages);
        if model.committed() + pages.len() > model.limit {
            return Err(Error::memory("allocate", "the device is full"));
        }
        assert!(pages_of(&pages).all(|page| model.pages.insert(page)), "{pages:?} is committed twice");
        Ok(())
    }

    fn decommit(&mut self, pages: Range<usize>) {
        let model = &mut *self.borrow_mut();
        assert_eq!((pages.start % PAGE, pages.end % PAGE), (0, 0));
        assert!(model.is_paged || model.regions.contains(&pages));
        assert!(model.is_unused(&pages), "{pages:?} holds a block in use");
        assert!(pages_of(&pages).all(|page| model.pages.remove(&page)), "{pages:?} is not committed");
    }
}

fn seeds() -> Range<u64> {
    0..if std::env::var_os("FOLDSPAR_TEST_FULL").is_some() { 300 } else { 6 }
}

/// From 64 bytes to 12 MiB, with repeats.
fn any_size(rng: &mut Rng) -> usize {
    (ALIGNMENT * rng.usize(1..=6)) << rng.usize(0..16)
}

/// The steps of the host's allocator.
fn allocate(heap: &mut Heap<impl Backing>, caches: &mut [Cache], own: usize, size: usize) -> Result<usize> {
    if let Some(start) = caches[own].take(size).or_else(|| caches[own].refill(heap, size)) {
        return Ok(start);
    }
    caches.iter_mut().for_each(|cache| cache.drain(heap));
    heap.allocate(size)
}

/// Fills and empties by turns, calling `check` with each size asked for and whether it was granted.
fn churn(model: &RefCell<Model>, seed: u64, mut check: impl FnMut(&Model, usize, bool)) {
    let (mut rng, mut heap) = (Rng::with_seed(seed), Heap::new(model));
    let mut caches = [Cache::default(), Cache::default()];
    for step in 0..2000 {
        let own = rng.usize(..caches.len());
        if rng.u8(..10) < [7, 3][step / 250 % 2] {
            let size = any_size(&mut rng);
            let granted = allocate(&mut heap, &mut caches, own, size);
            granted.iter().for_each(|&start| model.borrow_mut().hand_out(start..start + size));
            check(&model.borrow(), size, granted.is_ok());
        } else if let Some(block) = { model.borrow_mut().take_any(&mut rng) } {
            caches[own].make_room(&mut heap, block.start, block.len());
        }
    }
    caches.iter_mut().for_each(|cache| cache.drain(&mut heap));
    let live = std::mem::take(&mut model.borrow_mut().live);
    assert_eq!(heap.used(), live.iter().map(|(start, end)| end - start).sum(), "seed {seed}");
    live.into_iter().for_each(|(start, end)| heap.free(start..end));
    assert_eq!(heap.free.at_least(0).count(), model.borrow().regions.len(), "seed {seed}: holes are joined");
    heap.release();
    assert_eq!((model.borrow().committed(), model.borrow().regions.len()), (0, 0), "seed {seed}");
}

#[test]
fn blocks_are_disjoint_and_committed_and_all_memory_comes_back() {
    for (is_paged, region_size) in [(true, WIDE), (true, 8 * MIB), (false, 2 * MIB)] {
        for seed in seeds() {
            churn(&Model::new(is_paged, region_size, usize::MAX), seed, |_, _, is_granted| {
                assert!(is_granted)
            });
            churn(&Model::new(is_paged, region_size, 30 * MIB), seed, |_, _, _| {});
        }
    }
}

#[test]
fn a_request_fails_only_if_the_pages_in_use_leave_no_room() {
    let mut refusals = 0;
    for seed in seeds() {
        churn(&Model::new(true, WIDE, 30 * MIB), seed, |model, size, is_granted| {
            if !is_granted {
                let in_use = model.live.iter().flat_map(|(&start, &end)| pages_of(&(start..end)));
                assert_eq!(model.pages, in_use.collect(), "seed {seed}");
                assert!(model.committed() + size + 2 * PAGE > model.limit, "seed {seed}");
                refusals += 1;
            }
        });
    }
    assert!(refusals > 0);
}

#[test]
fn committed_bytes_stay_near_the_peak_in_use() {
    for seed in seeds() {
        let mut peak = 0;
        churn(&Model::new(true, WIDE, usize::MAX), seed, |model, _, _| {
            peak = model.live.iter().map(|(start, end)| end - start).sum::<usize>().max(peak);
            assert!(
                model.committed() <= peak + peak / 10 + 8_000_000,
                "seed {seed}: {} for {peak}",
                model.committed()
            );
        });
    }
}

#[test]
fn holes_that_nothing_fits_are_given_back() -> Result<()> {
    let model = Model::new(true, WIDE, usize::MAX);
    let mut heap = Heap::new(&model);
    for size in (1..=20).map(|step| 20 * MIB + step * MIB) {
        let start = heap.allocate(size)?;
        heap.allocate(size / 2)?;
        let (peak, committed) = (heap.used(), model.borrow().committed());
        assert!(committed <= peak + peak / 10 + 8_000_000, "{committed} for {peak}");
        heap.free(start..start + size);
        heap.allocate(size - 4 * MIB)?;
        heap.free(start..start + size / 2);
    }
    Ok(())
}

#[test]
fn the_tightest_hole_is_split_and_neighbours_are_joined() -> Result<()> {
    let model = Model::new(true, WIDE, usize::MAX);
    let mut heap = Heap::new(&model);
    assert_eq!(heap.allocate(4096)?, 0);
    heap.free(0..1024);
    heap.free(2048..2560);
    assert_eq!([heap.allocate(320)?, heap.allocate(192)?], [2048, 2368]);
    heap.free(1536..2048);
    heap.free(1024..1536);
    assert_eq!(heap.allocate(2048)?, 0);
    Ok(())
}

#[test]
fn a_cache_is_bounded() -> Result<()> {
    for (size, bound) in
        [(64, MAX_SMALL_BYTES), (32 << 10, MAX_SMALL_BYTES), (9 * MIB, MAX_LARGE_BYTES), (40 * MIB, 40 * MIB)]
    {
        let model = Model::new(true, WIDE, usize::MAX);
        let (mut heap, mut cache) = (Heap::new(&model), Cache::default());
        let total = (3 * bound / size + 1) * size;
        let first = heap.allocate(total)?;
        (first..first + total).step_by(size).for_each(|start| cache.make_room(&mut heap, start, size));
        assert!(heap.used() <= bound, "{} bytes are kept in blocks of {size}", heap.used());
    }
    Ok(())
}
