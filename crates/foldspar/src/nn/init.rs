//! Initial values for weights, as in `torch.nn.init`. [`manual_seed`](crate::manual_seed) makes them repeatable.

use crate::ops::named;
use crate::{Error, Result, Shape, Tensor};

/// f32 numbers drawn evenly from `low` to `high`.
pub fn uniform(shape: impl Into<Shape>, low: f64, high: f64) -> Result<Tensor> {
    if !(0.0..f64::INFINITY).contains(&(high - low)) {
        return Err(Error::value(
            "uniform",
            format!("got {low} to {high}; they must be finite, and in that order"),
        ));
    }
    named("uniform", || spread(Tensor::rand(shape)?, high - low, low))
}

/// f32 numbers drawn from a normal distribution.
pub fn normal(shape: impl Into<Shape>, mean: f64, std: f64) -> Result<Tensor> {
    if !(0.0..f64::INFINITY).contains(&std) {
        return Err(Error::value(
            "normal",
            format!("the deviation is {std}; it must be finite, and 0 or more"),
        ));
    }
    named("normal", || spread(Tensor::randn(shape)?, std, mean))
}

/// Glorot's uniform weights, of variance `gain² * 2 / (fan_in + fan_out)`.
pub fn xavier_uniform(shape: impl Into<Shape>, gain: f64) -> Result<Tensor> {
    let (shape, fan_in, fan_out) = fans("xavier_uniform", shape.into())?;
    let bound = gain * (6.0 / (fan_in + fan_out)).sqrt();
    uniform(shape, -bound, bound)
}

/// Glorot's normal weights, of variance `gain² * 2 / (fan_in + fan_out)`.
pub fn xavier_normal(shape: impl Into<Shape>, gain: f64) -> Result<Tensor> {
    let (shape, fan_in, fan_out) = fans("xavier_normal", shape.into())?;
    normal(shape, 0.0, gain * (2.0 / (fan_in + fan_out)).sqrt())
}

/// He's uniform weights, of variance `gain² / fan_in`. The gain for ReLU is `√2`.
pub fn kaiming_uniform(shape: impl Into<Shape>, gain: f64) -> Result<Tensor> {
    let (shape, fan_in, _) = fans("kaiming_uniform", shape.into())?;
    let bound = gain * (3.0 / fan_in).sqrt();
    uniform(shape, -bound, bound)
}

/// He's normal weights, of variance `gain² / fan_in`. The gain for ReLU is `√2`.
pub fn kaiming_normal(shape: impl Into<Shape>, gain: f64) -> Result<Tensor> {
    let (shape, fan_in, _) = fans("kaiming_normal", shape.into())?;
    normal(shape, 0.0, gain / fan_in.sqrt())
}

/// PyTorch's default for most layers: uniform within `1 / √fan`.
pub(crate) fn default_param(shape: impl Into<Shape>, fan: usize) -> Result<super::Param> {
    let bound = if fan == 0 { 0.0 } else { 1.0 / (fan as f64).sqrt() };
    uniform(shape, -bound, bound).map(super::Param::new)
}

/// In place, so that a large table never exists twice.
fn spread(mut values: Tensor, scale: f64, shift: f64) -> Result<Tensor> {
    values.mul_(scale)?;
    values.add_(shift)?;
    Ok(values)
}

fn fans(name: &str, shape: Shape) -> Result<(Shape, f64, f64)> {
    let [outputs, inputs, ref kernel @ ..] = shape[..] else {
        return Err(Error::shape(name, format!("got {shape}; a weight is [outputs, inputs, ..]")));
    };
    let field: f64 = kernel.iter().map(|&size| size as f64).product();
    let [fan_in, fan_out] = [inputs, outputs].map(|size| (size as f64 * field).max(1.0));
    Ok((shape, fan_in, fan_out))
}
