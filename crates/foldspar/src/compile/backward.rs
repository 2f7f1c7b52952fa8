//! The gradient of a compiled function: traced with it, and run as one node of the caller's graph.

use std::sync::Arc;

use super::graph::{Buffer, Graph, Node, Value};
use super::plan::{Bindings, Plan};
use super::scratch::Pool;
use super::trace;
use crate::autograd::{self, Piece, Rule, is_grad_enabled};
use crate::tensor::Data;
use crate::{Error, Result, Tensor, rng_state};

/// A contribution to the gradient of what was given at some position, made of a graph's values.
struct Contribution {
    given: usize,
    form: fn(Tensor, Tensor) -> Piece,
    parts: [Value; 2],
}

/// What tracing the backward pass adds to a trace.
pub(super) struct Recorded {
    /// The number of nodes of the forward pass.
    first_node: usize,
    /// For each output that requires a gradient, the placeholder for it.
    seeds: Vec<Option<Value>>,
    contributions: Vec<Contribution>,
}

/// Traces the backward pass from `outputs` to the placeholders `given`.
pub(super) fn record(outputs: &[Tensor], given: &[Tensor]) -> Result<Recorded> {
    let first_node = trace::with(|trace| trace.nodes.len());
    let seed = |output: &Tensor| trace::with(|trace| trace.blank(output));
    let seeds: Vec<Option<Tensor>> = outputs
        .iter()
        .map(|output| output.requires_grad().then(|| seed(output)).transpose())
        .collect::<Result<_>>()?;
    let roots =
        outputs.iter().zip(&seeds).filter_map(|(output, seed)| Some((output.edge.as_ref()?, seed.clone()?)));
    let mut contributions = Vec::new();
    for (leaf, piece) in autograd::leaf_pieces(roots)? {
        let given = given
            .iter()
            .position(|tensor| tensor.edge.as_ref().is_some_and(|edge| edge.identity() == leaf.identity()));
        let given = given.ok_or_else(|| {
            let cure = "pass it as an argument, make it a `Param`, or `detach` it";
            Error::gradient(
                "compile",
                format!("the function captures a tensor that requires a gradient; {cure}"),
            )
        })?;
        let (form, a, b): (fn(Tensor, Tensor) -> Piece, _, _) = match piece {
            Piece::Rows { index, values } => (|index, values| Piece::Rows { index, values }, index, values),
            Piece::Product { left, right } => (|left, right| Piece::Product { left, right }, left, right),
            Piece::Dense(values) => (|values, _| Piece::Dense(values), values.clone(), values),
            Piece::Slice { .. } | Piece::Routed { .. } => unreachable!("these are settled at a leaf"),
        };
        contributions.push(Contribution { given, form, parts: [trace::result(&a)?, trace::result(&b)?] });
    }
    let seeds =
        seeds.iter().map(|seed| seed.as_ref().map(trace::result).transpose()).collect::<Result<_>>()?;
    Ok(Recorded { first_node, seeds, contributions })
}

pub(crate) struct Backward {
    plan: Plan,
    seeds: Vec<Option<Value>>,
    contributions: Vec<Contribution>,
    /// The buffers of the forward pass that the plan reads.
    pub(super) saved: Vec<usize>,
    pool: Arc<Pool>,
}

impl Backward {
    /// Takes the nodes of the backward pass out of `nodes`.
    pub(super) fn new(
        recorded: Recorded,
        buffers: &[Buffer],
        nodes: &mut Vec<Node>,
        pool: Arc<Pool>,
    ) -> Backward {
        let Recorded { first_node, seeds, contributions } = recorded;
        let kept = contributions
            .iter()
            .flat_map(|contribution| &contribution.parts)
            .map(|part| part.buffer)
            .collect();
        let mut graph = Graph { buffers: buffers.into(), nodes: nodes.split_off(first_node), kept };
        graph.prune();
        let mut saved = graph.free_buffers();
        saved.retain(|&buffer| !seeds.iter().flatten().any(|seed| seed.buffer == buffer));
        Backward { plan: Plan::new(graph), seeds, contributions, saved, pool }
    }

    /// Makes the `outputs` of a call lead back to what it was `given`.
    pub(super) fn attach(
        self: &Arc<Self>,
        given: &[Tensor],
        bindings: &Bindings,
        outputs: &mut [Tensor],
    ) -> Result<()> {
        let saved = self
            .saved
            .iter()
            .map(|&buffer| bindings[buffer].clone().expect("the forward plan keeps what is saved"));
        let node = autograd::node("compile", Rule::Plan(self.clone()), given, saved);
        for (at, output) in outputs.iter_mut().enumerate().filter(|&(at, _)| self.seeds[at].is_some()) {
            output.edge = Some(node.sibling(at));
        }
        Ok(())
    }

    /// The contributions to each input's gradient, from the values that `attach` saved and the outputs' gradients.
    pub(crate) fn run(
        &self,
        saved: impl Iterator<Item = Arc<Data>>,
        grads: &[Option<Tensor>],
    ) -> Result<Vec<(usize, Piece)>> {
        if is_grad_enabled() {
            let cure =
                "take the gradient inside the compiled function, or call the function without `compile`";
            return Err(Error::gradient(
                "compile",
                format!("a compiled gradient cannot be differentiated again; {cure}"),
            ));
        }
        let mut bindings = self.plan.bindings();
        self.saved.iter().zip(saved).for_each(|(&buffer, data)| bindings[buffer] = Some(data));
        for (at, seed) in self.seeds.iter().enumerate() {
            let Some(seed) = seed else { continue };
            let grad = match grads.get(at).and_then(Option::as_ref) {
                Some(grad) => grad.resolve_conj()?.contiguous()?,
                None => Tensor::zeros_with(&seed.layout.shape, (seed.dtype, seed.device))?,
            };
            if grad.device() != seed.device {
                return Err(crate::device::mixed("compile", seed.device, grad.device()));
            }
            assert!(*grad.shape() == seed.layout.shape && grad.dtype() == seed.dtype);
            bindings[seed.buffer] = Some(grad.data);
        }
        // SAFETY: the saved buffers come from a run of the forward plan of the same trace, and the seeds are
        // contiguous tensors of their outputs' shapes and types, as they were in it.
        unsafe { self.plan.run(&mut bindings, &self.pool, rng_state())? };
        let piece = |Contribution { given, form, parts: [a, b] }: &Contribution| {
            (*given, form(self.plan.tensor(a, &bindings), self.plan.tensor(b, &bindings)))
        };
        Ok(self.contributions.iter().map(piece).collect())
    }
}
