//! Nested loops over several strided operands at once.

use std::ops::Range;

use foldspar_core::View;
use smallvec::SmallVec;

/// One number of bytes per operand.
pub(crate) type Offsets = SmallVec<[isize; 8]>;

/// The distance in bytes between neighbours along `axis`.
#[inline]
pub(crate) fn step(view: View<'_>, axis: usize) -> isize {
    if view.shape()[axis] == 1 { 0 } else { view.layout.strides[axis] * view.dtype.element_size() as isize }
}

/// The loops, outermost first, with the step in bytes that each operand takes in each.
pub(crate) struct Nest {
    sizes: SmallVec<[usize; 4]>,
    steps: SmallVec<[isize; 32]>,
    operands: usize,
}

impl Nest {
    /// No loops yet, which is one visit.
    #[inline]
    pub fn new(operands: usize) -> Nest {
        Nest { sizes: SmallVec::new(), steps: SmallVec::new(), operands }
    }

    /// Adds an innermost loop. It merges with the one before if every operand runs on evenly.
    #[inline]
    pub fn push(&mut self, size: usize, steps: &[isize]) {
        if size == 1 {
            return;
        }
        if let Some(outer_size) = self.sizes.last_mut() {
            let start = self.steps.len() - self.operands;
            let outer = &mut self.steps[start..];
            if outer.iter().zip(steps).all(|(&outer, &inner)| outer == inner.wrapping_mul(size as isize)) {
                *outer_size *= size;
                outer.copy_from_slice(steps);
                return;
            }
        }
        self.sizes.push(size);
        self.steps.extend_from_slice(steps);
    }

    /// The number of loops.
    #[inline]
    pub fn depth(&self) -> usize {
        self.sizes.len()
    }

    /// The number of visits.
    #[inline]
    pub fn count(&self) -> usize {
        self.sizes.iter().product()
    }

    /// The steps of the loop at `level`.
    #[inline]
    pub fn steps(&self, level: usize) -> &[isize] {
        &self.steps[level * self.operands..][..self.operands]
    }

    /// Takes out the loop at `level`, and gives its size and steps.
    pub fn remove(&mut self, level: usize) -> (usize, Offsets) {
        let steps = Offsets::from_slice(self.steps(level));
        self.steps.copy_within((level + 1) * self.operands.., level * self.operands);
        self.steps.truncate(self.steps.len() - self.operands);
        (self.sizes.remove(level), steps)
    }

    /// Takes out the innermost loop, or gives one of size 1.
    #[inline]
    pub fn pop(&mut self) -> (usize, Offsets) {
        match self.depth() {
            0 => (1, Offsets::from_elem(0, self.operands)),
            depth => self.remove(depth - 1),
        }
    }

    /// Where `operand` is at the visit with this number.
    #[inline]
    pub fn offset(&self, mut visit: usize, operand: usize) -> isize {
        let mut offset = 0;
        for level in (1..self.depth()).rev() {
            offset += (visit % self.sizes[level]) as isize * self.steps(level)[operand];
            visit /= self.sizes[level];
        }
        if self.depth() == 0 { 0 } else { offset + visit as isize * self.steps[operand] }
    }

    /// Calls `body` with the offsets of the `N` operands at each of `visits`, in order.
    #[inline]
    pub fn visit<const N: usize>(&self, visits: Range<usize>, mut body: impl FnMut([isize; N])) {
        let (size, steps): (usize, [isize; N]) = match self.depth() {
            0 => (1, [0; N]),
            depth => (self.sizes[depth - 1], std::array::from_fn(|at| self.steps(depth - 1)[at])),
        };
        let mut next = visits.start;
        while next < visits.end {
            let mut offsets: [isize; N] = std::array::from_fn(|operand| self.offset(next, operand));
            let run = (size - next % size).min(visits.end - next);
            for _ in 0..run {
                body(offsets);
                offsets = std::array::from_fn(|at| offsets[at] + steps[at]);
            }
            next += run;
        }
    }
}
