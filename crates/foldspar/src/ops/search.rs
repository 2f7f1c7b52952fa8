//! Finds elements. The size of a result may depend on the values.

use foldspar_core::op::Op;
use foldspar_macros::chain;

use super::elementwise::promoted;
use super::named;
use crate::dispatch::dispatch;
use crate::{DType, Error, Operand, Result, Tensor};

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

    /// Where each of `values` would go to keep this tensor's rows in rising order: before the elements that equal
    /// it, or after them if `right` is set. A vector serves all the values, as `bucketize` does in PyTorch;
    /// otherwise the two have equal sizes but for the last.
    pub fn searchsorted(&self, values: impl Operand, right: bool) -> Result<Tensor> {
        const NAME: &str = "searchsorted";
        let rows = self.detach().into_dtype(NAME, promoted(self, &[&values])?)?;
        let values = rows.source(NAME, &values)?.detach().into_dtype(NAME, rows.dtype())?;
        let (shape, got) = (self.shape(), values.shape());
        let (count, length) = match shape.split_last() {
            Some((&length, batch))
                if batch.is_empty() || got.split_last().is_some_and(|got| got.1 == batch) =>
            {
                (batch.iter().product::<usize>(), length)
            }
            _ => {
                let rule = "it takes a sorted vector, or rows whose leading sizes are those of the values";
                return Err(Error::shape(NAME, format!("cannot look for {got} in {shape}; {rule}")));
            }
        };
        named(NAME, || {
            let inputs =
                [&rows.reshape([count, length])?, &values.reshape([count, values.numel() / count.max(1)])?];
            dispatch(NAME, Op::SearchSorted { right }, &inputs)?.reshape(got)
        })
    }

    /// Where an element equals any of `candidates`.
    pub fn isin(&self, candidates: &Tensor) -> Result<Tensor> {
        named("isin", || {
            let Some(last) = candidates.numel().checked_sub(1) else {
                return Tensor::zeros_with(self.shape(), (DType::Bool, self.device()));
            };
            let dtype = promoted(self, &[candidates])?;
            let sorted = candidates.detach().to(dtype)?.flatten(0, -1)?.sort(0, false)?.0;
            let values = self.detach().to(dtype)?;
            sorted.take(&sorted.searchsorted(&values, false)?.clamp_max(last)?)?.eq(values)
        })
    }
}
