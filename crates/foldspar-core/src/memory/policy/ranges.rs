//! A set of offsets, kept as maximal ranges.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Ranges that neither overlap nor touch, found by position or by length in logarithmic time.
#[derive(Debug)]
pub struct Ranges {
    end_by_start: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
    total: usize,
}

impl Ranges {
    pub const fn new() -> Ranges {
        Ranges { end_by_start: BTreeMap::new(), by_length: BTreeSet::new(), total: 0 }
    }

    /// The sum of the lengths.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Adds `range`, none of which is in the set, and joins it to its neighbours.
    pub fn insert(&mut self, mut range: Range<usize>) {
        debug_assert!(self.parts_of(range.clone()).is_empty(), "{range:?} is in the set already");
        if let Some(&end) = self.end_by_start.get(&range.end) {
            self.unlink(range.end..end);
            range.end = end;
        }
        if let Some(before) = self.last_from(range.start).filter(|before| before.end == range.start) {
            range.start = before.start;
            self.unlink(before);
        }
        self.link(range);
    }

    /// Removes `range`, all of which is in the set, and keeps what lies on either side.
    pub fn remove(&mut self, range: Range<usize>) {
        let around = self.last_from(range.start).filter(|around| around.end >= range.end);
        let around = around.expect("the range is in the set");
        self.unlink(around.clone());
        self.link(around.start..range.start);
        self.link(range.end..around.end);
    }

    /// Whether all of `range` is in the set.
    pub fn covers(&self, range: Range<usize>) -> bool {
        self.last_from(range.start).is_some_and(|around| around.end >= range.end)
    }

    /// The ranges of at least `length`, shortest first and lowest first among equals.
    pub fn at_least(&self, length: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
        self.by_length.range((length, 0)..).map(|&(length, start)| start..start + length)
    }

    /// The parts of `range` that are in the set, highest first.
    pub fn parts_of(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let below = self.end_by_start.range(..range.end).rev();
        let clipped = below.map(|(&start, &end)| start.max(range.start)..end.min(range.end));
        clipped.take_while(|part| !part.is_empty()).collect()
    }

    /// The parts of `range` that are not in the set, highest first.
    pub fn gaps_in(&self, range: Range<usize>) -> Vec<Range<usize>> {
        let mut gaps = Vec::new();
        let mut end = range.end;
        for part in self.parts_of(range.clone()) {
            gaps.push(part.end..end);
            end = part.start;
        }
        gaps.push(range.start..end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// The last range that starts at or before `offset`.
    pub fn last_from(&self, offset: usize) -> Option<Range<usize>> {
        self.end_by_start.range(..=offset).next_back().map(|(&start, &end)| start..end)
    }

    fn link(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.end_by_start.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
            self.total += range.len();
        }
    }

    fn unlink(&mut self, range: Range<usize>) {
        self.end_by_start.remove(&range.start);
        self.by_length.remove(&(range.len(), range.start));
        self.total -= range.len();
    }
}
