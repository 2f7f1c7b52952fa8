//! Gradients of the fused primitives.
//!
//! Each has a fused gradient, which has no gradient of its own. A pass that is being recorded differentiates the
//! plain formula of the primitive instead.

use foldspar_core::op::{Attention, Norm, Op};

use super::{Backward, Pieces};
use crate::autograd::{GradOptions, grad_with, is_grad_enabled};
use crate::dispatch::{Alias, dispatch_all, view};
use crate::ops::{plain_attention, plain_normalize};
use crate::{Result, Tensor};

pub(super) fn normalize(norm: Norm, eps: f64, step: &Backward<'_>) -> Result<Pieces> {
    if is_grad_enabled() {
        return through(step, |inputs| {
            plain_normalize(norm, eps, [&inputs[0], &inputs[1], &inputs[2]]).map(|[y, ..]| y)
        });
    }
    let inputs = [&step.input(0), step.grad(), &step.input(1), &step.output(1), &step.output(2)];
    let grads = dispatch_all(step.node.name, Op::NormalizeGrad { norm, eps }, &inputs)?;
    step.each(|at| Ok(grads[at].clone()))
}

pub(super) fn attention(op: Attention, step: &Backward<'_>) -> Result<Pieces> {
    if is_grad_enabled() {
        return through(step, |inputs| Ok(plain_attention(&op, &inputs.iter().collect::<Vec<_>>())?.0));
    }
    let inputs: Vec<Tensor> = (0..step.wanted.len()).map(|at| step.input(at)).collect();
    let inputs: Vec<&Tensor> = inputs.iter().chain([step.grad()]).collect();
    let grads = dispatch_all(step.node.name, Op::AttentionGrad(op), &inputs)?;
    step.each(|at| Ok(grads[at].clone()))
}

/// The recorded gradients of `formula`, which gives the op's first output from its inputs.
fn through(step: &Backward<'_>, formula: impl FnOnce(&[Tensor]) -> Result<Tensor>) -> Result<Pieces> {
    // A node of its own keeps each input's gradient apart, where one input is another or depends on it.
    let apart = |at| {
        let input = step.input(at);
        view(step.node.name, &input, Alias::Reshape, input.data.layout.clone())
    };
    let inputs: Vec<Tensor> = (0..step.wanted.len()).map(apart).collect::<Result<_>>()?;
    let wanted: Vec<&Tensor> =
        (0..inputs.len()).filter(|&at| step.wanted[at]).map(|at| &inputs[at]).collect();
    let options = GradOptions::new().gradient(step.grad().clone()).create_graph(true);
    let mut grads = grad_with(&formula(&inputs)?, &wanted, options)?;
    step.each(|_| Ok(grads.remove(0)))
}
