//! The gradient of each primitive, written with tensor methods so that it can be differentiated again.
//!
//! The engine undoes broadcasting and casts, and adds up contributions.

mod elementwise;
mod fused;
mod image;
mod indexing;
mod reduction;
mod scan;

use std::sync::Arc;

use foldspar_core::op::{Binary, Combine, Op, Reduction, Running, Step, Unary};
use smallvec::{SmallVec, smallvec};

use super::graph::{Edge, Input, Node, Rule, Saved, Slot};
use super::{Function, Piece};
use crate::dispatch::Alias;
use crate::prelude::*;
use crate::{Error, Shape};

/// One contribution for each input, where it is wanted and there is one.
pub(super) type Pieces = SmallVec<[Option<Piece>; 2]>;

pub(super) type Slots = SmallVec<[Slot; 4]>;

/// What a rule works from.
pub(super) struct Backward<'a> {
    pub node: &'a Arc<Node>,
    pub saved: Saved,
    /// The gradient of each output that has one.
    pub grads: &'a [Option<Tensor>],
    /// For each input, whether its gradient is needed.
    pub wanted: &'a [bool],
}

impl Backward<'_> {
    /// The gradient of the first output.
    fn grad(&self) -> &Tensor {
        self.grads[0].as_ref().expect("only the first output of this op carries a gradient")
    }

    fn shape(&self, at: usize) -> &Shape {
        &self.node.inputs[at].shape
    }

    fn input(&self, at: usize) -> Tensor {
        self.value(Slot::Input(at as u32), self.node.inputs[at].edge.clone())
    }

    fn output(&self, at: usize) -> Tensor {
        let mut output = self.value(Slot::Output(at as u32), None);
        if output.is_floating_point() || output.is_complex() {
            output.edge = Some(Edge { node: self.node.clone(), output: at });
        }
        output
    }

    fn value(&self, slot: Slot, edge: Option<Edge>) -> Tensor {
        let found = self.saved.iter().find(|(saved, _)| *saved == slot);
        Tensor { data: found.expect("`keeps` lists what the rule reads").1.clone(), edge }
    }

    /// Calls `piece` for each input whose gradient is wanted.
    fn each<P: Into<Piece>>(&self, mut piece: impl FnMut(usize) -> Result<P>) -> Result<Pieces> {
        let wanted = self.wanted.iter().enumerate();
        wanted.map(|(at, wanted)| wanted.then(|| piece(at).map(P::into)).transpose()).collect()
    }
}

impl From<Tensor> for Piece {
    fn from(values: Tensor) -> Piece {
        Piece::Dense(values)
    }
}

/// Whether input `at` only says where to read or write.
pub(super) fn is_index(rule: &Rule, at: usize) -> bool {
    matches!(rule, Rule::Op(op) if op.is_index(at))
}

/// Whether the gradient of an operation on integers is made of integers.
pub(super) fn is_exact(rule: &Rule) -> bool {
    match rule {
        Rule::Op(Op::Map(map)) => map.program.steps().iter().all(|step| {
            use {Binary::*, Unary::Neg};
            matches!(step, Step::Operand(_) | Step::Unary(Neg, _) | Step::Binary(Add | Sub | Mul, ..))
        }),
        Rule::Op(op) => {
            matches!(op, Op::Matmul | Op::Transfer { .. } | Op::Reduce { reduction: Reduction::Sum, .. })
        }
        Rule::Leaf(_) | Rule::Alias(_) | Rule::Function(_) | Rule::Plan(_) => true,
    }
}

/// The values that [`apply`] will read.
pub(super) fn keeps(rule: &Rule, inputs: &[Input], outputs: usize) -> Slots {
    use Slot::{Input, Output};
    let all = || (0..inputs.len() as u32).map(Input).chain((0..outputs as u32).map(Output)).collect();
    let op = match rule {
        Rule::Op(op) => op,
        Rule::Function(_) => return all(),
        Rule::Leaf(_) | Rule::Alias(_) | Rule::Plan(_) => return Slots::new(),
    };
    match op {
        Op::Map(map) => elementwise::keeps(map, inputs),
        Op::Arange { .. } | Op::Random { .. } | Op::Cat { .. } | Op::Route { .. } | Op::Place { .. } => {
            Slots::new()
        }
        Op::Reduce { reduction: Reduction::Sum | Reduction::Mean, .. } => Slots::new(),
        Op::Reduce { .. } => all(),
        Op::ArgReduce { .. } | Op::ArgScan { .. } | Op::Sort { .. } => smallvec![Output(1)],
        Op::Scan { running: Running::Sum, .. } | Op::SearchSorted { .. } | Op::Nonzero { .. } => Slots::new(),
        Op::Scan { .. } => all(),
        Op::MaxPool { .. } => smallvec![Output(1)],
        Op::Resample { .. } | Op::Transfer { .. } => Slots::new(),
        Op::Matmul | Op::Conv { .. } => {
            (0..2).filter(|&at| inputs[1 - at as usize].edge.is_some()).map(Input).collect()
        }
        Op::IndexSelect { .. } | Op::Gather { .. } => smallvec![Input(1)],
        Op::IndexUpdate { combine, .. } | Op::Scatter { combine, .. } => match combine {
            Combine::Replace | Combine::Add => smallvec![Input(1)],
            Combine::Mul | Combine::Max | Combine::Min => all(),
        },
        Op::Normalize { .. } => smallvec![Input(0), Input(1), Input(2), Output(1), Output(2)],
        Op::Attention(_) => (0..inputs.len() as u32).map(Input).collect(),
        Op::NormalizeGrad { .. } | Op::AttentionGrad(_) | Op::Fused(_) => Slots::new(),
        Op::Softmax { .. } => smallvec![Output(0)],
        Op::SoftmaxGrad { .. } => smallvec![Input(0), Input(1)],
    }
}

/// The gradients of a node's inputs.
pub(super) fn apply(step: &Backward<'_>) -> Result<Pieces> {
    let op = match &step.node.rule {
        Rule::Op(op) => op,
        Rule::Alias(alias) => return step.each(|_| view(alias, step.grad(), step.shape(0))),
        Rule::Function(function) => return custom(&**function, step),
        // The engine runs a plan itself, since that gives several contributions per input.
        Rule::Leaf(_) | Rule::Plan(_) => return Ok(Pieces::new()),
    };
    match *op {
        Op::Map(ref map) => step.each(|at| elementwise::map(map, at, step)),
        Op::Arange { .. } | Op::Random { .. } => Ok(Pieces::new()),
        Op::Reduce { reduction, axes, .. } => step.each(|_| reduction::reduce(reduction, axes, step)),
        Op::ArgReduce { axis, .. } | Op::ArgScan { axis, .. } | Op::Sort { axis, .. } => {
            step.each(|_| indexing::scattered(axis, &step.output(1), step))
        }
        Op::Scan { running, axis } => step.each(|_| scan::scan(running, axis, step)),
        Op::SearchSorted { .. } | Op::Nonzero { .. } => Ok(Pieces::new()),
        Op::Matmul => step.each(|at| matmul(at, step)),
        Op::Conv { ref conv, result } => step.each(|at| image::conv(conv, result, at, step)),
        Op::MaxPool { .. } => step.each(|_| image::max_pool(step)),
        Op::Resample { axis, ref filter, transposed } => {
            step.each(|_| image::resample(axis, filter, transposed, step))
        }
        Op::Cat { axis } => indexing::cat(axis, step),
        Op::IndexSelect { axis } => step.each(|_| indexing::index_select(axis, step)),
        Op::Gather { axis } => step.each(|_| indexing::scattered(axis, &step.input(1), step)),
        Op::IndexUpdate { axis, combine } => {
            let put = |combine| Op::IndexUpdate { axis, combine };
            step.each(|at| indexing::update(combine, Op::IndexSelect { axis }, put, at, step))
        }
        Op::Scatter { axis, combine } => {
            let put = |combine| Op::Scatter { axis, combine };
            step.each(|at| indexing::update(combine, Op::Gather { axis }, put, at, step))
        }
        Op::Place { ref spans, add } => step.each(|at| indexing::place(spans, add, at, step)),
        Op::Route { ref moves, .. } => indexing::route(moves, step),
        Op::Normalize { norm, eps } => fused::normalize(norm, eps, step),
        Op::Attention(op) => fused::attention(op, step),
        Op::NormalizeGrad { .. } | Op::AttentionGrad(_) | Op::Fused(_) => {
            unreachable!("a fused gradient or product runs only while nothing is recorded")
        }
        Op::Softmax { axis, log } => {
            step.each(|_| reduction::softmax(axis, log, step.grad(), &step.output(0)))
        }
        Op::SoftmaxGrad { axis, log } => step.each(|at| reduction::softmax_grad(axis, log, at, step)),
        Op::Transfer { from, .. } => step.each(|_| step.grad().to(from)),
    }
}

fn view(alias: &Alias, grad: &Tensor, shape: &Shape) -> Result<Piece> {
    Ok(Piece::Dense(match *alias {
        Alias::Reshape => grad.reshape(shape)?,
        Alias::Same | Alias::Expand => grad.clone(),
        Alias::Conj => grad.conj()?,
        Alias::Permute(ref order) => {
            let mut inverse = order.clone();
            order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
            grad.permuted("permute", inverse)?
        }
        Alias::Slice { axis, span } => return Ok(Piece::Slice { axis, span, values: grad.clone() }),
        Alias::Strided(ref layout) => indexing::strided(layout, grad, shape)?,
    }))
}

fn matmul(at: usize, step: &Backward<'_>) -> Result<Piece> {
    let grad = step.grad().clone();
    let (left, right) = match at {
        0 => (grad, step.input(1).adjoint()?),
        1 => (step.input(0).adjoint()?, grad),
        _ => return Ok(Piece::Dense(grad)),
    };
    Ok(if left.dim() == 2 { Piece::Product { left, right } } else { Piece::Dense(left.matmul(&right)?) })
}

fn custom(function: &dyn Function, step: &Backward<'_>) -> Result<Pieces> {
    let inputs: Vec<Tensor> = (0..step.wanted.len()).map(|at| step.input(at)).collect();
    let outputs: Vec<Tensor> = (0..step.saved.len() - inputs.len()).map(|at| step.output(at)).collect();
    let grad = |at: usize| step.grads.get(at).cloned().flatten().map_or_else(|| outputs[at].zeros_like(), Ok);
    let grads =
        function.backward(&inputs, &outputs, &(0..outputs.len()).map(grad).collect::<Result<Vec<_>>>()?)?;
    if grads.len() != inputs.len() {
        let (got, wanted) = (grads.len(), inputs.len());
        return Err(Error::gradient("backward", format!("it gave {got} gradients for {wanted} inputs")));
    }
    let piece = |(at, grad): (usize, Option<Tensor>)| match grad.filter(|_| step.wanted[at]) {
        Some(grad) if grad.shape() != step.shape(at) => {
            let (got, wanted) = (grad.shape(), step.shape(at));
            Err(Error::shape("backward", format!("gradient {at} has shape {got}; that input has {wanted}")))
        }
        Some(grad) if !super::is_grad_enabled() => Ok(Some(Piece::Dense(grad.detach()))),
        grad => Ok(grad.map(Piece::Dense)),
    };
    grads.into_iter().enumerate().map(piece).collect()
}
