//! Elementwise arithmetic.

use foldspar_core::formula;
use foldspar_macros::chain;

use super::Typing;
use crate::tensor::Arg;
use crate::{DType, Error, Operand, Result, Scalar, Tensor};

#[chain]
impl Tensor {
    /// `self + other`.
    pub fn add(&self, other: impl Operand) -> Result<Tensor> {
        self.map("add", Typing::Same, formula!(|a, b| a + b), &[&other])
    }

    /// `self - other`.
    pub fn sub(&self, other: impl Operand) -> Result<Tensor> {
        self.map("sub", Typing::Same, formula!(|a, b| a - b), &[&other])
    }

    /// `self * other`.
    pub fn mul(&self, other: impl Operand) -> Result<Tensor> {
        self.map("mul", Typing::Same, formula!(|a, b| a * b), &[&other])
    }

    /// `self / other`. Integers give f32.
    pub fn div(&self, other: impl Operand) -> Result<Tensor> {
        self.map("div", Typing::Float, formula!(|a, b| a / b), &[&other])
    }

    /// `-self`.
    pub fn neg(&self) -> Result<Tensor> {
        self.map("neg", Typing::Same, formula!(|x| -x), &[])
    }

    /// The remainder of a division that rounds down. It has the sign of `other`.
    pub fn remainder(&self, other: impl Operand) -> Result<Tensor> {
        self.map("remainder", Typing::Same, formula!(|a, b| a.remainder(b)), &[&other])
    }

    /// `self` to the power `exponent`.
    pub fn pow(&self, exponent: impl Operand) -> Result<Tensor> {
        let is_whole = self.dtype().is_integer() || self.dtype() == DType::Bool;
        if let (true, Arg::Scalar(Scalar::Int(power @ ..0))) = (is_whole, exponent.arg()?) {
            let dtype = self.dtype();
            return Err(Error::value(
                "pow",
                format!("{dtype} has no negative power such as {power}; use a float"),
            ));
        }
        self.map("pow", Typing::Same, formula!(|a, b| a.pow(b)), &[&exponent])
    }

    /// The bits set in both `self` and `other`.
    pub fn bitwise_and(&self, other: impl Operand) -> Result<Tensor> {
        self.map("bitwise_and", Typing::Same, formula!(|a, b| a.bit_and(b)), &[&other])
    }

    /// The bits set in `self` or `other`.
    pub fn bitwise_or(&self, other: impl Operand) -> Result<Tensor> {
        self.map("bitwise_or", Typing::Same, formula!(|a, b| a.bit_or(b)), &[&other])
    }

    /// The bits set in exactly one of `self` and `other`.
    pub fn bitwise_xor(&self, other: impl Operand) -> Result<Tensor> {
        self.map("bitwise_xor", Typing::Same, formula!(|a, b| a.bit_xor(b)), &[&other])
    }

    /// Each bit flipped; for bool, the opposite.
    pub fn bitwise_not(&self) -> Result<Tensor> {
        let program =
            if self.dtype() == DType::Bool { formula!(|x| x.eq(0.0)) } else { formula!(|x| x.bit_not()) };
        self.map("bitwise_not", Typing::Same, program, &[])
    }
}
