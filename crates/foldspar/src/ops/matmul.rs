//! Matrix products.

use foldspar_core::op::Op;
use foldspar_macros::chain;

use crate::dispatch::dispatch;
use crate::{Error, Result, Shape, Tensor};

#[chain]
impl Tensor {
    /// The matrix product. Leading dimensions are batches, and broadcast. A vector is a row on the left and a
    /// column on the right, and the result lacks that dimension.
    pub fn matmul(&self, other: &Tensor) -> Result<Tensor> {
        self.product("matmul", other, None)
    }

    /// `self @ weightᵀ + bias`, for a `weight` of `[outputs, inputs]`.
    pub fn linear(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        if !(1..=2).contains(&weight.dim()) || self.shape().last() != weight.shape().last() {
            let (input, weight) = (self.shape(), weight.shape());
            let rule = "the weight is [outputs, inputs], and the input's last size must be its inputs";
            return Err(Error::shape(
                "linear",
                format!("got an input of {input} and a weight of {weight}; {rule}"),
            ));
        }
        match bias {
            Some(bias) if bias.dim() > 1 || weight.dim() == 1 => {
                super::named("linear", || self.linear(weight, None)?.add(bias))
            }
            _ => self.product("linear", &weight.t()?, bias),
        }
    }

    /// `self @ other + addend`. Unless both factors are matrices, an `addend` is one row.
    pub(crate) fn product(
        &self,
        name: &'static str,
        other: &Tensor,
        addend: Option<&Tensor>,
    ) -> Result<Tensor> {
        let multiply = |a: &Tensor, b: &Tensor| match addend {
            Some(addend) => dispatch(name, Op::Matmul, &[a, b, addend]),
            None => dispatch(name, Op::Matmul, &[a, b]),
        };
        let (a, b) = (self.shape(), other.shape());
        let mismatch = |rule: &str| Error::shape(name, format!("cannot multiply {a} by {b}; {rule}"));
        if a.is_empty() || b.is_empty() {
            return Err(mismatch("each needs a dimension, so use `mul` for a number"));
        }
        if a[a.len() - 1] != b[b.len().saturating_sub(2)] {
            return Err(mismatch("the columns of the first must match the rows of the second"));
        }
        match (a.len(), b.len()) {
            (2, 2) => multiply(self, other),
            (_, 1) => self.product(name, &other.unsqueeze(1)?, addend)?.squeeze_dim(-1),
            (1, _) => self.unsqueeze(0)?.product(name, other, addend)?.squeeze_dim(-2),
            // One large product beats a batch of them, and its gradient needs no sum over the batch.
            (rank, 2) => multiply(&self.flatten(0, -2)?, other)?.reshaped(name, a.with(rank - 1, b[1])),
            _ => {
                let [left, right] = [a, b].map(|shape| Shape::from(&shape[..shape.len() - 2]));
                let batch = left
                    .broadcast(name, &right)
                    .map_err(|_| mismatch("their batch sizes must be equal or 1"))?;
                let batched = |x: &Tensor| {
                    x.expand(batch.iter().chain(&x.shape()[x.dim() - 2..]).copied().collect::<Shape>())
                };
                multiply(&batched(self)?, &batched(other)?)
            }
        }
    }
}
