//! The record of operations that the backward pass walks.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use foldspar_core::Kind;
use foldspar_core::op::Op;
use smallvec::SmallVec;

use super::hooks::Watchers;
use super::{Function, Sum, is_grad_enabled, rules};
use crate::dispatch::Alias;
use crate::tensor::Data;
use crate::threads::lock;
use crate::{DType, Error, Result, Shape, Tensor, compile};

/// One output of a node.
#[derive(Clone)]
pub(crate) struct Edge {
    pub(super) node: Arc<Node>,
    pub(super) output: usize,
}

/// What a node does with the gradient that reaches it.
pub(crate) enum Rule {
    /// Keeps it, for `Tensor::grad`.
    Leaf(Box<Leaf>),
    Op(Op),
    Alias(Alias),
    Function(Box<dyn Function>),
    Plan(Arc<compile::Backward>),
}

/// The gradient that a leaf has collected. A frozen leaf keeps that, and collects no more.
#[derive(Default)]
pub(crate) struct Leaf {
    kept: Mutex<Option<Sum>>,
    is_frozen: AtomicBool,
}

/// What a node remembers of every input.
pub(super) struct Input {
    pub edge: Option<Edge>,
    pub shape: Shape,
    pub dtype: DType,
}

/// An input or an output of a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Slot {
    Input(u32),
    Output(u32),
}

/// The values that a rule reads. They have no history, or a node that keeps its output would own itself.
pub(super) type Saved = SmallVec<[(Slot, Arc<Data>); 2]>;

pub(super) struct Node {
    /// Greater than that of every node that this one depends on; 0 for a leaf.
    pub order: u64,
    pub name: &'static str,
    pub rule: Rule,
    pub inputs: SmallVec<[Input; 2]>,
    /// `None` once a backward pass has freed the values.
    saved: Mutex<Option<Saved>>,
    pub watchers: OnceLock<Arc<Mutex<Watchers>>>,
}

impl Edge {
    pub(super) fn leaf() -> Edge {
        Edge::first(0, "leaf", Rule::Leaf(Box::default()), SmallVec::new(), None)
    }

    /// The first output of a new node.
    #[inline]
    fn first(
        order: u64,
        name: &'static str,
        rule: Rule,
        inputs: SmallVec<[Input; 2]>,
        saved: Option<Saved>,
    ) -> Edge {
        let node = Node { order, name, rule, inputs, saved: Mutex::new(saved), watchers: OnceLock::new() };
        Edge { node: Arc::new(node), output: 0 }
    }

    /// Another output of the same node.
    pub(crate) fn sibling(&self, output: usize) -> Edge {
        Edge { node: self.node.clone(), output }
    }

    /// Equal for two edges exactly when a gradient sent to either ends up in the same place.
    pub(crate) fn identity(&self) -> (usize, usize) {
        (Arc::as_ptr(&self.node) as usize, self.output)
    }

    /// The edge that this is a view of, if that view changes nothing.
    pub(super) fn same_as(&self) -> Option<&Edge> {
        if let Rule::Alias(Alias::Same) = self.node.rule { self.node.inputs[0].edge.as_ref() } else { None }
    }

    /// The operation that made this output and its rule, unless this is a leaf. Many operations end in a view that
    /// changes nothing, which does not count.
    pub(crate) fn origin(&self) -> Option<(&'static str, &Rule)> {
        let steps = std::iter::successors(Some(self), |edge| edge.same_as());
        let made = steps.filter(|edge| !matches!(edge.node.rule, Rule::Leaf(_))).last()?;
        Some((made.node.name, &made.node.rule))
    }

    pub(crate) fn is_frozen(&self) -> bool {
        matches!(&self.node.rule, Rule::Leaf(leaf) if leaf.is_frozen.load(Ordering::Relaxed))
    }

    /// Freezes or thaws this edge, if it is a leaf.
    pub(crate) fn set_frozen(&self, is_frozen: bool) {
        if let Rule::Leaf(leaf) = &self.node.rule {
            leaf.is_frozen.store(is_frozen, Ordering::Relaxed);
        }
    }

    /// A new leaf that takes the place of this one. It keeps its hooks, and stays frozen if this is.
    pub(crate) fn renewed(&self) -> Edge {
        let leaf = Edge::leaf();
        leaf.set_frozen(self.is_frozen());
        if let (Rule::Leaf(_), Some(watchers)) = (&self.node.rule, self.node.watchers.get()) {
            leaf.node.watchers.get_or_init(|| watchers.clone());
        }
        leaf
    }

    /// Names the last step of a composite operation after the whole, unless that step is older than it.
    pub(crate) fn rename(&mut self, name: &'static str) {
        let mut next = Some(self);
        while let Some(node) = next.and_then(|edge| Arc::get_mut(&mut edge.node)) {
            node.name = name;
            next = if let Rule::Alias(Alias::Same) = node.rule { node.inputs[0].edge.as_mut() } else { None };
        }
    }

    /// Runs `work` on the gradient kept so far, if this is a leaf or retains its gradient.
    pub(crate) fn with_kept<T>(&self, work: impl FnOnce(&mut Option<Sum>) -> T) -> Option<T> {
        match &self.node.rule {
            Rule::Leaf(leaf) => Some(work(&mut lock(&leaf.kept))),
            _ => lock(self.node.watchers.get()?).retained.get_mut(&self.output).map(work),
        }
    }
}

impl Node {
    /// The saved values, which the node gives up unless told to `retain` them.
    pub fn saved(&self, retain: bool) -> Result<Saved> {
        let mut saved = lock(&self.saved);
        let keep = retain || saved.as_ref().is_some_and(|values| values.is_empty());
        if keep { saved.clone() } else { saved.take() }.ok_or_else(|| {
            let cure = "set `retain_graph` in the earlier pass, or compute the result again";
            Error::gradient(
                self.name,
                format!("an earlier backward pass freed the values saved for it; {cure}"),
            )
        })
    }

    fn take_edges(&mut self) -> impl Iterator<Item = Edge> {
        self.inputs.iter_mut().filter_map(|input| input.edge.take())
    }
}

// A loop, since dropping field by field would recurse as deep as the graph.
impl Drop for Node {
    fn drop(&mut self) {
        let mut edges: SmallVec<[Edge; 4]> = self.take_edges().collect();
        while let Some(edge) = edges.pop() {
            if let Some(mut node) = Arc::into_inner(edge.node) {
                edges.extend(node.take_edges());
            }
        }
    }
}

/// Whether an operation on `inputs` must be recorded.
#[inline]
pub(crate) fn is_recorded(inputs: &[&Tensor]) -> bool {
    inputs.iter().any(|input| input.requires_grad()) && is_grad_enabled()
}

/// Makes `outputs` remember that `rule` made them from `inputs`.
pub(crate) fn record(
    name: &'static str,
    rule: Rule,
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
) -> Result<()> {
    let described = describe(&rule, inputs.iter().copied());
    let Some(lowest) =
        described.iter().filter(|input| input.edge.is_some()).map(|input| Kind::of(input.dtype)).min()
    else {
        return Ok(());
    };
    // Comparisons, indices and casts to integers have no gradient in PyTorch either.
    let carries = |output: &Tensor| Kind::of(output.dtype()) >= lowest.clamp(Kind::Integer, Kind::Float);
    if !outputs.iter().any(carries) {
        return Ok(());
    }
    if lowest < Kind::Float
        && !(lowest == Kind::Integer && outputs[0].dtype().is_integer() && rules::is_exact(&rule))
    {
        let rule = "integers carry gradients through add, sub, mul, neg, sum, matmul and views only";
        let cure = "make the tensor a float before it requires a gradient, or `detach` it";
        return Err(Error::gradient(
            name,
            format!("an operand that is not a float requires a gradient; {rule}, so {cure}"),
        ));
    }
    let mut saved = Saved::new();
    for slot in rules::keeps(&rule, &described, outputs.len()) {
        let value = match slot {
            Slot::Input(at) => inputs[at as usize],
            Slot::Output(at) => &outputs[at as usize],
        };
        // An outsider could change exposed memory before the backward pass reads it.
        saved.push((slot, value.snapshot()?.data));
    }
    let first = connect(name, rule, described, saved);
    for (at, output) in outputs.iter_mut().enumerate().filter(|(_, output)| carries(output)) {
        output.edge = Some(first.sibling(at));
    }
    Ok(())
}

/// The first output of a node whose `rule` says for itself what it needs `saved`.
pub(crate) fn node(
    name: &'static str,
    rule: Rule,
    inputs: &[Tensor],
    saved: impl Iterator<Item = Arc<Data>>,
) -> Edge {
    let described = describe(&rule, inputs.iter());
    connect(name, rule, described, (0..).map(Slot::Output).zip(saved).collect())
}

fn describe<'a>(rule: &Rule, inputs: impl Iterator<Item = &'a Tensor>) -> SmallVec<[Input; 2]> {
    let input = |(at, input): (usize, &Tensor)| Input {
        edge: input.edge.clone().filter(|_| !rules::is_index(rule, at)),
        shape: input.shape().clone(),
        dtype: input.dtype(),
    };
    inputs.enumerate().map(input).collect()
}

fn connect(name: &'static str, rule: Rule, inputs: SmallVec<[Input; 2]>, saved: Saved) -> Edge {
    Edge::first(next_order(&inputs), name, rule, inputs, Some(saved))
}

/// A logical clock: it orders nodes across threads with no shared counter.
fn next_order(inputs: &[Input]) -> u64 {
    thread_local! {
        static CLOCK: Cell<u64> = const { Cell::new(0) };
    }
    let edges = inputs.iter().filter_map(|input| input.edge.as_ref());
    CLOCK.set(edges.fold(CLOCK.get(), |latest, edge| latest.max(edge.node.order)) + 1);
    CLOCK.get()
}
