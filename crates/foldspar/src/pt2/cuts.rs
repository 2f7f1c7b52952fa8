//! Where a graph is cut into plans, and runs of nodes that no plan can hold.

use std::ops::Range;

use super::graph::{Graph, Operand, Slot};

/// The ranges of nodes, and whether each must run node by node. The first `cells` slots are weights.
pub(super) fn ranges(graph: &Graph, cells: usize) -> Vec<(Range<usize>, bool)> {
    let (may_cut, mut start) = (allowed_cuts(graph, cells), 0);
    let mut ranges: Vec<(Range<usize>, bool)> = Vec::new();
    for end in (1..=graph.nodes.len()).filter(|&end| may_cut[end]) {
        let is_dynamic = graph.nodes[start..end].iter().any(|node| node.is_dynamic);
        match ranges.last_mut() {
            Some((range, was_dynamic)) if *was_dynamic == is_dynamic => range.end = end,
            _ => ranges.push((start..end, is_dynamic)),
        }
        start = end;
    }
    ranges
}

/// Whether a cut may come before each node, and at the end. Aliases do not outlive a plan, so none may cross two
/// tensors that share memory which is still to be written.
fn allowed_cuts(graph: &Graph, cells: usize) -> Vec<bool> {
    let (count, families) = (graph.nodes.len(), families(graph));
    // A slot crosses the cuts from `born` to before `dead`.
    let (mut born, mut dead) = (vec![0; graph.slots], vec![0; graph.slots]);
    let mut written_before = vec![0; graph.slots];
    for (after, node) in (1..).zip(&graph.nodes) {
        node.reads().for_each(|slot| dead[slot] = after);
        node.results.iter().flatten().for_each(|&slot| born[slot] = after);
        if node.writes {
            node.aliased.iter().for_each(|&slot| written_before[families[slot]] = after);
        }
    }
    let outputs = graph.outputs.iter().flat_map(Operand::leaves).filter_map(Operand::slot);
    outputs.chain(0..cells).for_each(|slot| dead[slot] = count);
    // Slots are numbered in order of birth, so a slot meets a relative until the last of the earlier ones dies.
    let (mut relatives_dead, mut barred_before) = (vec![0; graph.slots], vec![0; count + 1]);
    for (slot, &family) in families.iter().enumerate() {
        let end = dead[slot].min(relatives_dead[family]).min(written_before[family]);
        barred_before[born[slot]] = end.max(barred_before[born[slot]]);
        relatives_dead[family] = dead[slot].max(relatives_dead[family]);
    }
    let mut end = 0;
    let is_free = |(cut, barred): (usize, usize)| {
        end = barred.max(end);
        cut >= end
    };
    barred_before.into_iter().enumerate().map(is_free).collect()
}

/// For each slot, the first of those that it may share memory with.
fn families(graph: &Graph) -> Vec<Slot> {
    fn first(links: &mut [Slot], mut slot: Slot) -> Slot {
        while links[slot] != slot {
            links[slot] = links[links[slot]];
            slot = links[slot];
        }
        slot
    }

    let mut links: Vec<Slot> = (0..graph.slots).collect();
    for node in &graph.nodes {
        let Some(&operand) = node.aliased.first() else { continue };
        for &other in node.aliased.iter().chain(node.results.iter().flatten()) {
            let (a, b) = (first(&mut links, operand), first(&mut links, other));
            links[a.max(b)] = a.min(b);
        }
    }
    (0..graph.slots).map(|slot| first(&mut links, slot)).collect()
}
