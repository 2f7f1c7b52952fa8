//! Operands on different devices.

use foldspar_core::op::Op;

use super::moved;
use crate::{Device, Error, Result, Tensor};

#[inline]
pub(crate) fn is_mixed(inputs: &[&Tensor]) -> bool {
    inputs.windows(2).any(|pair| pair[0].device() != pair[1].device())
}

/// The [mixed](is_mixed) `inputs` of `op`, on one device. The CPU may lend a list of indices, or a 0-dim operand of
/// an elementwise op, unless it is among the first `targets`, which are written to. Any other mixture is an error.
#[cold]
pub(crate) fn brought_together(
    name: &str,
    op: &Op,
    inputs: &[&Tensor],
    targets: usize,
) -> Result<Vec<Tensor>> {
    let device =
        inputs.iter().map(|input| input.device()).find(|device| !device.is_cpu()).unwrap_or_default();
    let may_move = |at: usize, input: &Tensor| match op {
        Op::Map(_) => input.dim() == 0 && at >= targets,
        _ => op.is_index(at),
    };
    let bring = |(at, &input): (usize, &&Tensor)| match input.device() {
        here if here == device => Ok(input.clone()),
        Device::Cpu if may_move(at, input) => moved(input, device, false).map_err(|error| error.within(name)),
        other => Err(mixed(name, device, other)),
    };
    inputs.iter().enumerate().map(bring).collect()
}

pub(crate) fn mixed(name: &str, one: Device, other: Device) -> Error {
    Error::device(name, format!("got tensors on {one} and {other}; move them to one device with `to`"))
}
