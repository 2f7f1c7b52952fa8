//! An optimiser's state under PyTorch's names, so that the state dict of one of its optimisers loads too.

use super::Trainer;
use super::trainer::at_least_zero;
use crate::io::StateDict;
use crate::{Error, Result, Tensor};

const LR: &str = "param_groups.0.lr";
const PARAMS: &str = "param_groups.0.params";
const KIND: &str = "optimizer";

/// A checked state: the learning rate, and the step count and tensors of each parameter.
pub(crate) struct Fitted {
    lr: f64,
    entries: Vec<(u64, Vec<Tensor>)>,
}

fn unfit(message: String) -> Error {
    Error::value("load_state_dict", message)
}

impl Trainer {
    pub(super) fn state_dict(&self) -> Result<StateDict> {
        if self.entries.iter().any(|entry| entry.unfinished.is_some()) {
            let cure = "call `step` again, which finishes it";
            return Err(Error::value("", format!("the last step ran out of memory half-way; {cure}")));
        }
        let (mut state, names) = (StateDict::new(), self.method.state());
        for (at, entry) in self.entries.iter().enumerate().filter(|(_, entry)| entry.steps > 0) {
            state.insert(format!("state.{at}.step"), Tensor::new([], [entry.steps as i64])?);
            let kept = names.iter().zip(&entry.state);
            state.extend(kept.map(|((name, _), tensor)| (format!("state.{at}.{name}"), tensor.clone())));
        }
        let params: Vec<usize> = (0..self.entries.len()).collect();
        let facts =
            [(KIND, self.name.into()), (LR, format!("{:?}", self.lr)), (PARAMS, format!("{params:?}"))];
        state.metadata_mut().extend(facts.map(|(key, text)| (key.to_owned(), text)));
        Ok(state)
    }

    pub(crate) fn fit(&self, state: &StateDict) -> Result<Fitted> {
        let (lr, names) = (self.check_group(state)?, self.method.state());
        let (mut tensors, mut slots, mut counts) = (state.clone(), Vec::new(), Vec::new());
        for (at, entry) in self.entries.iter().enumerate() {
            let own: Vec<String> = names.iter().map(|(name, _)| format!("state.{at}.{name}")).collect();
            let steps = take_steps(&mut tensors, &format!("state.{at}.step"))?;
            let has_state = steps.is_some() || own.iter().any(|name| state.contains(name));
            // PyTorch's SGD counts no steps. All that matters to it is whether the first has been taken.
            counts.push((steps.unwrap_or(has_state.into()), if has_state { own.len() } else { 0 }));
            slots.extend(own.into_iter().filter(|_| has_state).map(|name| (name, entry.param.get())));
        }
        let mut values = tensors.fit(&slots, true)?.0.into_iter().flatten();
        let entries = counts.into_iter().map(|(steps, count)| (steps, values.by_ref().take(count).collect()));
        Ok(Fitted { lr, entries: entries.collect() })
    }

    pub(crate) fn adopt(&mut self, fitted: Fitted) {
        self.lr = fitted.lr;
        for (entry, (steps, state)) in self.entries.iter_mut().zip(fitted.entries) {
            (entry.steps, entry.state, entry.unfinished) = (steps, state, None);
        }
    }

    /// The learning rate of `state`, if it is for one group of as many parameters as this optimiser has.
    fn check_group(&self, state: &StateDict) -> Result<f64> {
        let (facts, name, wanted) = (state.metadata(), self.name, self.entries.len());
        let fact = |key: &str| {
            facts
                .get(key)
                .ok_or_else(|| unfit(format!("it is not an optimiser's state: its metadata lacks {key:?}")))
        };
        if let Some(kind) = facts.get(KIND).filter(|kind| *kind != name) {
            return Err(unfit(format!("the state is of {kind}; this optimiser is {name}")));
        }
        if facts.contains_key("param_groups.1.lr") {
            return Err(unfit("the state has several groups of parameters; an optimiser has one".into()));
        }
        let got = fact(PARAMS)?.split(',').count();
        if got != wanted {
            return Err(unfit(format!("the state is for {got} parameters; this optimiser has {wanted}")));
        }
        let text = fact(LR)?;
        let lr = text.parse().map_err(|_| unfit(format!("{LR} is {text:?}; it must be a number")))?;
        at_least_zero("load_state_dict", &[("lr", lr)]).map(|()| lr)
    }
}

/// Removes a step count. PyTorch keeps it in a float tensor, and before 1.12 as a plain number.
fn take_steps(state: &mut StateDict, name: &str) -> Result<Option<u64>> {
    let steps = match state.metadata().get(name) {
        Some(text) => text.parse().ok(),
        None if state.contains(name) => state.get(name)?.item::<f64>().ok(),
        None => return Ok(None),
    };
    state.remove(name);
    match steps.filter(|steps| (0.0..2f64.powi(53)).contains(steps) && steps.fract() == 0.0) {
        Some(steps) => Ok(Some(steps as u64)),
        None => Err(unfit(format!("{name} must be one whole number, 0 or more"))),
    }
}
