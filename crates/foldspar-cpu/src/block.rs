//! Row-major tensors as three dimensions: before an axis, along it, and after it.

use std::ops::Range;
use std::slice;

use foldspar_core::{DType, Result, View};

use crate::scratch::Temporary;
use crate::{map, pool};

/// The elements of a row-major tensor, which threads share out among themselves.
#[derive(Clone, Copy)]
pub(crate) struct Elements<T>(*mut T);

// SAFETY: it is only an address. Whoever makes a slice of it vouches that no other thread writes there.
unsafe impl<T> Send for Elements<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Elements<T> {}

impl<T> From<&mut [T]> for Elements<T> {
    fn from(elements: &mut [T]) -> Elements<T> {
        Elements(elements.as_mut_ptr())
    }
}

impl<T> Elements<T> {
    pub fn of(view: View<'_>) -> Elements<T> {
        Elements(view.first().cast())
    }

    /// # Safety
    /// The tensor has these elements, at least one, and nothing writes them while the slice lives.
    #[inline(always)]
    pub unsafe fn get<'a>(&self, start: usize, len: usize) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts(self.0.add(start), len) }
    }

    /// # Safety
    /// The tensor has these elements, at least one, and nothing else uses them while the slice lives.
    #[inline(always)]
    pub unsafe fn get_mut<'a>(&self, start: usize, len: usize) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { slice::from_raw_parts_mut(self.0.add(start), len) }
    }
}

/// The sizes before, along and after an axis.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
}

impl Block {
    pub fn new(shape: &[usize], axis: usize) -> Block {
        let (outer, inner) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        Block { outer, length: shape[axis], inner }
    }

    /// Calls `body` on many threads with the start and the number of neighbouring lines, at most `width`.
    pub fn bundles(self, width: usize, grain: usize, body: &(dyn Fn(usize, usize) + Sync)) {
        let per_outer = self.inner.div_ceil(width);
        let grain = grain.div_ceil(self.length * width.min(self.inner));
        pool::split(self.outer * per_outer, grain, |bundles: Range<usize>| {
            for bundle in bundles {
                let (outer, inner) = (bundle / per_outer, bundle % per_outer * width);
                body(outer * self.length * self.inner + inner, width.min(self.inner - inner));
            }
        });
    }
}

/// Calls `body` with `x` in row-major order and in `dtype`, which takes a copy unless it already is.
///
/// # Safety
/// `x` lies within its storage.
pub(crate) unsafe fn reading<R>(
    x: View<'_>,
    dtype: DType,
    body: impl FnOnce(View<'_>) -> Result<R>,
) -> Result<R> {
    if x.dtype == dtype && x.layout.is_contiguous() {
        return body(x);
    }
    // SAFETY: the caller's promise.
    body(unsafe { Temporary::copy_of(x, dtype)? }.view())
}

/// Lets `body` fill `output` in row-major order and in `dtype`, through a copy unless it already is.
///
/// # Safety
/// `output` lies within its storage, and nothing else uses it.
pub(crate) unsafe fn writing(
    output: View<'_>,
    dtype: DType,
    body: impl FnOnce(View<'_>) -> Result<()>,
) -> Result<()> {
    if output.dtype == dtype && output.layout.is_contiguous() {
        return body(output);
    }
    let staged = Temporary::new(output.shape().clone(), dtype)?;
    body(staged.view())?;
    // SAFETY: the two have one shape, and are apart.
    unsafe { map::copy(staged.view(), output) }
}
