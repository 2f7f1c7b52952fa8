//! Tensors of constants and of even steps.

use foldspar_core::op::{Map, Op};
use foldspar_core::{Kind, Layout};
use foldspar_macros::chain;
use smallvec::smallvec;

use super::{TensorOptions, identity, named};
use crate::defaults::default_dtype;
use crate::dispatch::{dispatch_on, dispatch_to};
use crate::{DType, Error, MemoryFormat, Result, Scalar, Shape, Tensor};

#[chain]
impl Tensor {
    /// f32 zeros.
    pub fn zeros(shape: impl Into<Shape>) -> Result<Tensor> {
        Tensor::zeros_with(shape, DType::F32)
    }

    /// Zeros of the given type, device or format.
    pub fn zeros_with(shape: impl Into<Shape>, options: impl Into<TensorOptions>) -> Result<Tensor> {
        filled("zeros", shape.into(), Scalar::Float(0.0), options.into())
    }

    /// An f32 tensor whose values the caller will overwrite, and must not rely on. They are never stale memory.
    pub fn empty(shape: impl Into<Shape>) -> Result<Tensor> {
        Tensor::empty_with(shape, DType::F32)
    }

    /// [`Tensor::empty`] with the given type, device or format.
    pub fn empty_with(shape: impl Into<Shape>, options: impl Into<TensorOptions>) -> Result<Tensor> {
        filled("empty", shape.into(), Scalar::Float(0.0), options.into())
    }

    /// f32 ones.
    pub fn ones(shape: impl Into<Shape>) -> Result<Tensor> {
        Tensor::ones_with(shape, DType::F32)
    }

    /// Ones of the given type, device or format.
    pub fn ones_with(shape: impl Into<Shape>, options: impl Into<TensorOptions>) -> Result<Tensor> {
        filled("ones", shape.into(), Scalar::Float(1.0), options.into())
    }

    /// `value` everywhere, as bool, i64, f32 or complex64.
    pub fn full(shape: impl Into<Shape>, value: impl Into<Scalar>) -> Result<Tensor> {
        Tensor::full_with(shape, value, TensorOptions::new())
    }

    /// `value` everywhere, with the given type, device or format.
    pub fn full_with(
        shape: impl Into<Shape>,
        value: impl Into<Scalar>,
        options: impl Into<TensorOptions>,
    ) -> Result<Tensor> {
        filled("full", shape.into(), value.into(), options.into())
    }

    /// Zeros with this tensor's shape, type, device and format.
    pub fn zeros_like(&self) -> Result<Tensor> {
        named("zeros_like", || self.full_like(0))
    }

    /// [`Tensor::empty`] with this tensor's shape, type, device and format.
    pub fn empty_like(&self) -> Result<Tensor> {
        named("empty_like", || Tensor::empty_with(self.shape(), self.likeness()))
    }

    /// Ones with this tensor's shape, type, device and format.
    pub fn ones_like(&self) -> Result<Tensor> {
        named("ones_like", || self.full_like(1))
    }

    /// `value` everywhere, with this tensor's shape, type, device and format.
    pub fn full_like(&self, value: impl Into<Scalar>) -> Result<Tensor> {
        filled("full_like", self.shape().clone(), value.into(), self.likeness())
    }

    /// The numbers from `start` up to but not including `end`, `step` apart: i64 if all three are integers, and
    /// f32 otherwise.
    pub fn arange(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
    ) -> Result<Tensor> {
        Tensor::arange_with(start, end, step, TensorOptions::new())
    }

    /// [`Tensor::arange`] with the given type or device.
    pub fn arange_with(
        start: impl Into<Scalar>,
        end: impl Into<Scalar>,
        step: impl Into<Scalar>,
        options: impl Into<TensorOptions>,
    ) -> Result<Tensor> {
        arange(start.into(), end.into(), step.into(), options.into())
    }

    /// This tensor's type, device and format.
    pub(crate) fn likeness(&self) -> TensorOptions {
        TensorOptions::from(self).memory_format(self.memory_format())
    }
}

/// `value`, if an element of `dtype` can hold it. As in PyTorch, u8 takes small negative numbers too.
pub(crate) fn fitting(value: Scalar, dtype: DType) -> Result<Scalar> {
    if matches!(value, Scalar::Complex(number) if number.im != 0.0)
        && !dtype.is_complex()
        && dtype != DType::Bool
    {
        return Err(Error::value("full", format!("{value} does not fit in {dtype}; use a complex type")));
    }
    let (low, high) = match dtype {
        DType::U8 => (-255.0, 255.0),
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        DType::I64 => (i64::MIN as f64, i64::MAX as f64),
        _ => return Ok(value),
    };
    if (low..=high).contains(&value.to::<f64>()) {
        return Ok(value);
    }
    Err(Error::value("full", format!("{value} does not fit in {dtype}; use a wider type")))
}

fn filled(name: &'static str, shape: Shape, value: Scalar, options: TensorOptions) -> Result<Tensor> {
    Layout::check(name, &shape)?;
    let dtype = options.dtype.unwrap_or_else(|| default_dtype(value.kind()));
    let value = named(name, || fitting(value, dtype))?;
    let map = Map { program: identity(), compute: dtype, output: dtype, scalars: smallvec![(0, value)] };
    let order = options.memory_format.unwrap_or(MemoryFormat::Contiguous).order_of(name, &shape)?;
    dispatch_to(name, map, &[], Layout::ordered(shape, order.into_iter()), options.place())
}

fn arange(start: Scalar, end: Scalar, step: Scalar, options: TensorOptions) -> Result<Tensor> {
    let kind = [start, end, step].map(Scalar::kind).into_iter().fold(Kind::Integer, Kind::max);
    let [from, to, by] = [start, end, step].map(Scalar::to::<f64>);
    let steps = (to - from) / by;
    if kind == Kind::Complex || !(0.0..f64::INFINITY).contains(&steps) {
        let rule = "the numbers must be real and finite, and the step must lead toward the end";
        return Err(Error::value("arange", format!("cannot go from {start} to {end} by {step}; {rule}")));
    }
    let count = match [start, end, step].map(Scalar::to::<i64>) {
        [from, to, by] if kind == Kind::Integer => to.abs_diff(from).div_ceil(by.unsigned_abs()) as usize,
        _ => steps.ceil() as usize,
    };
    dispatch_on(
        "arange",
        Op::Arange { start, step, count, dtype: options.dtype.unwrap_or(default_dtype(kind)) },
        &[],
        options.place(),
    )
}
