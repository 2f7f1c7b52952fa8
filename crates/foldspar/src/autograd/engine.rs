//! The backward pass.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use smallvec::SmallVec;

use super::graph::{Edge, Input, Node, Rule};
use super::rules::{self, Backward};
use super::{Piece, Sum};
use crate::compile::trace;
use crate::dispatch::Alias;
use crate::{DType, Result, Shape, Tensor};

/// Sorts nodes so that each comes after all that it depends on, and tells them apart.
type Key = (u64, *const Node);

fn key(node: &Arc<Node>) -> Key {
    (node.order, Arc::as_ptr(node))
}

/// A node that gradients have reached, and their sum for each of its outputs.
type Reached = (Arc<Node>, SmallVec<[Option<Sum>; 1]>);

/// Which gradients a pass is for, if not those of all leaves.
struct Targets<'a> {
    edges: &'a [Edge],
    found: Vec<Option<Tensor>>,
    /// The nodes of `edges`, and all that lie between them and the root.
    between: HashSet<Key>,
}

pub(super) struct Pass<'a> {
    reached: BTreeMap<Key, Reached>,
    targets: Option<Targets<'a>>,
    retain: bool,
    /// The gradients of the outputs that retain theirs.
    retained: Vec<(Edge, Sum)>,
}

impl<'a> Pass<'a> {
    /// Adds the gradient of `root`, seeded with `seed`, to every leaf that it depends on.
    pub fn into_leaves(root: &Edge, seed: Tensor, retain: bool) -> Result<()> {
        let mut pass = Pass::new(None, retain);
        pass.run([(root, seed)])?;
        for (leaf, sums) in pass.reached.values_mut().filter(|(leaf, _)| leaf.is_watched()) {
            if let Some(sum) = &mut sums[0] {
                *sum = Sum::of(leaf.hooked(0, sum.total()?)?)?;
            }
        }
        let mut sums = std::mem::take(&mut pass.retained);
        sums.extend(pass.leaves().filter(|(leaf, _)| !leaf.is_frozen()));
        keep(sums)
    }

    fn new(targets: Option<Targets<'a>>, retain: bool) -> Pass<'a> {
        Pass { reached: BTreeMap::new(), targets, retain, retained: Vec::new() }
    }

    /// What is left after a run without targets.
    fn leaves(self) -> impl Iterator<Item = (Edge, Sum)> {
        self.reached
            .into_values()
            .filter_map(|(node, mut sums)| Some((Edge { node, output: 0 }, sums.pop()??)))
    }

    /// The gradient at each of `edges`, where there is one. No leaf changes.
    pub fn to_edges(
        root: &Edge,
        seed: Tensor,
        retain: bool,
        edges: &'a [Edge],
    ) -> Result<Vec<Option<Tensor>>> {
        let targets = Targets { edges, found: vec![None; edges.len()], between: between(root, edges) };
        let mut pass = Pass::new(Some(targets), retain);
        pass.run([(root, seed)])?;
        super::no_grad(|| keep(pass.retained))?;
        Ok(pass.targets.map(|targets| targets.found).unwrap_or_default())
    }

    /// Without targets, it stops when only leaves are left.
    fn run<'e>(&mut self, roots: impl IntoIterator<Item = (&'e Edge, Tensor)>) -> Result<()> {
        for (root, seed) in roots {
            self.send(root, &seed.shape().clone(), seed.dtype(), Piece::Dense(seed))?;
        }
        while let Some(last) =
            self.reached.last_entry().filter(|last| last.key().0 > 0 || self.targets.is_some())
        {
            let (node, mut sums) = last.remove();
            let grads = sums.drain(..).map(|sum| sum.map(|mut sum| sum.total()).transpose());
            let mut grads: SmallVec<[Option<Tensor>; 2]> = grads.collect::<Result<_>>()?;
            if node.is_watched() {
                self.watch(&node, &mut grads)?;
            }
            if let Some(Targets { edges, found, .. }) = &mut self.targets {
                for (edge, found) in
                    edges.iter().zip(found).filter(|(edge, _)| Arc::ptr_eq(&edge.node, &node))
                {
                    *found = grads.get(edge.output).cloned().flatten();
                }
            }
            self.step(&node, &grads)?;
        }
        Ok(())
    }

    /// Runs the hooks of `node`'s outputs on `grads`, and notes those to retain.
    fn watch(&mut self, node: &Arc<Node>, grads: &mut [Option<Tensor>]) -> Result<()> {
        for (output, grad) in grads.iter_mut().enumerate() {
            let Some(grad) = grad else { continue };
            *grad = node.hooked(output, grad.clone())?;
            if node.retains(output) && !trace::is_tracing() {
                // With its history, the gradient would keep alive the node that keeps it.
                self.retained.push((Edge { node: node.clone(), output }, Sum::of(grad.detach())?));
            }
        }
        Ok(())
    }

    fn step(&mut self, node: &Arc<Node>, grads: &[Option<Tensor>]) -> Result<()> {
        let leads_on =
            |edge: &Edge| self.targets.as_ref().is_none_or(|to| to.between.contains(&key(&edge.node)));
        let wanted: SmallVec<[bool; 8]> =
            node.inputs.iter().map(|input| input.edge.as_ref().is_some_and(leads_on)).collect();
        if !wanted.contains(&true) {
            return Ok(());
        }
        let saved = node.saved(self.retain).map_err(|error| error.context("backward"))?;
        if let Rule::Plan(plan) = &node.rule {
            let pieces = plan.run(saved.into_iter().map(|(_, data)| data), grads);
            return self.send_all(
                node,
                &wanted,
                pieces.map_err(|error| error.context("backward"))?.into_iter(),
            );
        }
        let pieces = rules::apply(&Backward { node, saved, grads, wanted: &wanted })
            .map_err(|error| error.within(node.name).context("backward"))?;
        self.send_all(
            node,
            &wanted,
            pieces.into_iter().enumerate().filter_map(|(at, piece)| Some((at, piece?))),
        )
    }

    fn send_all(
        &mut self,
        node: &Node,
        wanted: &[bool],
        pieces: impl Iterator<Item = (usize, Piece)>,
    ) -> Result<()> {
        for (at, piece) in pieces.filter(|&(at, _)| wanted[at]) {
            if let Input { edge: Some(edge), shape, dtype } = &node.inputs[at] {
                self.send(edge, shape, *dtype, piece)?;
            }
        }
        Ok(())
    }

    /// Whether anyone will look at the gradient of `node`'s outputs.
    fn is_observed(&self, node: &Arc<Node>) -> bool {
        let is_target = |to: &Targets<'_>| to.edges.iter().any(|to| Arc::ptr_eq(&to.node, node));
        node.is_watched() || self.targets.as_ref().is_some_and(is_target)
    }

    fn send(&mut self, mut edge: &Edge, shape: &Shape, dtype: DType, piece: Piece) -> Result<()> {
        while let Some(before) = edge.same_as().filter(|_| !self.is_observed(&edge.node)) {
            edge = before;
        }
        // A layer transposes its weight at each call. Products pass through that untaken, so that they meet at
        // the weight, and give a gradient in the weight's own layout.
        if let (Piece::Product { left, right }, Rule::Alias(Alias::Permute(order))) =
            (&piece, &edge.node.rule)
            && order[..] == [1, 0]
            && !self.is_observed(&edge.node)
            && let Some(before) = &edge.node.inputs[0].edge
        {
            let piece = Piece::Product { left: right.t()?, right: left.t()? };
            return self.send(before, &edge.node.inputs[0].shape, dtype, piece);
        }
        self.add(edge, shape, dtype, piece)
    }

    fn add(&mut self, edge: &Edge, shape: &Shape, dtype: DType, piece: Piece) -> Result<()> {
        let (_, sums) =
            self.reached.entry(key(&edge.node)).or_insert_with(|| (edge.node.clone(), SmallVec::new()));
        if sums.len() <= edge.output {
            sums.resize_with(edge.output + 1, || None);
        }
        sums[edge.output].get_or_insert_with(|| Sum::new(shape.clone(), dtype)).add(piece)
    }
}

/// Adds each sum to the gradient that its edge keeps. None is added until all memory has been taken, so a pass that
/// fails leaves every gradient as it was.
fn keep(mut sums: Vec<(Edge, Sum)>) -> Result<()> {
    for (edge, sum) in &mut sums {
        edge.with_kept(|kept| sum.prepare_for(kept.as_mut())).transpose()?;
    }
    for (edge, sum) in sums {
        edge.with_kept(|kept| sum.keep_in(kept)).transpose()?;
    }
    Ok(())
}

/// What would be added to each leaf that `roots` depend on. Neither the leaves nor the graph change.
pub(crate) fn leaf_pieces<'e>(roots: impl Iterator<Item = (&'e Edge, Tensor)>) -> Result<Vec<(Edge, Piece)>> {
    super::no_grad(|| {
        let (mut pass, mut pieces) = (Pass::new(None, true), Vec::new());
        pass.run(roots)?;
        for (leaf, sum) in pass.leaves() {
            pieces.extend(sum.into_pieces()?.into_iter().map(|piece| (leaf.clone(), piece)));
        }
        Ok(pieces)
    })
}

/// The nodes of `targets`, and those below `root` that depend on one of them.
fn between(root: &Edge, targets: &[Edge]) -> HashSet<Key> {
    fn parents(node: &Node) -> impl Iterator<Item = &Arc<Node>> {
        node.inputs.iter().filter_map(|input| Some(&input.edge.as_ref()?.node))
    }
    let earliest = targets.iter().map(|edge| edge.node.order).min().unwrap_or(0);
    let (mut below, mut unvisited) = (BTreeMap::new(), vec![&root.node]);
    while let Some(node) = unvisited.pop() {
        if node.order > earliest && below.insert(key(node), node).is_none() {
            unvisited.extend(parents(node));
        }
    }
    let mut between: HashSet<Key> = targets.iter().map(|edge| key(&edge.node)).collect();
    for (at, node) in below {
        if parents(node).any(|parent| between.contains(&key(parent))) {
            between.insert(at);
        }
    }
    between
}
