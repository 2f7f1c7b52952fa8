//! The fully connected layer.

use super::init::default_param;
use super::{Layer, Module, Param};
use crate::ops::named;
use crate::{Result, Tensor};

options! {
    /// The options of [`Linear`].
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
