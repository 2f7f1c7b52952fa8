//! The launches for each primitive.
//!
//! No thread runs more than some thousands of rounds of a loop. That keeps clear of drivers' watchdogs, and of
//! lavapipe, which silently ends a thread's loops after 65,535 rounds in all.

mod attention;
mod conv;
mod formula;
mod generate;
mod index;
mod map;
mod max_pool;
mod normalize;
mod product;
mod softmax;
mod sort;
mod sums;
mod teams;
mod totals;

use foldspar_core::View;
use foldspar_core::op::Op;
use smallvec::SmallVec;

use crate::array::Array;
use crate::job::{Failure, Job, Outcome};

/// Queues `op`, whose operands are as [`Backend::run`](foldspar_core::Backend::run) requires.
pub fn run(job: &Job, op: &Op, views: &[View<'_>], outputs: &[View<'_>]) -> Outcome {
    let arrays =
        |views: &[View<'_>]| views.iter().map(|&view| Array::from(view)).collect::<SmallVec<[_; 4]>>();
    let (inputs, outputs) = (&arrays(views)[..], &arrays(outputs)[..]);
    let output = &outputs[0];
    if output.numel() == 0 && !op.is_index(1) {
        return Ok(());
    }
    match *op {
        Op::Map(ref call) => map::call(job, call, inputs, outputs),
        Op::Arange { start, step, .. } => generate::arange(job, start, step, output),
        Op::Random { distribution, seed, stream, .. } => {
            generate::random(job, distribution, [seed, stream], output)
        }
        Op::Reduce { reduction, axes, .. } => totals::reduce(job, reduction, axes, &inputs[0], output),
        Op::ArgReduce { largest, axis } => totals::extreme(job, largest, axis, &inputs[0], outputs),
        Op::Scan { running, axis } => totals::scan(job, running, axis, &inputs[0], output),
        Op::ArgScan { largest, axis } => totals::running_extreme(job, largest, axis, &inputs[0], outputs),
        Op::Sort { axis, descending, .. } => sort::sort(job, axis, descending, &inputs[0], outputs),
        Op::SearchSorted { right } => sort::search(job, right, &inputs[0], &inputs[1], output),
        Op::Nonzero { .. } => index::nonzero(job, &inputs[0], output),
        Op::Matmul | Op::Conv { .. } => product::fused(
            job,
            &foldspar_core::op::Fused::new(op.clone(), inputs.len()),
            views,
            inputs,
            output,
        ),
        Op::Fused(ref fused) => product::fused(job, fused, views, inputs, output),
        Op::MaxPool { ref windows, .. } => max_pool::run(job, windows, &inputs[0], outputs),
        Op::Resample { axis, ref filter, transposed } => {
            sums::resample(job, axis, filter, transposed, &inputs[0], output)
        }
        Op::Cat { axis } => map::cat(job, axis, inputs, output),
        Op::IndexSelect { axis } | Op::Gather { axis } => {
            index::gather(job, axis, &inputs[0], &inputs[1], output)
        }
        Op::IndexUpdate { axis, combine } | Op::Scatter { axis, combine } => {
            index::scatter(job, axis, combine, inputs, output)
        }
        Op::Place { ref spans, add } => map::place(job, spans, add, inputs, output),
        Op::Route { ref moves, .. } => sums::route(job, moves, inputs, output),
        Op::Attention(op) => attention::forward(job, op, inputs, output),
        Op::AttentionGrad(op) => attention::backward(job, op, inputs, outputs),
        Op::Normalize { norm, eps } => normalize::forward(job, norm, eps, inputs, outputs),
        Op::NormalizeGrad { norm, eps } => normalize::backward(job, norm, eps, inputs, outputs),
        Op::Softmax { axis, log } => softmax::forward(job, axis, softmax::Kind::of(log), &inputs[0], output),
        Op::SoftmaxGrad { axis, log } => softmax::backward(job, axis, log, &inputs[0], &inputs[1], output),
        Op::Transfer { .. } => Err(Failure::Lacking),
    }
}
