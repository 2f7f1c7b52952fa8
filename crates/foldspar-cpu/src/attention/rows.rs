//! The softmax of one row of scores, and its gradient.

use crate::simd::line::{for_parts, sum_parts};
use crate::simd::{Simd, math};

/// Sets the scores of a row to minus infinity where `mask` is not 0.
#[inline(always)]
pub(super) unsafe fn hide<V: Simd>(row: *mut f32, mask: *const f32, length: usize) {
    // SAFETY: the caller vouches for both rows.
    unsafe {
        for_parts!(V, length, |part| part.store(
            row,
            V::select(part.load(mask).eq(V::zero()), part.load(row), V::splat(f32::NEG_INFINITY))
        ));
    }
}

/// The largest of the first `visible` scores of a row.
#[inline(always)]
pub(super) unsafe fn largest<V: Simd>(row: *const f32, visible: usize) -> f32 {
    let (mut largest, paired) = (V::splat(f32::NEG_INFINITY), visible - visible % (4 * V::LANES));
    // SAFETY: the caller vouches for the row.
    unsafe {
        for start in (0..paired).step_by(4 * V::LANES) {
            let at = row.add(start);
            let low = V::load(at).max(V::load(at.add(V::LANES)));
            largest = low.max(V::load(at.add(2 * V::LANES)).max(V::load(at.add(3 * V::LANES)))).max(largest);
        }
        for_parts!(V, visible - paired, |part| largest =
            part.padded(part.load(row.add(paired)), f32::NEG_INFINITY).max(largest));
    }
    largest.greatest()
}

/// Turns the first `visible` scores of a row into their powers relative to the `largest`, and the rest of its `length`
/// into zeros. It gives their sum. The row has room for whole vectors.
#[inline(always)]
pub(super) unsafe fn exponentiate<V: Simd>(
    row: *mut f32,
    largest: f32,
    visible: usize,
    length: usize,
) -> f32 {
    let (shift, mut total) = (V::splat(if largest == f32::NEG_INFINITY { 0.0 } else { largest }), V::zero());
    let whole = visible.next_multiple_of(V::LANES);
    // SAFETY: the caller vouches for the row.
    unsafe {
        for_parts!(V, visible, |part| {
            let power = part.padded(math::exp_weight(part.load(row) - shift), 0.0);
            power.store(row.add(part.start));
            total = total + power;
        });
        if whole < length {
            row.add(whole).write_bytes(0, length - whole);
        }
    }
    total.sum()
}

/// Turns the gradient of a row of dropped `weights` into that of its scores, and applies the dropout to `weights`.
#[inline(always)]
pub(super) unsafe fn softmax_grad<V: Simd>(
    weights: *mut f32,
    slopes: *mut f32,
    length: usize,
    dropout: Option<*mut f32>,
) {
    // SAFETY: the caller vouches for `length` elements of each row, and for whole vectors in the first two.
    unsafe {
        let [total] = sum_parts!(V, length, |part| {
            let mut slope = part.load(slopes);
            if let Some(factors) = dropout {
                slope = slope * part.load(factors);
                slope.store(slopes.add(part.start));
            }
            [slope * part.load(weights)]
        });
        for_parts!(V, length, |part| {
            let weight = part.load(weights);
            (weight * (part.load(slopes) - V::splat(total))).store(slopes.add(part.start));
            if let Some(factors) = dropout {
                (weight * part.load(factors)).store(weights.add(part.start));
            }
        });
    }
}
