//! Learning rates as functions of the step.

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

use super::at_least_zero;
use crate::{Error, Result};

options! {
    /// The options of [`LrSchedule::one_cycle_with`].
    pub struct OneCycleOptions {
        /// The share of the steps in which the rate rises, 0.3 by default.
        pct_start: f64 = 0.3,
        /// The peak over the first rate, 25 by default.
        div_factor: f64 = 25.0,
        /// The first rate over the last, 10,000 by default.
        final_div_factor: f64 = 1e4,
        /// Rises and falls along straight lines, not half cosines.
        linear: bool = false,
    }
}

/// A learning rate for each step, counted from 0. It has no state, so training resumes from a step number alone.
///
/// ```
/// use foldspar::nn::Linear;
/// use foldspar::optim::{AdamW, LrSchedule};
/// use foldspar::prelude::*;
///
/// let schedule = LrSchedule::linear(0.0, 1e-3, 100)?.then(100, LrSchedule::cosine(1e-3, 0.0, 900)?);
/// let mut optimizer = AdamW::new(Linear::new(2, 2)?.parameters(), 0.0)?;
/// optimizer.set_lr(schedule.lr(50))?;
/// assert_eq!(optimizer.lr(), 5e-4);
/// # Ok::<(), foldspar::Error>(())
/// ```
#[derive(Clone)]
pub struct LrSchedule(Arc<dyn Fn(u64) -> f64 + Send + Sync>);

impl LrSchedule {
    /// The rate for `step`.
    pub fn lr(&self, step: u64) -> f64 {
        self.0(step)
    }

    /// The rates that `rate` gives.
    pub fn from_fn(rate: impl Fn(u64) -> f64 + Send + Sync + 'static) -> LrSchedule {
        LrSchedule(Arc::new(rate))
    }

    /// This schedule before step `start`, and from then on `next`, whose steps count from 0 again: `SequentialLR`.
    #[must_use]
    pub fn then(self, start: u64, next: LrSchedule) -> LrSchedule {
        LrSchedule::from_fn(move |step| {
            step.checked_sub(start).map_or_else(|| self.lr(step), |step| next.lr(step))
        })
    }

    /// `lr`, multiplied by `gamma` after every `period` steps: `StepLR`.
    pub fn step(lr: f64, period: u64, gamma: f64) -> Result<LrSchedule> {
        check("LrSchedule::step", &[("lr", lr), ("gamma", gamma)], period)?;
        Ok(LrSchedule::from_fn(move |step| lr * gamma.powf((step / period) as f64)))
    }

    /// `lr`, multiplied by `gamma` at each of `milestones`: `MultiStepLR`.
    pub fn multi_step(lr: f64, milestones: &[u64], gamma: f64) -> Result<LrSchedule> {
        at_least_zero("LrSchedule::multi_step", &[("lr", lr), ("gamma", gamma)])?;
        let milestones = milestones.to_vec();
        Ok(LrSchedule::from_fn(move |step| {
            milestones.iter().filter(|&&at| at <= step).fold(lr, |lr, _| lr * gamma)
        }))
    }

    /// `lr`, multiplied by `gamma` after every step: `ExponentialLR`.
    pub fn exponential(lr: f64, gamma: f64) -> Result<LrSchedule> {
        LrSchedule::step(lr, 1, gamma).map_err(|error| error.within("LrSchedule::exponential"))
    }

    /// A straight line from `start` to `end` at step `steps`, where it stays: `LinearLR`, and the usual warm-up.
    pub fn linear(start: f64, end: f64, steps: u64) -> Result<LrSchedule> {
        check("LrSchedule::linear", &[("start", start), ("end", end)], steps)?;
        Ok(LrSchedule::from_fn(move |step| line(start, end, step.min(steps) as f64 / steps as f64)))
    }

    /// Half a cosine from `start` to `end` at step `steps`, after which it turns back: `CosineAnnealingLR`.
    pub fn cosine(start: f64, end: f64, steps: u64) -> Result<LrSchedule> {
        check("LrSchedule::cosine", &[("start", start), ("end", end)], steps)?;
        Ok(LrSchedule::from_fn(move |step| wave(start, end, step as f64 / steps as f64)))
    }

    /// [`LrSchedule::cosine`] that starts again after `steps`, each time `growth` times as long:
    /// `CosineAnnealingWarmRestarts`.
    pub fn cosine_restarts(start: f64, end: f64, steps: u64, growth: u64) -> Result<LrSchedule> {
        check("LrSchedule::cosine_restarts", &[("start", start), ("end", end)], steps.min(growth))?;
        Ok(LrSchedule::from_fn(move |step| {
            let (mut step, mut period) = (if growth == 1 { step % steps } else { step }, steps);
            while step >= period {
                (step, period) = (step - period, period.saturating_mul(growth));
            }
            wave(start, end, step as f64 / period as f64)
        }))
    }

    /// A rise to `peak` and a long fall, over `steps` in all: `OneCycleLR` with `cycle_momentum=False`. The last
    /// rate then stays.
    pub fn one_cycle(peak: f64, steps: u64) -> Result<LrSchedule> {
        LrSchedule::one_cycle_with(peak, steps, OneCycleOptions::new())
    }

    /// [`LrSchedule::one_cycle`], with options.
    pub fn one_cycle_with(peak: f64, steps: u64, options: OneCycleOptions) -> Result<LrSchedule> {
        const NAME: &str = "LrSchedule::one_cycle";
        let first = peak / options.div_factor;
        let last = first / options.final_div_factor;
        check(NAME, &[("peak", peak), ("peak / div_factor", first), ("the last rate", last)], steps)?;
        if !(0.0..=1.0).contains(&options.pct_start) {
            return Err(Error::value(
                NAME,
                format!("`pct_start` is {}; it must be from 0 to 1", options.pct_start),
            ));
        }
        let (top, end) = (options.pct_start * steps as f64 - 1.0, (steps - 1) as f64);
        let curve = if options.linear { line } else { wave };
        Ok(LrSchedule::from_fn(move |step| match (step as f64).min(end) {
            step if step < top => curve(first, peak, step / top),
            step if step > top => curve(peak, last, (step - top) / (end - top)),
            _ => peak,
        }))
    }
}

impl fmt::Debug for LrSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LrSchedule").finish_non_exhaustive()
    }
}

fn check(name: &str, rates: &[(&str, f64)], count: u64) -> Result<()> {
    if count == 0 {
        return Err(Error::value(name, "a count is 0; each must be 1 or more"));
    }
    at_least_zero(name, rates)
}

fn line(start: f64, end: f64, share: f64) -> f64 {
    start * (1.0 - share) + end * share
}

fn wave(start: f64, end: f64, share: f64) -> f64 {
    line(start, end, (1.0 - (PI * share).cos()) / 2.0)
}
