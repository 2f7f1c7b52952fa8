//! Chooses how intermediate buffers lie in memory.
//!
//! Convolutions are fastest with the channels last, so their results are moved there, and what is computed from those
//! follows. A buffer moves only if every view of it can be written for the new layout. A copy whose views can all be
//! written for its source is dropped.

use std::sync::Arc;

use foldspar_core::Layout;
use foldspar_core::op::{Conv, Op, Role};
use smallvec::SmallVec;

use crate::DType;
use crate::compile::graph::{Graph, Node, Value};

/// With fewer channels than this, the rows that the layout gives to later kernels are too short.
const FEWEST_CHANNELS: usize = 8;

struct Pass<'a, 'b> {
    graph: &'a mut Graph<'b>,
    readers: Vec<Vec<usize>>,
    /// For each node, the position of each input whose view has changed.
    moved: Vec<SmallVec<[usize; 2]>>,
}

pub(super) fn choose(graph: &mut Graph<'_>) {
    let (readers, steady, count) = (graph.readers(), graph.steady_buffers(), graph.nodes.len());
    let mut pass = Pass { graph, readers, moved: vec![SmallVec::new(); count] };
    let mut nodes = Vec::with_capacity(count);
    for at in 0..count {
        let mut node = pass.graph.nodes[at].clone();
        if steady[node.outputs[0].buffer] {
            nodes.push(node);
        } else if !pass.drop_copy(&node) {
            let copies = pass.arrange(&mut node, at);
            nodes.extend([node].into_iter().chain(copies));
        }
    }
    graph.nodes = nodes;
}

impl Pass<'_, '_> {
    /// Makes the readers of a copy read its source, unless the copy is there to close the gaps in their rows.
    fn drop_copy(&mut self, node: &Node) -> bool {
        let Some(source) = node.copied() else { return false };
        let copy = &node.outputs[0].layout;
        let innermost = copy.order().into_iter().rfind(|&axis| copy.shape[axis] > 1);
        innermost.is_some_and(|axis| source.layout.strides[axis] == 1)
            && self.relocate(&node.outputs[0], &source)
    }

    /// Gives `node` the layouts that suit its inputs, and returns any copies that must follow it.
    fn arrange(&mut self, node: &mut Node, at: usize) -> Vec<Node> {
        let shape = node.outputs[0].layout.shape.clone();
        match node.op {
            Op::Conv { ref mut conv, result } => {
                let output = &mut node.outputs[0];
                let is_worthwhile =
                    result != Role::Weight && output.dtype == DType::F32 && shape[1] >= FEWEST_CHANNELS;
                if is_worthwhile && self.lay_out(output, Layout::image(shape, true)) {
                    let mut channels_last = conv.channels_last;
                    channels_last[result as usize] = true;
                    *conv = Arc::new(Conv { channels_last, ..Conv::clone(conv) });
                }
            }
            _ if self.moved[at].is_empty() => {}
            Op::Map(_) | Op::Cat { .. } | Op::Place { .. } => {
                let is_map = matches!(node.op, Op::Map(_));
                let mut moved = self.moved[at].iter().map(|&input| &node.inputs[input].layout);
                if let Some(model) = moved.find(|layout| !is_map || layout.shape == shape) {
                    let layout = Layout::ordered(shape, model.order().into_iter());
                    node.outputs.iter_mut().for_each(|output| _ = self.lay_out(output, layout.clone()));
                }
            }
            _ => return self.follow_rule(node),
        }
        Vec::new()
    }

    /// For an op whose rule decides how its outputs lie. Readers that need the old layout get a copy.
    fn follow_rule(&mut self, node: &mut Node) -> Vec<Node> {
        let mut copies = Vec::new();
        for (layout, output) in node.rule_layouts().into_iter().zip(&mut node.outputs) {
            if !self.lay_out(output, layout.clone()) {
                let new = Value { buffer: self.graph.add_buffer(), layout, ..*output };
                copies.push(Node::copy(new.clone(), std::mem::replace(output, new)));
            }
        }
        copies
    }

    /// Changes the layout of `output`, if its readers can follow.
    fn lay_out(&mut self, output: &mut Value, layout: Layout) -> bool {
        let new = Value { layout, ..*output };
        let is_done = output.is_same_view(&new) || self.relocate(output, &new);
        if is_done {
            *output = new;
        }
        is_done
    }

    /// Makes every reader of the output `old` read `new`, if all of them can.
    fn relocate(&mut self, old: &Value, new: &Value) -> bool {
        let mut changes = Vec::new();
        for &reader in &self.readers[old.buffer] {
            let Some(node) = self.graph.nodes.get(reader) else { return false };
            for (at, input) in node.inputs.iter().enumerate().filter(|(_, input)| input.buffer == old.buffer)
            {
                match input.relocated(old, new) {
                    Some(value) => changes.push((reader, at, value)),
                    None => return false,
                }
            }
        }
        for (reader, at, value) in changes {
            self.graph.nodes[reader].inputs[at] = value;
            self.moved[reader].push(at);
        }
        true
    }
}
