//! Gradients of running totals, which are running totals from the other end.

use foldspar_core::formula;
use foldspar_core::op::{Program, Running};

use super::Backward;
use super::reduction::split_zeros;
use crate::ops::Typing;
use crate::prelude::*;

pub(super) fn scan(running: Running, axis: usize, step: &Backward<'_>) -> Result<Tensor> {
    match running {
        Running::Sum => from_end(running, axis, step.grad()),
        Running::Prod => product(axis, step),
        Running::LogSumExp => log_sum_exp(axis, step),
    }
}

fn from_end(running: Running, axis: usize, x: &Tensor) -> Result<Tensor> {
    x.reversed(axis)?.scan("backward", running, axis as isize)?.reversed(axis)
}

/// A factor that is not zero divides the later products. One that is zero takes them from the other factors:
/// those with no other zero, and for the second derivative those with exactly one.
fn product(axis: usize, step: &Backward<'_>) -> Result<Tensor> {
    let (x, grad, dim) = (step.input(0), step.grad().conj()?, axis as isize);
    let [nonzero, is_zero, zeros] = split_zeros(&x)?;
    let (terms, count) = (nonzero.cumprod(dim).mul(&grad)?, is_zero.cumsum(dim)?);
    let later = |terms: Result<Tensor>| from_end(Running::Sum, axis, &terms?);
    let with_zeros = |wanted: i64| count.eq(wanted).where_cond(&terms, 0);
    let at_zero = later(with_zeros(2).mul(zeros.cumsum(dim)).add(with_zeros(1)))?;
    let at_zero = at_zero.sub(later(with_zeros(2)).mul(&zeros));
    x.eq(0).where_cond(at_zero, later(step.output(0).mul(&grad)).div(&nonzero)).conj()
}

/// The sum of `grad[j] * exp(x[i] - y[j])` over `j >= i`, in logarithms, with each sign of `grad` apart.
fn log_sum_exp(axis: usize, step: &Backward<'_>) -> Result<Tensor> {
    let (x, y) = (step.input(0), step.output(0));
    let wide = Typing::Exactly(x.dtype().promote(DType::F32));
    // Not -∞, whose differences would make the second derivative NaN.
    let log: &Program =
        formula!(|grad, y, sign| (grad * sign).le(0.0).select(-1e30, (grad * sign).log() - y));
    let part = |sign: f64| {
        let logs = step.grad().map("backward", wide, log, &[&y, &sign])?;
        from_end(Running::LogSumExp, axis, &logs).add(&x).exp()
    };
    part(1.0).sub(part(-1.0))
}
