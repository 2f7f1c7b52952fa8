//! A graph with its names turned into slots and its operators found.

use std::collections::BTreeSet;

use super::arithmetic::Function;
use crate::DType;
use crate::aten::{Operator, Value};

/// The place of a tensor or a number while its graph runs.
pub(super) type Slot = usize;

pub(super) struct Graph {
    pub slots: usize,
    /// `None` for an input that the nodes hold as a constant.
    pub inputs: Vec<Option<Slot>>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Operand>,
}

pub(super) struct Node {
    /// That of its first result, for errors.
    pub name: String,
    pub action: Action,
    pub operands: Vec<(String, Operand)>,
    /// The results, with lists flattened. `None` drops one.
    pub results: Vec<Option<Slot>>,
    /// The slots that no later node reads.
    pub last_uses: Vec<Slot>,
    /// Whether it needs a tensor's values, or has sizes that depend on them. A plan cannot hold such a node.
    pub is_dynamic: bool,
    /// The operands that it may write to, or give back, or give views of.
    pub aliased: Vec<Slot>,
    /// Whether it may write to those.
    pub writes: bool,
}

pub(super) enum Action {
    Operator(Operator, Option<Autocast>),
    Arithmetic(Function),
    /// Runs a graph with gradients on or off, or else as they are.
    Region(Graph, Option<bool>),
    Cond([Graph; 2]),
    /// The condition, and the body.
    WhileLoop([Graph; 2]),
    /// Runs a graph on each row of some tensors.
    Sweep(Sweep, Graph),
    /// An operator that writes, made pure: it gets copies, and those are results.
    OnCopies(Operator),
    /// An operator that is missing, in a graph that is only described.
    Missing,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sweep {
    /// Each row on its own.
    Map,
    /// Each round hands some of its results to the next.
    Scan,
    /// Each row is combined with the result for the one before, as in `associative_scan`.
    Running,
}

impl Action {
    pub fn graphs(&self) -> &[Graph] {
        match self {
            Action::Region(graph, _) | Action::Sweep(_, graph) => std::slice::from_ref(graph),
            Action::Cond(graphs) | Action::WhileLoop(graphs) => graphs,
            _ => &[],
        }
    }
}

/// What `torch.autocast` does to an operator's floating-point operands. The file does not list those casts, but it
/// has the type of each result, and that is the type that autocast gave the operands.
#[derive(Clone, Copy)]
pub(super) struct Autocast {
    pub dtype: DType,
    /// False for normalisations, which keep float32 statistics beside a half-precision input.
    pub may_narrow: bool,
}

pub(super) enum Operand {
    Slot(Slot),
    Constant(Value),
    /// The device that the graph runs on, whichever one it was exported on.
    Device,
    List(Vec<Operand>),
}

impl Operand {
    /// The operands in this one that are not lists.
    pub fn leaves(&self) -> Vec<&Operand> {
        match self {
            Operand::List(items) => items.iter().flat_map(Operand::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    pub fn slot(&self) -> Option<Slot> {
        if let Operand::Slot(slot) = self { Some(*slot) } else { None }
    }
}

impl Graph {
    /// The slots that a run may write to, directly or through a view.
    pub fn written(&self) -> BTreeSet<Slot> {
        let mut written = BTreeSet::new();
        for node in self.nodes.iter().rev() {
            if node.writes || node.results.iter().flatten().any(|slot| written.contains(slot)) {
                written.extend(&node.aliased);
            }
        }
        written
    }
}

impl Node {
    pub fn reads(&self) -> impl Iterator<Item = Slot> {
        self.operands.iter().flat_map(|(_, operand)| operand.leaves()).filter_map(Operand::slot)
    }
}
