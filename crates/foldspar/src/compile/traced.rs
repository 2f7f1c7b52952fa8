//! A function as traced for one kind of call: its plans, and when they hold.

use std::sync::Arc;

use foldspar_core::Strides;

use super::backward::{self, Backward};
use super::graph::{Buffer, Graph, Value};
use super::plan::Plan;
use super::scratch::Pool;
use super::trace::{self, Trace};
use crate::autograd::is_grad_enabled;
use crate::nn::{Mode, Param};
use crate::{DType, Device, Result, RngState, Shape, Tensor, rng_state, set_rng_state};

/// All that a plan assumes of a tensor that it is given.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Signature {
    shape: Shape,
    strides: Strides,
    dtype: DType,
    device: Device,
    requires_grad: bool,
}

impl Signature {
    pub fn of(tensor: &Tensor) -> Signature {
        let layout = tensor.data.layout.clone();
        let requires_grad = tensor.requires_grad() && is_grad_enabled();
        let (dtype, device) = (tensor.dtype(), tensor.device());
        Signature { shape: layout.shape, strides: layout.strides, dtype, device, requires_grad }
    }
}

pub(super) struct Traced {
    /// The buffer of each argument, and then of each of `cells`.
    given: Vec<usize>,
    cells: Vec<(Param, Signature)>,
    modes: Vec<(Mode, bool)>,
    /// The random streams that a call takes.
    draws: u64,
    pub forward: Plan,
    /// The size of the constants that were made for this trace, such as a mask.
    pub own_bytes: usize,
    outputs: Vec<Value>,
    writes: Vec<(Param, Value)>,
    backward: Option<Arc<Backward>>,
}

/// What a trace gives, beside its graph.
struct Ends {
    given: Vec<usize>,
    outputs: Vec<Value>,
    writes: Vec<(Param, Value)>,
    draws: u64,
    gradients: Option<backward::Recorded>,
}

impl Traced {
    /// Runs `function` on placeholders for `inputs`.
    pub fn new(
        inputs: &[Tensor],
        function: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>,
        pool: &Arc<Pool>,
    ) -> Result<Traced> {
        // Streams are counted from 0, and each call adds its own start.
        let random = rng_state();
        set_rng_state(RngState { stream: 0, ..random });
        let traced = trace::scope(|| record(inputs, function));
        set_rng_state(random);
        let (
            Ends { given, outputs, writes, draws, gradients },
            Trace { buffers, mut nodes, cells, modes, .. },
        ) = traced?;
        let own_bytes: Vec<usize> = buffers.iter().map(Buffer::own_bytes).collect();
        let backward =
            gradients.map(|recorded| Arc::new(Backward::new(recorded, &buffers, &mut nodes, pool.clone())));
        let results = outputs.iter().chain(writes.iter().map(|(_, value)| value)).map(|value| value.buffer);
        let kept =
            results.chain(backward.iter().flat_map(|backward| backward.saved.iter().copied())).collect();
        let forward = Plan::new(Graph { buffers: buffers.as_slice().into(), nodes, kept });
        let held = (0..buffers.len()).filter(|&buffer| backward.is_some() || forward.holds(buffer));
        let own_bytes = held.map(|buffer| own_bytes[buffer]).sum();
        let cells = cells.into_iter().map(|used| (used.cell, Signature::of(&used.before))).collect();
        Ok(Traced { given, cells, modes, draws, forward, own_bytes, outputs, writes, backward })
    }

    /// The current values of the parameters and buffers, unless one or a mode has changed so that the plans fail.
    pub fn cell_values(&self) -> Option<Vec<Tensor>> {
        if self.modes.iter().any(|(mode, training)| mode.is_training() != *training) {
            return None;
        }
        let current = |(cell, signature): &(Param, Signature)| {
            Some(cell.get()).filter(|values| Signature::of(values) == *signature)
        };
        self.cells.iter().map(current).collect()
    }

    /// # Safety
    /// `given` is arguments with the signatures that were traced, and then [`Traced::cell_values`].
    pub unsafe fn run(&self, given: &[Tensor], pool: &Pool) -> Result<Vec<Tensor>> {
        let mut bindings = self.forward.bindings();
        self.given
            .iter()
            .zip(given)
            .for_each(|(&buffer, tensor)| bindings[buffer] = Some(tensor.data.clone()));
        let random = rng_state();
        set_rng_state(RngState { stream: random.stream.wrapping_add(self.draws), ..random });
        // SAFETY: the caller's promise.
        unsafe { self.forward.run(&mut bindings, pool, random)? };
        let mut outputs: Vec<Tensor> =
            self.outputs.iter().map(|value| self.forward.tensor(value, &bindings)).collect();
        if let Some(backward) = &self.backward {
            backward.attach(given, &bindings, &mut outputs)?;
        }
        self.writes.iter().for_each(|(cell, value)| cell.set(self.forward.tensor(value, &bindings)));
        Ok(outputs)
    }
}

/// Traces `function`, and then its gradient if a result requires one.
fn record(inputs: &[Tensor], function: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>) -> Result<Ends> {
    let mut given = trace::with(|trace| {
        inputs.iter().map(|input| trace.given(input, false)).collect::<Result<Vec<_>>>()
    })?;
    let outputs: Vec<Tensor> = function(&given)?.iter().map(Tensor::resolve_conj).collect::<Result<_>>()?;
    let draws = rng_state().stream;
    let written: Vec<(Param, Tensor)> = trace::with(|trace| {
        trace.cells.iter().filter_map(|used| Some((used.cell.clone(), used.after.clone()?))).collect()
    });
    let results = outputs.iter().map(trace::result).collect::<Result<_>>()?;
    let writes = written
        .into_iter()
        .map(|(cell, values)| Ok((cell, trace::result(&values)?)))
        .collect::<Result<_>>()?;
    let cells =
        || trace::with(|trace| trace.cells.iter().map(|used| used.before.clone()).collect::<Vec<_>>());
    let is_recorded = is_grad_enabled() && outputs.iter().any(Tensor::requires_grad);
    let gradients =
        is_recorded.then(|| backward::record(&outputs, &[given.clone(), cells()].concat())).transpose()?;
    given.extend(cells());
    Ok(Ends {
        given: given.iter().map(|tensor| Ok(trace::result(tensor)?.buffer)).collect::<Result<_>>()?,
        outputs: results,
        writes,
        draws,
        gradients,
    })
}
