//! The kernel for each primitive.

use foldspar_core::op::Op;
use foldspar_core::{Backend, Result, View};

use crate::{arg_reduce, generate, index, map, matmul, random, reduce, route, softmax};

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
            Op::Matmul => matmul::run(inputs, output)?,
            Op::Cat { axis } => cat(axis, inputs, output)?,
            Op::IndexSelect { axis } => {
                index::check(inputs[1], inputs[0], axis)?;
                let layout = &index::spread(inputs[1], axis, output);
                index::gather(axis, inputs[0], View { layout, ..inputs[1] }, output);
            }
            Op::IndexUpdate { axis, combine } => {
                index::check(inputs[1], inputs[0], axis)?;
                let layout = &index::spread(inputs[1], axis, inputs[2]);
                index::scatter(axis, combine, [inputs[0], View { layout, ..inputs[1] }, inputs[2]], output)?;
            }
            Op::Gather { axis } => {
                index::check(inputs[1], inputs[0], axis)?;
                index::gather(axis, inputs[0], inputs[1], output);
            }
            Op::Scatter { axis, combine } => {
                index::check(inputs[1], inputs[0], axis)?;
                index::scatter(axis, combine, [inputs[0], inputs[1], inputs[2]], output)?;
            }
            Op::Route { ref moves, .. } => route::run(moves, inputs, output)?,
            Op::Softmax { axis, log } => softmax::forward(axis, log, inputs[0], output)?,
            Op::SoftmaxGrad { axis, log } => softmax::backward(axis, log, inputs[0], inputs[1], output)?,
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
