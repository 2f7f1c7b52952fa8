//! What a server must know of a model before it batches, overlaps or rehearses its calls.

use std::sync::Arc;

use super::Model;
use super::schema::{self, Argument, InputSpec, OutputSpec, SymInt};
use crate::{Result, Tensor, io};

/// The inputs that `model` was exported with, on the CPU, if its file has them.
pub fn stored_inputs(model: &Model) -> Option<Vec<Tensor>> {
    let state = io::load_bytes(model.sample_inputs.as_ref()?).ok()?;
    let tensors: Vec<Tensor> = state.iter().map(|entry| Some(entry.ok()?.1)).collect::<Option<_>>()?;
    accepts(model, &tensors.iter().collect::<Vec<_>>()).then_some(tensors)
}

/// Whether `inputs` have types and sizes that the export allows.
pub fn accepts(model: &Model, inputs: &[&Tensor]) -> bool {
    model.signature.accept(inputs).is_ok()
}

/// Runs `model` and undoes what that wrote to its buffers. Tells whether it wrote any. No other call may overlap.
pub fn rehearse(model: &Model, inputs: &[&Tensor]) -> Result<bool> {
    if let Some(device) = model.device().or(inputs.first().map(|input| input.device())) {
        model.weights.follow(device)?;
    }
    // While these are held, a write cannot be in place.
    let before: Vec<Tensor> = model.weights.cells.iter().map(|cell| cell.get()).collect();
    let (outputs, mut has_written) = (model.run(inputs), !model.mutations.is_empty());
    for (cell, old) in model.weights.cells.iter().zip(before) {
        if !Arc::ptr_eq(&cell.get().data.storage, &old.data.storage) {
            cell.set(old);
            has_written = true;
        }
    }
    // A GPU reports a failure when an output is read.
    outputs?.iter().try_for_each(|output| output.to_cpu().map(drop))?;
    Ok(has_written)
}

/// Whether the work of a call depends on the sizes of its inputs alone, and not on their values.
pub fn has_fixed_work(model: &Model) -> bool {
    let is_sized_by_value = model.signature.inputs.iter().any(|input| input.is_integer);
    !is_sized_by_value && !model.graph.nodes.iter().any(|node| node.is_dynamic)
}

/// Whether the sizes in the graph let the first dimension be a batch of independent rows: it varies, every input and
/// output has it first and only there, and no operator does away with it. A softmax along it still passes.
pub fn keeps_rows(model: &Model) -> bool {
    model.keeps_rows
}

pub(super) fn program_keeps_rows(program: &schema::GraphModule) -> bool {
    let schema::GraphModule { graph, signature } = program;
    let inputs = signature.input_specs.iter().zip(&graph.inputs);
    let inputs = inputs.filter(|(spec, _)| matches!(spec, InputSpec::UserInput(_))).map(|(_, input)| input);
    let outputs = signature.output_specs.iter().zip(&graph.outputs).filter(|(spec, output)| {
        matches!(spec, OutputSpec::UserOutput(_)) && !matches!(output, Argument::AsNone(_))
    });
    let sizes = |argument: &Argument| match argument {
        Argument::AsTensor(tensor) => graph.tensor_values.get(&tensor.name)?.sizes.split_first(),
        _ => None,
    };
    // Inputs whose sizes were left to the exporter can each have a symbol of their own.
    let symbol = |input| formula(sizes(input)?.0).filter(|text| text.starts_with("Symbol("));
    let Some(symbols) = inputs.clone().map(symbol).collect::<Option<Vec<_>>>() else { return false };
    let rows = Rows(symbols);
    let has_rows_first = |argument| {
        sizes(argument).is_some_and(|(first, rest)| {
            formula(first).is_some_and(|text| rows.0.contains(&text)) && !rows.are_among(rest)
        })
    };
    !rows.0.is_empty()
        && inputs.chain(outputs.map(|(_, output)| output)).all(has_rows_first)
        && !rows.are_pooled_in(graph)
}

fn formula(size: &SymInt) -> Option<&str> {
    match size {
        SymInt::AsExpr { expr_str, .. } => Some(expr_str),
        SymInt::AsInt(_) => None,
    }
}

/// The symbols that stand for the number of rows.
struct Rows<'a>(Vec<&'a str>);

impl Rows<'_> {
    fn are_among(&self, sizes: &[SymInt]) -> bool {
        sizes.iter().filter_map(formula).any(|text| self.0.iter().any(|symbol| text.contains(symbol)))
    }

    /// Whether an operator makes, from a tensor with rows, results that have none, as `x.max()` and `x[0]` do.
    fn are_pooled_in(&self, graph: &schema::Graph) -> bool {
        let has_rows = |tensor: &schema::Named| {
            graph.tensor_values.get(&tensor.name).is_some_and(|meta| self.are_among(&meta.sizes))
        };
        graph.nodes.iter().any(|node| {
            let mut arguments = node.inputs.iter().map(|input| &input.arg);
            let mut operands = arguments.clone().flat_map(|argument| argument.tensors());
            let mut results = node.outputs.iter().flat_map(Argument::tensors).peekable();
            let takes_only_a_type = [".new_", ".type_as."].iter().any(|name| node.target.contains(name));
            let pools = results.peek().is_some() && !results.any(has_rows) && operands.any(has_rows);
            pools && !takes_only_a_type
                || arguments
                    .any(|it| matches!(it, Argument::AsGraph(inner) if self.are_pooled_in(&inner.graph)))
        })
    }
}
