//! What operators take and give.

use super::Handle;
use crate::{Complex64, DType, Device, MemoryFormat, Result, Scalar, Tensor, TensorLayout};

/// An argument or a result of an operator.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Value {
    /// Python's `None`, and the result of an operator that returns nothing.
    None,
    /// A truth value.
    Bool(bool),
    /// An integer, or a symbolic size whose value is known by now.
    Int(i64),
    /// A real number.
    Float(f64),
    /// A complex number.
    Complex(Complex64),
    /// A string.
    Str(String),
    /// A `torch.dtype`.
    DType(DType),
    /// A `torch.device`.
    Device(Device),
    /// A `torch.memory_format`. `torch.preserve_format` is [`Value::None`].
    MemoryFormat(MemoryFormat),
    /// A `torch.layout`.
    Layout(TensorLayout),
    /// A tensor.
    Tensor(Handle),
    /// A list, or the results of an operator that has several.
    List(Vec<Value>),
}

macro_rules! conversions {
    ($($type:ty => $variant:ident),*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Value {
                Value::$variant(value)
            }
        }
    )*};
}

conversions!(bool => Bool, i64 => Int, f64 => Float, DType => DType, Handle => Tensor);

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Value {
        Value::Tensor(Handle::new(tensor))
    }
}

impl From<Scalar> for Value {
    fn from(number: Scalar) -> Value {
        match number {
            Scalar::Bool(value) => Value::Bool(value),
            Scalar::Int(value) => Value::Int(value),
            Scalar::Float(value) => Value::Float(value),
            other => Value::Complex(other.to()),
        }
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Value {
        Value::List(items.into_iter().map(Into::into).collect())
    }
}

impl Value {
    pub(crate) fn number(&self) -> Option<Scalar> {
        match *self {
            Value::Bool(value) => Some(Scalar::Bool(value)),
            Value::Int(value) => Some(Scalar::Int(value)),
            Value::Float(value) => Some(Scalar::Float(value)),
            Value::Complex(value) => Some(Scalar::Complex(value)),
            _ => None,
        }
    }

    /// A few words for an error message.
    pub(super) fn summary(&self) -> String {
        match self {
            Value::Tensor(_) => "a tensor".into(),
            Value::List(items) => format!("a list of {}", items.len()),
            Value::Str(text) => format!("{text:?}"),
            other => other.number().map_or_else(|| format!("{other:?}"), |number| number.to_string()),
        }
    }
}

/// What a row of the table may give.
pub(super) trait Output {
    fn value(self) -> Result<Value>;
}

impl Output for Tensor {
    /// A method may hand back its input, or a strided view of it. An operator's result is a tensor of its own:
    /// it has no gaps, repeats, reversed dimensions or pending conjugation, and can be written to.
    fn value(self) -> Result<Value> {
        let tensor = if crate::autograd::is_grad_enabled() { self } else { self.detach() };
        let is_borrowed = tensor.is_exposed() || tensor.requires_grad() && tensor.is_leaf();
        let is_plain = tensor.data.layout.is_dense() && !tensor.is_conj();
        Ok(if is_borrowed || !is_plain { tensor.copy()? } else { tensor }.into())
    }
}

macro_rules! plain_outputs {
    ($($type:ty),*) => {$(
        impl Output for $type {
            fn value(self) -> Result<Value> {
                Ok(self.into())
            }
        }
    )*};
}

plain_outputs!(bool, i64, Scalar, Handle, Value);

impl Output for usize {
    fn value(self) -> Result<Value> {
        Scalar::from(self).value()
    }
}

impl Output for () {
    fn value(self) -> Result<Value> {
        Ok(Value::None)
    }
}

impl<T: Output> Output for Result<T> {
    fn value(self) -> Result<Value> {
        self?.value()
    }
}

impl<T: Output> Output for Option<T> {
    fn value(self) -> Result<Value> {
        self.map_or(Ok(Value::None), T::value)
    }
}

impl<T: Output> Output for Vec<T> {
    fn value(self) -> Result<Value> {
        self.into_iter().map(T::value).collect::<Result<_>>().map(Value::List)
    }
}

impl<T: Output> Output for (T, T) {
    fn value(self) -> Result<Value> {
        vec![self.0, self.1].value()
    }
}
