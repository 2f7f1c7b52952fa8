//! Finds elements. The size of a result may depend on the values.

use foldspar_core::op::Op;
use foldspar_macros::chain;

use super::named;
use crate::dispatch::dispatch;
use crate::{DType, Result, Tensor};

#[chain]
impl Tensor {
    /// The coordinates of the elements that are not zero, a row for each, in row-major order.
    pub fn nonzero(&self) -> Result<Tensor> {
        named("nonzero", || {
            let mask = self.to(DType::Bool)?;
            mask.nonzero_static(mask.sum()?.item::<i64>()? as usize)
        })
    }

    /// The first `count` rows of [`Tensor::nonzero`], with rows of -1 if there are fewer.
    pub fn nonzero_static(&self, count: usize) -> Result<Tensor> {
        dispatch("nonzero_static", Op::Nonzero { count }, &[&self.cast("nonzero_static", DType::Bool)?])
    }
}
