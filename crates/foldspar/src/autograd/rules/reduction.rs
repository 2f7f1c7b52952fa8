//! Gradients of the primitives that combine along dimensions.

use foldspar_core::op::{Op, Reduction};
use foldspar_core::{Axes, formula};

use super::Backward;
use crate::dispatch::dispatch;
use crate::ops::Typing;
use crate::prelude::*;

pub(super) fn reduce(reduction: Reduction, axes: Axes, step: &Backward<'_>) -> Result<Tensor> {
    let (grad, shape) = (step.grad(), step.shape(0));
    let along = |reduction, x: &Tensor| x.reduce_axes("backward", reduction, axes, None);
    match reduction {
        Reduction::Sum => grad.expand(shape),
        Reduction::Mean => grad.div(axes.iter().map(|axis| shape[axis]).product::<usize>()).expand(shape),
        Reduction::Max | Reduction::Min => {
            let ties = ties(&step.input(0), &step.output(0))?;
            grad.div(along(Reduction::Sum, &ties)).mul(&ties)
        }
        Reduction::Prod => {
            let x = step.input(0);
            let [nonzero, zero_count, zero_sum] = split_zeros(&x)?;
            let totals = [
                along(Reduction::Prod, &nonzero)?,
                along(Reduction::Sum, &zero_count)?,
                along(Reduction::Sum, &zero_sum)?,
            ];
            product_of_others(&x, &totals).conj().mul(grad)
        }
    }
}

/// Where `x` is the `extreme` that a reduction chose.
pub(super) fn ties(x: &Tensor, extreme: &Tensor) -> Result<Tensor> {
    x.map("backward", Typing::Bool, formula!(|x, y| x.is_nan().select(y.is_nan(), x.eq(y))), &[extreme])
}

/// `x` with ones for its zeros, where its zeros are, and those zeros as functions of `x`.
pub(super) fn split_zeros(x: &Tensor) -> Result<[Tensor; 3]> {
    let part = |program| x.map("backward", Typing::Same, program, &[]);
    Ok([
        part(formula!(|x| x.eq(0.0).select(1.0, x)))?,
        x.eq(0).to(DType::I64)?,
        part(formula!(|x| x.eq(0.0).select(x, 0.0)))?,
    ])
}

/// The product of the other factors beside `x`, from the product and two sums of [`split_zeros`] over them all.
///
/// Dividing the whole product by `x` would fail at zeros. Where exactly one other factor is zero, the result
/// stays a function of it, so that the second derivative is right too.
pub(super) fn product_of_others(x: &Tensor, [product, zero_count, zero_sum]: &[Tensor; 3]) -> Result<Tensor> {
    let program = formula!(|x, product, zero_count, zero_sum| {
        let is_zero = x.eq(0.0);
        let (others, rest) = (zero_count - is_zero, product / is_zero.select(1.0, x));
        others.eq(0.0).select(rest, others.eq(1.0).select(rest * (zero_sum - is_zero.select(x, 0.0)), 0.0))
    });
    x.map("backward", Typing::Same, program, &[product, zero_count, zero_sum])
}

pub(super) fn softmax(axis: usize, log: bool, grad: &Tensor, y: &Tensor) -> Result<Tensor> {
    dispatch("softmax", Op::SoftmaxGrad { axis, log }, &[grad, y])
}

/// The op is `y * (g - sum(g * y))`, or `g - exp(y) * sum(g)` for the logarithm.
pub(super) fn softmax_grad(axis: usize, log: bool, at: usize, step: &Backward<'_>) -> Result<Tensor> {
    let (grad, g, y) = (step.grad(), step.input(0), step.input(1));
    let sum = |x: Result<Tensor>| x.sum_dim(axis as isize, true);
    match (log, at) {
        (false, 0) => softmax(axis, log, grad, &y),
        (false, _) => g.sub(sum(g.mul(&y))).mul(grad).sub(g.mul(sum(grad.mul(&y)))),
        (true, 0) => grad.sub(sum(y.exp().mul(grad))),
        (true, _) => y.exp().mul(grad).mul(sum(g.neg())),
    }
}
