//! Operations that users define, with gradients of their own.

use super::{Rule, is_recorded, no_grad, record};
use crate::{Result, Tensor};

/// An operation with its own gradient. Call it with [`apply`].
///
/// ```
/// use foldspar::autograd::{self, Function};
/// use foldspar::prelude::*;
///
/// /// Rounds, but lets the gradient through.
/// struct StraightThrough;
///
/// impl Function for StraightThrough {
///     fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
///         Ok(vec![inputs[0].round()?])
///     }
///
///     fn backward(&self, _: &[Tensor], _: &[Tensor], grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
///         Ok(vec![Some(grads[0].clone())])
///     }
/// }
///
/// let x = Tensor::new([2], [0.4, 1.6])?.with_grad();
/// autograd::apply(StraightThrough, &[&x])?[0].mul(3).backward()?;
/// assert_eq!(x.grad()?, [3., 3.]);
/// # Ok::<(), foldspar::Error>(())
/// ```
pub trait Function: Send + Sync + 'static {
    /// The name that errors give. By default it is the type's.
    fn name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// Computes the outputs. Nothing that it does is recorded.
    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>>;

    /// The gradient of each input, or `None` for one that has none, given the gradient of each output. An output
    /// that was not used has a gradient of zeros. Written with tensor methods, it can be differentiated again.
    fn backward(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        grads: &[Tensor],
    ) -> Result<Vec<Option<Tensor>>>;
}

/// Calls `function` on `inputs`, and records it for the backward pass.
pub fn apply(function: impl Function, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    let values: Vec<Tensor> = inputs.iter().map(|input| input.detach()).collect();
    let outputs = no_grad(|| function.forward(&values)).map_err(|error| error.context(function.name()))?;
    let mut outputs: Vec<Tensor> = outputs.iter().map(Tensor::detach).collect();
    if is_recorded(inputs) {
        record(function.name(), Rule::Function(Box::new(function)), inputs, &mut outputs)?;
    }
    Ok(outputs)
}
