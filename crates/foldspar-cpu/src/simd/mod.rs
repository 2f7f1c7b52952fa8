//! Vectors of `f32`, so that a kernel has one body for every instruction set.
//!
//! A kernel is an `#[inline(always)]` function that is generic over [`Simd`], called through [`with_simd`]:
//! `with_simd!(isa, V => kernel::<V>(arguments))`. Whatever it calls with vectors, closures included, must be
//! inlined too, or that code is compiled without the instruction set and each operation becomes a call.
//!
//! The vector types are named only by the macros here, under an [`Isa`] that the machine has. That is why their
//! methods can be safe.

mod isa;
pub(crate) mod line;
pub mod math;
pub(crate) mod stored;

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Sub};

use half::f16;
pub use isa::Isa;

/// Implements operator traits for a vector or mask type, each by one expression.
macro_rules! operators {
    ($type:ident: $($trait:ident $method:ident |$a:ident $(, $b:ident)?| $body:expr;)*) => {$(
        impl std::ops::$trait for $type {
            type Output = $type;

            #[inline(always)]
            #[allow(unused_unsafe)]
            fn $method(self $(, $type($b): $type)?) -> $type {
                let $a = self.0;
                // SAFETY: the type is used only where its instruction set is available.
                $type(unsafe { $body })
            }
        }
    )*};
}

/// Defines inlined methods whose bodies are intrinsics.
macro_rules! methods {
    ($($($word:ident)+ ($($parameters:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        $($word)+ ($($parameters)*) $(-> $result)? {
            // SAFETY: the type is used only where its instruction set is available, and the caller of an unsafe
            // method vouches for its pointers.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
pub mod lanewise;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;
#[cfg(test)]
mod tests;

/// The most lanes of any vector.
pub const MAX_LANES: usize = 16;

/// Evaluates `$body` with `$V` naming the vector type of `$isa`. It does not enable the instruction set, so it
/// suits reading constants and picking a function that calls [`Simd::vectorize`] itself.
macro_rules! with_vector_type {
    ($isa:expr, $V:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512 => {
                type $V = $crate::simd::avx512::Vector;
                $body
            }
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2 => {
                type $V = $crate::simd::avx2::Vector;
                $body
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon => {
                type $V = $crate::simd::neon::Vector;
                $body
            }
            _ => {
                type $V = $crate::simd::portable::Vector;
                $body
            }
        }
    };
}

/// Evaluates `$body`, compiled for `$isa`, with `$V` naming its vector type.
macro_rules! with_simd {
    ($isa:expr, $V:ident => $body:expr) => {
        $crate::simd::with_vector_type!($isa, $V => <$V as $crate::simd::Simd>::vectorize(#[inline(always)] || $body))
    };
}

pub(crate) use {methods, with_simd, with_vector_type};

/// One truth value per lane.
pub trait Mask: Copy + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self> {
    /// Whether any lane is true.
    fn any(self) -> bool;
}

/// A vector of `f32`. The bit operators and the `_bits` methods treat each lane as a 32-bit integer.
///
/// Pointers need only the alignment of an element. Each unsafe method needs the elements that it names to exist.
#[allow(clippy::missing_safety_doc)]
pub trait Simd:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + 'static
{
    /// The instruction set.
    const ISA: Isa;
    /// The number of elements.
    const LANES: usize;
    /// The result of a comparison.
    type Mask: Mask;

    /// Runs `body`, which must be `#[inline(always)]`, in a function compiled for this instruction set. Plain loops
    /// over other element types are vectorised by the compiler there.
    fn vectorize<R>(body: impl FnOnce() -> R) -> R;

    /// `value` in every lane.
    fn splat(value: f32) -> Self;
    /// Reads `LANES` elements.
    unsafe fn load(from: *const f32) -> Self;
    /// Writes `LANES` elements.
    unsafe fn store(self, to: *mut f32);
    /// Reads `count <= LANES` elements. The other lanes are zero.
    unsafe fn load_partial(from: *const f32, count: usize) -> Self;
    /// Writes the first `count <= LANES` lanes.
    unsafe fn store_partial(self, to: *mut f32, count: usize);
    /// Reads `LANES` halves.
    unsafe fn load_f16(from: *const f16) -> Self;
    /// Writes `LANES` halves, rounded to nearest.
    unsafe fn store_f16(self, to: *mut f16);
    /// Reads `LANES` numbers into the low bits of the lanes.
    unsafe fn load_u16_bits(from: *const u16) -> Self;
    /// Writes the bits of each lane, which must fit in 16.
    unsafe fn store_u16_bits(self, to: *mut u16);

    /// `self * factor + addend`, rounded once on every set but [`Isa::Scalar`].
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// `self` where it is greater, and otherwise `other`, so `other` where either is NaN.
    fn max(self, other: Self) -> Self;
    /// `self` where it is less, and otherwise `other`, so `other` where either is NaN.
    fn min(self, other: Self) -> Self;
    /// Rounds to nearest, with ties to even.
    fn round(self) -> Self;
    /// Rounds down.
    fn floor(self) -> Self;
    /// Rounds toward zero.
    fn trunc(self) -> Self;

    /// `self == other`.
    fn eq(self, other: Self) -> Self::Mask;
    /// `self < other`.
    fn lt(self, other: Self) -> Self::Mask;
    /// `self <= other`.
    fn le(self, other: Self) -> Self::Mask;
    /// `yes` where `mask` is true, and `no` elsewhere.
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    /// The wrapping sum.
    fn add_bits(self, other: Self) -> Self;
    /// The wrapping difference.
    fn sub_bits(self, other: Self) -> Self;
    /// The high and the low half of the unsigned product.
    fn mul_wide_bits(self, other: Self) -> (Self, Self);
    /// Shifts left by `count < 32`.
    fn shl_bits(self, count: u32) -> Self;
    /// Shifts right by `count < 32`, bringing in zeros.
    fn shr_bits(self, count: u32) -> Self;
    /// The float nearest to each signed integer.
    fn int_bits_to_float(self) -> Self;

    /// The sum of the lanes.
    fn sum(self) -> f32;
    /// The greatest lane, if none is NaN.
    fn greatest(self) -> f32;
    /// Transposes the square of the first `LANES` vectors.
    fn transpose(rows: &mut [Self]);

    /// Zero in every lane.
    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    /// `bits` in every lane.
    #[inline(always)]
    fn splat_bits(bits: u32) -> Self {
        Self::splat(f32::from_bits(bits))
    }

    /// 0, 1, 2 and so on.
    #[inline(always)]
    fn lane_numbers() -> Self {
        const NUMBERS: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        // SAFETY: no vector is longer than the array.
        unsafe { Self::load(NUMBERS.as_ptr()) }
    }

    /// True in the first `count <= LANES` lanes.
    #[inline(always)]
    fn first_lanes(count: usize) -> Self::Mask {
        Self::lane_numbers().lt(Self::splat(count as i32 as f32))
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: no vector is longer than the array.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes
    }

    /// The absolute value.
    #[inline(always)]
    fn abs(self) -> Self {
        self & Self::splat_bits(0x7fff_ffff)
    }

    /// The sign bit alone.
    #[inline(always)]
    fn sign_bit(self) -> Self {
        self & Self::splat(-0.0)
    }

    /// Which lanes are NaN.
    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.eq(self)
    }

    /// `self * 2^exponent`, for whole exponents of at most 250 either way.
    #[inline(always)]
    fn scale(self, exponent: Self) -> Self {
        // Adding 2^23 + 127 leaves the biased exponent in the low bits. Two factors reach denormals and infinity.
        let bias = Self::splat(8_388_735.0);
        let first = exponent.mul_add(Self::splat(0.5), bias);
        let second = exponent - (first - bias) + bias;
        self * first.shl_bits(23) * second.shl_bits(23)
    }
}
