//! Softmax and its gradient, as a few kernel calls on each bundle of lines while it is in cache.

use foldspar_core::op::{Binary, Unary};
use foldspar_core::{DType, Result, Scalar, View};

use crate::lines::Lines;
use crate::pool;
use crate::scratch::{Buffer, SCRATCH_BYTES, with_scratch};
use crate::simd::Isa;
use crate::tile::{Direction, Fold, Grid, Kernel, Slot, lane_type};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 13;

/// The most lines of a bundle.
const WIDEST: usize = 256;

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn forward(axis: usize, log: bool, x: View<'_>, output: View<'_>) -> Result<()> {
    let one = Slot::new(Scalar::Float(1.0), lane_type(x.dtype));
    // SAFETY: every grid is one that the bundle lends.
    unsafe {
        for_each_bundle([x, output], axis, |bundle, [x, out], spare| {
            let [largest, total] = bundle.per_line;
            bundle.fold(Binary::Max, largest, x);
            bundle.binary(Binary::Sub, out, x, largest);
            let powers = if log { spare } else { out };
            let upcoming = [x.end(bundle.extent), out.end(bundle.extent)];
            bundle.kernel(Unary::Exp).run_before(upcoming, &powers, [&out], bundle.extent);
            bundle.fold(Binary::Add, total, powers);
            let totals = Grid::dense(total.first, bundle.width, bundle.lane.element_size());
            if log {
                bundle.kernel(Unary::Log).run(&totals, [&totals], [1, bundle.width]);
                bundle.binary(Binary::Sub, out, out, total);
            } else {
                let divide = Kernel::binary(bundle.isa, bundle.lane, Binary::Div);
                divide.run(&totals, [&one.grid(), &totals], [1, bundle.width]);
                bundle.binary(Binary::Mul, out, out, total);
            }
        })
    }
}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn backward(
    axis: usize,
    log: bool,
    grad: View<'_>,
    y: View<'_>,
    output: View<'_>,
) -> Result<()> {
    // SAFETY: every grid is one that the bundle lends.
    unsafe {
        for_each_bundle([y, grad, output], axis, |bundle, [y, grad, out], _| {
            let [total, _] = bundle.per_line;
            if log {
                bundle.fold(Binary::Add, total, grad);
                bundle.kernel(Unary::Exp).run(&out, [&y], bundle.extent);
                bundle.binary(Binary::Mul, out, out, total);
                bundle.binary(Binary::Sub, out, grad, out);
            } else {
                bundle.binary(Binary::Mul, out, grad, y);
                bundle.fold(Binary::Add, total, out);
                bundle.binary(Binary::Sub, out, grad, total);
                bundle.binary(Binary::Mul, out, out, y);
            }
        })
    }
}

/// Some lines, and arithmetic on grids of their shape.
struct Bundle {
    isa: Isa,
    lane: DType,
    direction: Direction,
    width: usize,
    length: usize,
    extent: [usize; 2],
    /// Two places for a number per line, each repeated along its line.
    per_line: [Grid; 2],
}

impl Bundle {
    fn kernel(&self, op: Unary) -> Kernel {
        Kernel::unary(self.isa, self.lane, op)
    }

    unsafe fn binary(&self, op: Binary, out: Grid, a: Grid, b: Grid) {
        // SAFETY: the caller passes grids that this bundle lends.
        unsafe { Kernel::binary(self.isa, self.lane, op).run(&out, [&a, &b], self.extent) };
    }

    unsafe fn fold(&self, op: Binary, per_line: Grid, x: Grid) {
        // SAFETY: the caller passes grids that this bundle lends.
        unsafe {
            Fold::new(self.isa, self.lane, op, self.direction).run(per_line.first, x, self.width, self.length)
        };
    }
}

/// Calls `body` on each bundle of `views`, the last of which is the output, and a spare grid. Views that kernels
/// cannot use as they lie go through scratch memory.
unsafe fn for_each_bundle<const N: usize>(
    views: [View<'_>; N],
    axis: usize,
    body: impl Fn(&Bundle, [Grid; N], Grid) + Sync,
) -> Result<()> {
    if views[0].shape().contains(&0) {
        return Ok(());
    }
    let (isa, dtype) = (Isa::current(), views[0].dtype);
    let (lane, length) = (lane_type(dtype), views[0].shape()[axis]);
    let size = lane.element_size();
    let lines = Lines::new(views, axis, |direction| {
        let fitting = (SCRATCH_BYTES / (N + 1) / size / length).min(WIDEST);
        if direction == Direction::Down { (fitting / 16 * 16).max(64) } else { fitting }
    });
    let (direction, tile_bytes) = (lines.direction, lines.width * length * size);
    pool::try_split(lines.count(), GRAIN.div_ceil(lines.width * length), |bundles| {
        with_scratch(tile_bytes.saturating_mul(N + 1), |scratch| {
            let mut numbers = [Buffer::<{ WIDEST * size_of::<f64>() }>::new(), Buffer::new()];
            let [row, col] = direction.arrange(size as isize, 0);
            let per_line = numbers.each_mut().map(|buffer| Grid { first: buffer.pointer(), row, col });
            lines.visit(bundles, |grids, width| {
                let extent = direction.arrange(width, length);
                let staged = |at: usize| Grid::dense(scratch.wrapping_add(at * tile_bytes), extent[1], size);
                let is_staged = |at: usize| dtype != lane || grids[at].col != size as isize;
                let usable = std::array::from_fn(|at| if is_staged(at) { staged(at) } else { grids[at] });
                // SAFETY: each grid holds a bundle, and no other thread has this bundle of the output.
                unsafe {
                    for at in (0..N - 1).filter(|&at| is_staged(at)) {
                        Kernel::convert(isa, dtype, lane).run(&usable[at], [&grids[at]], extent);
                    }
                    body(
                        &Bundle { isa, lane, direction, width, length, extent, per_line },
                        usable,
                        staged(N),
                    );
                    if is_staged(N - 1) {
                        Kernel::convert(isa, lane, dtype).run(&grids[N - 1], [&usable[N - 1]], extent);
                    }
                }
            });
        })
    })
}
