//! Gradients of the primitives that move elements.

use foldspar_core::Layout;
use foldspar_core::op::{Combine, Move, Op, Span};

use super::reduction::{product_of_others, split_zeros, ties};
use super::{Backward, Piece, Pieces};
use crate::Shape;
use crate::dispatch::dispatch;
use crate::prelude::*;

/// Zeros of `shape` that take no memory.
fn zeros(shape: &Shape, like: &Tensor) -> Result<Tensor> {
    Tensor::zeros_with([], like).expand(shape)
}

pub(super) fn cat(axis: usize, step: &Backward<'_>) -> Result<Pieces> {
    let (mut start, mut passed) = (0, 0);
    step.each(|at| {
        start += (passed..at).map(|before| step.shape(before)[axis]).sum::<usize>();
        passed = at;
        step.grad().sliced("cat", axis, Span { start, step: 1 }, step.shape(at)[axis])
    })
}

pub(super) fn index_select(axis: usize, step: &Backward<'_>) -> Result<Piece> {
    let (index, values) = (step.input(1), step.grad().clone());
    if axis == 0 {
        return Ok(Piece::Rows { index, values });
    }
    let op = Op::IndexUpdate { axis, combine: Combine::Add };
    dispatch("index_select", op, &[&zeros(step.shape(0), &values)?, &index, &values]).map(Piece::Dense)
}

/// The gradient, added at `index` into zeros.
pub(super) fn scattered(axis: usize, index: &Tensor, step: &Backward<'_>) -> Result<Tensor> {
    let op = Op::Scatter { axis, combine: Combine::Add };
    dispatch("gather", op, &[&zeros(step.shape(0), step.grad())?, index, step.grad()])
}

/// For `[base, index, source]`, where `take` reads the places that `put` writes.
pub(super) fn update(
    combine: Combine,
    take: Op,
    put: impl Fn(Combine) -> Op,
    at: usize,
    step: &Backward<'_>,
) -> Result<Tensor> {
    let (grad, index) = (step.grad(), step.input(1));
    let take = |x: &Tensor| dispatch("scatter", take.clone(), &[x, &index]);
    let put =
        |combine, base: &Tensor, source: &Tensor| dispatch("scatter", put(combine), &[base, &index, source]);
    // A value at every place of the base, as input `at` sees it.
    let seen = |x: &Tensor| if at == 0 { Ok(x.clone()) } else { take(x) };
    match combine {
        Combine::Replace if at == 0 => put(combine, grad, &zeros(step.shape(2), grad)?),
        Combine::Replace | Combine::Add => seen(grad),
        Combine::Max | Combine::Min => {
            let result = step.output(0).detach();
            let base = ties(&step.input(0), &result).to(DType::I64)?;
            let source = ties(&step.input(2), &take(&result)?).to(DType::I64)?;
            seen(&grad.div(put(Combine::Add, &base, &source))?).mul(if at == 0 { base } else { source })
        }
        Combine::Mul => {
            let (base, source) = (split_zeros(&step.input(0))?, split_zeros(&step.input(2))?);
            let total = |part: usize, combine| seen(&put(combine, &base[part], &source[part])?);
            let totals = [total(0, Combine::Mul)?, total(1, Combine::Add)?, total(2, Combine::Add)?];
            product_of_others(&step.input(at), &totals).conj().mul(seen(grad))
        }
    }
}

pub(super) fn place(spans: &[Span], add: bool, at: usize, step: &Backward<'_>) -> Result<Tensor> {
    let (grad, window) = (step.grad(), step.shape(1));
    match at {
        0 if add => Ok(grad.clone()),
        0 => dispatch("backward", Op::Place { spans: spans.into(), add }, &[grad, &zeros(window, grad)?]),
        _ => (0..spans.len())
            .try_fold(grad.clone(), |part, axis| part.sliced("backward", axis, spans[axis], window[axis])),
    }
}

/// Each row goes back the way that it came.
pub(super) fn route(moves: &[Move], step: &Backward<'_>) -> Result<Pieces> {
    let mut back = vec![Vec::new(); step.wanted.len()];
    for trip in moves.iter().filter(|trip| step.wanted[trip.input as usize]) {
        back[trip.input as usize].push(Move { input: 0, from: trip.to, to: trip.from });
    }
    step.each(|at| Ok(Piece::Routed { source: step.grad().clone(), moves: std::mem::take(&mut back[at]) }))
}

/// For a view at `layout` of a contiguous tensor of `shape`. Elements that it shows twice get both gradients.
pub(super) fn strided(layout: &Layout, grad: &Tensor, shape: &Shape) -> Result<Tensor> {
    let count = layout.shape.numel();
    let mut positions = layout.positions();
    let index = Tensor::collect(
        "backward",
        [count].into(),
        (0..count).map(|_| positions.next().unwrap_or(0) as i64),
    )?;
    let base = zeros(&[shape.numel()].into(), grad)?;
    dispatch(
        "backward",
        Op::IndexUpdate { axis: 0, combine: Combine::Add },
        &[&base, &index, &grad.reshape([count])?],
    )
    .reshape(shape)
}
