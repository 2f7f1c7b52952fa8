//! Small calls of one kernel, whose time would otherwise go to planning.

use foldspar_core::op::{Map, Step};
use foldspar_core::{DType, View};

use super::{GRAIN, cost, kernel, value_type};
use crate::simd::Isa;
use crate::tile::{Grid, Kernel, Slot};

const MAX_STEPS: usize = 4;

/// Runs `map` if it is small and one kernel can do it all, and gives what [`Kernel::run`] does.
///
/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
#[inline]
pub(super) unsafe fn run(isa: Isa, map: &Map, inputs: &[View<'_>], outputs: &[View<'_>]) -> Option<bool> {
    let (&[output], &[result]) = (outputs, map.program.results()) else { return None };
    let (&last, earlier) = map.program.steps().split_last()?;
    let dtype = value_type(map);
    if earlier.len() >= MAX_STEPS || usize::from(result) != earlier.len() || output.dtype != dtype {
        return None;
    }
    let sizes: &[usize] = output.shape();
    let extent = match *sizes {
        [cols] => [1, cols],
        [rows, cols] => [rows, cols],
        _ => [1, sizes.iter().product()],
    };
    if !(1..=GRAIN).contains(&(extent[0] * extent[1]).saturating_mul(cost(last))) {
        return None;
    }
    let out = grid(output, sizes, extent[1], dtype).filter(|out| out.col != 0 || extent[1] == 1)?;

    let mut slots = [Slot::default(); MAX_STEPS];
    let mut grids = [out; MAX_STEPS];
    let (mut inputs, mut scalars) = (inputs.iter(), map.scalars.iter().peekable());
    let computed = kernel(isa, map.compute, last);
    let leaves = if computed.is_some() { earlier } else { map.program.steps() };
    for ((&step, value), slot) in leaves.iter().zip(&mut grids).zip(&mut slots) {
        let number = match step {
            Step::Operand(at) => match scalars.next_if(|(slot, _)| *slot == at) {
                Some(&(_, number)) => number,
                None => {
                    *value = grid(*inputs.next()?, sizes, extent[1], dtype)?;
                    continue;
                }
            },
            Step::Constant(number) => number.into(),
            _ => return None,
        };
        *slot = Slot::new(number, dtype);
        *value = slot.grid();
    }
    let (kernel, reads) =
        computed.unwrap_or_else(|| (Kernel::convert(isa, dtype, dtype), [earlier.len(); 3]));
    // SAFETY: `grid` has checked each view's type and steps, and the caller vouches for the rest.
    Some(unsafe { kernel.run(&out, reads.map(|value| &grids[value]), extent) })
}

/// `view`, broadcast to `sizes`, as a grid of `cols` columns that kernels for `dtype` read at full speed.
#[inline(always)]
fn grid(view: View<'_>, sizes: &[usize], cols: usize, dtype: DType) -> Option<Grid> {
    const SHORTEST_ROW: usize = 8;
    if view.dtype != dtype {
        return None;
    }
    let (first, size) = (view.first(), dtype.element_size() as isize);
    let (row, col) = match (&**view.shape(), &*view.layout.strides) {
        ([] | [1], _) => (0, 0),
        (&[_], &[1]) if sizes.len() <= 2 => (0, 1),
        (&[rows, width], &[row, col]) if sizes.len() == 2 && (col == 1 || width == 1) => {
            (if rows == 1 { 0 } else { row }, isize::from(width > 1))
        }
        (shape, _) if sizes.len() > 2 && shape == sizes && view.layout.is_contiguous() => (0, 1),
        _ => return None,
    };
    let is_slow = cols < SHORTEST_ROW && matches!(sizes, [(2..), _]) && row != col * cols as isize;
    (!is_slow).then_some(Grid { first, row: row * size, col: col * size })
}
