//! Layers that change only the shape.

use super::activation::with_settings;
use super::{Layer, Module};
use crate::{Result, Sizes, Tensor};

with_settings! {
    Flatten flatten(start: isize, end: isize) or (1, -1);
}

/// [`Tensor::unflatten`] as a layer.
#[derive(Clone, Debug, Module)]
pub struct Unflatten {
    dim: isize,
    sizes: Vec<isize>,
}

impl Unflatten {
    /// A layer that splits `dim` into `sizes`.
    pub fn new(dim: isize, sizes: impl Sizes) -> Unflatten {
        Unflatten { dim, sizes: sizes.sizes().collect() }
    }
}

impl Layer for Unflatten {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.unflatten(self.dim, &self.sizes)
    }
}

/// Returns its input.
#[derive(Clone, Copy, Debug, Default, Module)]
pub struct Identity;

impl Layer for Identity {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        Ok(input.clone())
    }
}
