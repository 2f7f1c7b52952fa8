//! Writes to a whole tensor. They go in place when no other tensor shares the memory, and copy otherwise.

use foldspar_core::formula;

use super::Typing;
use crate::{Operand, Result, Scalar, Tensor};

impl Tensor {
    /// Adds `other` to this tensor.
    pub fn add_(&mut self, other: impl Operand) -> Result<()> {
        self.map_("add_", Typing::Same, formula!(|a, b| a + b), &[&other])
    }

    /// Subtracts `other` from this tensor.
    pub fn sub_(&mut self, other: impl Operand) -> Result<()> {
        self.map_("sub_", Typing::Same, formula!(|a, b| a - b), &[&other])
    }

    /// Multiplies this tensor by `other`.
    pub fn mul_(&mut self, other: impl Operand) -> Result<()> {
        self.map_("mul_", Typing::Same, formula!(|a, b| a * b), &[&other])
    }

    /// Divides this tensor by `other`.
    pub fn div_(&mut self, other: impl Operand) -> Result<()> {
        self.map_("div_", Typing::Float, formula!(|a, b| a / b), &[&other])
    }

    /// Overwrites this tensor with `source`, broadcast to its shape and cast to its type.
    pub fn copy_(&mut self, source: impl Operand) -> Result<()> {
        self.map_("copy_", Typing::Exactly(self.dtype()), formula!(|_, source| source), &[&source])
    }

    /// Sets every element to `value`.
    pub fn fill_(&mut self, value: impl Into<Scalar>) -> Result<()> {
        super::named("fill_", || self.copy_(super::create::fitting(value.into(), self.dtype())?))
    }
}
