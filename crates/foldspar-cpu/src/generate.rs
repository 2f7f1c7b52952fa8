//! Tensors made from nothing but the positions of their elements.

use foldspar_core::{Element, Kind, Scalar, View};

use crate::pool;
use crate::simd::Isa;
use crate::tile::{Grid, Kernel};

/// The elements that are made at once.
pub(crate) const BATCH: usize = 512;

/// The batches that are worth a thread.
const GRAIN: usize = 32;

/// Fills `output` with the batches that `make` writes, given the position of the first element. They are cast.
///
/// # Safety
/// `output` is contiguous, lies within its storage, and nothing else uses it.
pub(crate) unsafe fn generate<T: Element>(output: View<'_>, make: &(dyn Fn(usize, &mut [T; BATCH]) + Sync)) {
    let count = output.shape().numel();
    let store = Kernel::convert(Isa::current(), T::DTYPE, output.dtype);
    let out = Grid::dense(output.first(), count, output.dtype.element_size());
    pool::split(count.div_ceil(BATCH), GRAIN, |batches| {
        let mut values = [T::default(); BATCH];
        for start in batches.map(|batch| batch * BATCH) {
            make(start, &mut values);
            let made = Grid::dense(values.as_mut_ptr().cast(), BATCH, size_of::<T>());
            // SAFETY: both places have these elements, and no other thread has this batch.
            unsafe { store.run(&out.at(0, start), [&made], [1, BATCH.min(count - start)]) };
        }
    });
}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn arange(start: Scalar, step: Scalar, output: View<'_>) {
    let is_whole = |number: Scalar| number.kind() <= Kind::Integer;
    // SAFETY: the conditions are the same.
    unsafe {
        if is_whole(start) && is_whole(step) {
            let (start, step) = (start.to::<i64>(), step.to::<i64>());
            generate::<i64>(output, &|first, values| {
                for (at, value) in (first as i64..).zip(values) {
                    *value = start.wrapping_add(at.wrapping_mul(step));
                }
            });
        } else {
            let (start, step) = (start.to::<f64>(), step.to::<f64>());
            generate::<f64>(output, &|first, values| {
                for (at, value) in (0i32..).zip(values) {
                    *value = start + (first as f64 + f64::from(at)) * step;
                }
            });
        }
    }
}
