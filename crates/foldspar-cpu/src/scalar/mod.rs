//! Functions of single numbers, with PyTorch's answers at the edges.

pub(crate) mod complex;
pub(crate) mod integer;
pub(crate) mod real;
mod special;

use foldspar_core::Element;
use num_complex::{Complex32, Complex64};

/// An element type that kernels compute in. Integers wrap; for truth values, a sum is "or" and a product is "and".
pub trait Number: Element {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($($type:ty),*: |$a:ident, $b:ident| $plus:expr, $minus:expr, $times:expr) => {$(
        impl Number for $type {
            numbers!(@method plus |$a, $b| $plus);
            numbers!(@method minus |$a, $b| $minus);
            numbers!(@method times |$a, $b| $times);
        }
    )*};
    (@method $name:ident |$a:ident, $b:ident| $body:expr) => {
        #[inline(always)]
        fn $name(self, $b: Self) -> Self {
            let $a = self;
            $body
        }
    };
}

numbers!(bool: |a, b| a | b, a ^ b, a & b);
numbers!(u8, i8, i16, i32, i64: |a, b| a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b));
numbers!(f32, f64, Complex32, Complex64: |a, b| a + b, a - b, a * b);

/// Whether `x` is NaN, which no integer is.
#[inline(always)]
#[allow(clippy::eq_op)]
pub(crate) fn is_nan<T: PartialEq>(x: T) -> bool {
    x != x
}

/// The greater number, or NaN if either is.
#[inline(always)]
pub(crate) fn greater<T: Copy + PartialOrd>(a: T, b: T) -> T {
    if (a > b) | is_nan(a) { a } else { b }
}

/// The lesser number, or NaN if either is.
#[inline(always)]
pub(crate) fn lesser<T: Copy + PartialOrd>(a: T, b: T) -> T {
    if (a < b) | is_nan(a) { a } else { b }
}

/// The value of the half type `H` that follows `from` in the direction of `to`.
pub(crate) fn next_half<H: Element>(from: f32, to: f32) -> f32 {
    const { assert!(size_of::<H>() == 2) };
    let (from, to): (f32, f32) = (from.cast::<H>().cast(), to.cast::<H>().cast());
    if from == to || from.is_nan() || to.is_nan() {
        return if from == to { to } else { f32::NAN };
    }
    // SAFETY: `H` has two bytes, and in a half type every pattern of them is a value.
    unsafe {
        let bits: u16 = std::mem::transmute_copy(&from.cast::<H>());
        let next = match from {
            0.0 if to < 0.0 => 0x8001,
            0.0 => 1,
            _ if (from < to) == (from > 0.0) => bits + 1,
            _ => bits - 1,
        };
        std::mem::transmute_copy::<u16, H>(&next).cast()
    }
}
