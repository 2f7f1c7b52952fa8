//! Runs a graph for inference: as one plan, or as plans between the nodes that no plan can hold.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use super::cuts;
use super::frame::{self, Frame};
use super::graph::{Graph, Node, Operand, Slot};
use crate::aten::Value;
use crate::compile::Cache;
use crate::nn::Param;
use crate::{Complex64, ErrorKind, Result, Scalar, Tensor};

pub(super) struct Stages {
    stages: Vec<Stage>,
    /// The stages share one, and so one bound on plans and one block of scratch memory.
    cache: Cache,
}

struct Stage {
    nodes: Range<usize>,
    /// The slots that it reads from before it, and those that it leaves for after it. Weights are neither.
    takes: Vec<Slot>,
    gives: Vec<Slot>,
    is_eager: AtomicBool,
}

impl Stages {
    /// Divides `graph`, whose first `cells` slots are weights.
    pub fn of(graph: &Graph, cells: usize) -> Stages {
        let plain = |slot: &Slot| *slot >= cells;
        let outputs = graph.outputs.iter().flat_map(Operand::leaves).filter_map(Operand::slot);
        let mut live: BTreeSet<Slot> = outputs.filter(plain).collect();
        let mut stages = Vec::new();
        for (range, is_eager) in cuts::ranges(graph, cells).into_iter().rev() {
            let nodes = &graph.nodes[range.clone()];
            let made: BTreeSet<Slot> =
                nodes.iter().flat_map(|node| &node.results).flatten().copied().collect();
            let mut takes: BTreeSet<Slot> = nodes.iter().flat_map(Node::reads).filter(plain).collect();
            takes.retain(|slot| !made.contains(slot));
            // A stage that writes may change what it takes.
            let may_change = nodes.iter().any(|node| node.writes);
            let changed = made.iter().chain(takes.iter().filter(|_| may_change));
            let gives = changed.copied().filter(|slot| live.contains(slot)).collect();
            live.extend(&takes);
            let is_eager = is_eager.into();
            stages.push(Stage { nodes: range, takes: takes.into_iter().collect(), gives, is_eager });
        }
        stages.reverse();
        Stages { stages, cache: Cache::default() }
    }

    pub fn run(&self, graph: &Graph, cells: &[Param], frame: &mut Frame<'_>) -> Result<()> {
        for stage in &self.stages {
            let nodes = &graph.nodes[stage.nodes.clone()];
            if stage.is_eager.load(Ordering::Relaxed) {
                frame.run(nodes)?;
            } else if let Err(error) = stage.run_plan(&self.cache, graph, cells, frame) {
                // A plan that fails has changed nothing. Node by node, either the error comes with its node's name,
                // or the stage turns out to read values, as a user's operator or a mask for an index may.
                frame.run(nodes)?;
                stage.is_eager.fetch_or(error.kind() == ErrorKind::Value, Ordering::Relaxed);
            }
        }
        Ok(())
    }
}

impl Stage {
    fn run_plan(&self, cache: &Cache, graph: &Graph, cells: &[Param], frame: &mut Frame<'_>) -> Result<()> {
        let nodes = &graph.nodes[self.nodes.clone()];
        let (mut tensors, mut numbers, mut key) = (Vec::new(), Vec::new(), vec![self.nodes.start as u64]);
        for &slot in &self.takes {
            match frame.get(slot)? {
                Value::Tensor(handle) => tensors.push((slot, handle.get()?)),
                other => {
                    key.extend(bits(frame::number(&other)?));
                    numbers.push((slot, other));
                }
            }
        }
        // The plan gives tensors only. Its last one says which of the others stand for numbers.
        let function = |given: &[Tensor]| {
            let mut inner = Frame::new(graph, cells, false);
            numbers.iter().for_each(|(slot, number)| inner.set(*slot, number.clone()));
            tensors.iter().zip(given).for_each(|((slot, _), tensor)| inner.set(*slot, tensor.clone().into()));
            inner.run(nodes)?;
            let values: Vec<Value> = self.gives.iter().map(|&slot| inner.get(slot)).collect::<Result<_>>()?;
            let are_numbers = values.iter().map(|value| value.number().is_some()).collect();
            values.iter().map(frame::tensor).chain([Tensor::from_vec([values.len()], are_numbers)]).collect()
        };
        let inputs: Vec<&Tensor> = tensors.iter().map(|(_, tensor)| tensor).collect();
        let mut outputs = cache.call_variant(key, &inputs, &function)?;
        let are_numbers: Vec<bool> = outputs.pop().map_or(Ok(Vec::new()), |last| last.to_vec())?;
        for ((&slot, output), is_number) in self.gives.iter().zip(outputs).zip(are_numbers) {
            frame.set(slot, if is_number { output.scalars()?[0].into() } else { output.into() });
        }
        nodes.iter().flat_map(|node| &node.last_uses).for_each(|&slot| frame.clear(slot));
        Ok(())
    }
}

/// Words that differ whenever two numbers of one family do.
fn bits(number: Scalar) -> [u64; 2] {
    match number {
        Scalar::Int(value) => [value as u64, 0],
        other => [other.to::<Complex64>().re.to_bits(), other.to::<Complex64>().im.to_bits()],
    }
}
