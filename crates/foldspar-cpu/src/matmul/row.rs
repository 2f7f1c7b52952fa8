//! One row times a wide row-major matrix, which is bound by how fast that matrix can be read.

use std::ops::Range;

use super::matrix::pieces;
use super::vector::Vector;
use super::{Matrix, Number, Operand, Product};
use crate::spare::Scratch;

/// The rows of `b` that are read side by side. Eight measured 7% slower, since long rows share their cache sets.
const DEPTH: usize = 4;

/// The most sums at once. Cutting the rows of `b` short costs more than sums that spill to the L2 cache.
const COLUMNS: usize = 16_384;

pub(super) struct Row<T> {
    a: Matrix<T>,
    b: Matrix<T>,
    depth: usize,
    columns: usize,
    /// Room for `columns`, rounded up to whole vectors.
    sums: *mut T,
}

/// Computes `columns` of a product that has one row, and whose `b` has contiguous rows.
pub(super) unsafe fn run<T: Number>(product: &Product<'_, T>, columns: Range<usize>) {
    let Product { kernels, k, a: Operand::Strided(a), b: Operand::Strided(b), out, scale, addend, .. } =
        *product
    else {
        unreachable!("this route reads its operands in place");
    };
    let scratch = Scratch::new(COLUMNS);
    let sums: *mut T = scratch.first();
    for part in pieces(columns, COLUMNS) {
        // SAFETY: the caller vouches for the matrices, and the scratch holds the sums.
        unsafe {
            (kernels.row)(&Row { a, b: b.from(0, part.start), depth: k, columns: part.len(), sums });
            for (at, column) in part.enumerate() {
                let sum = scale.map_or(*sums.add(at), |scale| scale.times(*sums.add(at)));
                *out.at(0, column) = addend.map_or(sum, |addend| sum.plus(*addend.at(0, column)));
            }
        }
    }
}

/// Fills the sums.
pub(super) unsafe fn row<V: Vector>(row: &Row<V::Item>) {
    V::vectorize(
        #[inline(always)]
        // SAFETY: the caller vouches for the matrices and the sums.
        || unsafe {
            for column in (0..row.columns).step_by(V::LANES) {
                V::zero().store(row.sums.add(column));
            }
            let whole = row.depth - row.depth % DEPTH;
            for first in (0..whole).step_by(DEPTH) {
                add_rows::<V, DEPTH>(row, first);
            }
            for first in whole..row.depth {
                add_rows::<V, 1>(row, first);
            }
        },
    );
}

/// Adds the terms of `R` rows of `b`, from `first`.
#[inline(always)]
unsafe fn add_rows<V: Vector, const R: usize>(row: &Row<V::Item>, first: usize) {
    let Row { columns, sums, .. } = *row;
    let mut terms = [(V::zero(), std::ptr::null_mut()); R];
    // SAFETY: the caller vouches for these rows. Only the last vector of each is cut short, and the sums have room.
    unsafe {
        for (at, term) in terms.iter_mut().enumerate() {
            *term = (V::splat(*row.a.at(0, first + at)), row.b.at(first + at, 0));
        }
        let mut column = 0;
        while column + V::LANES <= columns {
            let mut sum = V::load(sums.add(column));
            for (factor, from) in terms {
                sum = factor.mul_add(V::load(from.add(column)), sum);
            }
            sum.store(sums.add(column));
            column += V::LANES;
        }
        if column < columns {
            let mut sum = V::load(sums.add(column));
            for (factor, from) in terms {
                sum = factor.mul_add(V::load_partial(from.add(column), columns - column), sum);
            }
            sum.store(sums.add(column));
        }
    }
}
