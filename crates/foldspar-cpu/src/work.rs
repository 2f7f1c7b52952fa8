//! Counts the arithmetic that kernels really do, for a share of the processor's peak.

use std::cell::Cell;

thread_local!(static MULTIPLY_ADDS: Cell<u64> = const { Cell::new(0) });

/// The multiply-adds so far in the products, convolutions and attention that this thread has called.
pub fn multiply_adds() -> u64 {
    MULTIPLY_ADDS.get()
}

/// Counts the product of `factors`.
#[inline]
pub(crate) fn note<const N: usize>(factors: [usize; N]) {
    let count = factors.into_iter().fold(1u64, |count, factor| count.wrapping_mul(factor as u64));
    MULTIPLY_ADDS.set(MULTIPLY_ADDS.get().wrapping_add(count));
}
