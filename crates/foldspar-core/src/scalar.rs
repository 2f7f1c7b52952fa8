//! Single numbers of any family.

use std::fmt;

use num_complex::Complex64;

use crate::{DType, Element, Kind, with_element};

/// A plain number. Like a Python number in PyTorch, it never widens a tensor of its own family.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scalar {
    /// A truth value.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A real number.
    Float(f64),
    /// A complex number.
    Complex(Complex64),
}

impl Scalar {
    /// Converts to `T` as a cast of a tensor would: integers wrap, and fractions are cut off.
    #[inline]
    pub fn to<T: Element>(self) -> T {
        T::from_scalar(self)
    }

    #[doc(hidden)]
    #[inline]
    pub fn kind(self) -> Kind {
        match self {
            Scalar::Bool(_) => Kind::Bool,
            Scalar::Int(_) => Kind::Integer,
            Scalar::Float(_) => Kind::Float,
            Scalar::Complex(_) => Kind::Complex,
        }
    }

    /// The value that an element of `dtype` would hold.
    #[doc(hidden)]
    pub fn rounded_to(self, dtype: DType) -> Scalar {
        with_element!(dtype, T => self.to::<T>().to_scalar())
    }
}

impl<T: Element> From<T> for Scalar {
    #[inline]
    fn from(value: T) -> Scalar {
        value.to_scalar()
    }
}

impl From<usize> for Scalar {
    fn from(value: usize) -> Scalar {
        Scalar::Int(i64::try_from(value).unwrap_or(i64::MAX))
    }
}

impl From<u32> for Scalar {
    fn from(value: u32) -> Scalar {
        Scalar::Int(value.into())
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scalar::Bool(value) => value.fmt(f),
            Scalar::Int(value) => value.fmt(f),
            Scalar::Float(value) => value.fmt(f),
            Scalar::Complex(value) => value.fmt(f),
        }
    }
}
