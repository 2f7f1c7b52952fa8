//! The kernel for each primitive.

use foldspar_core::op::{Map, Op, Span};
use foldspar_core::{Backend, Result, View, formula};

use crate::{arg_reduce, attention, generate, index, map, matmul, normalize, random, reduce, route, softmax};

/// The host's processors.
#[derive(Clone, Copy, Debug)]
pub struct Cpu;

impl Backend for Cpu {
    unsafe fn run(&self, op: &Op, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()> {
        // SAFETY: the conditions are the same.
        unsafe {
            match op {
                // Apart, so that a small map does not pay for the stack frames of the others.
                Op::Map(map) => map::run(map, inputs, outputs),
                _ => run_any(op, inputs, outputs),
            }
        }
    }
}

#[inline(never)]
unsafe fn run_any(op: &Op, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()> {
    let output = outputs[0];
    // SAFETY: each kernel asks for what `Backend::run` does.
    unsafe {
        match *op {
            Op::Map(ref map) => map::run(map, inputs, outputs)?,
            Op::Arange { start, step, .. } => generate::arange(start, step, output),
            Op::Random { distribution, seed, stream, .. } => random::run(distribution, seed, stream, output),
            Op::Reduce { reduction, axes, .. } => reduce::run(reduction, axes, inputs[0], output)?,
            Op::ArgReduce { largest, axis } => arg_reduce::run(largest, axis, inputs[0], output, outputs[1]),
            Op::Scan { running, axis } => crate::scan::totals(running, axis, inputs[0], output)?,
            Op::ArgScan { largest, axis } => crate::scan::extremes(largest, axis, inputs[0], outputs)?,
            Op::Sort { axis, descending, .. } => crate::sort::run(axis, descending, inputs[0], outputs)?,
            Op::SearchSorted { right } => crate::search::sorted(right, inputs[0], inputs[1], output)?,
            Op::Nonzero { .. } => crate::search::nonzero(inputs[0], output)?,
            Op::Matmul => matmul::run(inputs, output, None)?,
            Op::Conv { ref conv, result } => crate::conv::run(conv, result, inputs, output, None)?,
            Op::Fused(ref fused) => crate::epilogue::run(fused, inputs, output)?,
            Op::MaxPool { ref windows, .. } => crate::max_pool::run(windows, inputs[0], outputs)?,
            Op::Resample { axis, ref filter, transposed } => {
                crate::resample::run(axis, filter, transposed, inputs[0], output)?
            }
            Op::Cat { axis } => cat(axis, inputs, output)?,
            Op::IndexSelect { axis } => {
                index::check(inputs[1], inputs[0], axis)?;
                let layout = &index::spread(inputs[1], axis, output);
                index::gather(axis, inputs[0], View { layout, ..inputs[1] }, output)?;
            }
            Op::IndexUpdate { axis, combine } => {
                index::check(inputs[1], inputs[0], axis)?;
                let layout = &index::spread(inputs[1], axis, inputs[2]);
                index::scatter(axis, combine, [inputs[0], View { layout, ..inputs[1] }, inputs[2]], output)?;
            }
            Op::Gather { axis } => index::gather(axis, inputs[0], inputs[1], output)?,
            Op::Scatter { axis, combine } => {
                index::check(inputs[1], inputs[0], axis)?;
                index::scatter(axis, combine, [inputs[0], inputs[1], inputs[2]], output)?;
            }
            Op::Place { ref spans, add } => place(spans, add, inputs[0], inputs[1], output)?,
            Op::Route { ref moves, .. } => route::run(moves, inputs, output)?,
            Op::Attention(ref op) => attention::forward(op, inputs, output)?,
            Op::AttentionGrad(ref op) => attention::backward(op, inputs, outputs)?,
            Op::Normalize { norm, eps } => normalize::forward(norm, eps, inputs, outputs)?,
            Op::NormalizeGrad { norm, eps } => normalize::backward(norm, eps, inputs, outputs)?,
            Op::Softmax { axis, log } => softmax::forward(axis, log, inputs[0], output)?,
            Op::SoftmaxGrad { axis, log } => softmax::backward(axis, log, inputs[0], inputs[1], output)?,
            Op::Transfer { .. } => map::copy(inputs[0], output)?,
        }
    }
    Ok(())
}

unsafe fn cat(axis: usize, inputs: &[View<'_>], output: View<'_>) -> Result<()> {
    let mut start = 0;
    for &input in inputs {
        let layout = &output.layout.slice(axis, start, input.shape()[axis], 1);
        // SAFETY: the slice has the shape of the input, and lies within the output.
        unsafe { map::copy(input, View { layout, ..output })? };
        start += input.shape()[axis];
    }
    Ok(())
}

unsafe fn place(spans: &[Span], add: bool, base: View<'_>, source: View<'_>, output: View<'_>) -> Result<()> {
    let window = View { layout: &Span::window(spans, output.layout, source.shape()), ..output };
    let program = if add { formula!(|old, new| old + new) } else { formula!(|_, new| new) };
    let call = Map { program, compute: output.dtype, output: output.dtype, scalars: Default::default() };
    // SAFETY: the output is the base itself or apart from it. The window lies within the output, has the shape
    // of the source, and is read and written as the very same view.
    unsafe {
        if base.first() != output.first() {
            map::copy(base, output)?;
        }
        map::run(&call, &[window, source], &[window])
    }
}
