//! Joins chains of elementwise nodes, so that each chain makes one pass over memory.

use foldspar_core::op::{Map, Op, Step};
use rustc_hash::FxHashMap;

use super::{Operand, bind, interned, operands};
use crate::DType;
use crate::compile::graph::{Graph, Node, Value};

/// Past these, a fused program's tiles would no longer fit the L1 cache.
const MAX_OPERANDS: usize = 16;
const MAX_STEPS: usize = 96;

/// An elementwise node taken apart, so that it can grow.
#[derive(Clone)]
struct Chain {
    name: &'static str,
    compute: DType,
    operands: Vec<Operand>,
    /// Operands come wherever they are first read.
    steps: Vec<Step>,
    outputs: Vec<(Value, u16)>,
}

pub(super) fn fuse(graph: &mut Graph<'_>) {
    let (readers, steady) = (graph.readers(), graph.steady_buffers());
    let mut chains: Vec<Option<Chain>> = graph.nodes.iter().map(Chain::of).collect();
    let (mut writers, mut grown) = (FxHashMap::<usize, usize>::default(), vec![false; chains.len()]);
    // Where each node has moved to. A chain runs at the place of its last node.
    let mut places: Vec<usize> = (0..=chains.len()).collect();
    for at in 0..chains.len() {
        for input in &graph.nodes[at].inputs {
            let Some(&from) = writers.get(&input.buffer) else { continue };
            let (Some(first), Some(second)) = (&chains[from], &chains[at]) else { continue };
            let read_at = |value: &Value| {
                readers[value.buffer].iter().map(|&reader| place(&places, reader)).collect::<Vec<_>>()
            };
            let can_wait = first
                .outputs
                .iter()
                .all(|(output, _)| read_at(output).iter().all(|&reader| reader >= at || reader == from));
            if from == at || !can_wait || steady[input.buffer] != steady[second.outputs[0].0.buffer] {
                continue;
            }
            let is_read_later = |value: &Value| read_at(value).iter().any(|&reader| reader > at);
            if let Some(joined) = first.then(second, is_read_later) {
                writers.extend(joined.outputs.iter().map(|(output, _)| (output.buffer, at)));
                (chains[from], chains[at], places[from], grown[at]) = (None, Some(joined), at, true);
            }
        }
        writers.extend(graph.nodes[at].outputs.iter().map(|output| (output.buffer, at)));
    }
    let nodes = std::mem::take(&mut graph.nodes)
        .into_iter()
        .zip(chains)
        .enumerate()
        .filter(|&(at, _)| places[at] == at);
    graph.nodes =
        nodes.map(|(at, (node, chain))| chain.filter(|_| grown[at]).map_or(node, Chain::into_node)).collect();
}

fn place(places: &[usize], mut node: usize) -> usize {
    while places[node] != node {
        node = places[node];
    }
    node
}

impl Chain {
    /// Narrow types are left alone: a back end computes them in wider ones, and must round after each op.
    fn of(node: &Node) -> Option<Chain> {
        let Op::Map(map) = &node.op else { return None };
        if !matches!(map.compute, DType::F32 | DType::F64 | DType::I64) {
            return None;
        }
        let outputs = node.outputs.iter().cloned().zip(map.program.results().iter().copied()).collect();
        Some(Chain {
            name: node.name,
            compute: map.compute,
            operands: operands(map, &node.inputs),
            steps: map.program.steps().to_vec(),
            outputs,
        })
    }

    /// This chain and then `next` as one, if `next` reads its outputs element for element.
    fn then(&self, next: &Chain, is_read_later: impl Fn(&Value) -> bool) -> Option<Chain> {
        let last = &next.outputs[0].0;
        let is_passed_unrounded = |(output, step): &(Value, u16)| {
            output.dtype == self.compute
                || output.dtype == DType::Bool && is_comparison(self.steps[usize::from(*step)])
        };
        let fits = self.compute == next.compute
            && self.outputs[0].0.layout.shape == last.layout.shape
            && self.outputs.iter().all(is_passed_unrounded);
        if !fits {
            return None;
        }
        let mut joined = Chain { name: "fused", outputs: Vec::new(), ..self.clone() };
        let mut moved: Vec<u16> = Vec::new();
        for step in &next.steps {
            moved.push(match *step {
                Step::Operand(slot) => self.read(&next.operands[usize::from(slot)], &mut joined)?,
                _ => joined.push(step.map_values(|value| moved[usize::from(value)])),
            });
        }
        joined
            .outputs
            .extend(next.outputs.iter().map(|(output, step)| (output.clone(), moved[usize::from(*step)])));
        joined.outputs.extend(self.outputs.iter().filter(|(output, _)| is_read_later(output)).cloned());
        (joined.operands.len() <= MAX_OPERANDS && joined.steps.len() <= MAX_STEPS).then_some(joined)
    }

    /// The step of `joined` that gives `operand`; none if it is another view of one of this chain's outputs.
    fn read(&self, operand: &Operand, joined: &mut Chain) -> Option<u16> {
        if let Operand::Tensor(value) = operand {
            if let Some((output, step)) =
                self.outputs.iter().find(|(output, _)| output.buffer == value.buffer)
            {
                return output.is_same_view(value).then_some(*step);
            }
            let is_it = |step: &Step| matches!(*step, Step::Operand(slot) if matches!(&joined.operands[usize::from(slot)], Operand::Tensor(old) if old == value));
            if let Some(step) = joined.steps.iter().position(is_it) {
                return Some(step as u16);
            }
        }
        joined.operands.push(operand.clone());
        Some(joined.push(Step::Operand(joined.operands.len() as u8 - 1)))
    }

    fn push(&mut self, step: Step) -> u16 {
        self.steps.push(step);
        self.steps.len() as u16 - 1
    }

    fn into_node(self) -> Node {
        let mut steps: Vec<Step> = (0..self.operands.len() as u8).map(Step::Operand).collect();
        let mut moved: Vec<u16> = Vec::new();
        for step in self.steps {
            moved.push(if let Step::Operand(slot) = step {
                slot.into()
            } else {
                steps.push(step.map_values(|value| moved[usize::from(value)]));
                steps.len() as u16 - 1
            });
        }
        let program =
            interned(steps, self.outputs.iter().map(|&(_, step)| moved[usize::from(step)]).collect());
        let mut map = Map {
            program,
            compute: self.compute,
            output: self.outputs[0].0.dtype,
            scalars: Default::default(),
        };
        let inputs = bind(&mut map, self.operands);
        Node {
            name: self.name,
            op: Op::Map(map),
            inputs,
            outputs: self.outputs.into_iter().map(|(output, _)| output).collect(),
        }
    }
}

fn is_comparison(step: Step) -> bool {
    use foldspar_core::op::Binary::{Eq, Le, Lt, Ne};
    matches!(step, Step::Binary(Eq | Ne | Lt | Le, ..))
}
