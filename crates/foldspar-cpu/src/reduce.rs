//! Sums, products and extremes along any set of axes.
//!
//! The input is cut into tiles, each some results wide and a run of their elements long. Runs combine pairwise, so
//! rounding errors grow with the logarithm of the length. The cuts depend on the layout, never on the thread count.

use std::cmp::Reverse;
use std::ops::Range;

use foldspar_core::op::{Binary, Reduction};
use foldspar_core::{Axes, DType, Dims, Result, Scalar, View};

use crate::nest::{Nest, step};
use crate::scratch::{Buffer, SCRATCH_BYTES, Temporary};
use crate::simd::Isa;
use crate::tile::{Direction, Fold, Grid, Kernel, Slot, lane_type};
use crate::{map, pool};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 16;

/// With fewer blocks of results than this, the elements of each are shared out too.
const ENOUGH_TASKS: usize = 32;

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn run(reduction: Reduction, axes: Axes, x: View<'_>, output: View<'_>) -> Result<()> {
    // SAFETY: the conditions are the same.
    unsafe {
        if !x.shape().contains(&0) {
            return Reducer::new(reduction, axes, x, output).run();
        }
        let of_nothing = match reduction {
            Reduction::Sum => 0.0,
            Reduction::Prod => 1.0,
            Reduction::Mean | Reduction::Max | Reduction::Min => f64::NAN,
        };
        map::fill(Scalar::Float(of_nothing), output)
    }
}

/// Nested loops whose innermost one is cut into pieces.
struct Pieces {
    outer: Nest,
    size: usize,
    piece: usize,
}

impl Pieces {
    fn count(&self) -> usize {
        self.outer.count() * self.size.div_ceil(self.piece)
    }

    /// The visit of the outer loops that a piece is in, and its range of the innermost loop.
    fn locate(&self, at: usize) -> (usize, Range<usize>) {
        let per_visit = self.size.div_ceil(self.piece);
        let start = at % per_visit * self.piece;
        (at / per_visit, start..self.size.min(start + self.piece))
    }
}

struct Reducer {
    isa: Isa,
    op: Binary,
    lane: DType,
    direction: Direction,
    fold: Fold,
    /// The input and the output, in blocks of results.
    blocks: Pieces,
    /// The input, in runs of the elements of one result.
    runs: Pieces,
    x: Grid,
    output: Grid,
    /// Brings a tile into scratch memory, if `fold` cannot read it where it lies.
    load: Option<Kernel>,
    mean: Option<(Kernel, Slot)>,
    store: Kernel,
}

impl Reducer {
    fn new(reduction: Reduction, axes: Axes, x: View<'_>, output: View<'_>) -> Reducer {
        let (isa, lane) = (Isa::current(), lane_type(output.dtype));
        let size = lane.element_size();
        let mut order: Dims = (0..x.layout.rank()).collect();
        order.sort_by_key(|&axis| Reverse(step(x, axis).unsigned_abs().wrapping_sub(1)));
        let (mut kept, mut combined) = (Nest::new(2), Nest::new(1));
        for axis in order {
            if axes.contains(axis) {
                combined.push(x.shape()[axis], &[step(x, axis)]);
            } else {
                kept.push(x.shape()[axis], &[step(x, axis), step(output, axis)]);
            }
        }
        let count = Scalar::from(combined.count());
        let ((width, result_steps), (length, steps)) = (kept.pop(), combined.pop());
        let direction = Direction::choose((length, steps[0]), (width, result_steps[0]));
        let [row, col] = direction.arrange(result_steps[0], steps[0]);
        let is_in_place = x.dtype == lane && col == size as isize;
        let capacity = if is_in_place { GRAIN } else { SCRATCH_BYTES / size };
        let widest = width.min(Fold::MAX_BYTES / size);
        let run = match direction {
            Direction::Across if row != 0 && row.abs() < col.abs() => length.min(capacity / widest),
            Direction::Across => length.min(capacity),
            Direction::Down => length.min((capacity / widest).max(16)),
        };
        let op = match reduction {
            Reduction::Sum | Reduction::Mean => Binary::Add,
            Reduction::Prod => Binary::Mul,
            Reduction::Max => Binary::Max,
            Reduction::Min => Binary::Min,
        };
        Reducer {
            isa,
            op,
            lane,
            direction,
            fold: Fold::new(isa, lane, op, direction),
            blocks: Pieces { outer: kept, size: width, piece: widest.min(capacity / run) },
            runs: Pieces { outer: combined, size: length, piece: run },
            x: Grid { first: x.first(), row, col },
            output: Grid { first: output.first(), row: 0, col: result_steps[1] },
            load: (!is_in_place).then(|| Kernel::convert(isa, x.dtype, lane)),
            mean: (reduction == Reduction::Mean)
                .then(|| (Kernel::binary(isa, lane, Binary::Div), Slot::new(count, lane))),
            store: Kernel::convert(isa, lane, output.dtype),
        }
    }

    unsafe fn run(&self) -> Result<()> {
        let (blocks, runs) = (self.blocks.count(), self.runs.count());
        let block_elements = runs * self.runs.piece * self.blocks.piece;
        let shares = ENOUGH_TASKS.div_ceil(blocks).min(block_elements / GRAIN).min(runs);
        if shares > 1 {
            // SAFETY: the conditions are the same.
            return unsafe { self.run_in_shares(shares) };
        }
        pool::split(blocks, GRAIN.div_ceil(block_elements), |range| {
            let mut totals = Buffer::<{ Fold::MAX_BYTES }>::new();
            for block in range {
                // SAFETY: the buffer holds a block of results, and no other thread has this block.
                unsafe {
                    self.combine(totals.pointer(), block, 0..runs);
                    self.finish(totals.pointer(), block);
                }
            }
        });
        Ok(())
    }

    /// Combines each of `shares` parts of each block on its own, and then the parts.
    unsafe fn run_in_shares(&self, shares: usize) -> Result<()> {
        let (blocks, runs) = (self.blocks.count(), self.runs.count());
        let partial = Temporary::new([shares * blocks, self.blocks.piece].into(), self.lane)?;
        let partial = Grid::dense(partial.view().first(), self.blocks.piece, self.lane.element_size());
        let start = |share: usize| share * (runs / shares) + share.min(runs % shares);
        pool::run(shares * blocks, &|task| {
            let (share, block) = (task / blocks, task % blocks);
            // SAFETY: each task has its own row of the partial results.
            unsafe {
                self.combine(
                    partial.at(block * shares + share, 0).first,
                    block,
                    start(share)..start(share + 1),
                )
            };
        });
        let fold = Fold::new(self.isa, self.lane, self.op, Direction::Down);
        let mut totals = Buffer::<{ Fold::MAX_BYTES }>::new();
        for block in 0..blocks {
            // SAFETY: the tasks have written these rows, and the buffer holds a block of results.
            unsafe {
                fold.run(
                    totals.pointer(),
                    partial.at(block * shares, 0),
                    self.blocks.locate(block).1.len(),
                    shares,
                );
                self.finish(totals.pointer(), block);
            }
        }
        Ok(())
    }

    /// Writes to `totals` what `runs` contribute to a block of results.
    unsafe fn combine(&self, totals: *mut u8, block: usize, runs: Range<usize>) {
        let (visit, results) = self.blocks.locate(block);
        let x = self.x.offset(self.blocks.outer.offset(visit, 0));
        let mut buffer = Buffer::<SCRATCH_BYTES>::new();
        let scratch = buffer.pointer();
        let leaf = |run: usize, out: *mut u8| {
            let (visit, elements) = self.runs.locate(run);
            let [row, col] = self.direction.arrange(results.start, elements.start);
            let mut tile = x.offset(self.runs.outer.offset(visit, 0)).at(row, col);
            // SAFETY: the tile lies within the input, and fits the scratch memory if it has to be loaded.
            unsafe {
                if let Some(load) = self.load {
                    let extent = self.direction.arrange(results.len(), elements.len());
                    let loaded = Grid::dense(scratch, extent[1], self.lane.element_size());
                    load.run(&loaded, [&tile], extent);
                    tile = loaded;
                }
                self.fold.run(out, tile, results.len(), elements.len());
            }
        };
        // SAFETY: the caller gives room for a block of results.
        unsafe { self.fold.pairwise(totals, results.len(), runs, &leaf) };
    }

    /// Moves a block of results from `totals` to the output.
    unsafe fn finish(&self, totals: *mut u8, block: usize) {
        let (visit, results) = self.blocks.locate(block);
        let totals = Grid::dense(totals, results.len(), self.lane.element_size());
        let output = self.output.offset(self.blocks.outer.offset(visit, 1)).at(0, results.start);
        // SAFETY: both places have a block of results.
        unsafe {
            if let Some((divide, count)) = &self.mean {
                divide.run(&totals, [&totals, &count.grid()], [1, results.len()]);
            }
            self.store.run(&output, [&totals], [1, results.len()]);
        }
    }
}
