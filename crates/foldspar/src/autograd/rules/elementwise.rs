//! Gradients of elementwise programs, which are programs too.

use foldspar_core::op::{Derivative, Map, Op, Source};
use smallvec::SmallVec;

use super::{Backward, Input, Slot, Slots};
use crate::dispatch::dispatch;
use crate::{Result, Scalar, Tensor};

/// The derivative for the call's input `at`.
fn derivative(map: &Map, at: usize) -> &'static Derivative {
    let slot =
        map.scalars.iter().fold(at, |slot, &(scalar, _)| slot + usize::from(usize::from(scalar) <= slot));
    map.program.derivative(slot, map.compute.is_complex())
}

/// The input that fills `slot`, or else the number that does.
fn filling(map: &Map, slot: u8) -> Result<usize, Scalar> {
    match map.scalars.binary_search_by_key(&slot, |&(slot, _)| slot) {
        Ok(at) => Err(map.scalars[at].1),
        Err(scalars_before) => Ok(usize::from(slot) - scalars_before),
    }
}

pub(super) fn keeps(map: &Map, inputs: &[Input]) -> Slots {
    let mut slots = Slots::new();
    let wanted = (0..inputs.len()).filter(|&at| inputs[at].edge.is_some());
    for source in wanted.flat_map(|at| &derivative(map, at).sources) {
        let slot = match *source {
            Source::Operand(slot) => filling(map, slot).ok().map(|at| Slot::Input(at as u32)),
            Source::Output => Some(Slot::Output(0)),
            Source::Gradient => None,
        };
        let new = slot.filter(|slot| !slots.contains(slot));
        slots.extend(new);
    }
    slots
}

pub(super) fn map(map: &Map, at: usize, step: &Backward<'_>) -> Result<Tensor> {
    let derivative = derivative(map, at);
    if derivative.is_identity() {
        return Ok(step.grad().clone());
    }
    let (mut inputs, mut scalars) = (SmallVec::<[Tensor; 4]>::new(), SmallVec::new());
    for (slot, source) in derivative.sources.iter().enumerate() {
        match *source {
            Source::Gradient => inputs.push(step.grad().clone()),
            Source::Output => inputs.push(step.output(0)),
            Source::Operand(original) => match filling(map, original) {
                Ok(at) => inputs.push(step.input(at)),
                Err(number) => scalars.push((slot as u8, number)),
            },
        }
    }
    let call = Map { program: &derivative.program, compute: map.compute, output: map.compute, scalars };
    dispatch(step.node.name, Op::Map(call), &inputs.iter().collect::<SmallVec<[_; 4]>>())
}
