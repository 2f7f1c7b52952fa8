//! Builds a [`Graph`] from its JSON.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::arithmetic::Function;
use super::graph::{Action, Autocast, Graph, Node, Operand, Slot, Sweep};
use super::schema::{self, Argument, Named, NamedArgument, STRIDED};
use crate::aten::{self, Value};
use crate::io::{concerning, malformed, quoted};
use crate::{Complex64, MemoryFormat, Result, TensorLayout};

const WITH_EFFECTS: &str = "higher_order.with_effects";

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
        let (action, skipped) = self.action(node)?;
        let target = wrapped(node).unwrap_or(short(&node.target));
        *self.census.counts.entry(target.to_owned()).or_default() += 1;
        if matches!(action, Action::Missing) {
            // If what a wrapper holds is there, it is the wrapper that is not understood.
            let lacking = if aten::lookup(target).is_some() { short(&node.target) } else { target };
            self.census.missing.insert(lacking.to_owned());
        }
        let operands = self.operands(&action, node.inputs.get(skipped..).unwrap_or_default())?;
        let mut results = Vec::new();
        for output in &node.outputs {
            results.extend(self.define(output, None)?.leaves().into_iter().map(Operand::slot));
        }
        if short(&node.target) == WITH_EFFECTS && !results.is_empty() {
            // The token only orders effects, and nodes run in order.
            results.remove(0);
        }
        let inner = || action.graphs().iter().flat_map(|graph| &graph.nodes);
        let is_dynamic = self.reads_values(&action, node)
            || self.has_unknown_size(node)
            || inner().any(|node| node.is_dynamic);
        let writes = match &action {
            Action::Operator(operator, _) => operator.is_registered() || writes(target, node),
            _ => inner().any(|node| node.writes),
        };
        let aliased = aliased(&action, target, writes, &operands);
        let name = tensors(&node.outputs).next().map_or(target, |tensor| &tensor.name).to_owned();
        Ok(Node { name, action, operands, results, last_uses: Vec::new(), is_dynamic, aliased, writes })
    }

    fn operands(&self, action: &Action, inputs: &'a [NamedArgument]) -> Result<Vec<(String, Operand)>> {
        let operand = |(position, input): (usize, &'a NamedArgument)| {
            let name = match action {
                Action::Operator(operator, _) if input.name.is_empty() => operator.parameter(position),
                _ => None,
            };
            Ok((name.unwrap_or(&input.name).to_owned(), self.read(&input.arg)?))
        };
        inputs
            .iter()
            .filter(|input| !matches!(input.arg, Argument::AsGraph(_)))
            .enumerate()
            .map(operand)
            .collect()
    }

    fn reads_values(&self, action: &Action, node: &schema::Node) -> bool {
        match action {
            Action::Operator(operator, _) | Action::OnCopies(operator) => operator.reads_values(),
            Action::Cond(_) => {
                node.inputs.first().is_some_and(|input| matches!(input.arg, Argument::AsTensor(_)))
            }
            Action::WhileLoop(_) => true,
            _ => false,
        }
    }

    /// What `node` does, and how many of its leading inputs are settings, not operands.
    fn action(&mut self, node: &'a schema::Node) -> Result<(Action, usize)> {
        use Argument::{AsBool, AsGraph};
        let target = short(&node.target);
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
            (Some("map_impl"), [AsGraph(body), _, _]) => {
                (Action::Sweep(Sweep::Map, graph(body, is_autocast)?), 1)
            }
            (Some("scan"), [AsGraph(body), _, _, _]) => {
                (Action::Sweep(Sweep::Scan, graph(body, is_autocast)?), 1)
            }
            (Some("associative_scan"), [AsGraph(body), _, _]) => {
                (Action::Sweep(Sweep::Running, graph(body, is_autocast)?), 1)
            }
            (Some("auto_functionalized_v2"), _) => {
                (wrapped(node).and_then(aten::lookup).map_or(Action::Missing, Action::OnCopies), 1)
            }
            // It passes arguments by position, and only the table knows their names.
            (Some("with_effects"), _) => match wrapped(node).and_then(aten::lookup) {
                Some(operator) if !operator.is_registered() => (Action::Operator(operator, None), 2),
                _ => (Action::Missing, 2),
            },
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

    /// Whether a size of an operand or a result was not known at export. Each call would need a new plan.
    fn has_unknown_size(&self, node: &schema::Node) -> bool {
        let operands = node.inputs.iter().flat_map(|input| input.arg.tensors());
        let metas = tensors(&node.outputs)
            .chain(operands)
            .filter_map(|tensor| self.source.tensor_values.get(&tensor.name));
        metas.flat_map(|meta| &meta.sizes).any(|size| size.hint().is_none())
    }
}

fn short(target: &str) -> &str {
    target.strip_prefix("torch.ops.").unwrap_or(target)
}

/// The operator that decomposition has put inside `node`, because it writes or has other effects.
fn wrapped(node: &schema::Node) -> Option<&str> {
    let position = ["higher_order.auto_functionalized_v2", WITH_EFFECTS]
        .iter()
        .position(|name| *name == short(&node.target))?;
    match &node.inputs.get(position)?.arg {
        Argument::AsString(operator) => Some(short(operator)),
        _ => None,
    }
}

/// See [`Node::aliased`].
fn aliased(action: &Action, target: &str, writes: bool, operands: &[(String, Operand)]) -> Vec<Slot> {
    let is_aliased = |at: usize, name: &str| match action {
        Action::Arithmetic(_) | Action::OnCopies(_) => false,
        Action::Operator(operator, _) if !operator.is_registered() => {
            // Dropout that drops nothing gives its input.
            let is_view = operator.is_view() || target == "aten.view.dtype" || target.contains("dropout");
            at == 0 && (writes || is_view) || name == "out"
        }
        _ => true,
    };
    let chosen = operands.iter().enumerate().filter(|(at, (name, _))| is_aliased(*at, name));
    chosen.flat_map(|(_, (_, operand))| operand.leaves()).filter_map(Operand::slot).collect()
}

fn tensors(arguments: &[Argument]) -> impl Iterator<Item = &Named> {
    arguments.iter().flat_map(Argument::tensors)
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
        AsDevice(_) => Ok(Operand::Device),
        // Only operators that are missing take objects and graphs.
        AsNone(_) | AsMemoryFormat(_) | AsCustomObj(_) | AsGraph(_) => constant(Value::None),
    }
}
