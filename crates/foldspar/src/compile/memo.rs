//! Remembers what was computed from weights, so that all calls and all plans share that work.
//!
//! A result hangs on the storage of its first operand and dies with the next write to it. The stamps of the other
//! operands show whether they have changed.

use std::sync::Mutex;

use foldspar_core::op::Op;
use foldspar_core::{Layout, View};
use smallvec::SmallVec;

use super::graph::Node;
use crate::Result;
use crate::dispatch::Outputs;
use crate::threads::lock;

/// The most results kept for one view of a weight. Those that depend on a call's shape come and go.
const MAX_RESULTS: usize = 8;

/// The stamp and layout of each.
type Operands = SmallVec<[(u64, Layout); 3]>;

struct Known {
    op: Op,
    operands: Operands,
    outputs: Outputs,
}

/// What `compute` gives for `node` on `inputs`, or gave before.
pub(super) fn remembered(
    node: &Node,
    inputs: &[View<'_>],
    compute: impl FnOnce() -> Result<Outputs>,
) -> Result<Outputs> {
    if !inputs.iter().all(|input| input.storage.is_weight()) {
        return compute();
    }
    let results = inputs[0].storage.packed(inputs[0].layout, || Ok(Mutex::new(Vec::<Known>::new())))?;
    let mut results = lock(&results);
    let operands: Operands =
        inputs.iter().map(|input| (input.storage.stamp(), input.layout.clone())).collect();
    // One op can copy into several layouts.
    let lies_alike = |known: &Known| {
        known
            .outputs
            .iter()
            .map(|output| &output.data.layout)
            .eq(node.outputs.iter().map(|output| &output.layout))
    };
    if let Some(known) =
        results.iter().find(|known| known.op == node.op && known.operands == operands && lies_alike(known))
    {
        return Ok(known.outputs.clone());
    }
    let outputs = compute()?;
    outputs.iter().for_each(|output| output.data.storage.mark_as_weight());
    if results.len() == MAX_RESULTS {
        results.remove(0);
    }
    results.push(Known { op: node.op.clone(), operands, outputs: outputs.clone() });
    Ok(outputs)
}
