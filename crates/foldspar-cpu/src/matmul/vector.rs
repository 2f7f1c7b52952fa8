//! The little that the kernels ask of a vector, so that one body serves every element type.

use std::array::from_fn;
use std::marker::PhantomData;

use foldspar_core::Element;

use super::Number;
use crate::simd::{self, Isa, methods, stored};

/// As [`simd::Simd`], for any [`Number`].
pub(crate) trait Vector: Copy {
    type Item: Number;
    const LANES: usize;
    /// Whether [`Vector::load_from`] widens halves.
    const READS_HALVES: bool = false;

    fn vectorize(body: impl FnOnce());
    fn splat(value: Self::Item) -> Self;
    unsafe fn load(from: *const Self::Item) -> Self;
    unsafe fn store(self, to: *mut Self::Item);
    unsafe fn load_partial(from: *const Self::Item, count: usize) -> Self;
    unsafe fn store_partial(self, to: *mut Self::Item, count: usize);
    fn add(self, other: Self) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The sum of the lanes of each.
    fn sums(vectors: [Self; 4]) -> [Self::Item; 4];
    fn transpose(rows: &mut [Self]);

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(Self::Item::default())
    }

    /// Reads `lanes` elements, by the faster way if that is all of them.
    #[inline(always)]
    unsafe fn load_lanes(from: *const Self::Item, lanes: usize) -> Self {
        // SAFETY: the caller vouches for the elements.
        unsafe { if lanes == Self::LANES { Self::load(from) } else { Self::load_partial(from, lanes) } }
    }

    /// [`Vector::load`] from `S`, which is the item, or a half type if it [reads those](Vector::READS_HALVES).
    #[inline(always)]
    unsafe fn load_from<S: Element>(from: *const S) -> Self {
        // SAFETY: the caller vouches for the elements.
        unsafe { Self::load(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_partial_from<S: Element>(from: *const S, count: usize) -> Self {
        // SAFETY: the caller vouches for the elements.
        unsafe { Self::load_partial(from.cast(), count) }
    }

    #[inline(always)]
    unsafe fn store_lanes(self, to: *mut Self::Item, lanes: usize) {
        // SAFETY: the caller vouches for the elements.
        unsafe { if lanes == Self::LANES { self.store(to) } else { self.store_partial(to, lanes) } }
    }

    /// NaN stays NaN. Only products of `f32` have a [`Tail`](super::Tail).
    fn clamp(self, _low: Self::Item, _high: Self::Item) -> Self {
        unreachable!("only f32 is clamped")
    }
}

impl<V: simd::Simd> Vector for V {
    type Item = f32;
    const LANES: usize = <V as simd::Simd>::LANES;
    const READS_HALVES: bool = true;

    methods! {
        fn vectorize(body: impl FnOnce()) { <V as simd::Simd>::vectorize(body) }
        fn splat(value: f32) -> V { simd::Simd::splat(value) }
        unsafe fn load(from: *const f32) -> V { simd::Simd::load(from) }
        unsafe fn store(self, to: *mut f32) { simd::Simd::store(self, to) }
        unsafe fn load_partial(from: *const f32, count: usize) -> V { simd::Simd::load_partial(from, count) }
        unsafe fn store_partial(self, to: *mut f32, count: usize) { simd::Simd::store_partial(self, to, count) }
        fn add(self, other: V) -> V { self + other }
        fn mul_add(self, factor: V, addend: V) -> V { simd::Simd::mul_add(self, factor, addend) }
        fn clamp(self, low: f32, high: f32) -> V {
            <V as simd::Simd>::splat(high).min(<V as simd::Simd>::splat(low).max(self))
        }
        fn sums(vectors: [V; 4]) -> [f32; 4] {
            [vectors[0].sum(), vectors[1].sum(), vectors[2].sum(), vectors[3].sum()]
        }
        fn transpose(rows: &mut [V]) { simd::Simd::transpose(rows) }
    }

    #[inline(always)]
    unsafe fn load_from<S: Element>(from: *const S) -> V {
        // SAFETY: the caller vouches for the elements.
        unsafe { stored::load(from) }
    }

    #[inline(always)]
    unsafe fn load_partial_from<S: Element>(from: *const S, count: usize) -> V {
        // SAFETY: the caller vouches for the elements.
        unsafe { stored::load_partial(from, count) }
    }
}

/// `N` numbers in plain Rust, which the compiler vectorises for the instruction set of `V`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Array<T, const N: usize, V>([T; N], PhantomData<V>);

impl<T: Number, const N: usize, V: simd::Simd> Vector for Array<T, N, V> {
    type Item = T;
    const LANES: usize = N;

    methods! {
        fn vectorize(body: impl FnOnce()) { <V as simd::Simd>::vectorize(body) }
        fn splat(value: T) -> Self { Array([value; N], PhantomData) }
        unsafe fn load(from: *const T) -> Self { from.cast::<Self>().read() }
        unsafe fn store(self, to: *mut T) { to.cast::<Self>().write(self) }
        unsafe fn load_partial(from: *const T, count: usize) -> Self {
            Array(from_fn(|lane| if lane < count { from.add(lane).read() } else { T::default() }), PhantomData)
        }
        unsafe fn store_partial(self, to: *mut T, count: usize) {
            let lanes = self.0;
            to.copy_from_nonoverlapping(lanes.as_ptr(), count)
        }
        fn add(self, other: Self) -> Self { Array(from_fn(|lane| self.0[lane].plus(other.0[lane])), PhantomData) }
        fn mul_add(self, factor: Self, addend: Self) -> Self {
            let mut sum = addend;
            for lane in 0..N {
                let (a, b, c) = (self.0[lane], factor.0[lane], addend.0[lane]);
                sum.0[lane] = if matches!(V::ISA, Isa::Scalar) { a.times(b).plus(c) } else { a.fused_mul_add(b, c) };
            }
            sum
        }
        fn sums(vectors: [Self; 4]) -> [T; 4] {
            vectors.map(|vector| vector.0.into_iter().fold(T::default(), T::plus))
        }
        fn transpose(rows: &mut [Self]) {
            for row in 0..N {
                for lane in 0..row {
                    (rows[row].0[lane], rows[lane].0[row]) = (rows[lane].0[row], rows[row].0[lane]);
                }
            }
        }
    }
}
