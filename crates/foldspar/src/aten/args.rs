//! Reads an operator's arguments as Rust types.

use super::{Handle, Value};
use crate::tensor::{Arg, Sealed};
use crate::{DType, Device, Error, MemoryFormat, Operand, Result, Scalar, Tensor};

/// The arguments of one call, under the names that the operator's schema gives them.
#[derive(Debug)]
pub struct Args<'a> {
    pub(super) op: &'a str,
    pub(super) values: &'a [(&'a str, Value)],
}

impl Args<'_> {
    /// The argument `name`. A caller may leave out one that has a default, so read that as an `Option`.
    ///
    /// # Errors
    /// If it is missing or of another type.
    pub fn get<T: FromValue>(&self, name: &str) -> Result<T> {
        T::from_value(self.value(name)).map_err(|error| self.blame(name, &error))
    }

    /// `Value::None` if it was left out.
    #[inline]
    pub(super) fn value(&self, name: &str) -> &Value {
        self.values.iter().find(|(key, _)| is_same(key, name)).map_or(&Value::None, |(_, value)| value)
    }

    #[cold]
    fn blame(&self, name: &str, error: &Error) -> Error {
        Error::value(self.op, format!("argument `{name}`: {}", error.message()))
    }
}

/// `==` for names, which are too short to repay a call of `memcmp`.
#[inline]
pub(super) fn is_same(a: &str, b: &str) -> bool {
    a.len() == b.len() && a.bytes().zip(b.bytes()).all(|(a, b)| a == b)
}

/// A type that [`Args::get`] can give: `bool`, `i64`, `isize`, `usize`, `f64`, `String`, [`Scalar`], [`DType`],
/// [`Device`], [`MemoryFormat`], [`Tensor`], [`Handle`] to write to a tensor, [`Value`] for anything, or an
/// `Option` or a `Vec` of these.
pub trait FromValue: Sized + sealed::Sealed {
    #[doc(hidden)]
    fn from_value(value: &Value) -> Result<Self>;
}

pub(super) mod sealed {
    pub trait Sealed {}
}

#[cold]
pub(super) fn mismatch(value: &Value, wanted: &str) -> Error {
    let got = if matches!(value, Value::None) { "nothing".into() } else { value.summary() };
    Error::value("aten", format!("got {got}; it must be {wanted}"))
}

/// Each row is `Type, "what fits" { pattern => result, .. }`.
macro_rules! readers {
    ($($type:ty, $wanted:literal { $($pattern:pat $(if $guard:expr)? => $result:expr),* $(,)? })*) => {$(
        impl $crate::aten::args::sealed::Sealed for $type {}
        impl $crate::aten::FromValue for $type {
            fn from_value(value: &$crate::aten::Value) -> $crate::Result<$type> {
                match value {
                    $($pattern $(if $guard)? => Ok($result),)*
                    #[allow(unreachable_patterns)]
                    _ => Err($crate::aten::args::mismatch(value, $wanted)),
                }
            }
        }
    )*};
}
pub(super) use readers;

/// A tensor or a number. Exported graphs pass either, whichever of them the schema names.
#[derive(Clone)]
pub(super) enum Term {
    Tensor(Tensor),
    Number(Scalar),
}

readers! {
    bool, "true or false" { Value::Bool(flag) => *flag, Value::Int(flag @ (0 | 1)) => *flag == 1 }
    i64, "an integer" { Value::Int(number) => *number }
    isize, "an integer" { Value::Int(number) => (*number).clamp(isize::MIN as i64, isize::MAX as i64) as isize }
    usize, "an integer, 0 or more" { Value::Int(number @ 0..) => usize::try_from(*number).unwrap_or(usize::MAX) }
    f64, "a real number" {
        Value::Float(number) => *number,
        Value::Int(number) => *number as f64,
        Value::Bool(flag) => f64::from(*flag),
    }
    Scalar, "a number" {
        Value::Bool(flag) => Scalar::Bool(*flag),
        Value::Int(number) => Scalar::Int(*number),
        Value::Float(number) => Scalar::Float(*number),
        Value::Complex(number) => Scalar::Complex(*number),
    }
    String, "a string" { Value::Str(text) => text.clone() }
    DType, "a dtype" { Value::DType(dtype) => *dtype }
    Device, "a device" { Value::Device(device) => *device }
    MemoryFormat, "a memory format" { Value::MemoryFormat(format) => *format }
    Handle, "a tensor" { Value::Tensor(handle) => handle.clone() }
    Tensor, "a tensor" {
        Value::Tensor(handle) => handle.get()?,
        number if number.number().is_some() => Tensor::full([], Scalar::from_value(number)?)?,
    }
    Term, "a tensor or a number" {
        Value::Tensor(handle) => Term::Tensor(handle.get()?),
        number if number.number().is_some() => Term::Number(Scalar::from_value(number)?),
    }
    Value, "anything" { value => value.clone() }
}

impl<T: FromValue> sealed::Sealed for Option<T> {}
impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: &Value) -> Result<Option<T>> {
        if matches!(value, Value::None) { Ok(None) } else { T::from_value(value).map(Some) }
    }
}

impl<T: FromValue> sealed::Sealed for Vec<T> {}
impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Result<Vec<T>> {
        match value {
            Value::List(items) => {
                // Collecting results would lose the length, and grow the list.
                let mut list = Vec::with_capacity(items.len());
                items.iter().try_for_each(|item| T::from_value(item).map(|item| list.push(item)))?;
                Ok(list)
            }
            // A schema's `int[2]` takes one integer too.
            Value::Int(_) => Ok(vec![T::from_value(value)?]),
            _ => Err(mismatch(value, "a list")),
        }
    }
}

impl Term {
    /// As a tensor. A number takes the type that it has in an operation with `other`.
    pub fn beside(self, other: &Term) -> Result<Tensor> {
        match (self, other) {
            (Term::Tensor(tensor), _) => Ok(tensor),
            (Term::Number(number), Term::Tensor(other)) => {
                let dtype = crate::ops::result_type(&[Arg::Tensor(other), Arg::Scalar(number)]);
                Tensor::full_with([], number.rounded_to(dtype), dtype)
            }
            (Term::Number(number), Term::Number(_)) => Tensor::full([], number),
        }
    }
}

impl Sealed for Term {}
impl Operand for Term {
    fn arg(&self) -> Result<Arg<'_>> {
        Ok(match self {
            Term::Tensor(tensor) => Arg::Tensor(tensor),
            Term::Number(number) => Arg::Scalar(*number),
        })
    }
}
