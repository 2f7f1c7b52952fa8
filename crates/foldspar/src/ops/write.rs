//! Writes to a whole tensor. They go in place when no other tensor shares the memory, and copy otherwise.

use foldspar_core::formula;

use super::Typing;
use crate::{Operand, Result, Scalar, Tensor};

impl Tensor {
    /// Overwrites this tensor with `source`, broadcast to its shape and cast to its type.
    pub fn copy_(&mut self, source: impl Operand) -> Result<()> {
        self.map_("copy_", Typing::Exactly(self.dtype()), formula!(|_, source| source), &[&source])
    }

    /// Sets every element to `value`.
    pub fn fill_(&mut self, value: impl Into<Scalar>) -> Result<()> {
        super::named("fill_", || self.copy_(super::create::fitting(value.into(), self.dtype())?))
    }
}
