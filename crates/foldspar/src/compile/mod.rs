//! Compiles a tensor function by tracing it.

mod backward;
mod cache;
mod graph;
mod memo;
mod passes;
mod plan;
mod scratch;
mod state;
pub(crate) mod trace;
mod traced;

use std::fmt;

pub(crate) use backward::Backward;
pub(crate) use cache::Cache;

use crate::fold::Outputs;
use crate::{Error, Result, Tensor};

type Function<'a> = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'a>;

/// A function of `INPUTS` tensors and `OUTPUTS` results that runs as a plan. [`compile`] makes one.
///
/// Many threads may call it at once.
pub struct Compiled<'a, const INPUTS: usize, const OUTPUTS: usize> {
    function: Function<'a>,
    cache: Cache,
}

impl<const I: usize, const O: usize> fmt::Debug for Compiled<'_, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiled").field("inputs", &I).field("outputs", &O).finish_non_exhaustive()
    }
}

/// Makes `function` faster, forward and backward. Its results change only by rounding.
///
/// The first call with new shapes runs `function` on placeholders and records the operations. Elementwise ones are
/// fused with each other and into products, work on weights is done once, and intermediate results get places in one
/// reused block of memory.
///
/// ```
/// use foldspar::nn::Linear;
/// use foldspar::prelude::*;
///
/// let layer = Linear::new(4, 4)?;
/// let gated = foldspar::compile(|[x]| layer.forward(x).sigmoid().mul(x).add(1));
/// let [y] = gated.call([&Tensor::zeros([2, 4])?])?;
/// assert_eq!(y, vec![1.; 8]);
/// y.backward()?;
/// # Ok::<(), foldspar::Error>(())
/// ```
///
/// Parameters, buffers, training modes and the random state are read at each call. Anything else that `function`
/// captures, and any side effect that it has, belongs to the trace alone. Reading the values of a placeholder, as
/// `item` and `nonzero` do, is an error; so are `backward` and an optimiser's step, which go outside.
pub fn compile<'a, const I: usize, const O: usize, R: Outputs<O>>(
    function: impl Fn([&Tensor; I]) -> Result<R> + Send + Sync + 'a,
) -> Compiled<'a, I, O> {
    let function =
        move |inputs: &[Tensor]| Ok(function(std::array::from_fn(|at| &inputs[at]))?.into_tensors());
    Compiled { function: Box::new(function), cache: Cache::default() }
}

impl<const I: usize, const O: usize> Compiled<'_, I, O> {
    /// Calls the function.
    pub fn call(&self, inputs: [&Tensor; I]) -> Result<[Tensor; O]> {
        self.cache.call(&inputs, &self.function)?.try_into().map_err(|outputs: Vec<Tensor>| {
            Error::shape(
                "compile",
                format!("the function returned {} outputs; its call takes {O}", outputs.len()),
            )
        })
    }

    /// The name of each kernel that a call on `inputs` runs, for a look at what was fused. Work on weights, which
    /// is done once, is left out.
    pub fn steps(&self, inputs: [&Tensor; I]) -> Result<Vec<&'static str>> {
        self.cache.steps(&inputs, &self.function)
    }
}
