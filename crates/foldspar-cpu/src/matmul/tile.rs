//! The micro-kernel: a tile of the result, summed in registers.

// Index loops over constant bounds are what the compiler unrolls most surely, which keeps the sums in registers.
#![allow(clippy::needless_range_loop)]

use std::hint::black_box;

use foldspar_core::{DType, Element};

use super::cache::{LINE, Upcoming, prefetch};
use super::tail::{Sums, Tail, for_each_sum};
use super::vector::Vector;
use super::{Matrix, Panels};

/// The operands of a row of tiles.
pub(super) struct Strip<'a, T> {
    pub a: Matrix<T>,
    pub b: Panels<T>,
    pub depth: usize,
    pub columns: usize,
    /// How far past each row of a panel to prefetch.
    pub ahead: isize,
    /// This strip's share of the first panel of the next block. It takes a step for each term.
    pub upcoming: Upcoming,
    pub out: Matrix<T>,
    pub scale: Option<T>,
    pub addend: Option<Matrix<T>>,
    /// What finishes the sums, with the row and the column there at which the strip starts.
    pub tail: Option<(&'a Tail<T>, [usize; 2])>,
}

impl<T> Strip<'_, T> {
    /// The rows of `a`. Left to see that they are evenly spaced, the compiler spends an add on each in every step.
    #[inline(always)]
    fn rows<const R: usize>(&self) -> [*mut T; R] {
        black_box(std::array::from_fn(|row| self.a.at(row, 0)))
    }
}

/// Computes a strip of `R` rows over whole panels of `W` vectors, `P` at a time.
pub(super) unsafe fn whole<V: Vector, const R: usize, const W: usize, const P: usize>(
    strip: &Strip<'_, V::Item>,
) {
    V::vectorize(
        #[inline(always)]
        || {
            let (rows, panels) = (strip.rows(), strip.columns / (W * V::LANES));
            // SAFETY: the caller vouches for the matrices.
            unsafe {
                for group in 0..panels / P {
                    tile::<V, R, W, P, false>(strip, rows, group * P, V::LANES);
                }
                for panel in panels - panels % P..panels {
                    tile::<V, R, W, 1, false>(strip, rows, panel, V::LANES);
                }
            }
        },
    );
}

/// Computes one tile of `R` rows by `W` vectors, of which the last need not be full.
pub(super) unsafe fn ragged<V: Vector, const R: usize, const W: usize>(strip: &Strip<'_, V::Item>) {
    V::vectorize(
        #[inline(always)]
        // SAFETY: the caller vouches for the matrices.
        || unsafe { tile::<V, R, W, 1, true>(strip, strip.rows(), 0, strip.columns - (W - 1) * V::LANES) },
    );
}

/// Computes the tile that starts at `panel`. Its last vector has `last` elements: all, unless `RAGGED`.
#[inline(always)]
unsafe fn tile<V: Vector, const R: usize, const W: usize, const P: usize, const RAGGED: bool>(
    strip: &Strip<'_, V::Item>,
    rows: [*mut V::Item; R],
    panel: usize,
    last: usize,
) {
    let column = panel * W * V::LANES;
    // A shallow tile ends too soon for this to help.
    if strip.depth > 64 {
        for row in 0..R {
            prefetch_vectors::<V>(strip.out.at(row, 0).wrapping_add(column), P * W + 1);
        }
        if let Some((Tail { residual: Some(residual), .. }, [top, left])) = strip.tail {
            (0..R).for_each(|row| prefetch_vectors::<V>(residual.at(top + row, left + column), P * W));
        }
    }
    let mut sums = [[[V::zero(); W]; P]; R];
    let (mut a_offset, mut b) = (0, strip.b.first.wrapping_add(panel * strip.b.panel_stride));
    let panel_bytes = strip.b.panel_stride * size_of::<V::Item>();
    let mut upcoming = strip.upcoming.beside(panel * panel_bytes);
    for _ in 0..strip.depth {
        for panel in 0..P {
            upcoming.beside(panel * panel_bytes).fetch();
        }
        upcoming = upcoming.after(1);
        // SAFETY: the caller vouches for `depth` columns of the strip and rows of the panels.
        unsafe { step::<V, R, W, P, RAGGED>(&mut sums, strip, rows, a_offset, b, last) };
        a_offset += strip.a.column_stride;
        b = b.wrapping_offset(strip.b.row_stride);
    }
    // SAFETY: the caller vouches for the tile of `out` and of the addend.
    unsafe { write(strip, sums, column, last) };
}

#[inline(always)]
fn prefetch_vectors<V: Vector>(first: *const V::Item, count: usize) {
    for line in 0..(count * size_of::<V>()).div_ceil(LINE) {
        prefetch(first.wrapping_byte_add(line * LINE));
    }
}

/// Adds one term to each sum.
#[inline(always)]
unsafe fn step<V: Vector, const R: usize, const W: usize, const P: usize, const RAGGED: bool>(
    sums: &mut Sums<V, R, W, P>,
    strip: &Strip<'_, V::Item>,
    rows: [*mut V::Item; R],
    a_offset: isize,
    b: *const V::Item,
    last: usize,
) {
    // SAFETY: the caller vouches for this column of the strip and this row of the panels.
    unsafe {
        for panel in 0..P {
            let b = b.add(panel * strip.b.panel_stride);
            let mut right = [V::zero(); W];
            for vector in 0..W {
                let from = b.add(vector * V::LANES);
                right[vector] =
                    if RAGGED && vector == W - 1 { V::load_partial(from, last) } else { V::load(from) };
            }
            prefetch_vectors::<V>(b.wrapping_offset(strip.ahead), W);
            for row in 0..R {
                let left = V::splat(*rows[row].offset(a_offset));
                for vector in 0..W {
                    sums[row][panel][vector] = left.mul_add(right[vector], sums[row][panel][vector]);
                }
            }
        }
    }
}

/// Scales a tile, adds the addend and stores it at `column`.
#[inline(always)]
unsafe fn write<V: Vector, const R: usize, const W: usize, const P: usize>(
    strip: &Strip<'_, V::Item>,
    mut sums: Sums<V, R, W, P>,
    column: usize,
    last: usize,
) {
    let Strip { out, scale, addend, tail, .. } = *strip;
    if let Some(scale) = scale {
        for_each_sum!(sums, last, |sum, _, _, _| *sum = sum.mul_add(V::splat(scale), V::zero()));
    }
    // SAFETY: the caller vouches for the tile of `out`, of the addend and of the tail.
    unsafe {
        match addend {
            Some(addend) if addend.column_stride == 0 => {
                for_each_sum!(sums, last, |sum, row, _, _| *sum = sum.add(V::splat(*addend.at(row, 0))));
            }
            Some(addend) => for_each_sum!(sums, last, |sum, row, at, lanes| {
                *sum = sum.add(V::load_lanes(addend.at(row, 0).add(column + at), lanes))
            }),
            None => {}
        }
        if const { matches!(V::Item::DTYPE, DType::F32) }
            && let Some((tail, [top, left])) = tail
        {
            tail.apply(&mut sums, [top, left + column], last);
        }
        for_each_sum!(sums, last, |sum, row, at, lanes| sum
            .store_lanes(out.at(row, 0).add(column + at), lanes));
    }
}
