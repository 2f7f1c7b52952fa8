//! Runs the nodes of a graph one by one, on tensors or on the placeholders of a trace.

use super::graph::{Action, Autocast, Graph, Node, Operand, Slot};
use super::higher_order::on_copies;
use crate::aten::Value;
use crate::autograd::with_grad_enabled;
use crate::device::ambient;
use crate::nn::Param;
use crate::{DType, Device, Error, Result, Scalar, Tensor};

/// The values of one run of a graph.
pub(super) struct Frame<'a> {
    /// The first slots are these weights, which are fetched when first read.
    cells: &'a [Param],
    slots: Vec<Option<Value>>,
    /// False in inference, where even a region that turns gradients on records none.
    may_record: bool,
}

impl<'a> Frame<'a> {
    pub fn new(graph: &Graph, cells: &'a [Param], may_record: bool) -> Frame<'a> {
        Frame { cells, slots: vec![None; graph.slots], may_record }
    }

    pub fn set(&mut self, slot: Slot, value: Value) {
        self.slots[slot] = Some(value);
    }

    pub fn clear(&mut self, slot: Slot) {
        self.slots[slot] = None;
    }

    pub fn get(&mut self, slot: Slot) -> Result<Value> {
        if let (None, Some(cell)) = (&self.slots[slot], self.cells.get(slot)) {
            self.slots[slot] = Some(cell.get().into());
        }
        self.slots[slot].clone().ok_or_else(|| corrupt("it reads a value that nothing gave"))
    }

    pub fn evaluate(&mut self, operand: &Operand) -> Result<Value> {
        match operand {
            Operand::Slot(slot) => self.get(*slot),
            Operand::Constant(value) => Ok(value.clone()),
            Operand::Device => Ok(Value::Device(ambient())),
            Operand::List(items) => self.evaluate_all(items).map(Value::List),
        }
    }

    fn evaluate_all<'o>(&mut self, operands: impl IntoIterator<Item = &'o Operand>) -> Result<Vec<Value>> {
        operands.into_iter().map(|operand| self.evaluate(operand)).collect()
    }

    /// Runs `nodes`, and then keeps what they wrote to weights.
    pub fn run(&mut self, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            self.step(node).map_err(|error| error.context(&format!("node {}", node.name)))?;
            node.last_uses.iter().for_each(|&slot| self.clear(slot));
        }
        for (cell, slot) in self.cells.iter().zip(&mut self.slots) {
            if let Some(Value::Tensor(handle)) = slot.take()
                && handle.was_written()
            {
                cell.set(handle.get()?);
            }
        }
        Ok(())
    }

    fn step(&mut self, node: &Node) -> Result<()> {
        let mut values = self.evaluate_all(node.operands.iter().map(|(_, operand)| operand))?;
        let names = node.operands.iter().map(|(name, _)| name.as_str());
        let results = match &node.action {
            Action::Operator(operator, autocast) => {
                if let Some(autocast) = autocast {
                    values = autocast.apply(values)?;
                }
                vec![operator.call(&names.zip(values).collect::<Vec<_>>())?]
            }
            Action::Arithmetic(function) => {
                let numbers: Vec<Scalar> = flattened(values).iter().map(number).collect::<Result<_>>()?;
                vec![function.apply(&numbers)?.into()]
            }
            Action::Region(graph, None) => self.call(graph, values)?,
            Action::Region(graph, Some(is_on)) => {
                with_grad_enabled(*is_on && self.may_record, || self.call(graph, values))?
            }
            Action::Cond([yes, no]) => {
                let (condition, operands) =
                    values.split_first().ok_or_else(|| corrupt("it has no condition"))?;
                self.call(if is_true(condition)? { yes } else { no }, operands.to_vec())?
            }
            Action::WhileLoop(graphs) => self.repeat(graphs, values)?,
            Action::Sweep(kind, body) => self.sweep(*kind, body, &values)?,
            Action::OnCopies(operator) => on_copies(operator, &names.zip(values).collect::<Vec<_>>())?,
            Action::Missing => return Err(corrupt("its operator is missing")),
        };
        self.keep(&node.results, results)
    }

    fn keep(&mut self, slots: &[Option<Slot>], values: Vec<Value>) -> Result<()> {
        let values = flattened(values);
        if values.len() != slots.len() && slots.iter().any(Option::is_some) {
            return Err(corrupt(&format!("it has {} values where it expects {}", values.len(), slots.len())));
        }
        for (slot, value) in slots.iter().zip(values) {
            if let Some(slot) = slot {
                self.set(*slot, value);
            }
        }
        Ok(())
    }

    pub fn call(&self, graph: &Graph, arguments: Vec<Value>) -> Result<Vec<Value>> {
        let mut frame = Frame::new(graph, &[], self.may_record);
        frame.keep(&graph.inputs, arguments)?;
        frame.run(&graph.nodes)?;
        frame.evaluate_all(&graph.outputs)
    }
}

impl Autocast {
    fn apply(self, values: Vec<Value>) -> Result<Vec<Value>> {
        let cast = |value| match value {
            Value::List(items) => self.apply(items).map(Value::List),
            Value::Tensor(handle) => {
                let tensor = handle.get()?;
                let is_kept = !tensor.is_floating_point()
                    || [self.dtype, DType::F64].contains(&tensor.dtype())
                    || tensor.dim() == 0
                    || !self.may_narrow && tensor.dtype() == DType::F32;
                Ok(if is_kept { handle.into() } else { tensor.to(self.dtype)?.into() })
            }
            other => Ok(other),
        };
        values.into_iter().map(cast).collect()
    }
}

pub(super) fn flattened(values: Vec<Value>) -> Vec<Value> {
    let mut flat = Vec::with_capacity(values.len());
    for value in values {
        match value {
            Value::List(items) => flat.extend(flattened(items)),
            other => flat.push(other),
        }
    }
    flat
}

pub(super) fn is_true(value: &Value) -> Result<bool> {
    match value {
        Value::Tensor(handle) => handle.get()?.is_nonzero(),
        other => Ok(number(other)?.to()),
    }
}

pub(super) fn number(value: &Value) -> Result<Scalar> {
    value.number().ok_or_else(|| corrupt("it has something else where a number belongs"))
}

/// A tensor as it is, and a number as a 0-dim tensor that holds it exactly.
pub(super) fn tensor(value: &Value) -> Result<Tensor> {
    match *value {
        Value::Tensor(ref handle) => handle.get(),
        Value::Float(number) => Tensor::from_vec([], vec![number]),
        _ => Tensor::full_with([], number(value)?, Device::Cpu),
    }
}

pub(super) fn corrupt(cause: &str) -> Error {
    Error::format("graph", format!("corrupt: {cause}"))
}
