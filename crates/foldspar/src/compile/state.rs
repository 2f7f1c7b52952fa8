//! Writes a little of a large state, such as one token of a key-value cache, without copying the rest.
//!
//! A plan may not write over the state that it is given, since a plan that fails has changed nothing. So two blocks take
//! turns. The new state keeps the block of the old one, and the write that lies between them. The next call repeats
//! that write on the old block, which makes it a copy of the state, and then adds its own. The record hangs on the
//! state's storage, and dies with any other write to it.

use std::sync::{Arc, Mutex};

use foldspar_core::op::{Op, Spec};
use foldspar_core::{Layout, Storage, View};

use super::graph::{Buffer, Node, copy_op};
use crate::dispatch;
use crate::threads::lock;
use crate::{Result, Shape, Tensor};

/// Copying a smaller state is as quick as keeping a record.
const FEWEST_BYTES: usize = 32 << 10;

/// How many times as large as a write's operands the state must be.
const LEAST_RATIO: usize = 8;

/// A state as it was one write ago.
struct Earlier {
    values: Tensor,
    op: Op,
    /// The inputs of `op` after its base.
    operands: Vec<Tensor>,
}

/// Whether `node` changes a small part of a large parameter or buffer on the CPU, and lays the result out alike.
pub(super) fn is_small_write(node: &Node, buffers: &[Buffer]) -> bool {
    let (Op::IndexUpdate { .. } | Op::Scatter { .. } | Op::Place { .. }, [base, operands @ ..]) =
        (&node.op, &node.inputs[..])
    else {
        return false;
    };
    let written = operands.iter().fold(0, |bytes, operand| operand.bytes().saturating_add(bytes));
    matches!(buffers[base.buffer], Buffer::Given { is_weight: true, .. })
        && base.device.is_cpu()
        && base.is_same_view(&node.outputs[0])
        && base.bytes() >= written.saturating_mul(LEAST_RATIO).max(FEWEST_BYTES)
}

/// The output of `node`, for which [`is_small_write`] holds. `base` is the storage of its first input.
///
/// # Safety
/// `inputs` are the node's.
pub(super) unsafe fn write(node: &Node, base: &Arc<Storage>, inputs: &[View<'_>]) -> Result<Tensor> {
    let output = &node.outputs[0];
    let allocate = |layout, dtype| Tensor::allocate(node.name, Spec { layout, dtype }, output.device);
    // Only a state that fills its storage, which nobody else can write, is worth a record.
    let is_kept = base.is_weight() && base.memory().size() == output.bytes() && inputs[0].layout.offset == 0;
    let earlier = if base.is_weight() { lock(&*record(base)?).take() } else { None };
    let is_reusable = |earlier: &mut Earlier| {
        (&earlier.values.data.layout, earlier.values.dtype()) == (&output.layout, output.dtype)
            && is_kept
            && earlier.values.is_writable(node.name).unwrap_or(false)
    };
    // SAFETY: each op gets inputs of the shapes that its rule passed. Its output is either new, or the very view of
    // its base, which nothing else uses.
    unsafe {
        let state = match earlier.and_then(|mut earlier| is_reusable(&mut earlier).then_some(earlier)) {
            Some(Earlier { values, op, operands }) => {
                values.data.storage.forget_packed();
                let repeated: Vec<_> = [&values].into_iter().chain(&operands).map(Tensor::raw).collect();
                dispatch::run(node.name, &op, &repeated, &[values.raw()])?;
                dispatch::run(
                    node.name,
                    &node.op,
                    &[&[values.raw()], &inputs[1..]].concat(),
                    &[values.raw()],
                )?;
                values
            }
            None => {
                let values = allocate(output.layout.clone(), output.dtype)?;
                dispatch::run(node.name, &node.op, inputs, &[values.raw()])?;
                values
            }
        };
        if is_kept {
            let copy = |&input: &View<'_>| {
                let copy = allocate(Layout::contiguous(input.shape().clone()), input.dtype)?;
                dispatch::run(node.name, &copy_op(input.dtype), &[input], &[copy.raw()]).map(|()| copy)
            };
            let operands = inputs[1..].iter().map(copy).collect::<Result<_>>()?;
            let values = Tensor::from_storage(base.clone(), output.layout.clone(), output.dtype);
            state.data.storage.mark_as_weight();
            *lock(&*record(&state.data.storage)?) = Some(Earlier { values, op: node.op.clone(), operands });
        }
        Ok(state)
    }
}

/// A storage has one record however it is viewed, so each write takes it, and states never form a chain.
fn record(storage: &Storage) -> Result<Arc<Mutex<Option<Earlier>>>> {
    storage.packed(&Layout::contiguous(Shape::default()), || Ok(Mutex::new(None)))
}
