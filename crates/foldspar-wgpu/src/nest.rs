//! Nested loops over several operands, which a shader enters at any visit.

use foldspar_core::Shape;
use smallvec::SmallVec;

/// One loop, and how far each operand moves in a round of it.
#[derive(Clone)]
pub struct Loop {
    pub size: usize,
    pub steps: SmallVec<[isize; 4]>,
}

impl Loop {
    /// The loop that takes `by` rounds of this one at a time, which divides its size.
    pub fn coarser(&self, by: usize) -> Loop {
        Loop { size: self.size / by, steps: self.steps.iter().map(|step| step * by as isize).collect() }
    }
}

pub struct Nest {
    /// The innermost first. None has one round only.
    pub loops: SmallVec<[Loop; 4]>,
    pub operands: usize,
}

impl Nest {
    /// Loops over `axes` of `shape`, outermost first, for operands with these `strides`. Neighbours that all operands
    /// step through evenly become one.
    pub fn new(shape: &Shape, axes: impl DoubleEndedIterator<Item = usize>, strides: &[&[isize]]) -> Nest {
        let mut loops = SmallVec::<[Loop; 4]>::new();
        for axis in axes.rev().filter(|&axis| shape[axis] != 1) {
            let steps = strides.iter().map(|strides| strides[axis]);
            match loops.last_mut() {
                Some(inner)
                    if inner.steps.iter().map(|step| step * inner.size as isize).eq(steps.clone()) =>
                {
                    inner.size *= shape[axis]
                }
                _ => loops.push(Loop { size: shape[axis], steps: steps.collect() }),
            }
        }
        Nest { loops, operands: strides.len() }
    }

    /// The number of visits.
    pub fn count(&self) -> usize {
        self.loops.iter().map(|each| each.size).product()
    }
}
