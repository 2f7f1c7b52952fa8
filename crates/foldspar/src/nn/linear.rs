//! Fully connected layers.

use super::init::default_param;
use super::{Layer, Module, Param};
use crate::ops::named;
use crate::{Error, Result, Tensor};

options! {
    /// The options of [`Linear`] and [`Bilinear`].
    pub struct LinearOptions {
        /// Whether the layer has a bias, as it does by default.
        bias: bool = true,
    }
}

/// `input @ weightᵀ + bias`, over the last dimension.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Linear {
    /// `[outputs, inputs]`.
    pub weight: Param,
    /// `[outputs]`.
    pub bias: Option<Param>,
}

impl Linear {
    /// A layer from `inputs` features to `outputs`.
    pub fn new(inputs: usize, outputs: usize) -> Result<Linear> {
        Linear::with(inputs, outputs, LinearOptions::new())
    }

    /// [`Linear::new`], with options.
    pub fn with(inputs: usize, outputs: usize, options: LinearOptions) -> Result<Linear> {
        named("Linear", || {
            let weight = default_param([outputs, inputs], inputs)?;
            Ok(Linear { weight, bias: options.bias.then(|| default_param([outputs], inputs)).transpose()? })
        })
    }
}

impl Layer for Linear {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.linear(&self.weight.get(), self.bias.as_ref().map(Param::get).as_ref())
    }
}

/// `firstᵀ @ weight[i] @ second + bias[i]` for each output `i`, over the last dimensions of two inputs.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Bilinear {
    /// `[outputs, first, second]`.
    pub weight: Param,
    /// `[outputs]`.
    pub bias: Option<Param>,
}

impl Bilinear {
    /// A layer from inputs of `first` and `second` features to `outputs`.
    pub fn new(first: usize, second: usize, outputs: usize) -> Result<Bilinear> {
        Bilinear::with(first, second, outputs, LinearOptions::new())
    }

    /// [`Bilinear::new`], with options.
    pub fn with(first: usize, second: usize, outputs: usize, options: LinearOptions) -> Result<Bilinear> {
        named("Bilinear", || {
            let weight = default_param([outputs, first, second], first)?;
            Ok(Bilinear { weight, bias: options.bias.then(|| default_param([outputs], first)).transpose()? })
        })
    }

    /// Applies the layer to inputs whose other sizes are equal.
    pub fn forward(&self, first: &Tensor, second: &Tensor) -> Result<Tensor> {
        let weight = self.weight.get();
        let (a, b, sizes) = (first.shape(), second.shape(), weight.shape());
        match (&a[..], &b[..], &sizes[..]) {
            ([batch @ .., m], [other @ .., n], [outputs, rows, columns])
                if (batch, m, n) == (other, rows, columns) =>
            {
                named("Bilinear", || {
                    let half =
                        second.linear(&weight.flatten(0, 1)?, None)?.unflatten(-1, [*outputs, *rows])?;
                    let product = half.mul(first.unsqueeze(-2))?.sum_dim(-1, false)?;
                    self.bias.iter().try_fold(product, |y, bias| y.add(bias.get()))
                })
            }
            _ => {
                let rule = "their last sizes must be the weight's last two, and their others equal";
                Err(Error::shape("Bilinear", format!("got {a} and {b} for a weight of {sizes}; {rule}")))
            }
        }
    }
}
