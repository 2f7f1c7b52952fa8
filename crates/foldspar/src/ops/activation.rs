//! Activation functions.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use foldspar_core::formula;
use foldspar_core::op::Op;
use foldspar_macros::chain;

use super::Typing;
use crate::dispatch::dispatch;
use crate::{Result, Tensor};

#[chain]
impl Tensor {
    /// `max(self, 0)`. NaN stays NaN.
    pub fn relu(&self) -> Result<Tensor> {
        self.map("relu", Typing::Same, formula!(|x| x.relu()), &[])
    }

    /// `1 / (1 + exp(-self))`.
    pub fn sigmoid(&self) -> Result<Tensor> {
        self.map("sigmoid", Typing::Float, formula!(|x| x.sigmoid()), &[])
    }

    /// `self` times the standard normal distribution function of `self`.
    pub fn gelu(&self) -> Result<Tensor> {
        self.map("gelu", Typing::Same, formula!(|x| x * 0.5 * (1.0 + (x * FRAC_1_SQRT_2).erf())), &[])
    }

    /// [`Tensor::gelu`] in its approximation by `tanh`.
    pub fn gelu_tanh(&self) -> Result<Tensor> {
        let program = formula!(|x| {
            let inner = (x + 0.044715 * (x * x * x)) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
            x * 0.5 * (1.0 + inner.tanh())
        });
        self.map("gelu_tanh", Typing::Same, program, &[])
    }

    /// `self * sigmoid(self)`.
    pub fn silu(&self) -> Result<Tensor> {
        self.map("silu", Typing::Same, formula!(|x| x * x.sigmoid()), &[])
    }

    /// `exp(self)`, scaled to sum to 1 along `dim`.
    pub fn softmax(&self, dim: isize) -> Result<Tensor> {
        self.normalised_exp("softmax", dim, false)
    }

    /// The logarithm of [`Tensor::softmax`], computed without overflow.
    pub fn log_softmax(&self, dim: isize) -> Result<Tensor> {
        self.normalised_exp("log_softmax", dim, true)
    }

    fn normalised_exp(&self, name: &'static str, dim: isize, log: bool) -> Result<Tensor> {
        let axis = self.shape().axis(name, dim)?;
        dispatch(name, Op::Softmax { axis, log }, &[&self.at_least_1d()?])?.reshape(self.shape())
    }
}
