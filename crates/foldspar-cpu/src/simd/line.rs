//! Loops over a line of `f32`, a vector at a time.

use std::marker::PhantomData;

use super::Simd;

/// The elements of a line that one vector holds. Only the last part of a line may be short.
#[derive(Clone, Copy)]
pub(crate) struct Part<V> {
    pub start: usize,
    count: usize,
    vector: PhantomData<V>,
}

impl<V: Simd> Part<V> {
    #[inline(always)]
    fn new(start: usize, count: usize) -> Part<V> {
        Part { start, count, vector: PhantomData }
    }

    /// # Safety
    /// `line` has this part.
    #[inline(always)]
    pub unsafe fn load(self, line: *const f32) -> V {
        // SAFETY: the caller's promise.
        unsafe {
            let from = line.add(self.start);
            if self.count == V::LANES { V::load(from) } else { V::load_partial(from, self.count) }
        }
    }

    /// # Safety
    /// `line` has this part, and no other thread uses it.
    #[inline(always)]
    pub unsafe fn store(self, line: *mut f32, values: V) {
        // SAFETY: the caller's promise.
        unsafe {
            let to = line.add(self.start);
            if self.count == V::LANES { values.store(to) } else { values.store_partial(to, self.count) }
        }
    }

    /// Adds `values` to this part of `line`.
    ///
    /// # Safety
    /// As for [`Part::store`].
    #[inline(always)]
    pub unsafe fn add_to(self, line: *mut f32, values: V) {
        // SAFETY: the caller's promise.
        unsafe { self.store(line, self.load(line) + values) }
    }

    /// `values`, with `filler` in the lanes past the end of the line.
    #[inline(always)]
    pub fn padded(self, values: V, filler: f32) -> V {
        if self.count == V::LANES {
            return values;
        }
        V::select(V::first_lanes(self.count), values, V::splat(filler))
    }
}

/// Evaluates `$body` with each [`Part`] of a line of `$length` elements.
macro_rules! for_parts {
    ($V:ty, $length:expr, |$part:ident| $body:expr) => {
        $crate::simd::line::each_part::<$V>(
            0,
            $length,
            #[inline(always)]
            |$part| $body,
        )
    };
}

/// The sums over a line of `$length` elements of the array of vectors that `$terms` gives for each [`Part`].
macro_rules! sum_parts {
    ($V:ty, $length:expr, |$part:ident| $terms:expr) => {
        $crate::simd::line::sums::<$V, _>(
            $length,
            #[inline(always)]
            |$part| $terms,
        )
    };
}

pub(crate) use {for_parts, sum_parts};

#[inline(always)]
pub(crate) fn each_part<V: Simd>(mut start: usize, end: usize, mut body: impl FnMut(Part<V>)) {
    while start + V::LANES <= end {
        body(Part::new(start, V::LANES));
        start += V::LANES;
    }
    if start < end {
        // The remainder tells the compiler that this part is short.
        body(Part::new(start, (end - start) % V::LANES));
    }
}

#[inline(always)]
pub(crate) fn sums<V: Simd, const N: usize>(
    length: usize,
    mut terms: impl FnMut(Part<V>) -> [V; N],
) -> [f32; N] {
    /// The most elements that are added in f32.
    const RUN: usize = 2048;
    let (mut totals, mut start) = ([0f64; N], 0);
    while start < length {
        let (mut lanes, end) = ([V::zero(); N], length.min(start + RUN));
        // In pairs, so that the loop does not wait for each addition.
        while start + 2 * V::LANES <= end {
            let (a, b) = (terms(Part::new(start, V::LANES)), terms(Part::new(start + V::LANES, V::LANES)));
            for at in 0..N {
                lanes[at] = lanes[at] + (a[at] + b[at]);
            }
            start += 2 * V::LANES;
        }
        each_part(
            start,
            end,
            #[inline(always)]
            |part| {
                let last = terms(part);
                for at in 0..N {
                    lanes[at] = lanes[at] + part.padded(last[at], 0.0);
                }
            },
        );
        for at in 0..N {
            totals[at] += f64::from(lanes[at].sum());
        }
        start = end;
    }
    totals.map(|total| total as f32)
}
