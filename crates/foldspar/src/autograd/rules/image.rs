//! Gradients of convolution, pooling and resampling.

use std::sync::Arc;

use foldspar_core::op::{Combine, Conv, Filter, Op, Role};

use super::Backward;
use crate::dispatch::dispatch;
use crate::prelude::*;

/// Each pass of a convolution has the other two as its derivatives, with the gradient in the place of its result.
pub(super) fn conv(conv: &Arc<Conv>, result: Role, at: usize, step: &Backward<'_>) -> Result<Tensor> {
    let grad = step.grad();
    let Some(&wanted) = result.operands().get(at) else {
        return grad.sum_dim((0..grad.dim() as isize).filter(|&dim| dim != 1).collect::<Vec<_>>(), false);
    };
    let other = step.input(1 - at).conj()?;
    let operands = wanted.operands().map(|role| if role == result { grad } else { &other });
    dispatch("conv", Op::Conv { conv: conv.clone(), result: wanted }, &operands)
}

pub(super) fn max_pool(step: &Backward<'_>) -> Result<Tensor> {
    step.grad().scatter_pixels("max_pool", &step.output(1), step.shape(0), Combine::Add)
}

pub(super) fn resample(
    axis: usize,
    filter: &Filter,
    transposed: bool,
    step: &Backward<'_>,
) -> Result<Tensor> {
    dispatch(
        "interpolate",
        Op::Resample { axis, filter: Box::new(*filter), transposed: !transposed },
        &[step.grad()],
    )
}
