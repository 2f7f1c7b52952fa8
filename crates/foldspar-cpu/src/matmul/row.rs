//! One row times a wide row-major matrix, which is bound by how fast that matrix can be read.
//!
//! Memory is read fastest as a few long streams. So threads take bands of whole rows, and the rows that are read side
//! by side lie far apart. Neighbouring rows measured 12 to 21 GB/s where these reach 23 to 29.

use foldspar_core::Element;

use super::cache::{LINE, prefetch};
use super::copy::padded;
use super::matrix::{Stored, pieces, share};
use super::vector::Vector;
use super::{Number, Product};
use crate::pool;
use crate::scratch::Scratch;

/// The rows of `b` that are read side by side.
const STREAMS: usize = 4;

/// The most sums at once. Cutting the rows of `b` short costs more than sums that spill to the L2 cache.
const COLUMNS: usize = 16_384;

/// Each band has sums of its own, which takes this many rows and elements to repay.
const BAND_ROWS: usize = 64;
const BAND_ELEMENTS: usize = 1 << 16;
const MOST_BANDS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Row<T> {
    /// Both are of one type.
    a: Stored,
    b: Stored,
    depth: usize,
    columns: usize,
    /// Room for `columns`, rounded up to whole vectors.
    sums: *mut T,
}

/// Computes a product that has one row, and whose `b` has contiguous rows. The bands follow from its sizes alone.
pub(super) unsafe fn run<T: Number>(product: &Product<'_, T>, threads: usize) {
    let Product { kernels, n, k, out, scale, addend, finish, .. } = *product;
    let (Some(a), Some(b)) = (product.a.stored(), product.b.stored()) else {
        unreachable!("this route reads its operands in place");
    };
    let bands = 1 << (k / BAND_ROWS).min(k * n / BAND_ELEMENTS).clamp(1, MOST_BANDS).ilog2();
    let (across, stride) = (threads.div_ceil(bands), padded(kernels, n.min(COLUMNS)));
    let (kernel, scratch) = (kernels.thin(b.dtype).row, Scratch::<T>::new(bands * stride));
    let sums_of = |band: usize| scratch.first().wrapping_add(band * stride);
    for part in pieces(0..n, COLUMNS) {
        let sum_block = |task: usize| {
            let depth = share(k, STREAMS, task % bands, bands);
            let columns = share(part.len(), kernels.width, task / bands, across);
            let row = Row {
                a: a.from(0, depth.start),
                b: b.from(depth.start, part.start + columns.start),
                depth: depth.len(),
                columns: columns.len(),
                sums: sums_of(task % bands).wrapping_add(columns.start),
            };
            // SAFETY: the caller vouches for the matrices, and each task has sums of its own.
            unsafe { kernel(&row) };
        };
        if threads > 1 {
            pool::run(bands * across, &sum_block)
        } else {
            (0..bands).for_each(sum_block)
        }
        // SAFETY: the tasks have written these sums, and the caller vouches for `out` and the addend.
        unsafe {
            let totals = std::slice::from_raw_parts_mut(sums_of(0), part.len());
            for band in 1..bands {
                let sums = std::slice::from_raw_parts(sums_of(band), part.len());
                totals.iter_mut().zip(sums).for_each(|(total, &sum)| *total = total.plus(sum));
            }
            for (column, &total) in part.clone().zip(&*totals) {
                let total = scale.map_or(total, |scale| scale.times(total));
                *out.at(0, column) = addend.map_or(total, |addend| total.plus(*addend.at(0, column)));
            }
        }
        finish.inspect(|finish| finish(0..1, part));
    }
}

/// Fills the sums, from factors of `S`.
pub(super) unsafe fn row<V: Vector, S: Element>(row: &Row<V::Item>) {
    V::vectorize(
        #[inline(always)]
        // SAFETY: the caller vouches for the matrices and the sums.
        || unsafe {
            for column in (0..row.columns).step_by(V::LANES) {
                V::zero().store(row.sums.add(column));
            }
            let apart = row.depth / STREAMS;
            for first in 0..apart {
                add_rows::<V, S, STREAMS>(row, first, apart);
            }
            for first in apart * STREAMS..row.depth {
                add_rows::<V, S, 1>(row, first, 0);
            }
        },
    );
}

/// Adds the terms of `R` rows of `b` that lie so many `apart`, from `first`.
#[inline(always)]
unsafe fn add_rows<V: Vector, S: Element, const R: usize>(row: &Row<V::Item>, first: usize, apart: usize) {
    let (Row { columns, sums, .. }, a, b) = (*row, row.a.of::<S>(), row.b.of::<S>());
    let mut terms = [(V::zero(), std::ptr::null_mut()); R];
    // SAFETY: the caller vouches for these rows. Only the last vector of each is cut short, and the sums have room.
    unsafe {
        for (at, term) in terms.iter_mut().enumerate() {
            *term = (V::splat((*a.at(0, first + at * apart)).cast()), b.at(first + at * apart, 0));
        }
        let (line, mut column) = ((LINE / size_of::<S>()).max(V::LANES), 0);
        while column + line <= columns {
            for (_, from) in terms {
                prefetch(from.add(column).wrapping_byte_add(8 * LINE));
            }
            for column in (0..line / V::LANES).map(|vector| column + vector * V::LANES) {
                let mut sum = V::load(sums.add(column));
                for (factor, from) in terms {
                    sum = factor.mul_add(V::load_from(from.add(column)), sum);
                }
                sum.store(sums.add(column));
            }
            column += line;
        }
        for lanes in pieces(column..columns, V::LANES) {
            let mut sum = V::load(sums.add(lanes.start));
            for (factor, from) in terms {
                sum = factor.mul_add(V::load_partial_from(from.add(lanes.start), lanes.len()), sum);
            }
            sum.store(sums.add(lanes.start));
        }
    }
}
