//! Kernels that combine each row, or each column, into one element.

use std::ops::Range;

use foldspar_core::DType;
use foldspar_core::op::Binary;

use super::{Grid, Kernel, Slot, fold_loops};
use crate::scratch::Buffer;
use crate::simd::Isa;

/// Which elements of a grid are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// Those of each row.
    Across,
    /// Those of each column.
    Down,
}

impl Direction {
    /// The faster way to combine `length` elements that lie `step` apart, for `width` results `result_step` apart.
    pub fn choose((length, step): (usize, isize), (width, result_step): (usize, isize)) -> Direction {
        const SHORT: usize = 16;
        let is_across = if length.min(width) < SHORT {
            length > width
        } else {
            result_step == 0 || (step != 0 && step.unsigned_abs() <= result_step.unsigned_abs())
        };
        if is_across { Direction::Across } else { Direction::Down }
    }

    /// Puts what belongs to the results and what belongs to the combined elements in the order of rows and columns.
    #[inline]
    pub fn arrange<T>(self, results: T, combined: T) -> [T; 2] {
        match self {
            Direction::Across => [results, combined],
            Direction::Down => [combined, results],
        }
    }
}

/// Combines many elements by `Add`, `Mul`, `Max` or `Min`, in an order that depends on their number alone.
#[derive(Clone, Copy)]
pub(crate) struct Fold {
    many: Kernel,
    two: Kernel,
    direction: Direction,
    size: usize,
    /// The most elements that `many` can add before its rounding errors grow.
    run: usize,
}

impl Fold {
    /// The most bytes of results that one call gives.
    pub const MAX_BYTES: usize = 8192;

    /// `lane` is no half type.
    pub fn new(isa: Isa, lane: DType, op: Binary, direction: Direction) -> Fold {
        Fold {
            many: Kernel::fixed(fold_loops::body(isa, lane, op, direction)),
            two: Kernel::binary(isa, lane, op),
            direction,
            size: lane.element_size(),
            run: if direction == Direction::Across && !lane.is_complex() { 2048 } else { 128 },
        }
    }

    /// Writes `width` results to `out`, each of `length` elements of `x`.
    ///
    /// # Safety
    /// `x` has those elements, at least one, in rows with no gaps. `out` has room for the results, which take at most
    /// [`Fold::MAX_BYTES`], and does not overlap `x`.
    pub unsafe fn run(&self, out: *mut u8, x: Grid, width: usize, length: usize) {
        let run = self.run;
        if self.direction == Direction::Across && length > 2 * run {
            // SAFETY: the caller vouches for these rows and results.
            return (0..width)
                .for_each(|row| unsafe { self.long_row(out.add(row * self.size), x.at(row, 0), length) });
        }
        let leaf = |at: usize, out: *mut u8| {
            let [row, col] = self.direction.arrange(0, at * run);
            let extent = self.direction.arrange(width, run.min(length - at * run));
            // SAFETY: this is a part of `x`, and `pairwise` gives room for the results.
            unsafe { self.many.run(&Grid::uniform(out), [&x.at(row, col)], extent) };
        };
        // SAFETY: the caller vouches for `out`.
        unsafe { self.pairwise(out, width, 0..length.div_ceil(run), &leaf) };
    }

    /// Treats a row as many rows of one run each, so that a call of the kernel has enough to do.
    unsafe fn long_row(&self, out: *mut u8, x: Grid, length: usize) {
        const RUNS: usize = 64;
        let (x, span) = (Grid::dense(x.first, self.run, self.size), RUNS * self.run);
        let leaf = |at: usize, out: *mut u8| {
            let mut totals = [Slot::default(); RUNS];
            let totals = Grid::dense(totals.as_mut_ptr().cast(), RUNS, self.size);
            let len = span.min(length - at * span);
            let (whole, rest) = (len / self.run, len % self.run);
            // SAFETY: the runs are a part of the row, and there is a slot for each.
            unsafe {
                if whole > 0 {
                    self.many.run(&totals, [&x.at(at * RUNS, 0)], [whole, self.run]);
                }
                if rest > 0 {
                    self.many.run(&totals.at(0, whole), [&x.at(at * RUNS + whole, 0)], [1, rest]);
                }
                self.many.run(&Grid::uniform(out), [&totals], [1, len.div_ceil(self.run)]);
            }
        };
        // SAFETY: the caller gives room for one result.
        unsafe { self.pairwise(out, 1, 0..length.div_ceil(span), &leaf) };
    }

    /// Combines the `width` results that `leaf` writes for each of `parts`, as a balanced tree.
    ///
    /// # Safety
    /// `parts` is not empty, and `out` has room for the results, which take at most [`Fold::MAX_BYTES`].
    #[inline]
    pub unsafe fn pairwise(
        &self,
        out: *mut u8,
        width: usize,
        parts: Range<usize>,
        leaf: &dyn Fn(usize, *mut u8),
    ) {
        if parts.len() == 1 {
            return leaf(parts.start, out);
        }
        // SAFETY: the conditions are the same.
        unsafe { self.halves(out, width, parts, leaf) }
    }

    unsafe fn halves(&self, out: *mut u8, width: usize, parts: Range<usize>, leaf: &dyn Fn(usize, *mut u8)) {
        let middle = parts.start + parts.len() / 2;
        let mut buffer = Buffer::<{ Fold::MAX_BYTES }>::new();
        let [left, right] = [out, buffer.pointer()].map(|first| Grid::dense(first, width, self.size));
        // SAFETY: neither half is empty, and both places have room for the results.
        unsafe {
            self.pairwise(left.first, width, parts.start..middle, leaf);
            self.pairwise(right.first, width, middle..parts.end, leaf);
            self.two.run(&left, [&left, &right], [1, width]);
        }
    }
}
