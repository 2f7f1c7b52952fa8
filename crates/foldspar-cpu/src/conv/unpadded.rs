//! Leaves out the terms that only meet padding.
//!
//! On small images they are many: more than half, in the input gradient of a 5×5 kernel that takes 12×12 to 8×8.

use super::passes::Pass;
use super::problem::Problem;
use crate::matmul::Number;

/// What adding a tile to the output costs, in terms of its sum.
const TERMS_PER_WRITE: f64 = 6.0;

/// The positions of a block at which one tap lies within the source: their offsets in both frames, in order.
pub(super) struct Reach {
    pub rows: Vec<isize>,
    pub outs: Vec<isize>,
}

impl<T: Number> Problem<'_, T> {
    fn is_inside(&self, axis: usize, position: usize, shift: isize) -> bool {
        let pixel = (position * self.source_sides[axis].step) as isize + shift;
        (0..self.source.sizes[axis] as isize).contains(&pixel)
    }

    /// The time of a pass that goes a tap at a time, as a share of one that multiplies the padding too.
    pub fn unpadded_cost(&self) -> f64 {
        let share = |axis: usize| {
            let (side, count) = (&self.source_sides[axis], self.positions()[axis]);
            let before = |edge: isize| (edge.max(0) as usize).div_ceil(side.step).min(count);
            let inside =
                |shift: &isize| (before(self.source.sizes[axis] as isize - shift) - before(-shift)) as f64;
            side.shifts.iter().map(inside).sum::<f64>() / (count as f64 * side.shifts.len() as f64)
        };
        (1..4).map(share).product::<f64>() * (1.0 + TERMS_PER_WRITE / self.filters.shape.channels as f64)
    }
}

/// The reach of each of the source's shifts, if going by them is faster and every block has the same.
pub(super) fn reaches<T: Number>(pass: &Pass<'_, T>) -> Option<Vec<Reach>> {
    let (problem, extents) = (pass.problem, pass.grid.extents);
    // With few rows to a tap, the last tile of each would waste what was saved.
    let is_worthwhile = problem.unpadded_cost() < 0.9
        && extents[1..] == pass.grid.sizes[1..]
        && problem.positions().iter().product::<usize>() >= 32;
    let reach = |mut tap: usize| {
        let mut inside = vec![true];
        for axis in (0..4).rev() {
            let shifts = &problem.source_sides[axis].shifts;
            let along = (0..extents[axis])
                .map(|position| problem.is_inside(axis, position, shifts[tap % shifts.len()]));
            inside = along.flat_map(|outer| inside.iter().map(move |inner| outer && *inner)).collect();
            tap /= shifts.len();
        }
        let kept = |offsets: &[isize]| {
            offsets.iter().zip(&inside).filter(|pair| *pair.1).map(|pair| *pair.0).collect()
        };
        Reach { rows: kept(&pass.source.positions), outs: kept(&pass.target.positions) }
    };
    is_worthwhile.then(|| (0..pass.source.shifts.len()).map(reach).collect())
}
