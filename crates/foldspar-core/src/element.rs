//! The Rust types that tensors hold, and the casts between them.

use std::fmt::Debug;

use half::{bf16, f16};
use num_complex::{Complex, Complex32, Complex64};

use crate::{DType, Scalar};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold. It is implemented for one type per [`DType`], and sealed.
pub trait Element: sealed::Sealed + Copy + Debug + Default + PartialEq + Send + Sync + 'static {
    /// The run-time name of this type.
    const DTYPE: DType;

    #[doc(hidden)]
    fn to_scalar(self) -> Scalar;

    #[doc(hidden)]
    fn from_scalar(value: Scalar) -> Self;

    /// Casts as PyTorch does. Inlined, the trip through `Scalar` folds away.
    #[doc(hidden)]
    #[inline(always)]
    fn cast<T: Element>(self) -> T {
        T::from_scalar(self.to_scalar())
    }
}

macro_rules! element {
    ($type:ty, $dtype:ident, |$this:ident| $to:expr, |$value:ident| $from:expr) => {
        impl sealed::Sealed for $type {}

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            #[inline(always)]
            fn to_scalar(self) -> Scalar {
                let $this = self;
                $to
            }

            #[inline(always)]
            #[allow(clippy::unnecessary_cast)]
            fn from_scalar($value: Scalar) -> Self {
                $from
            }
        }
    };
}

macro_rules! integers {
    ($($type:ty: $dtype:ident),*) => {$(
        // Through i64, so that -1.0 becomes 255 in a u8, as in PyTorch; a direct `as` would saturate.
        element!($type, $dtype, |x| Scalar::Int(x.into()), |value| match value {
            Scalar::Bool(x) => x.into(),
            Scalar::Int(x) => x as $type,
            Scalar::Float(x) | Scalar::Complex(Complex { re: x, .. }) => x as i64 as $type,
        });
    )*};
}

macro_rules! floats {
    ($($type:ty: $dtype:ident, $complex:ty: $complex_dtype:ident);*) => {$(
        element!($type, $dtype, |x| Scalar::Float(x.into()), |value| match value {
            Scalar::Bool(x) => u8::from(x).into(),
            Scalar::Int(x) => x as $type,
            Scalar::Float(x) | Scalar::Complex(Complex { re: x, .. }) => x as $type,
        });
        element!($complex, $complex_dtype, |z| Scalar::Complex(Complex::new(z.re.into(), z.im.into())), |value| {
            match value {
                Scalar::Complex(z) => Complex::new(z.re as $type, z.im as $type),
                real => Complex::new(real.to(), 0.0),
            }
        });
    )*};
}

integers!(u8: U8, i8: I8, i16: I16, i32: I32, i64: I64);
floats!(f32: F32, Complex32: C64; f64: F64, Complex64: C128);
element!(f16, F16, |x| Scalar::Float(x.to_f32().into()), |value| f16::from_f32(value.to()));
element!(bf16, BF16, |x| Scalar::Float(x.to_f32().into()), |value| bf16::from_f32(value.to()));
element!(bool, Bool, |x| Scalar::Bool(x), |value| match value {
    Scalar::Bool(x) => x,
    Scalar::Int(x) => x != 0,
    Scalar::Float(x) => x != 0.0,
    Scalar::Complex(z) => z.re != 0.0 || z.im != 0.0,
});
