//! The extreme of each line, and where it first occurs.

use std::slice;

use foldspar_core::op::Binary;
use foldspar_core::{DType, Element, View};

use crate::lines::Lines;
use crate::pool;
use crate::scalar::is_nan;
use crate::scratch::{Buffer, SCRATCH_BYTES};
use crate::simd::Isa;
use crate::tile::{Direction, Fold, Grid, Kernel, lane_type, with_type};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 15;

/// The most lines of a bundle.
const WIDEST: usize = 512;

/// The most neighbouring elements that are looked through one by one.
const LONGEST_RUN: usize = 256;

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn run(largest: bool, axis: usize, x: View<'_>, values: View<'_>, indices: View<'_>) {
    if x.shape().contains(&0) {
        return;
    }
    let (isa, lane) = (Isa::current(), lane_type(x.dtype));
    let capacity = SCRATCH_BYTES / lane.element_size();
    let lines = Lines::new([x, values, indices], axis, |direction| match direction {
        Direction::Across => (capacity / x.shape()[axis].min(LONGEST_RUN)).min(WIDEST),
        Direction::Down => WIDEST,
    });
    let Lines { direction, length, width, .. } = lines;
    let search = Search {
        isa,
        dtype: x.dtype,
        largest,
        direction,
        fold: Fold::new(isa, lane, if largest { Binary::Max } else { Binary::Min }, direction),
        length,
        run: if direction == Direction::Across { LONGEST_RUN } else { (capacity / width).min(32) }
            .min(length),
    };
    let bundle: unsafe fn(&Search, [Grid; 3], usize) = with_type!(ordered lane, T => Search::bundle::<T>);
    pool::split(lines.count(), GRAIN.div_ceil(width * length), |bundles| {
        // SAFETY: the grids are those of a bundle, which no other thread has.
        lines.visit(bundles, |grids, width| unsafe { bundle(&search, grids, width) });
    });
}

/// Finds the run of each line that holds its extreme, with vectors, and then looks through that run alone.
struct Search {
    isa: Isa,
    dtype: DType,
    largest: bool,
    direction: Direction,
    fold: Fold,
    length: usize,
    /// A bundle of runs fits the scratch memory.
    run: usize,
}

impl Search {
    unsafe fn bundle<T: Element + PartialOrd>(&self, [x, values, indices]: [Grid; 3], width: usize) {
        let (mut best, mut starts) = ([T::default(); WIDEST], [0usize; WIDEST]);
        let (mut scratch, mut found) = (Buffer::<SCRATCH_BYTES>::new(), Buffer::<{ WIDEST * 8 }>::new());
        let load = Kernel::convert(self.isa, self.dtype, T::DTYPE);
        for start in (0..self.length).step_by(self.run) {
            let run = self.run.min(self.length - start);
            let ([row, col], extent) = (self.direction.arrange(0, start), self.direction.arrange(width, run));
            let mut tile = x.at(row, col);
            // SAFETY: the tile lies within the bundle and fits the scratch memory. The fold sets what is read.
            let found = unsafe {
                if self.dtype != T::DTYPE || x.col != size_of::<T>() as isize {
                    let loaded = Grid::dense(scratch.pointer(), extent[1], size_of::<T>());
                    load.run(&loaded, [&tile], extent);
                    tile = loaded;
                }
                self.fold.run(found.pointer(), tile, width, run);
                slice::from_raw_parts(found.pointer().cast::<T>(), width)
            };
            for ((best, best_start), &new) in best.iter_mut().zip(&mut starts).zip(found) {
                let beats = if self.largest { new > *best } else { new < *best };
                let wins = (start == 0) | beats | (is_nan(new) & !is_nan(*best));
                (*best, *best_start) = if wins { (new, start) } else { (*best, *best_start) };
            }
        }
        let size = self.dtype.element_size();
        for line in 0..width {
            let element = |grid: Grid, at: usize| {
                let [row, col] = self.direction.arrange(line, at);
                grid.at(row, col).first
            };
            // SAFETY: the positions are those of the line's run, and of its results.
            unsafe {
                let is_best = |&at: &usize| {
                    let value = read::<T>(element(x, at), self.dtype);
                    value == best[line] || is_nan(value)
                };
                let mut run = starts[line]..self.length.min(starts[line] + self.run);
                let index = run.find(is_best).unwrap_or(starts[line]);
                element(values, 0).copy_from_nonoverlapping(element(x, index), size);
                element(indices, 0).cast::<i64>().write(index as i64);
            }
        }
    }
}

/// The element of `dtype` at `from`, as its lane type `T`.
#[inline(always)]
unsafe fn read<T: Element>(from: *const u8, dtype: DType) -> T {
    // SAFETY: the caller vouches for the element.
    unsafe {
        match (T::DTYPE, dtype) {
            (DType::F32, DType::F16) => from.cast::<half::f16>().read().cast(),
            (DType::F32, DType::BF16) => from.cast::<half::bf16>().read().cast(),
            _ => from.cast::<T>().read(),
        }
    }
}
