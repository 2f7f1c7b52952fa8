//! A learning rate that falls when a metric stalls.

use super::{Optimizer, at_least_zero};
use crate::{Error, Result};

options! {
    /// The options of [`ReduceLrOnPlateau`].
    pub struct PlateauOptions {
        /// Whether a higher metric is better. By default a lower one is.
        maximize: bool = false,
        /// What the rate is multiplied by, 0.1 by default.
        factor: f64 = 0.1,
        /// How many steps without progress are let pass, 10 by default.
        patience: u64 = 10,
        /// The least change that is progress, as a share of the best metric: 1e-4 by default.
        threshold: f64 = 1e-4,
        /// Makes the threshold a plain difference.
        absolute: bool = false,
        /// How many steps after a fall do not count.
        cooldown: u64 = 0,
        /// The lowest rate.
        min_lr: f64 = 0.0,
        /// A smaller fall than this is skipped: 1e-8 by default.
        eps: f64 = 1e-8,
    }
}

/// Lowers an optimiser's rate when a metric has stopped improving. To resume, set the three fields again.
#[derive(Clone, Debug)]
pub struct ReduceLrOnPlateau {
    /// The best metric so far.
    pub best: f64,
    /// The steps since the last progress or fall.
    pub num_bad_epochs: u64,
    /// The steps of the cooldown that are left.
    pub cooldown_counter: u64,
    options: PlateauOptions,
}

impl Default for ReduceLrOnPlateau {
    fn default() -> ReduceLrOnPlateau {
        ReduceLrOnPlateau::start(PlateauOptions::new())
    }
}

impl ReduceLrOnPlateau {
    /// A scheduler with PyTorch's defaults, which has seen no metric yet.
    pub fn new() -> ReduceLrOnPlateau {
        ReduceLrOnPlateau::default()
    }

    /// [`ReduceLrOnPlateau::new`], with options.
    pub fn with(options: PlateauOptions) -> Result<ReduceLrOnPlateau> {
        const NAME: &str = "ReduceLrOnPlateau";
        at_least_zero(
            NAME,
            &[("threshold", options.threshold), ("min_lr", options.min_lr), ("eps", options.eps)],
        )?;
        if !(0.0..1.0).contains(&options.factor) {
            return Err(Error::value(
                NAME,
                format!("`factor` is {}; it must be at least 0 and below 1", options.factor),
            ));
        }
        Ok(ReduceLrOnPlateau::start(options))
    }

    fn start(options: PlateauOptions) -> ReduceLrOnPlateau {
        let best = if options.maximize { f64::NEG_INFINITY } else { f64::INFINITY };
        ReduceLrOnPlateau { best, num_bad_epochs: 0, cooldown_counter: 0, options }
    }

    /// Notes `metric`, such as an epoch's validation loss, and lowers the rate of `optimizer` if it is time to.
    pub fn step(&mut self, optimizer: &mut (impl Optimizer + ?Sized), metric: f64) -> Result<()> {
        let PlateauOptions { maximize, factor, patience, threshold, absolute, cooldown, min_lr, eps } =
            self.options;
        let change = if maximize { threshold } else { -threshold };
        let goal = if absolute { self.best + change } else { self.best * (1.0 + change) };
        if if maximize { metric > goal } else { metric < goal } {
            (self.best, self.num_bad_epochs) = (metric, 0);
        } else {
            self.num_bad_epochs = self.num_bad_epochs.saturating_add(1);
        }
        if self.cooldown_counter > 0 {
            (self.cooldown_counter, self.num_bad_epochs) = (self.cooldown_counter - 1, 0);
        }
        if self.num_bad_epochs > patience {
            (self.cooldown_counter, self.num_bad_epochs) = (cooldown, 0);
            let lower = (optimizer.lr() * factor).max(min_lr);
            if optimizer.lr() - lower > eps {
                optimizer.set_lr(lower)?;
            }
        }
        Ok(())
    }
}
