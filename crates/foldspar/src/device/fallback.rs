//! Runs on the CPU an op that its device lacks.

use foldspar_core::op::Op;
use foldspar_core::{Backend, Layout, View};
use foldspar_cpu::Cpu;

use super::transfer::{self, blank};
use crate::{Device, Result, Tensor};

/// # Safety
/// That of [`Backend::run`].
pub(super) unsafe fn run(op: &Op, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()> {
    // SAFETY: the caller's promise.
    let operands: Vec<Tensor> =
        inputs.iter().map(|&input| unsafe { fetched(input) }).collect::<Result<_>>()?;
    let results: Vec<Tensor> =
        outputs.iter().map(|&output| blank(output, Device::Cpu)).collect::<Result<_>>()?;
    let [operands, views] =
        [&operands, &results].map(|tensors| tensors.iter().map(Tensor::raw).collect::<Vec<_>>());
    // SAFETY: the copies have the shapes and types of the originals, and nest their dimensions as those do.
    unsafe {
        Cpu.run(op, &operands, &views)?;
        views.iter().zip(outputs).try_for_each(|(&result, &output)| transfer::run(result, output))
    }
}

/// `input` on the CPU. What it repeats is copied once, and still repeats.
///
/// # Safety
/// It lies within its storage.
unsafe fn fetched(input: View<'_>) -> Result<Tensor> {
    let repeats = |&axis: &usize| input.layout.strides[axis] == 0 && input.shape()[axis] > 1;
    let once = |layout: Layout, axis: usize| layout.slice(axis, 0, 1, 1);
    let distinct =
        View { layout: &(0..input.layout.rank()).filter(repeats).fold(input.layout.clone(), once), ..input };
    let copy = blank(distinct, Device::Cpu)?;
    // SAFETY: the copy is new, and has the shape and type of that part of the input.
    unsafe { transfer::run(distinct, copy.raw())? };
    let layout = copy.data.layout.expand(input.shape()).expect("only sizes of 1 differ");
    Ok(Tensor::from_storage(copy.data.storage.clone(), layout, input.dtype))
}
