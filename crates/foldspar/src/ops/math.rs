//! Elementwise functions of one number.

use foldspar_core::formula;
use foldspar_macros::chain;

use super::Typing;
use crate::{Result, Tensor};

#[chain]
impl Tensor {
    /// The absolute value, which is real for complex numbers.
    pub fn abs(&self) -> Result<Tensor> {
        self.map("abs", Typing::Real, formula!(|x| x.abs()), &[])
    }

    /// The nearest whole number, with ties to even.
    pub fn round(&self) -> Result<Tensor> {
        self.map("round", Typing::Same, formula!(|x| x.round()), &[])
    }

    /// The square root.
    pub fn sqrt(&self) -> Result<Tensor> {
        self.map("sqrt", Typing::Float, formula!(|x| x.sqrt()), &[])
    }

    /// One over the square root.
    pub fn rsqrt(&self) -> Result<Tensor> {
        self.map("rsqrt", Typing::Float, formula!(|x| 1.0 / x.sqrt()), &[])
    }

    /// `e` to the power `self`.
    pub fn exp(&self) -> Result<Tensor> {
        self.map("exp", Typing::Float, formula!(|x| x.exp()), &[])
    }

    /// The natural logarithm.
    pub fn log(&self) -> Result<Tensor> {
        self.map("log", Typing::Float, formula!(|x| x.log()), &[])
    }

    /// The hyperbolic tangent.
    pub fn tanh(&self) -> Result<Tensor> {
        self.map("tanh", Typing::Float, formula!(|x| x.tanh()), &[])
    }

    /// The error function.
    pub fn erf(&self) -> Result<Tensor> {
        self.map("erf", Typing::Float, formula!(|x| x.erf()), &[])
    }
}
