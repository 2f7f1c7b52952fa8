//! Rewrites of a graph that leave the values and the layouts of its kept buffers as they are.

mod attention;
mod batches;
mod elementwise;
mod epilogue;
mod joins;
mod layouts;

use std::sync::{LazyLock, Mutex};

use foldspar_core::op::{Map, Op, Program, Step};
use rustc_hash::FxHashMap;

use super::graph::{Graph, Node, Value, copy_op};
use crate::Scalar;
use crate::threads::lock;

/// Runs every pass, and gives the [steady buffers](Graph::steady_buffers).
pub(super) fn optimize(graph: &mut Graph<'_>) -> Vec<bool> {
    graph.prune();
    attention::fuse(graph);
    layouts::choose(graph);
    elementwise::fuse(graph);
    let steady = graph.steady_buffers();
    graph.nodes.sort_by_key(|node| !steady[node.outputs[0].buffer]);
    batches::divide(graph);
    epilogue::fuse(graph);
    let steady = graph.steady_buffers();
    joins::write_in_place(graph, &steady);
    steady
}

/// What fills an operand slot of a map.
#[derive(Clone)]
enum Operand {
    Tensor(Value),
    Number(Scalar),
}

/// The operands of `map`, which has `inputs`, by slot.
fn operands(map: &Map, inputs: &[Value]) -> Vec<Operand> {
    let mut operands: Vec<Operand> = inputs.iter().cloned().map(Operand::Tensor).collect();
    map.scalars.iter().for_each(|&(slot, number)| operands.insert(slot.into(), Operand::Number(number)));
    operands
}

/// The reverse of [`operands`]: gives `map` its numbers, and returns its inputs.
fn bind(map: &mut Map, operands: impl IntoIterator<Item = Operand>) -> Vec<Value> {
    let mut inputs = Vec::new();
    map.scalars.clear();
    for (slot, operand) in (0..).zip(operands) {
        match operand {
            Operand::Tensor(value) => inputs.push(value),
            Operand::Number(number) => map.scalars.push((slot, number)),
        }
    }
    inputs
}

/// Programs live for ever, but hold no size or number of a call, so there are only as many as distinct formulas.
fn interned(steps: Vec<Step>, results: Vec<u16>) -> &'static Program {
    static PROGRAMS: LazyLock<Mutex<FxHashMap<String, &'static Program>>> = LazyLock::new(Mutex::default);
    let text = format!("{steps:?} {results:?}");
    lock(&PROGRAMS).entry(text).or_insert_with(|| Box::leak(Box::new(Program::new(steps, results))))
}

impl Node {
    /// Copies `from` to `to`, which has its shape and type.
    fn copy(from: Value, to: Value) -> Node {
        Node { name: "copy", op: copy_op(to.dtype), inputs: vec![from], outputs: vec![to] }
    }

    /// The view that this node only copies, broadcast to its output.
    fn copied(&self) -> Option<Value> {
        let (Op::Map(map), [from], [to]) = (&self.op, &self.inputs[..], &self.outputs[..]) else {
            return None;
        };
        let is_copy = map.program.steps().len() == 1 && [from.dtype, map.compute] == [to.dtype; 2];
        Some(Value { layout: from.layout.expand(&to.layout.shape).filter(|_| is_copy)?, ..*from })
    }
}
