//! Layers that zero elements at random while training.

use super::{Layer, Mode, Module};
use crate::ops::probability;
use crate::{Result, Tensor};

/// [`Tensor::dropout`] in training mode, and nothing in evaluation mode.
#[derive(Clone, Debug, Module)]
pub struct Dropout {
    p: f64,
    mode: Mode,
}

impl Dropout {
    /// A layer that zeroes each element with probability `p`.
    pub fn new(p: f64) -> Result<Dropout> {
        Ok(Dropout { p: probability("Dropout", p)?, mode: Mode::default() })
    }
}

impl Layer for Dropout {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.dropout(self.p, self.mode.is_training())
    }
}
