//! Gives each intermediate buffer a place in one block of scratch memory.

use std::ops::Range;
use std::sync::Mutex;

use foldspar_core::memory::{ALIGNMENT, Memory};
use foldspar_core::op::Op;
use foldspar_core::{Access, Storage};

use super::graph::{Graph, Node};
use crate::autograd::lock;
use crate::{Device, Result};

/// Memory that one buffer, or several in turn, occupy from one node to another.
struct Block {
    bytes: usize,
    life: Range<usize>,
}

/// The offset in bytes of each buffer that `is_scratch`, and the size of the whole.
pub(super) fn place(graph: &Graph<'_>, is_scratch: impl Fn(usize) -> bool) -> (Vec<Option<usize>>, usize) {
    let readers = graph.readers();
    let (mut blocks, mut homes) = (Vec::<Block>::new(), vec![None; graph.buffers.len()]);
    for (at, node) in graph.nodes.iter().enumerate() {
        for (position, output) in
            node.outputs.iter().enumerate().filter(|(_, output)| is_scratch(output.buffer))
        {
            let end = readers[output.buffer].last().map_or(at, |&last| last) + 1;
            let bytes = output.end().next_multiple_of(ALIGNMENT);
            let mut reusable = overwritable(node, position).filter_map(|buffer| homes[buffer]);
            let is_ending = |&home: &usize| blocks[home].life.end == at + 1 && end > at + 1;
            let home = homes[output.buffer].or_else(|| reusable.find(is_ending)).unwrap_or_else(|| {
                blocks.push(Block { bytes, life: at..end });
                blocks.len() - 1
            });
            blocks[home].life.end = end;
            blocks[home].bytes = blocks[home].bytes.max(bytes);
            homes[output.buffer] = Some(home);
        }
    }
    let (offsets, total) = pack(&blocks);
    (homes.into_iter().map(|home| Some(offsets[home?])).collect(), total)
}

/// The buffers that `node` can write its output `position` over, as it reads them.
fn overwritable(node: &Node, position: usize) -> impl Iterator<Item = usize> {
    let candidates = match node.op {
        Op::Map(_) => &node.inputs[..],
        Op::IndexUpdate { .. } | Op::Scatter { .. } | Op::Place { .. } => &node.inputs[..1],
        _ => &[],
    };
    let is_read_in_step = move |buffer: &usize| {
        let mut reads = node.inputs.iter().enumerate().filter(|(_, input)| input.buffer == *buffer);
        reads.all(|(at, input)| at < candidates.len() && input.is_same_view(&node.outputs[position]))
    };
    candidates.iter().map(|input| input.buffer).filter(is_read_in_step)
}

/// Largest first, each at the lowest offset that is free for all its life.
fn pack(blocks: &[Block]) -> (Vec<usize>, usize) {
    let mut order: Vec<usize> = (0..blocks.len()).collect();
    order.sort_by_key(|&at| std::cmp::Reverse(blocks[at].bytes));
    let (mut offsets, mut total) = (vec![0usize; blocks.len()], 0);
    // In rising order of offset.
    let mut placed: Vec<usize> = Vec::new();
    for at in order {
        let Block { bytes, ref life } = blocks[at];
        let mut offset = 0usize;
        for &other in placed
            .iter()
            .filter(|&&other| blocks[other].life.start < life.end && life.start < blocks[other].life.end)
        {
            if offset.saturating_add(bytes) <= offsets[other] {
                break;
            }
            offset = offset.max(offsets[other].saturating_add(blocks[other].bytes));
        }
        offsets[at] = offset;
        total = offset.saturating_add(bytes).max(total);
        placed.insert(placed.partition_point(|&other| offsets[other] <= offset), at);
    }
    (offsets, total)
}

/// The scratch memory of all of one function's plans: a block for each call that has run at the same time as
/// others, as large as the largest that it has served.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Storage>>);

impl Pool {
    /// Lends `work` at least `bytes`, for it alone.
    pub fn lend<T>(&self, bytes: usize, work: impl FnOnce(&Storage) -> Result<T>) -> Result<T> {
        let idle = lock(&self.0).pop().filter(|block| block.memory().size() >= bytes);
        let block = match idle {
            Some(block) => block,
            None => Storage::new(Memory::allocate(Device::Cpu, bytes)?, Access::Private),
        };
        let result = work(&block);
        lock(&self.0).push(block);
        result
    }
}
