//! Operators that make tensors: constants, copies and random numbers.

use foldspar_core::Layout;

use super::*;
use crate::aten::handle::{inverse, laid_out_like, told_apart};

table! {
    // Memory that PyTorch leaves unspecified is zeros, so that a model's answers never vary.
    "zeros empty.memory_format" (size: Shape; ..options) => Tensor::zeros_with(size, options);
    "ones" (size: Shape; ..options) => Tensor::ones_with(size, options);
    "full" (size: Shape, fill_value: Scalar; ..options) => Tensor::full_with(size, fill_value, options);
    "scalar_tensor" (s: Scalar; ..options) => Tensor::full_with([], s, options.or_dtype(default_float()));
    "empty_strided" (size: Shape, stride: Dims; ..options) => strided_zeros(size, &stride, options);
    "empty_permuted" (size: Shape, physical_layout: Dims; ..options) => {
        let order = physical_layout.iter().map(|&dim| size.axis("", dim)).collect::<Result<Vec<_>>>()?;
        Tensor::zeros_with(size, options).permute(physical_layout).contiguous()?.permuted("", inverse(&order))
    };
    "new_zeros new_empty" (this, size: Shape; ..options) => Tensor::zeros_with(size, inherit(options, &this));
    "new_ones" (this, size: Shape; ..options) => Tensor::ones_with(size, inherit(options, &this));
    "new_full" (this, size: Shape, fill_value: Scalar; ..options) =>
        Tensor::full_with(size, fill_value, inherit(options, &this));
    "new_empty_strided" (this, size: Shape, stride: Dims; ..options) =>
        strided_zeros(size, &stride, inherit(options, &this));
    "zeros_like empty_like" (this; ..options) => like(&this, options, Tensor::zeros_with);
    "ones_like" (this; ..options) => like(&this, options, Tensor::ones_with);
    "full_like" (this, fill_value: Scalar; ..options) =>
        like(&this, options, |shape, options| Tensor::full_with(shape, fill_value, options));

    "arange" (end: Scalar; ..options) => Tensor::arange_with(0, end, 1, options);
    "arange.start" (start: Scalar, end: Scalar; ..options) => Tensor::arange_with(start, end, 1, options);
    "arange.start_step" (start: Scalar, end: Scalar, step: Scalar = 1.into(); ..options) =>
        Tensor::arange_with(start, end, step, options);
    "linspace" (start: f64, end: f64, steps: usize; ..options) =>
        Tensor::linspace_with(start, end, steps, options);
    "logspace" (start: f64, end: f64, steps: usize, base: f64 = 10.0; ..options) =>
        Tensor::logspace_with(start, end, steps, base, options);
    "eye" (n: usize; ..options) => Tensor::eye_with([n, n], options);
    "eye.m" (n: usize, m: usize; ..options) => Tensor::eye_with([n, m], options);
    "tril_indices" (row: usize, col: usize, offset: isize = 0; ..options) =>
        Tensor::tril_indices(row, col, offset).to(options);
    "triu_indices" (row: usize, col: usize, offset: isize = 0; ..options) =>
        Tensor::triu_indices(row, col, offset).to(options);

    // A result never aliases an input, so none of these needs to copy for that.
    "clone" (this, memory_format: Option<MemoryFormat>) =>
        told_apart("copy", this.to(TensorOptions { memory_format, ..TensorOptions::new() })?, &this);
    "_to_copy" (this, non_blocking: bool = false; ..options) =>
        told_apart("to", this.to(TensorOptions { non_blocking, ..options })?, &this);
    "copy" (this, src: Term, _non_blocking: Value) => filled(&this, src);
    "fill.Scalar fill.Tensor" (this, value: Term) => filled(&this, value);
    "zero" (this) => filled(&this, Term::Number(0.into()));

    "fill_diagonal_" (this: Handle, fill_value: Scalar, wrap: bool = false) => {
        let filled = this.get().and_then(|x| x.masked_fill(&main_diagonal(&x, wrap)?, fill_value))?;
        this.set(&filled).map(|()| this)
    };

    "rand" (size: Shape; ..options) => Tensor::rand_with(size, options);
    "randn" (size: Shape; ..options) => Tensor::randn_with(size, options);
    "randint" (high: i64, size: Shape; ..options) => Tensor::randint_with(0, high, size, options);
    "randint.low" (low: i64, high: i64, size: Shape; ..options) =>
        Tensor::randint_with(low, high, size, options);
    "rand_like" (this; ..options) => like(&this, options, Tensor::rand_with);
    "randn_like" (this; ..options) => like(&this, options, Tensor::randn_with);
    "randint_like" (this, high: i64; ..options) =>
        like(&this, options, |shape, options| Tensor::randint_with(0, high, shape, options));
    "randint_like.low_dtype" (this, low: i64, high: i64; ..options) =>
        like(&this, options, |shape, options| Tensor::randint_with(low, high, shape, options));
    "random" (this, _generator: Value) => whole_numbers(&this, 0, None);
    "random.to" (this, to: i64, _generator: Value) => whole_numbers(&this, 0, Some(to));
    "random.from" (this, from: i64, to: Option<i64>, _generator: Value) => whole_numbers(&this, from, to);
    "bernoulli.p" (this, p: f64 = 0.5, _generator: Value) => drawn(&this, |x| x.bernoulli_(p));
    "uniform" (this, from: f64 = 0.0, to: f64 = 1.0, _generator: Value) =>
        drawn(&this, |x| x.uniform_(from, to));
    "exponential" (this, lambd: f64 = 1.0, _generator: Value) => drawn(&this, |x| x.exponential_(lambd));
    "normal_functional" (this, mean: f64 = 0.0, std: f64 = 1.0, _generator: Value) =>
        drawn(&this, |x| x.normal_(mean, std));
    "normal.float_float" (mean: f64, std: f64, size: Shape, _generator: Value; ..options) =>
        drawn(&Tensor::zeros_with(size, options)?, |x| x.normal_(mean, std));
    "normal.Tensor_float" (mean, std: f64 = 1.0, _generator: Value) => mean.normal(std);
    "dropout" (input: Handle, p: f64, train: bool) => dropped(input, p, train, usize::MAX);
    "feature_dropout" (input: Handle, p: f64, train: bool) => dropped(input, p, train, 2);
    "alpha_dropout" (input: Handle, p: f64, train: bool) => alpha_dropped(input, p, train, usize::MAX);
    "feature_alpha_dropout" (input: Handle, p: f64, train: bool) => alpha_dropped(input, p, train, 2);
    "native_dropout" (input, p: f64, train: bool = true) => {
        let factors = input.ones_like().dropout(p, train)?;
        (input.mul(&factors), factors.ne(0))
    };
}

fn inherit(options: TensorOptions, model: &Tensor) -> TensorOptions {
    TensorOptions { device: options.device.or(Some(model.device())), ..options.or_dtype(model.dtype()) }
}

/// What `make` gives for the shape of `model`, and its type, device and order unless `options` differ.
fn like(
    model: &Tensor,
    options: TensorOptions,
    make: impl FnOnce(Shape, TensorOptions) -> Result<Tensor>,
) -> Result<Tensor> {
    let keeps_order = options.memory_format.is_none();
    let made = make(model.shape().clone(), inherit(options, model))?;
    if keeps_order { laid_out_like(made, &model.data.layout) } else { Ok(made) }
}

/// The dimensions nest as `strides` say. Gaps between them are left out.
fn strided_zeros(shape: Shape, strides: &[isize], options: TensorOptions) -> Result<Tensor> {
    if strides.len() != shape.len() {
        return refuse(format!("got strides {strides:?} for {shape}; it needs one per dimension"));
    }
    laid_out_like(Tensor::zeros_with(&shape, options)?, &Layout { shape, strides: strides.into(), offset: 0 })
}

fn filled(model: &Tensor, values: Term) -> Result<Tensor> {
    laid_out_like(model.source("", &values).to(model).expand(model.shape())?, &model.data.layout)
}

/// True where all indices are equal. If it `wraps`, that of a tall matrix starts again after a row without any.
fn main_diagonal(x: &Tensor, wraps: bool) -> Result<Tensor> {
    let shape = x.shape();
    if x.dim() < 2 || x.dim() > 2 && shape.iter().any(|&size| size != shape[0]) {
        return refuse(format!("got {shape}; it takes a matrix, or more dimensions of one size"));
    }
    let indices = |axis: usize| {
        let along = Shape::from(vec![1; x.dim()]).with(axis, shape[axis]);
        Tensor::arange_with(0, shape[axis], 1, x.device()).reshape(along)
    };
    let rows = if wraps { indices(0).remainder(shape[1] + 1) } else { indices(0) }?;
    (2..x.dim()).try_fold(rows.eq(indices(1))?, |mask, axis| mask.logical_and(rows.eq(indices(axis))))
}

/// Random ones from `low` to before `high`, or else up to where the type of `model` stops holding them all.
fn whole_numbers(model: &Tensor, low: i64, high: Option<i64>) -> Result<Tensor> {
    let bits = match model.dtype() {
        DType::Bool => 1,
        DType::U8 | DType::BF16 => 8,
        DType::F16 => 11,
        DType::F32 | DType::C64 => 24,
        DType::F64 | DType::C128 => 53,
        signed => 8 * signed.element_size() - 1,
    };
    let high = high.unwrap_or((1_u64 << bits).try_into().unwrap_or(i64::MAX));
    like(model, TensorOptions::new(), |shape, options| Tensor::randint_with(low, high, shape, options))
}

fn drawn(model: &Tensor, draw: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<Tensor> {
    let mut values = model.zeros_like()?;
    draw(&mut values).map(|()| values)
}

/// Dropout that decides along the first `dims` dimensions. With nothing to drop it gives its input itself.
fn dropped(input: Handle, p: f64, train: bool, dims: usize) -> Result<Value> {
    if probability("", p)? == 0.0 || !train {
        return input.value();
    }
    let x = input.get()?;
    x.drop_by("dropout", leading(&x, dims), p, train).value()
}

/// [`dropped`] for SELU: what is dropped takes that function's floor, and the mean and variance are restored.
fn alpha_dropped(input: Handle, p: f64, train: bool, dims: usize) -> Result<Value> {
    const FLOOR: f64 = -1.7580993408473766;
    if probability("", p)? == 0.0 || p == 1.0 || !train {
        return dropped(input, p, train, dims);
    }
    let (x, scale) = (input.get()?, ((FLOOR * FLOOR * p + 1.0) * (1.0 - p)).powf(-0.5));
    x.masked_fill(&Tensor::rand(leading(&x, dims)).lt(p)?, FLOOR).sub(FLOOR * p).mul(scale).value()
}

/// The shape of `x` with 1 after its first `dims` sizes.
fn leading(x: &Tensor, dims: usize) -> Shape {
    x.shape().iter().enumerate().map(|(axis, &size)| if axis < dims { size } else { 1 }).collect()
}
