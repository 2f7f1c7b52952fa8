//! Gives each intermediate buffer a place in one block of scratch memory on its device.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use foldspar_core::memory::{ALIGNMENT, Memory};
use foldspar_core::op::Op;
use foldspar_core::{Access, Storage};
use smallvec::SmallVec;

use super::graph::{Graph, Node};
use crate::threads::lock;
use crate::{Device, Result};

/// Memory that one buffer, or several in turn, occupy from one node to another.
struct Block {
    device: Device,
    bytes: usize,
    life: Range<usize>,
}

/// The offset in bytes of each buffer that `is_scratch`, and the size of the whole on each device.
pub(super) fn place(graph: &Graph<'_>, is_scratch: &[bool]) -> (Vec<Option<usize>>, Vec<(Device, usize)>) {
    let readers = graph.readers();
    let (mut blocks, mut homes) = (Vec::<Block>::new(), vec![None; graph.buffers.len()]);
    for (at, node) in graph.nodes.iter().enumerate() {
        for (position, output) in
            node.outputs.iter().enumerate().filter(|(_, output)| is_scratch[output.buffer])
        {
            let end = readers[output.buffer].last().map_or(at, |&last| last) + 1;
            let bytes = output.end().next_multiple_of(ALIGNMENT);
            let mut reusable = overwritable(node, position).filter_map(|buffer| homes[buffer]);
            let is_ending = |&home: &usize| blocks[home].life.end == at + 1 && end > at + 1;
            let home = homes[output.buffer].or_else(|| reusable.find(is_ending)).unwrap_or_else(|| {
                blocks.push(Block { device: output.device, bytes, life: at..end });
                blocks.len() - 1
            });
            blocks[home].life.end = end;
            blocks[home].bytes = blocks[home].bytes.max(bytes);
            homes[output.buffer] = Some(home);
        }
    }
    let (mut offsets, mut totals) = (vec![0; blocks.len()], Vec::<(Device, usize)>::new());
    for &Block { device, .. } in &blocks {
        if totals.iter().all(|&(packed, _)| packed != device) {
            totals.push((device, pack(&blocks, device, &mut offsets)));
        }
    }
    (homes.into_iter().map(|home| Some(offsets[home?])).collect(), totals)
}

/// The buffers that `node` can write its output `position` over, as it reads them.
fn overwritable(node: &Node, position: usize) -> impl Iterator<Item = usize> {
    let candidates = match node.op {
        // A shader's compiler takes its operands to be apart, and may store one result before it loads for another.
        Op::Map(_) if node.outputs.len() == 1 || node.outputs[0].device.is_cpu() => &node.inputs[..],
        Op::IndexUpdate { .. } | Op::Scatter { .. } | Op::Place { .. } => &node.inputs[..1],
        _ => &[],
    };
    let is_read_in_step = move |buffer: &usize| {
        let mut reads = node.inputs.iter().enumerate().filter(|(_, input)| input.buffer == *buffer);
        reads.all(|(at, input)| at < candidates.len() && input.is_same_view(&node.outputs[position]))
    };
    candidates.iter().map(|input| input.buffer).filter(is_read_in_step)
}

/// Gives the blocks on `device` their `offsets`, and returns the size of the whole. The largest come first, each at
/// the lowest offset that is free for all its life.
fn pack(blocks: &[Block], device: Device, offsets: &mut [usize]) -> usize {
    let mut order: Vec<usize> = (0..blocks.len()).filter(|&at| blocks[at].device == device).collect();
    order.sort_by_key(|&at| std::cmp::Reverse(blocks[at].bytes));
    let mut total = 0;
    // In rising order of offset.
    let mut placed: Vec<usize> = Vec::new();
    for at in order {
        let Block { bytes, ref life, .. } = blocks[at];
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
    total
}

/// The scratch memory of all of one function's plans: a block for each call that has run at the same time as
/// others, as large as the largest that it has served.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Storage>>);

impl Pool {
    /// Lends `work` a block for each of `needs`, on that device and of at least that many bytes, for it alone.
    pub fn lend<T>(
        &self,
        needs: &[(Device, usize)],
        work: impl FnOnce(&[Storage]) -> Result<T>,
    ) -> Result<T> {
        let blocks: SmallVec<[Storage; 1]> =
            needs.iter().map(|&need| self.take(need)).collect::<Result<_>>()?;
        let result = work(&blocks);
        lock(&self.0).extend(blocks);
        result
    }

    fn take(&self, (device, bytes): (Device, usize)) -> Result<Storage> {
        let mut idle = lock(&self.0);
        let last = idle.iter().rposition(|block| block.memory().device() == device).map(|at| idle.remove(at));
        drop(idle);
        let Some(block) = last.filter(|block| block.memory().size() >= bytes) else {
            return Ok(Storage::new(Memory::allocate(device, bytes)?, Access::Private));
        };
        // What the last call left there concerns nobody now.
        block.doubts().store(0, Ordering::Relaxed);
        Ok(block)
    }
}
