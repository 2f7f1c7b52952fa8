//! Small calls of one kernel, whose time would otherwise go to planning.

use foldspar_core::op::{Map, Step, Value};
use foldspar_core::{DType, View};

use super::tiling::SHORTEST_ROW;
use super::{COSTLIEST, GRAIN, Operand, cost, operand, value_type};
use crate::simd::Isa;
use crate::tile::{Grid, Kernel, Slot};

/// Runs `map` if it is small and one kernel can do it all, and gives what [`Kernel::run`] does.
///
/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
#[inline(always)]
pub(super) unsafe fn run(isa: Isa, map: &Map, inputs: &[View<'_>], outputs: &[View<'_>]) -> Option<bool> {
    let ([output], &[result]) = (outputs, map.program.results()) else { return None };
    let (sizes, step) = (&**output.shape(), *map.program.steps().get(usize::from(result))?);
    let (rows, cols, has_rows) = match *sizes {
        [cols] => (1, cols, true),
        [rows, cols] if rows == 1 || cols >= SHORTEST_ROW => (rows, cols, true),
        _ => (1, sizes.iter().product(), false),
    };
    let count = rows * cols;
    if count == 0 || (count > GRAIN / COSTLIEST && count > GRAIN / cost(step)) {
        return None;
    }
    let dtype = value_type(map);
    let call = Direct { map, inputs, dtype, size: dtype.element_size() as isize, sizes, cols, has_rows };
    let out = call.grid(output).filter(|out| out.col != 0 || cols == 1)?;
    let (mut first, mut second) = (Slot::default(), Slot::default());
    let (a, b, kernel) = match step {
        Step::Binary(op, a, b) => {
            (call.leaf(a, &mut first)?, call.leaf(b, &mut second)?, Kernel::binary(isa, map.compute, op))
        }
        Step::Unary(op, a) => (call.leaf(a, &mut first)?, out, Kernel::unary(isa, map.compute, op)),
        _ => (call.leaf(result, &mut first)?, out, Kernel::convert(isa, dtype, dtype)),
    };
    // SAFETY: `grid` has checked each view's type and steps, and the caller vouches for the rest.
    Some(unsafe { kernel.run(&out, [&a, &b], [rows, cols]) })
}

struct Direct<'a> {
    map: &'a Map,
    inputs: &'a [View<'a>],
    dtype: DType,
    size: isize,
    /// The shape of the output.
    sizes: &'a [usize],
    cols: usize,
    /// Whether the output's last dimension is the columns, as it is unless the output is taken as one row.
    has_rows: bool,
}

impl Direct<'_> {
    /// A value that needs no computing. A number is kept in `slot`.
    #[inline(always)]
    fn leaf(&self, value: Value, slot: &mut Slot) -> Option<Grid> {
        let number = match *self.map.program.steps().get(usize::from(value))? {
            Step::Operand(at) => match operand(self.map, at) {
                Operand::Input(input) => return self.grid(self.inputs.get(input)?),
                Operand::Number(number) => *number,
            },
            Step::Constant(number) => number.into(),
            _ => return None,
        };
        *slot = Slot::new(number, self.dtype);
        Some(slot.grid())
    }

    /// `view`, broadcast to the output, if kernels can use it as it lies.
    #[inline(always)]
    fn grid(&self, view: &View<'_>) -> Option<Grid> {
        if view.dtype != self.dtype {
            return None;
        }
        let (row, col) = match (&**view.shape(), &*view.layout.strides) {
            (&[2..=usize::MAX], &[1]) if self.has_rows => (0, 1),
            (&[rows, cols], &[row, col]) if self.has_rows && (col == 1 || cols == 1) => {
                (if rows == 1 { 0 } else { row }, isize::from(cols > 1))
            }
            _ => (0, self.flat_step(view)?),
        };
        Some(Grid { first: view.first(), row: row * self.size, col: col * self.size })
    }

    /// The step of a view that is one element, or is one row with no gaps.
    #[inline(never)]
    fn flat_step(&self, view: &View<'_>) -> Option<isize> {
        match view.shape().numel() {
            1 => Some(0),
            count => (count == self.cols && **view.shape() == *self.sizes && view.layout.is_contiguous())
                .then_some(1),
        }
    }
}
