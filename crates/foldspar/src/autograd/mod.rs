//! Gradients.
//!
//! Operations on a tensor that [requires a gradient](Tensor::set_requires_grad) are recorded.
//! [`Tensor::backward`] adds gradients to those leaves; [`grad`] returns them instead, and can record its own
//! work, for gradients of gradients.
//!
//! ```
//! use foldspar::autograd::{GradOptions, grad, grad_with};
//! use foldspar::prelude::*;
//!
//! let x = Tensor::new([2], [1., 2.])?.with_grad();
//! let slope = grad_with(&x.pow(3)?, &[&x], GradOptions::new().create_graph(true))?.remove(0);
//! assert_eq!(slope, [3., 12.]);
//! assert_eq!(grad(&slope, &[&x])?[0], [6., 12.]);
//! assert!(!no_grad(|| x.exp())?.requires_grad());
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! Two things go beyond PyTorch: a result with several elements is seeded with ones, and integers carry gradients
//! through add, sub, mul, neg, sum, matmul and views.

mod engine;
mod function;
mod graph;
mod hooks;
pub(crate) mod methods;
pub(crate) mod mode;
mod rules;
mod sum;

use engine::Pass;
pub(crate) use engine::leaf_pieces;
pub use function::{Function, apply};
pub(crate) use graph::{Edge, Rule, is_recorded, node, record};
pub use hooks::RemovableHandle;
pub use mode::{is_grad_enabled, no_grad, with_grad_enabled};
pub(crate) use sum::{Piece, Sum};

use crate::{Error, Result, Tensor};

options! {
    /// How a backward pass runs.
    pub struct GradOptions {
        /// The gradient of the result, of its shape. It is ones by default.
        gradient: Option<Tensor> = None,
        /// Keeps the values saved in the graph, so that another pass can go through it.
        retain_graph: bool = false,
        /// Records the pass itself, so that its results can be differentiated. It retains the graph.
        create_graph: bool = false,
    }
}

impl GradOptions {
    /// Where a pass from `output` starts, and with what gradient.
    fn start<'a>(&self, name: &'static str, output: &'a Tensor) -> Result<(&'a Edge, Tensor)> {
        let edge = output.edge.as_ref().ok_or_else(|| {
            let cure = "compute it outside `no_grad`, from a tensor that requires one";
            Error::gradient(name, format!("the result does not require a gradient; {cure}"))
        })?;
        let seed = match &self.gradient {
            None => output.ones_like()?,
            Some(seed) if seed.device() != output.device() => {
                return Err(crate::device::mixed(name, output.device(), seed.device()));
            }
            Some(seed) if seed.shape() != output.shape() => {
                let (got, wanted) = (seed.shape(), output.shape());
                return Err(Error::shape(
                    name,
                    format!("the gradient has shape {got}; the result has {wanted}"),
                ));
            }
            // A seed can end up, uncopied, as a gradient or as the rows of one.
            Some(seed) if self.create_graph => seed.cast(name, output.dtype())?.unaliased()?,
            Some(seed) => seed.snapshot()?.cast(name, output.dtype())?,
        };
        Ok((edge, seed))
    }
}

/// The gradient of `output` with respect to each of `inputs`. No leaf's [`Tensor::grad`] changes.
///
/// An input that `output` does not depend on gets zeros.
pub fn grad(output: &Tensor, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    grad_with(output, inputs, GradOptions::new())
}

/// [`grad`], with options.
pub fn grad_with(output: &Tensor, inputs: &[&Tensor], options: GradOptions) -> Result<Vec<Tensor>> {
    let found = grad_if_used(output, inputs, options)?;
    found.into_iter().zip(inputs).map(|(grad, input)| grad.map_or_else(|| input.zeros_like(), Ok)).collect()
}

/// [`grad_with`], with `None` for an input that `output` does not depend on.
#[doc(hidden)]
pub fn grad_if_used(
    output: &Tensor,
    inputs: &[&Tensor],
    options: GradOptions,
) -> Result<Vec<Option<Tensor>>> {
    let edge = |(at, input): (usize, &&Tensor)| {
        input.edge.clone().ok_or_else(|| {
            Error::gradient(
                "grad",
                format!("input {at} does not require a gradient; call `set_requires_grad` before using it"),
            )
        })
    };
    let edges: Vec<Edge> = inputs.iter().enumerate().map(edge).collect::<Result<_>>()?;
    let (root, seed) = options.start("grad", output)?;
    let retain = options.retain_graph || options.create_graph;
    with_grad_enabled(options.create_graph, || Pass::to_edges(root, seed, retain, &edges))
}
