//! A graph with its names turned into slots and its operators found, and how one is built.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::arithmetic::Function;
use super::schema::{self, Argument, Named, STRIDED};
use crate::aten::{self, Operator, Value};
use crate::io::{concerning, malformed, quoted};
use crate::{Complex64, DType, Device, MemoryFormat, Result, TensorLayout};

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
    /// Whether it writes to an operand.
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
    /// An operator that is missing, in a graph that is only described.
    Missing,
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

impl Node {
    pub fn reads(&self) -> impl Iterator<Item = Slot> {
        self.operands.iter().flat_map(|(_, operand)| operand.leaves()).filter_map(Operand::slot)
    }
}

/// The operators of a program and of the graphs inside it.
#[derive(Default)]
pub(super) struct Census {
    pub counts: BTreeMap<String, usize>,
    pub missing: BTreeSet<String>,
}

impl Graph {
    /// Builds the graph of a program. `cells` gives the slot of each input that is a weight; those are the first.
    pub fn main(source: &schema::Graph, cells: &[Option<Slot>], census: &mut Census) -> Result<Graph> {
        let slots = cells.iter().flatten().max().map_or(0, |last| last + 1);
        Builder { source, census, names: HashMap::new(), slots, is_autocast: false }.build(cells)
    }
}

struct Builder<'a> {
    source: &'a schema::Graph,
    census: &'a mut Census,
    names: HashMap<&'a str, Slot>,
    slots: usize,
    is_autocast: bool,
}

/// Gives the slot of a name.
type Resolve<'r, 'a> = dyn FnMut(&'a str) -> Result<Slot> + 'r;

impl<'a> Builder<'a> {
    fn build(mut self, cells: &[Option<Slot>]) -> Result<Graph> {
        let (source, first_plain) = (self.source, self.slots);
        let mut inputs = Vec::new();
        for (at, input) in source.inputs.iter().enumerate() {
            inputs.push(self.define(input, cells.get(at).copied().flatten())?.slot());
        }
        let mut nodes = Vec::new();
        for (at, node) in source.nodes.iter().enumerate() {
            let in_node = |error| concerning(format!("node {at}, {}", quoted(&node.target)), error);
            nodes.push(self.node(node).map_err(in_node)?);
        }
        let outputs: Vec<Operand> =
            source.outputs.iter().map(|output| self.read(output)).collect::<Result<_>>()?;
        let mut is_needed: Vec<bool> = (0..self.slots).map(|slot| slot < first_plain).collect();
        outputs
            .iter()
            .flat_map(Operand::leaves)
            .filter_map(Operand::slot)
            .for_each(|slot| is_needed[slot] = true);
        for node in nodes.iter_mut().rev() {
            let used = node.reads().chain(node.results.iter().flatten().copied());
            node.last_uses = used.filter(|&slot| !std::mem::replace(&mut is_needed[slot], true)).collect();
        }
        Ok(Graph { slots: self.slots, inputs, nodes, outputs })
    }

    fn read(&self, argument: &'a Argument) -> Result<Operand> {
        operand(argument, &mut |name| {
            let slot = self.names.get(name).copied();
            slot.ok_or_else(|| malformed!("corrupt: {} is used before it is defined", quoted(name)))
        })
    }

    /// Gives each name in `argument` a new slot, or `cell`.
    fn define(&mut self, argument: &'a Argument, cell: Option<Slot>) -> Result<Operand> {
        operand(argument, &mut |name| {
            let slot = cell.unwrap_or(self.slots);
            self.slots = self.slots.max(slot + 1);
            self.names.insert(name, slot);
            Ok(slot)
        })
    }

    fn node(&mut self, node: &'a schema::Node) -> Result<Node> {
        let target = node.target.strip_prefix("torch.ops.").unwrap_or(&node.target);
        *self.census.counts.entry(target.to_owned()).or_default() += 1;
        let (action, skipped) = self.action(target, node)?;
        if matches!(action, Action::Missing) {
            self.census.missing.insert(target.to_owned());
        }
        let operands =
            node.inputs.iter().skip(skipped).filter(|input| !matches!(input.arg, Argument::AsGraph(_)));
        let operands =
            operands.map(|input| Ok((input.name.clone(), self.read(&input.arg)?))).collect::<Result<_>>()?;
        let mut results = Vec::new();
        for output in &node.outputs {
            results.extend(self.define(output, None)?.leaves().into_iter().map(Operand::slot));
        }
        let inner = match &action {
            Action::Region(graph, _) => std::slice::from_ref(graph),
            Action::Cond(graphs) | Action::WhileLoop(graphs) => graphs,
            _ => &[],
        };
        let inner = || inner.iter().flat_map(|graph| &graph.nodes);
        let reads_values = match &action {
            Action::Operator(operator, _) => operator.reads_values(),
            Action::Cond(_) => {
                node.inputs.first().is_some_and(|input| matches!(input.arg, Argument::AsTensor(_)))
            }
            Action::WhileLoop(_) => true,
            _ => false,
        };
        let is_dynamic = reads_values || self.has_unknown_size(node) || inner().any(|node| node.is_dynamic);
        let writes =
            matches!(action, Action::Operator(..)) && writes(target, node) || inner().any(|node| node.writes);
        let name = tensors(&node.outputs).next().map_or(target, |tensor| &tensor.name).to_owned();
        Ok(Node { name, action, operands, results, last_uses: Vec::new(), is_dynamic, writes })
    }

    /// What `node` does, and how many of its leading inputs are settings, not operands.
    fn action(&mut self, target: &str, node: &'a schema::Node) -> Result<(Action, usize)> {
        use Argument::{AsBool, AsGraph};
        let arguments: Vec<&'a Argument> = node.inputs.iter().map(|input| &input.arg).collect();
        let is_autocast = self.is_autocast;
        let mut graph = |inner: &'a schema::Subgraph, is_autocast| {
            let (source, names) = (&inner.graph, HashMap::new());
            Builder { source, census: self.census, names, slots: 0, is_autocast }.build(&[])
        };
        Ok(match (target.strip_prefix("higher_order."), &arguments[..]) {
            (Some("wrap_with_set_grad_enabled"), [AsBool(is_on), AsGraph(inner), ..]) => {
                (Action::Region(graph(inner, is_autocast)?, Some(*is_on)), 2)
            }
            // A region that turns autocast off may do so for another device only, and casts to the recorded types
            // are harmless there.
            (Some("wrap_with_autocast"), [_, _, AsBool(is_on), _, AsGraph(inner), ..]) => {
                (Action::Region(graph(inner, *is_on || is_autocast)?, None), 5)
            }
            (Some("cond"), [_, AsGraph(yes), AsGraph(no), ..]) => {
                (Action::Cond([graph(yes, is_autocast)?, graph(no, is_autocast)?]), 0)
            }
            (Some("while_loop"), [AsGraph(condition), AsGraph(body), _, _]) => {
                (Action::WhileLoop([graph(condition, is_autocast)?, graph(body, is_autocast)?]), 2)
            }
            (Some(_), _) => {
                // Its graphs may hold more operators that are missing.
                for argument in &arguments {
                    if let AsGraph(inner) = argument {
                        graph(inner, is_autocast)?;
                    }
                }
                (Action::Missing, 0)
            }
            (None, _) => match (aten::lookup(target), Function::named(target)) {
                (Some(operator), _) => (Action::Operator(operator, self.autocast(target, node)), 0),
                (None, Some(function)) => (Action::Arithmetic(function), 0),
                (None, None) => (Action::Missing, 0),
            },
        })
    }

    fn autocast(&self, target: &str, node: &schema::Node) -> Option<Autocast> {
        let converts = node.inputs.iter().any(|input| input.name == "dtype");
        if !self.is_autocast || converts || writes(target, node) {
            return None;
        }
        let dtype =
            self.source.tensor_values.get(&tensors(&node.outputs).next()?.name)?.dtype.dtype().ok()?;
        dtype.is_floating_point().then(|| Autocast { dtype, may_narrow: !target.contains("norm") })
    }

    /// Whether a size of a result was not known at export. Each call would need a new plan.
    fn has_unknown_size(&self, node: &schema::Node) -> bool {
        let metas = tensors(&node.outputs).filter_map(|tensor| self.source.tensor_values.get(&tensor.name));
        metas.flat_map(|meta| &meta.sizes).any(|size| size.hint().is_none())
    }
}

fn tensors(arguments: &[Argument]) -> impl Iterator<Item = &Named> {
    arguments.iter().flat_map(|argument| match argument {
        Argument::AsTensor(tensor) => std::slice::from_ref(tensor),
        Argument::AsTensors(tensors) => tensors,
        _ => &[],
    })
}

/// Whether an operator writes to an operand, which PyTorch's names tell: `add_`, `__iand__`, `add.out`.
fn writes(target: &str, node: &schema::Node) -> bool {
    let op = target.split('.').nth(1).unwrap_or_default();
    let is_in_place = if op.starts_with("__") { op.starts_with("__i") } else { op.ends_with('_') };
    is_in_place || node.inputs.iter().any(|input| input.name == "out")
}

fn operand<'a>(argument: &'a Argument, slot: &mut Resolve<'_, 'a>) -> Result<Operand> {
    use Argument::*;

    fn list<'t, T>(items: &'t [T], each: impl FnMut(&'t T) -> Result<Operand>) -> Result<Operand> {
        items.iter().map(each).collect::<Result<_>>().map(Operand::List)
    }

    let constant = |value| Ok(Operand::Constant(value));
    let ints = |items: &Vec<i64>| list(items, |&item| constant(Value::Int(item)));
    let floats = |items: &Vec<schema::Float>| list(items, |item| constant(Value::Float(item.0)));
    let mut named = |items: &'a Vec<Named>| list(items, |item| slot(&item.name).map(Operand::Slot));
    match argument {
        AsName(name) | AsTensor(Named { name }) => slot(name).map(Operand::Slot),
        AsTensors(items) => named(items),
        AsNestedTensors(lists) => list(lists, named),
        AsSymInt(inner) | AsSymFloat(inner) | AsSymBool(inner) | AsOptionalTensor(inner) => {
            operand(inner, slot)
        }
        AsOptionalTensors(items) => list(items, |item| operand(item, slot)),
        AsInt(value) => constant(Value::Int(*value)),
        AsInts(items) => ints(items),
        AsIntLists(lists) => list(lists, ints),
        AsFloat(value) => constant(Value::Float(value.0)),
        AsFloats(items) => floats(items),
        AsFloatLists(lists) => list(lists, floats),
        AsBool(value) => constant(Value::Bool(*value)),
        AsBools(items) => list(items, |&item| constant(Value::Bool(item))),
        AsComplex { real, imag } => constant(Value::Complex(Complex64::new(real.0, imag.0))),
        AsString(text) => constant(Value::Str(text.clone())),
        AsStrings(items) => list(items, |item| constant(Value::Str(item.clone()))),
        AsScalarType(code) => constant(Value::DType(code.dtype()?)),
        AsMemoryFormat(1) => constant(Value::MemoryFormat(MemoryFormat::Contiguous)),
        AsMemoryFormat(2) => constant(Value::MemoryFormat(MemoryFormat::ChannelsLast)),
        AsMemoryFormat(3) => constant(Value::MemoryFormat(MemoryFormat::ChannelsLast3d)),
        AsLayout(STRIDED) => constant(Value::Layout(TensorLayout::Strided)),
        AsLayout(_) => Err(malformed!("it uses a sparse layout, which foldspar lacks")),
        // A program that was exported on a GPU runs here all the same.
        AsDevice(_) => constant(Value::Device(Device::Cpu)),
        // Only operators that are missing take objects and graphs.
        AsNone(_) | AsMemoryFormat(_) | AsCustomObj(_) | AsGraph(_) => constant(Value::None),
    }
}
