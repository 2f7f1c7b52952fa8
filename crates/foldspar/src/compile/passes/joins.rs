//! Lets the parts of a `cat` be written straight into its result, which then has several writers.

use foldspar_core::op::{Fused, Op};

use crate::compile::graph::{Graph, Node, Value};

pub(super) fn write_in_place(graph: &mut Graph<'_>, steady: &[bool]) {
    let (readers, count) = (graph.readers(), graph.nodes.len());
    let (mut nodes, mut writers) = (Vec::<Node>::new(), vec![None; graph.buffers.len()]);
    for (at, node) in std::mem::take(&mut graph.nodes).into_iter().enumerate() {
        let whole = &node.outputs[0];
        let is_scratch = !steady[whole.buffer] && readers[whole.buffer].last() != Some(&count);
        let (&Op::Cat { axis }, true) = (&node.op, is_scratch && whole.bytes() > 0) else {
            writers[whole.buffer] = Some(nodes.len());
            nodes.push(node);
            continue;
        };
        let (mut start, mut copies) = (0, Vec::new());
        for input in &node.inputs {
            let size = input.layout.shape[axis];
            let part = Value { layout: whole.layout.slice(axis, start, size, 1), ..*whole };
            start += size;
            let uses = node.inputs.iter().filter(|other| other.buffer == input.buffer).count();
            let writer = writers[input.buffer]
                .filter(|_| readers[input.buffer] == [at] && uses == 1 && !steady[input.buffer]);
            match writer
                .map(|writer: usize| &mut nodes[writer])
                .filter(|writer| can_write(writer, input, &part))
            {
                Some(writer) => writer.outputs[0] = part,
                None => copies.push(Node::copy(input.clone(), part)),
            }
        }
        if copies.len() == node.inputs.len() { nodes.push(node) } else { nodes.extend(copies) }
    }
    graph.nodes = nodes;
}

/// Whether `node`, whose output is read as `input`, can write `part` instead.
fn can_write(node: &Node, input: &Value, part: &Value) -> bool {
    let takes_gaps = match &node.op {
        Op::Fused(fused) => Fused::matrix(&fused.product, &part.layout).is_some(),
        Op::Map(_) => input.layout.order() == part.layout.order(),
        _ => false,
    };
    takes_gaps && matches!(&node.outputs[..], [output] if output.is_same_view(input))
}
