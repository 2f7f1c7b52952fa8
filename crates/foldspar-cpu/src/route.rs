//! Rows gathered from several inputs, and summed where they meet.

use foldspar_core::op::{Binary, Move};
use foldspar_core::{Result, View};
use smallvec::SmallVec;

use crate::nest::{Nest, step};
use crate::scratch::Temporary;
use crate::simd::Isa;
use crate::tile::{Grid, Kernel, Slot, lane_type};
use crate::{map, pool};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 15;

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn run(moves: &[Move], inputs: &[View<'_>], output: View<'_>) -> Result<()> {
    if output.shape().contains(&0) {
        return Ok(());
    }
    let lane = lane_type(output.dtype);
    let is_widened = lane != output.dtype && moves.windows(2).any(|pair| pair[0].to == pair[1].to);
    let wide = is_widened.then(|| Temporary::new(output.shape().clone(), lane)).transpose()?;
    let target = wide.as_ref().map_or(output, Temporary::view);
    let size = target.dtype.element_size();

    let mut copies = Vec::new();
    let mut grids = SmallVec::<[Grid; 8]>::new();
    for &input in inputs {
        let grid = rows_of(input).filter(|grid| input.dtype == target.dtype && grid.is_readable(size));
        grids.push(match grid {
            Some(grid) => grid,
            None => {
                // SAFETY: the caller vouches for the input.
                copies.push(unsafe { Temporary::copy_of(input, target.dtype)? });
                dense_rows(copies[copies.len() - 1].view())
            }
        });
    }
    // SAFETY: the grids hold the inputs' rows in the target's type, and the moves name rows that exist.
    unsafe {
        move_rows(moves, &grids, target);
        if is_widened { map::copy(target, output) } else { Ok(()) }
    }
}

/// `view` with a row per slice of its first axis, if the elements of a slice are evenly spaced.
fn rows_of(view: View<'_>) -> Option<Grid> {
    if view.shape()[0] == 0 {
        return Some(Grid::uniform(view.first()));
    }
    let mut nest = Nest::new(1);
    (1..view.layout.rank()).for_each(|axis| nest.push(view.shape()[axis], &[step(view, axis)]));
    let col = if nest.depth() == 0 { 0 } else { nest.steps(0)[0] };
    (nest.depth() <= 1).then(|| Grid { first: view.first(), row: step(view, 0), col })
}

fn dense_rows(view: View<'_>) -> Grid {
    Grid::dense(view.first(), view.shape()[1..].iter().product(), view.dtype.element_size())
}

unsafe fn move_rows(moves: &[Move], inputs: &[Grid], output: View<'_>) {
    let (isa, dtype, out) = (Isa::current(), output.dtype, dense_rows(output));
    let (copy, add) = (Kernel::convert(isa, dtype, dtype), Kernel::binary(isa, dtype, Binary::Add));
    let (rows, cols) = (output.shape()[0], output.shape()[1..].iter().product::<usize>());
    let source = |step: &Move| inputs[step.input as usize].at(step.from as usize, 0);
    let zero = Slot::default();
    pool::split(rows, GRAIN.div_ceil(cols), |range| {
        let start = moves.partition_point(|step| (step.to as usize) < range.start);
        let mut groups = moves[start..].chunk_by(|a, b| a.to == b.to).peekable();
        for row in range {
            let (to, extent) = (out.at(row, 0), [1, cols]);
            // SAFETY: every row exists, and no other thread has this row of the output.
            unsafe {
                match groups.next_if(|group| group[0].to as usize == row).unwrap_or_default() {
                    [] => copy.run(&to, [&zero.grid()], extent),
                    [only] => copy.run(&to, [&source(only)], extent),
                    [first, second, rest @ ..] => {
                        add.run(&to, [&source(first), &source(second)], extent);
                        rest.iter().all(|step| add.run(&to, [&to, &source(step)], extent))
                    }
                };
            }
        }
    });
}
