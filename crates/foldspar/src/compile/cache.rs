//! The traces of one function, by the kind of call.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::scratch::Pool;
use super::trace::is_tracing;
use super::traced::{Signature, Traced};
use crate::autograd::is_grad_enabled;
use crate::device::ambient;
use crate::threads::lock;
use crate::{Device, Result, Tensor};

/// The most memory that the plans of one function hold together, scratch aside. Past that, the least recently used
/// plans go.
const MAX_BYTES: usize = 16 << 20;

/// Roughly what a step takes, with its share of the backward plan.
const STEP_BYTES: usize = 2048;

/// The variant of the function, whether gradients are on, the device of new tensors, and the signature of each argument.
type Key = (Vec<u64>, bool, Device, Vec<Signature>);

#[derive(Default)]
struct Traces {
    /// Several for one key differ in modes or parameters. Each has the time of its last use.
    by_key: FxHashMap<Key, Vec<(Arc<Traced>, u64)>>,
    clock: u64,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Cache {
    traces: Mutex<Traces>,
    pool: Arc<Pool>,
}

impl Cache {
    /// What `function` gives for `inputs`, by a plan. It must be the same function in every call.
    pub fn call(
        &self,
        inputs: &[&Tensor],
        function: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        self.call_variant(Vec::new(), inputs, function)
    }

    /// [`Cache::call`] for a family of functions. Calls with equal `variant`s must have the same function.
    pub fn call_variant(
        &self,
        variant: Vec<u64>,
        inputs: &[&Tensor],
        function: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        if is_tracing() {
            return function(&inputs.iter().copied().cloned().collect::<Vec<_>>());
        }
        let mut given: Vec<Tensor> = inputs.iter().map(|input| argument(input)).collect::<Result<_>>()?;
        let (traced, cells) = self.find(variant, &given, function)?;
        given.extend(cells);
        // SAFETY: the key holds the arguments' signatures, and `cells` is what the trace accepted.
        unsafe { traced.run(&given, &self.pool) }
    }

    /// The name of each kernel that a call on `inputs` would run, work on weights aside.
    pub fn steps(
        &self,
        inputs: &[&Tensor],
        function: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<&'static str>> {
        super::trace::refuse("steps", "ask for them outside")?;
        let given: Vec<Tensor> = inputs.iter().map(|input| argument(input)).collect::<Result<_>>()?;
        Ok(self.find(Vec::new(), &given, function)?.0.forward.names().collect())
    }

    fn find(
        &self,
        variant: Vec<u64>,
        inputs: &[Tensor],
        function: &dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>,
    ) -> Result<(Arc<Traced>, Vec<Tensor>)> {
        let key: Key = (variant, is_grad_enabled(), ambient(), inputs.iter().map(Signature::of).collect());
        if let Some(found) = lock(&self.traces).get(&key) {
            return Ok(found);
        }
        let traced = Arc::new(Traced::new(inputs, function, &self.pool)?);
        let cells = traced.cell_values().ok_or_else(|| {
            crate::Error::value(
                "compile",
                "a mode or a parameter's shape changed during the trace; change those between calls",
            )
        })?;
        lock(&self.traces).insert(key, traced.clone());
        Ok((traced, cells))
    }
}

/// `input` in a form that a plan can read now, and again in the backward pass.
fn argument(input: &Tensor) -> Result<Tensor> {
    let input = input.readable("compile")?;
    if input.is_exposed() && is_grad_enabled() { input.copy() } else { input.resolve_conj() }
}

fn cost(traced: &Traced) -> usize {
    STEP_BYTES * (1 + traced.forward.names().count()) + traced.own_bytes
}

impl Traces {
    fn get(&mut self, key: &Key) -> Option<(Arc<Traced>, Vec<Tensor>)> {
        self.clock += 1;
        self.by_key.get_mut(key)?.iter_mut().find_map(|(traced, used)| {
            let cells = traced.cell_values()?;
            *used = self.clock;
            Some((traced.clone(), cells))
        })
    }

    fn insert(&mut self, key: Key, traced: Arc<Traced>) {
        self.bytes += cost(&traced);
        while self.bytes > MAX_BYTES && self.by_key.values().flatten().nth(1).is_some() {
            // The older half goes at once, so that a stream of new shapes does not search on every call.
            let mut times: Vec<u64> = self.by_key.values().flatten().map(|&(_, used)| used).collect();
            times.sort_unstable();
            let median = times[(times.len() - 1) / 2];
            self.by_key.retain(|_, traces| {
                let old = traces.extract_if(.., |(_, used)| *used <= median);
                self.bytes -= old.map(|(traced, _)| cost(&traced)).sum::<usize>();
                !traces.is_empty()
            });
        }
        self.by_key.entry(key).or_default().push((traced, self.clock));
    }
}
