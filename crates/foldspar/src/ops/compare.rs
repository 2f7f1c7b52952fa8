//! Comparisons, and choices between elements.

use foldspar_core::formula;
use foldspar_macros::chain;

use super::Typing;
use crate::{DType, Error, Operand, Result, Tensor};

#[chain]
impl Tensor {
    /// Where `self == other`.
    pub fn eq(&self, other: impl Operand) -> Result<Tensor> {
        self.map("eq", Typing::Bool, formula!(|a, b| a.eq(b)), &[&other])
    }

    /// Where `self != other`.
    pub fn ne(&self, other: impl Operand) -> Result<Tensor> {
        self.map("ne", Typing::Bool, formula!(|a, b| a.ne(b)), &[&other])
    }

    /// Where `self < other`.
    pub fn lt(&self, other: impl Operand) -> Result<Tensor> {
        self.map("lt", Typing::Bool, formula!(|a, b| a.lt(b)), &[&other])
    }

    /// Where `self <= other`.
    pub fn le(&self, other: impl Operand) -> Result<Tensor> {
        self.map("le", Typing::Bool, formula!(|a, b| a.le(b)), &[&other])
    }

    /// Where `self > other`.
    pub fn gt(&self, other: impl Operand) -> Result<Tensor> {
        self.map("gt", Typing::Bool, formula!(|a, b| a.gt(b)), &[&other])
    }

    /// Where `self >= other`.
    pub fn ge(&self, other: impl Operand) -> Result<Tensor> {
        self.map("ge", Typing::Bool, formula!(|a, b| a.ge(b)), &[&other])
    }

    /// The larger of `self` and `other`, or NaN if either is.
    pub fn maximum(&self, other: impl Operand) -> Result<Tensor> {
        self.map("maximum", Typing::Same, formula!(|a, b| a.max(b)), &[&other])
    }

    /// The smaller of `self` and `other`, or NaN if either is.
    pub fn minimum(&self, other: impl Operand) -> Result<Tensor> {
        self.map("minimum", Typing::Same, formula!(|a, b| a.min(b)), &[&other])
    }

    /// `yes` where this bool tensor is true and `no` elsewhere, as `torch.where(self, yes, no)`.
    pub fn where_cond(&self, yes: impl Operand, no: impl Operand) -> Result<Tensor> {
        self.as_mask("where_cond")?.map(
            "where_cond",
            Typing::Same,
            formula!(|test, a, b| test.select(a, b)),
            &[&yes, &no],
        )
    }

    /// This tensor, with `value` where the bool `mask` is true.
    pub fn masked_fill(&self, mask: &Tensor, value: impl Operand) -> Result<Tensor> {
        let program = formula!(|x, mask, value| mask.select(value, x));
        self.map(
            "masked_fill",
            Typing::Exactly(self.dtype()),
            program,
            &[mask.as_mask("masked_fill")?, &value],
        )
    }

    pub(crate) fn as_mask(&self, name: &str) -> Result<&Tensor> {
        match self.dtype() {
            DType::Bool => Ok(self),
            other => Err(Error::dtype(
                name,
                format!("the mask is {other}; it must be bool, as a comparison gives"),
            )),
        }
    }
}
