//! What all optimisers share: their state, and the step over dense or sparse gradients.

use std::collections::HashSet;
use std::fmt::Debug;

use foldspar_core::op::{Combine, Expr, Map, Move, Op, Program};

use crate::compile::trace;
use crate::dispatch::{dispatch, update};
use crate::nn::Param;
use crate::ops::named;
use crate::prelude::*;
use crate::{Error, ErrorKind, Scalar};

/// The rule of one optimiser.
pub(super) trait Method: Debug + Send + Sync {
    /// Refuses options that make no sense.
    fn check(&self, name: &str) -> Result<()>;

    /// PyTorch's name for each tensor kept per parameter, and its initial value.
    fn state(&self) -> Vec<(&'static str, f64)>;

    /// Whether an element with a gradient of zero stays as it is, with its state.
    fn rests_without_gradient(&self) -> bool;

    /// Step number `step`, counted from 1. If `lazy`, it is applied to some rows only.
    fn update(&self, lr: f64, step: u64, lazy: bool) -> Update;
}

/// A formula of `[param, state.., grad, numbers..]` that gives `[param, state..]`.
#[derive(Debug)]
pub(super) struct Update {
    pub program: &'static Program,
    pub numbers: Vec<f64>,
}

/// `grad` with the gradient of an L2 penalty on `param`.
pub(super) fn decayed<'a>(grad: Expr<'a>, param: Expr<'a>, decay: Expr<'a>) -> Expr<'a> {
    decay.select(grad + decay * param, grad)
}

/// Seals [`Optimizer`](super::Optimizer).
pub trait HasTrainer {
    #[doc(hidden)]
    fn trainer(&self) -> &Trainer;
    #[doc(hidden)]
    fn trainer_mut(&mut self) -> &mut Trainer;
}

#[derive(Debug)]
pub(super) struct Entry {
    pub param: Param,
    /// The steps that this parameter has taken.
    pub steps: u64,
    /// Empty until the first step.
    pub state: Vec<Tensor>,
    /// Between calls, only after a step that ran out of memory half-way.
    pub unfinished: Option<Write>,
}

#[derive(Debug)]
pub struct Trainer {
    pub(super) name: &'static str,
    pub(super) method: Box<dyn Method>,
    pub(super) entries: Vec<Entry>,
    pub(super) lr: f64,
}

pub(super) fn at_least_zero(name: &str, options: &[(&str, f64)]) -> Result<()> {
    match options.iter().find(|(_, value)| !(0.0..f64::INFINITY).contains(value)) {
        Some((option, value)) => {
            Err(Error::value(name, format!("`{option}` is {value}; it must be finite, and 0 or more")))
        }
        None => Ok(()),
    }
}

impl Trainer {
    pub(super) fn new(
        name: &'static str,
        params: Vec<Param>,
        lr: f64,
        method: Box<dyn Method>,
    ) -> Result<Trainer> {
        at_least_zero(name, &[("lr", lr)])?;
        method.check(name)?;
        if params.is_empty() {
            return Err(Error::value(name, "got no parameters; give it a model's `parameters()`"));
        }
        let mut seen = HashSet::new();
        let params = params.into_iter().filter(|param| seen.insert(param.id()));
        let entries =
            params.map(|param| Entry { param, steps: 0, state: Vec::new(), unfinished: None }).collect();
        Ok(Trainer { name, method, entries, lr })
    }

    pub(super) fn step(&mut self) -> Result<()> {
        let Trainer { name, method, entries, lr } = self;
        trace::refuse(name, "take the step outside")?;
        let mut step = || {
            if entries.iter().all(|entry| entry.unfinished.is_none()) {
                // All checks and allocations come first, so that their failure leaves no parameter moved.
                let writes = entries.iter_mut().map(|entry| entry.prepare(&**method, *lr));
                let writes: Vec<Option<Write>> = writes.collect::<Result<_>>()?;
                entries.iter_mut().zip(writes).for_each(|(entry, write)| entry.unfinished = write);
            }
            entries.iter_mut().try_for_each(Entry::finish)
        };
        let outcome = named(name, || no_grad(&mut step));
        // A GPU takes a little memory to write rows, so the next call may have to finish. No other fault would pass.
        if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Memory) {
            entries.iter_mut().for_each(|entry| entry.unfinished = None);
        }
        outcome
    }
}

/// What is left of one parameter's step. It is done in place, and can be repeated if it fails.
#[derive(Debug)]
pub(super) enum Write {
    /// The formula, and the gradient.
    Whole(Update, Tensor),
    /// Some rows, and their new values in the parameter and in each tensor of its state.
    Rows(Tensor, Vec<Tensor>),
}

impl Entry {
    /// Does all of a step that can fail and that changes no value. `None` if the parameter has no gradient.
    fn prepare(&mut self, method: &dyn Method, lr: f64) -> Result<Option<Write>> {
        if !self.param.lock().has_grad() {
            return Ok(None);
        }
        self.fit_state(method)?;
        let mut values = self.param.lock();
        let is_lazy = self.param.is_sparse() || method.rests_without_gradient();
        let rows = if is_lazy { summed_rows(&values)? } else { None };
        let call = method.update(lr, self.steps + 1, rows.is_some());
        let write = match rows {
            Some((index, grad)) => {
                let tables = [&*values].into_iter().chain(&self.state);
                let mut parts =
                    tables.map(|table| table.index_select(0, &index)).collect::<Result<Vec<_>>>()?;
                call.apply(parts.iter_mut().collect(), &grad)?;
                Write::Rows(index, parts)
            }
            None => Write::Whole(call, values.grad()?.unaliased()?),
        };
        [&mut *values].into_iter().chain(&mut self.state).try_for_each(Tensor::make_writable)?;
        Ok(Some(write))
    }

    /// Makes the state, or brings it to the parameter's type and device.
    fn fit_state(&mut self, method: &dyn Method) -> Result<()> {
        let values = self.param.get();
        if !values.is_floating_point() {
            return Err(Error::dtype(
                "",
                format!("a parameter is {}; it must have a floating-point type", values.dtype()),
            ));
        }
        if self.state.is_empty() {
            self.state =
                method.state().iter().map(|&(_, value)| values.full_like(value)).collect::<Result<_>>()?;
        }
        for state in &mut self.state {
            if state.shape() != values.shape() {
                let (old, new) = (state.shape(), values.shape());
                return Err(Error::shape(
                    "",
                    format!("a parameter of {old} has become {new}; make a new optimiser"),
                ));
            }
            *state = state.to(&values)?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let Some(write) = &self.unfinished else { return Ok(()) };
        let mut values = self.param.lock();
        let targets = [&mut *values].into_iter().chain(&mut self.state);
        match write {
            Write::Whole(call, grad) => call.apply(targets.collect(), grad)?,
            Write::Rows(index, parts) => {
                for (table, part) in targets.zip(parts) {
                    let op = Op::IndexUpdate { axis: 0, combine: Combine::Replace };
                    update("step", op, &mut [table], &[index, part])?;
                }
            }
        }
        (self.steps, self.unfinished) = (self.steps + 1, None);
        Ok(())
    }
}

impl Update {
    fn apply(&self, mut targets: Vec<&mut Tensor>, grad: &Tensor) -> Result<()> {
        let scalars =
            (targets.len() as u8 + 1..).zip(self.numbers.iter().copied().map(Scalar::Float)).collect();
        let map = Map { program: self.program, compute: grad.dtype(), output: grad.dtype(), scalars };
        update("step", Op::Map(map), &mut targets, &[grad])
    }
}

/// The distinct rows of `leaf` that have a gradient, and that gradient, unless it is dense.
pub(crate) fn summed_rows(leaf: &Tensor) -> Result<Option<(Tensor, Tensor)>> {
    let rows = leaf.with_kept(|kept| Some(kept.as_ref()?.as_rows()?.to_vec()));
    let Some(pieces) = &rows.flatten() else { return Ok(None) };
    let mut trips = Vec::new();
    for (input, (index, _)) in (0..).zip(pieces) {
        trips.extend((0..).zip(index.to_vec::<i64>()?).map(|(from, row)| (row, input, from)));
    }
    trips.sort_unstable();
    let (mut rows, mut moves) = (Vec::new(), Vec::with_capacity(trips.len()));
    for (row, input, from) in trips {
        if rows.last() != Some(&row) {
            rows.push(row);
        }
        moves.push(Move { input, from, to: rows.len() as u32 - 1 });
    }
    let sources: Vec<&Tensor> = pieces.iter().map(|(_, values)| values).collect();
    let grad = dispatch("step", Op::Route { rows: rows.len(), moves: moves.into() }, &sources)?;
    Ok(Some((Tensor::from_vec([rows.len()], rows).to(grad.device())?, grad)))
}
