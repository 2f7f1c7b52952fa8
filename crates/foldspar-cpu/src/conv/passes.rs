//! The loops over blocks and channels, and their division among threads, whatever the arithmetic within a block.

use std::ops::Range;

use foldspar_core::Result;

use super::filters::Packed;
use super::problem::{Problem, Section};
use crate::image::{Block, Frame, Grid, Stage};
use crate::matmul::Number;
use crate::pool;
use crate::scratch::Scratch;

/// The multiply-adds that repay handing work to another thread.
pub(super) const GRAIN: usize = 1 << 17;

/// The positions that repay a partial sum of the weight's gradient, and the most of those sums.
const POSITIONS_PER_SUM: usize = 512;
const MOST_SUMS: usize = 16;

/// How large a method wants its blocks.
pub(super) struct Blocking {
    /// What the pixels of a block may take.
    pub bytes: usize,
    /// The positions that repay reading all the weights, even if they take more.
    pub least: usize,
}

/// A pass, cut into tasks.
pub(super) struct Pass<'a, T> {
    pub problem: &'a Problem<'a, T>,
    pub grid: Grid,
    pub source: Frame<T>,
    pub target: Frame<T>,
    sections: Vec<Section>,
}

/// One section of one block.
pub(super) struct Task<'a, T> {
    pub section: &'a Section,
    pub positions: usize,
    /// What the offsets of the two frames count from.
    pub source: *const T,
    pub target: *mut T,
    /// The thread's own unset room, aligned to a cache line.
    pub scratch: *mut T,
}

impl<'a, T: Number> Pass<'a, T> {
    /// The method reads the source `source_lanes` channels at once.
    pub fn new(problem: &'a Problem<'a, T>, blocking: Blocking, source_lanes: usize) -> Self {
        let (is_gradient, threads) = (problem.weight.is_none(), pool::num_threads());
        let mut most = block_positions(problem, &blocking);
        if !is_gradient && threads > 1 {
            let [images, image @ ..] = problem.positions();
            let image: usize = image.iter().product();
            // Whether blocks are whole images decides the order of some sums, so threads must not change it.
            let least = (2 * blocking.least).max(if image <= most { image } else { 0 });
            most = most.min((images * image).div_ceil(4 * threads).max(least));
        }
        let grid = Grid::new(problem.positions(), most);
        let shares = if is_gradient { partial_sums(&grid) } else { grid.blocks() };
        let is_even = shares.is_multiple_of(threads) || shares >= 4 * threads;
        let sections = problem.sections(if is_even { 1 } else { threads });
        let (Section { source, target, .. }, lanes) = (&sections[0], problem.filters.shape.lanes);
        let source = Frame::new(problem.source, &problem.source_sides, &grid, source.len(), source_lanes);
        let target = if is_gradient {
            Frame::staged(problem.target, &problem.target_sides, &grid, target.len().next_multiple_of(lanes))
        } else {
            let channels =
                if problem.filters.shape.groups > 1 { problem.filters.shape.columns } else { target.len() };
            Frame::new(problem.target, &problem.target_sides, &grid, channels, lanes)
        };
        Pass { problem, grid, source, target, sections }
    }

    /// Calls `compute` to write each block and section of the target, with `scratch` elements of room.
    ///
    /// # Safety
    /// The problem's images exist, and nothing else uses the target meanwhile.
    pub unsafe fn write_target(&self, scratch: usize, compute: &(dyn Fn(Task<'_, T>) + Sync)) -> Result<()> {
        let sections = self.sections.len();
        pool::try_split(self.grid.blocks() * sections, GRAIN / self.work(), |tasks| {
            let (mut sources, mut targets, scratch) = self.room(scratch)?;
            for task in tasks {
                let (block, section) = (self.grid.block(task / sections), &self.sections[task % sections]);
                // SAFETY: the caller vouches for the images, and each task has its own part of the target.
                unsafe {
                    let source = sources.load(block, section.source.clone());
                    let (target, scratch) = (targets.address(block, section.target.start), scratch.first());
                    compute(Task { section, positions: block.positions, source, target, scratch });
                    targets.store(block, section.target.clone());
                    if let Some(epilogue) = self.problem.epilogue {
                        self.each_line(block, |pixels| epilogue.apply(pixels, section.target.clone()));
                    }
                }
            }
            Ok(())
        })
    }

    /// Sums filters of `taps` taps over all blocks. `add` adds one task's terms to the filters that it is given.
    ///
    /// # Safety
    /// The problem's images exist.
    pub unsafe fn sum_filters(
        &self,
        taps: usize,
        scratch: usize,
        add: &(dyn Fn(Task<'_, T>, &Packed<T>) + Sync),
    ) -> Result<Packed<T>> {
        let (shape, blocks, sections) =
            (&self.problem.filters.shape, self.grid.blocks(), self.sections.len());
        let sums = (0..partial_sums(&self.grid)).map(|_| Packed::<T>::new(shape, taps));
        let mut sums: Vec<Packed<T>> = sums.collect::<Result<_>>()?;
        let share =
            |sum: usize| -> Range<usize> { sum * blocks / sums.len()..(sum + 1) * blocks / sums.len() };
        pool::try_split(
            sums.len() * sections,
            GRAIN / self.work().saturating_mul(share(0).len()),
            |tasks| {
                let (mut sources, mut targets, scratch) = self.room(scratch)?;
                for task in tasks {
                    let (sum, section) = (&sums[task / sections], &self.sections[task % sections]);
                    // SAFETY: the caller vouches for the images, and each task has its own panels of one sum.
                    unsafe {
                        for (panel, _) in shape.each_panel(section.group, section.columns.clone()) {
                            sum.panel(panel).write_bytes(0, sum.panel_len);
                        }
                        for block in share(task / sections).map(|block| self.grid.block(block)) {
                            let source = sources.load(block, section.source.clone());
                            let target = targets.load(block, section.target.clone()).cast_mut();
                            let scratch = scratch.first();
                            add(Task { section, positions: block.positions, source, target, scratch }, sum);
                        }
                    }
                }
                Ok(())
            },
        )?;
        let total = sums.remove(0);
        total.for_each_panel(&|panel| {
            for sum in &sums {
                // SAFETY: every panel of every sum is set, and each task adds to its own.
                let [total, sum] = [&total, sum].map(|packed| unsafe {
                    std::slice::from_raw_parts_mut(packed.panel(panel), packed.panel_len)
                });
                total.iter_mut().zip(sum).for_each(|(total, sum)| *total = total.plus(*sum));
            }
        });
        Ok(total)
    }

    /// The bias, with each group's columns filled up to whole panels, or nothing.
    ///
    /// # Safety
    /// The problem's bias exists.
    pub unsafe fn bias(&self) -> Option<Vec<T>> {
        let (bias, shape) = (self.problem.bias?, &self.problem.filters.shape);
        let padded = shape.panels() * shape.width;
        let mut values = vec![T::default(); shape.groups * padded];
        for channel in 0..bias.shape()[0] {
            // SAFETY: the caller vouches for the bias.
            values[channel / shape.columns * padded + channel % shape.columns] =
                unsafe { *bias.first().cast::<T>().offset(channel as isize * bias.layout.strides[0]) };
        }
        Some(values)
    }

    /// Calls `body` with the row-major positions of each line of the target's pixels in `block`.
    fn each_line(&self, block: Block, body: impl Fn(Range<usize>)) {
        let sizes = self.problem.target.sizes;
        let [images, planes, rows, columns] = std::array::from_fn(|axis| {
            let (start, step) = (block.origin[axis], self.problem.target_sides[axis].step);
            start * step..sizes[axis].min((start + self.grid.extents[axis]) * step)
        });
        for plane in images.flat_map(|image| planes.clone().map(move |plane| image * sizes[1] + plane)) {
            for start in rows.clone().map(|row| (plane * sizes[2] + row) * sizes[3]) {
                body(start + columns.start..start + columns.end);
            }
        }
    }

    fn room(&self, scratch: usize) -> Result<(Stage<'_, T>, Stage<'_, T>, Scratch<T>)> {
        let isa = self.problem.isa;
        Ok((Stage::new(isa, &self.source)?, Stage::new(isa, &self.target)?, Scratch::try_new(scratch)?))
    }

    /// About how many multiply-adds a task is worth, counting a pixel's trip through memory as a few.
    fn work(&self) -> usize {
        let shape = &self.problem.filters.shape;
        let columns = self.sections[0].columns.len().next_multiple_of(shape.lanes);
        (shape.taps.len() * shape.channels + 16).saturating_mul(columns * self.grid.positions())
    }
}

/// The positions in a block. It does not depend on the number of threads.
fn block_positions<T: Number>(problem: &Problem<'_, T>, blocking: &Blocking) -> usize {
    const MOST_BYTES: usize = 4 << 20;
    let Section { source, target, .. } = problem.sections(1).swap_remove(0);
    let pixels = problem.source_sides.iter().map(|side| side.step.min(2 * side.shifts.len()).max(1));
    let source = pixels.fold(source.len(), usize::saturating_mul);
    let target = problem.target_sides.iter().map(|side| side.step).product::<usize>()
        * target.len().next_multiple_of(problem.filters.shape.lanes);
    let bytes = source.saturating_add(target).saturating_mul(size_of::<T>());
    (blocking.bytes / bytes).max(blocking.least.min(MOST_BYTES / bytes))
}

/// Into how many sums the blocks of a weight's gradient are dealt: a power of two, which threads share evenly.
fn partial_sums(grid: &Grid) -> usize {
    let positions: usize = grid.sizes.iter().product();
    1 << (positions / POSITIONS_PER_SUM).clamp(1, MOST_SUMS).min(grid.blocks()).ilog2()
}
