//! The one place where primitives are checked, given memory, run and noted for the backward pass.

mod update;

use std::sync::Arc;

use foldspar_core::op::{Map, Op, Span, Spec, Specs};
use foldspar_core::{Backend, Dims, Layout, View};
use foldspar_cpu::Cpu;
use smallvec::{SmallVec, smallvec};
pub(crate) use update::update;

use crate::autograd::{self, Rule};
use crate::compile::trace;
use crate::tensor::Data;
use crate::{Device, Result, Tensor, device, profile};

/// The results of one primitive.
pub(crate) type Outputs = SmallVec<[Tensor; 2]>;

/// A way to look at a tensor's memory without copying it.
#[derive(Clone, Debug)]
pub(crate) enum Alias {
    /// No change. Its node only lets the view's gradient be told from its input's.
    Same,
    /// The same elements in the same order.
    Reshape,
    /// Repeats along new dimensions and those of size 1.
    Expand,
    /// Dimension `i` is the input's dimension `order[i]`.
    Permute(Dims),
    /// Evenly spaced positions along one dimension.
    Slice { axis: usize, span: Span },
    /// Any other view, as the layout that it would have if the input were contiguous.
    Strided(Layout),
    /// The complex conjugate.
    Conj,
}

/// Runs a primitive that has one output. `name` is the operation that the user called.
#[inline]
pub(crate) fn dispatch(name: &'static str, op: Op, inputs: &[&Tensor]) -> Result<Tensor> {
    Ok(dispatch_all(name, op, inputs)?.swap_remove(0))
}

/// [`dispatch`] for a primitive whose inputs do not say on which `device` its output belongs.
pub(crate) fn dispatch_on(name: &'static str, op: Op, inputs: &[&Tensor], device: Device) -> Result<Tensor> {
    let plain: Outputs = inputs.iter().map(|input| input.resolve_conj()).collect::<Result<_>>()?;
    let specs = op.outputs(name, &views(plain.iter()))?;
    // SAFETY: they are what the op's rule describes.
    Ok(unsafe { produce(name, op, &plain.iter().collect::<SmallVec<[_; 1]>>(), specs, device)? }
        .swap_remove(0))
}

/// [`dispatch`] for a map. In the usual case it builds no lists, which would be most of the time of a small op.
#[inline(always)]
pub(crate) fn dispatch_map<const N: usize>(
    name: &'static str,
    map: Map,
    inputs: [&Tensor; N],
) -> Result<Tensor> {
    let (mut views, mut is_odd) = ([inputs[0].raw(); N], false);
    for at in 0..N {
        views[at] = inputs[at].raw();
        is_odd |= inputs[at].is_conj() | inputs[at].is_placeholder() | inputs[at].is_exposed();
        is_odd |= !inputs[at].device().is_cpu();
    }
    let Some(shape) = map.plain_shape(&views).filter(|_| !is_odd && map.program.results().len() == 1) else {
        return dispatch(name, Op::Map(map), &inputs);
    };
    let spec = Spec { layout: Layout::contiguous(shape.clone()), dtype: map.output };
    let (mut output, op) = (Tensor::allocate(name, spec, Device::Cpu)?, Op::Map(map));
    // SAFETY: the output is what the map's rule describes, and it is new.
    unsafe { run(name, &op, &views, &[output.raw()])? };
    if autograd::is_recorded(&inputs) {
        autograd::record(name, Rule::Op(op), &inputs, std::slice::from_mut(&mut output))?;
    }
    Ok(output)
}

/// Runs a primitive.
pub(crate) fn dispatch_all(name: &'static str, op: Op, inputs: &[&Tensor]) -> Result<Outputs> {
    if inputs.iter().any(|input| input.is_conj()) {
        let plain = inputs.iter().map(|input| input.resolve_conj()).collect::<Result<Vec<_>>>()?;
        return dispatch_all(name, op, &plain.iter().collect::<Vec<_>>());
    }
    if device::is_mixed(inputs) {
        let together = device::brought_together(name, &op, inputs, 0)?;
        return dispatch_all(name, op, &together.iter().collect::<Vec<_>>());
    }
    let specs = op.outputs(name, &views(inputs.iter().copied()))?;
    let device = inputs.first().map_or_else(device::ambient, |input| input.device());
    // SAFETY: they are what the op's rule describes.
    unsafe { produce(name, op, inputs, specs, device) }
}

/// Runs `op` into new tensors, or adds it to the trace, and notes it for the backward pass.
///
/// # Safety
/// `specs` describe outputs that [`Backend::run`] allows for these inputs, which are on `device` unless the op is a
/// transfer.
unsafe fn produce(
    name: &'static str,
    op: Op,
    inputs: &[&Tensor],
    specs: Specs,
    device: Device,
) -> Result<Outputs> {
    let mut outputs = Outputs::new();
    if trace::wants(&op, inputs) {
        outputs = trace::record(name, &op, inputs, specs, device)?;
    } else {
        for spec in specs {
            outputs.push(Tensor::allocate(name, spec, device)?);
        }
        // SAFETY: the caller's promise, and the outputs are new.
        unsafe { run(name, &op, &views(inputs.iter().copied()), &views(outputs.iter()))? };
    }
    if autograd::is_recorded(inputs) {
        autograd::record(name, Rule::Op(op), inputs, &mut outputs)?;
    }
    Ok(outputs)
}

/// Runs `map`, which has one result, into a new tensor of `layout` on `device`. Any input is there, and is not a
/// conjugate view.
pub(crate) fn dispatch_to(
    name: &'static str,
    map: Map,
    inputs: &[&Tensor],
    layout: Layout,
    device: Device,
) -> Result<Tensor> {
    let spec = map.output(name, &views(inputs.iter().copied()))?;
    assert!(layout.is_dense() && layout.offset == 0 && spec.layout.expand(&layout.shape).is_some());
    assert!(inputs.iter().all(|input| input.device() == device));
    // SAFETY: the output has no gaps, and the inputs broadcast to it.
    Ok(unsafe { produce(name, Op::Map(map), inputs, smallvec![Spec { layout, ..spec }], device)? }
        .swap_remove(0))
}

/// A view of `input`'s storage at `layout`, which `alias` describes and which lies within that storage.
pub(crate) fn view(name: &'static str, input: &Tensor, alias: Alias, layout: Layout) -> Result<Tensor> {
    Layout::check(name, &layout.shape)?;
    let conj = input.is_conj() != matches!(alias, Alias::Conj);
    let data = Data { storage: input.data.storage.clone(), layout, dtype: input.dtype(), conj };
    let mut output = Tensor { data: Arc::new(data), edge: None };
    if autograd::is_recorded(&[input]) {
        autograd::record(name, Rule::Alias(alias), &[input], std::slice::from_mut(&mut output))?;
    }
    Ok(output)
}

/// A [`view`] of `input` as it is.
#[inline]
pub(crate) fn same_view(name: &'static str, input: &Tensor) -> Result<Tensor> {
    let mut output = input.clone();
    if autograd::is_recorded(&[input]) {
        autograd::record(name, Rule::Alias(Alias::Same), &[input], std::slice::from_mut(&mut output))?;
    }
    Ok(output)
}

#[inline]
fn views<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> SmallVec<[View<'a>; 4]> {
    tensors.map(Tensor::raw).collect()
}

/// # Safety
/// That of [`Backend::run`].
#[inline(always)]
pub(crate) unsafe fn run(
    name: &'static str,
    op: &Op,
    inputs: &[View<'_>],
    outputs: &[View<'_>],
) -> Result<()> {
    crate::bindings::check_interrupt(name)?;
    if !outputs[0].device().is_cpu() || matches!(op, Op::Transfer { .. }) {
        // SAFETY: the caller's promise.
        return unsafe { device::run(name, op, inputs, outputs) }.map_err(|error| error.within(name));
    }
    inputs.iter().try_for_each(|input| input.storage.memory().wait())?;
    let began = profile::begin();
    // SAFETY: the caller's promise.
    let outcome = unsafe { Cpu.run(op, inputs, outputs) };
    if let Some(began) = began {
        profile::add(profile::event(began, name, inputs));
    }
    outcome.map_err(|error| error.within(name))
}
