//! Takes a large batch of images through a run of layers a few at a time, so that what passes between the layers
//! stays in the CPU's cache.

use std::sync::{Arc, LazyLock};
use std::thread;

use foldspar_core::op::{Conv, Op, Role};
use rustc_hash::FxHashMap;

use crate::compile::graph::{Graph, Node, Value};

/// The size that the largest buffer of a piece should have. It follows the cores, which must all find work, and not
/// the chosen number of threads, on which no result may depend.
static PIECE_BYTES: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).max(2) << 20);

/// Each piece repeats the nodes of the run.
const MOST_PIECES: usize = 32;

/// Steady nodes must come first.
pub(super) fn divide(graph: &mut Graph<'_>) {
    let (readers, steady, nodes) =
        (graph.readers(), graph.steady_buffers(), std::mem::take(&mut graph.nodes));
    let mut start = 0;
    while start < nodes.len() {
        let first = &nodes[start].outputs[0];
        let run = if steady[first.buffer] || !first.device.is_cpu() { &[] } else { run(&nodes[start..]) };
        let end = start + run.len().max(1);
        if run.len() > 1 {
            repeat(graph, run, |buffer| readers[buffer].last() >= Some(&end));
        } else {
            graph.nodes.push(nodes[start].clone());
        }
        start = end;
    }
}

fn batch(node: &Node) -> usize {
    node.outputs[0].layout.shape[0]
}

/// The size of the largest image that `node` reads or writes, with all its batch.
fn traffic(node: &Node) -> usize {
    node.outputs[0].bytes().max(node.inputs[0].bytes())
}

/// The first of `nodes` that can take the batch in pieces, up to the last that gains by it.
fn run(nodes: &[Node]) -> &[Node] {
    let is_heavy = |node: &Node| traffic(node) > 2 * *PIECE_BYTES;
    if !matches!(nodes[0].op, Op::Conv { .. }) || batch(&nodes[0]) < 2 || !is_heavy(&nodes[0]) {
        return &[];
    }
    let (count, mut written) = (batch(&nodes[0]), FxHashMap::<usize, &Value>::default());
    let divisible = nodes.iter().take_while(|node| {
        let stays_within_images = |(at, input): (usize, &Value)| {
            written.get(&input.buffer).is_none_or(|whole| {
                has_batch(node, at)
                    && input.layout.strides[0] == whole.layout.strides[0]
                    && images(input, 0, 1).end() <= whole.bytes() / count
            })
        };
        let fits = is_divisible(node, count) && node.inputs.iter().enumerate().all(stays_within_images);
        written.extend(node.outputs.iter().map(|output| (output.buffer, output)));
        fits
    });
    let nodes = &nodes[..divisible.count()];
    &nodes[..nodes.iter().rposition(is_heavy).map_or(0, |last| last + 1)]
}

/// Whether `node` treats each of `count` images by itself, and writes them one after another.
fn is_divisible(node: &Node, count: usize) -> bool {
    let is_stacked = |output: &Value| {
        let layout = &output.layout;
        layout.rank() > 2
            && layout.shape[0] == count
            && output.bytes() > 0
            && layout.strides[0] as usize == layout.shape.numel() / count
    };
    let follows_rule = || {
        let piece = piece(node, 0, 1);
        piece
            .rule_layouts()
            .into_iter()
            .zip(&piece.outputs)
            .all(|(layout, output)| output.is_same_view(&Value { layout, ..*output }))
    };
    !node.inputs.is_empty()
        && node.outputs.iter().all(is_stacked)
        && match node.op {
            // Each piece reads the weight again.
            Op::Conv { result, .. } => result != Role::Weight && node.inputs[1].bytes() <= *PIECE_BYTES / 2,
            Op::Map(_) => true,
            Op::Cat { axis } => axis > 0,
            Op::MaxPool { .. } => follows_rule(),
            Op::Resample { axis, .. } => axis > 0 && follows_rule(),
            Op::Reduce { axes, .. } => !axes.contains(0) && follows_rule(),
            _ => false,
        }
}

/// Whether input `at` of a divisible node has a part for each image.
fn has_batch(node: &Node, at: usize) -> bool {
    let (input, output) = (&node.inputs[at].layout, &node.outputs[0].layout);
    (at == 0 || !matches!(node.op, Op::Conv { .. }))
        && input.rank() == output.rank()
        && input.shape[0] == output.shape[0]
}

fn images(value: &Value, start: usize, count: usize) -> Value {
    Value { layout: value.layout.slice(0, start, count, 1), ..*value }
}

/// `node` for `count` images from `start`, in the same buffers.
fn piece(node: &Node, start: usize, count: usize) -> Node {
    let mut piece = node.clone();
    for at in (0..node.inputs.len()).filter(|&at| has_batch(node, at)) {
        piece.inputs[at] = images(&node.inputs[at], start, count);
    }
    piece.outputs.iter_mut().for_each(|output| *output = images(output, start, count));
    if let Op::Conv { conv, .. } = &mut piece.op {
        *conv = Arc::new(Conv { batch: count, ..Conv::clone(conv) });
    }
    piece
}

/// Adds `run` once for each piece, with buffers of its own, and then joins the results that are `needed` later.
fn repeat(graph: &mut Graph<'_>, run: &[Node], is_needed: impl Fn(usize) -> bool) {
    let (total, largest) = (batch(&run[0]), run.iter().map(traffic).max().unwrap_or(0));
    let step = total.div_ceil(largest.div_ceil(*PIECE_BYTES).min(MOST_PIECES));
    let mut parts = FxHashMap::<usize, Vec<Value>>::default();
    for start in (0..total).step_by(step) {
        for node in run {
            let mut piece = piece(node, start, step.min(total - start));
            for (input, whole) in piece.inputs.iter_mut().zip(&node.inputs) {
                if let Some(part) = parts.get(&input.buffer).and_then(|parts| parts.last()) {
                    (input.buffer, input.layout.offset) = (part.buffer, whole.layout.offset);
                }
            }
            for output in &mut piece.outputs {
                let whole = std::mem::replace(&mut output.buffer, graph.add_buffer());
                output.layout.offset = 0;
                parts.entry(whole).or_default().push(output.clone());
            }
            graph.nodes.push(piece);
        }
    }
    for whole in run.iter().flat_map(|node| &node.outputs).filter(|whole| is_needed(whole.buffer)) {
        let inputs = parts.remove(&whole.buffer).unwrap_or_default();
        graph.nodes.push(Node { name: "cat", op: Op::Cat { axis: 0 }, inputs, outputs: vec![whole.clone()] });
    }
}
