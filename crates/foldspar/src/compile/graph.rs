//! A traced function: primitives over numbered buffers. Views are not nodes; they are the layouts of operands.

use std::borrow::Cow;
use std::sync::Arc;

use foldspar_core::memory::Memory;
use foldspar_core::op::{Map, Op};
use foldspar_core::{Access, Layout, Storage, View};

use crate::ops::identity;
use crate::{DType, Device};

/// The memory behind some of a graph's values. Each is written by one node at most, and never changes after. The
/// last pass may give the parts of a `cat` a writer each.
#[derive(Clone)]
pub(super) enum Buffer {
    /// Memory that each call brings. When traced, its first element was at `offset`.
    Given { offset: usize, is_weight: bool },
    /// A tensor that the function captured, or computed from such alone.
    Constant(Arc<Storage>),
    /// The output of a node.
    Computed,
}

impl Buffer {
    /// The size of a constant that nothing else holds.
    pub fn own_bytes(&self) -> usize {
        match self {
            Buffer::Constant(storage) if Arc::strong_count(storage) == 1 => storage.memory().size(),
            _ => 0,
        }
    }
}

/// A view of a buffer.
#[derive(Clone, PartialEq)]
pub(super) struct Value {
    pub buffer: usize,
    pub layout: Layout,
    pub dtype: DType,
    pub device: Device,
}

impl Value {
    /// The size of the buffer, for a node's output.
    pub fn bytes(&self) -> usize {
        self.layout.shape.numel() * self.dtype.element_size()
    }

    /// The bytes from the start of the buffer to the end of this view.
    pub fn end(&self) -> usize {
        let reach = if self.bytes() == 0 { None } else { self.layout.reach() };
        reach.map_or(0, |(_, high)| (self.layout.offset + high as usize + 1) * self.dtype.element_size())
    }

    /// Whether two views of one buffer would name the same element at every index.
    pub fn is_same_view(&self, other: &Value) -> bool {
        let (left, right) = (&self.layout, &other.layout);
        let steps_alike = |axis: usize| left.shape[axis] == 1 || left.strides[axis] == right.strides[axis];
        (self.dtype, &left.shape, left.offset) == (other.dtype, &right.shape, right.offset)
            && (0..left.rank()).all(steps_alike)
    }

    /// This view of the output `old`, if its elements were at `new` and strides can express that.
    pub fn relocated(&self, old: &Value, new: &Value) -> Option<Value> {
        let layout = self.layout.relocated(&old.layout, &new.layout).filter(|_| self.dtype == old.dtype)?;
        Some(Value { layout, ..*new })
    }
}

#[derive(Clone)]
pub(super) struct Node {
    pub name: &'static str,
    pub op: Op,
    pub inputs: Vec<Value>,
    /// Each fills a buffer of its own.
    pub outputs: Vec<Value>,
}

impl Node {
    /// The layouts that the op's rule gives its outputs, for the inputs as they are now.
    pub fn rule_layouts(&self) -> Vec<Layout> {
        let nothing = Memory::allocate(Device::Cpu, 0).expect("no memory is needed");
        let storage = &Storage::new(nothing, Access::Placeholder);
        let views: Vec<_> = self
            .inputs
            .iter()
            .map(|input| View { storage, layout: &input.layout, dtype: input.dtype })
            .collect();
        let specs = self.op.outputs(self.name, &views).expect("rules do not refuse strides");
        specs.into_iter().map(|spec| spec.layout).collect()
    }
}

/// The op that copies elements of `dtype`.
pub(super) fn copy_op(dtype: DType) -> Op {
    Op::Map(Map { program: identity(), compute: dtype, output: dtype, scalars: Default::default() })
}

/// Nodes in an order in which they can run, and the buffers that must be there afterwards.
pub(super) struct Graph<'a> {
    pub buffers: Cow<'a, [Buffer]>,
    pub nodes: Vec<Node>,
    pub kept: Vec<usize>,
}

impl Graph<'_> {
    /// A buffer for a new node's output.
    pub fn add_buffer(&mut self) -> usize {
        self.buffers.to_mut().push(Buffer::Computed);
        self.buffers.len() - 1
    }

    /// Adds a node that has one output of f32, and gives that.
    pub fn add_node(&mut self, name: &'static str, op: Op, inputs: Vec<Value>) -> Value {
        let node = Node { name, op, inputs, outputs: Vec::new() };
        let output = Value {
            buffer: self.add_buffer(),
            layout: node.rule_layouts().swap_remove(0),
            dtype: DType::F32,
            device: node.inputs[0].device,
        };
        self.nodes.push(Node { outputs: vec![output.clone()], ..node });
        output
    }

    /// Removes the nodes that no kept buffer depends on.
    pub fn prune(&mut self) {
        let mut needed = vec![false; self.buffers.len()];
        self.kept.iter().for_each(|&buffer| needed[buffer] = true);
        self.nodes.reverse();
        self.nodes.retain(|node| {
            let is_needed = node.outputs.iter().any(|output| needed[output.buffer]);
            node.inputs.iter().for_each(|input| needed[input.buffer] |= is_needed);
            is_needed
        });
        self.nodes.reverse();
    }

    /// The buffers that the graph reads or keeps but does not compute, constants aside.
    pub fn free_buffers(&self) -> Vec<usize> {
        let mut free = vec![false; self.buffers.len()];
        let reads = self.nodes.iter().flat_map(|node| &node.inputs).map(|input| input.buffer);
        reads.chain(self.kept.iter().copied()).for_each(|buffer| free[buffer] = true);
        self.nodes.iter().flat_map(|node| &node.outputs).for_each(|output| free[output.buffer] = false);
        (0..free.len()).filter(|&at| free[at] && !matches!(self.buffers[at], Buffer::Constant(_))).collect()
    }

    /// For each buffer, the positions of the nodes that read it, in order. The caller reads the kept ones, last.
    pub fn readers(&self) -> Vec<Vec<usize>> {
        let mut readers = vec![Vec::new(); self.buffers.len()];
        for (at, node) in self.nodes.iter().enumerate() {
            node.inputs.iter().for_each(|input| readers[input.buffer].push(at));
        }
        self.kept.iter().for_each(|&buffer| readers[buffer].push(self.nodes.len()));
        readers.iter_mut().for_each(Vec::dedup);
        readers
    }

    /// For each buffer, whether it follows from weights and constants alone, and so seldom changes.
    pub fn steady_buffers(&self) -> Vec<bool> {
        let is_steady =
            |buffer: &Buffer| matches!(buffer, Buffer::Constant(_) | Buffer::Given { is_weight: true, .. });
        let mut steady: Vec<bool> = self.buffers.iter().map(is_steady).collect();
        for node in self.nodes.iter().filter(|node| !node.inputs.is_empty()) {
            let is_steady = node.inputs.iter().all(|input| steady[input.buffer]);
            node.outputs.iter().for_each(|output| steady[output.buffer] = is_steady);
        }
        steady
    }
}
