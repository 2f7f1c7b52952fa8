//! Optimisers. Each step is one fused pass over a parameter, in place, and gives PyTorch's numbers.
//!
//! ```
//! use foldspar::nn::Linear;
//! use foldspar::optim::Sgd;
//! use foldspar::prelude::*;
//!
//! let (model, x) = (Linear::new(1, 1)?, Tensor::new([2, 1], [-1., 1.])?);
//! let mut sgd = Sgd::new(model.parameters(), 0.1)?;
//! for _ in 0..100 {
//!     sgd.zero_grad();
//!     model.forward(&x).mse_loss(&(&x * 3), Reduction::Mean).backward()?;
//!     sgd.step()?;
//! }
//! assert!((model.weight.get().item::<f32>()? - 3.).abs() < 1e-4);
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! For groups of parameters with different options, make one optimiser per group.

mod adagrad;
mod adam;
mod clip;
mod plateau;
mod rms_prop;
mod schedule;
mod sgd;
mod state;
mod trainer;

pub use adagrad::{Adagrad, AdagradOptions};
pub use adam::{Adam, AdamOptions, AdamW, AdamWOptions};
pub use clip::{ClipOptions, clip_grad_norm, clip_grad_norm_with, clip_grad_value};
pub use plateau::{PlateauOptions, ReduceLrOnPlateau};
pub use rms_prop::{RmsProp, RmsPropOptions};
pub use schedule::{LrSchedule, OneCycleOptions};
pub use sgd::{Sgd, SgdOptions};
pub(crate) use trainer::summed_rows;
use trainer::{HasTrainer, Method, Trainer, Update, at_least_zero, decayed};

use crate::Result;
use crate::io::StateDict;
use crate::ops::named;

/// What every optimiser does. It is sealed; write a rule of your own with [`Param::update`](crate::nn::Param::update).
pub trait Optimizer: HasTrainer {
    /// Moves each parameter that has a gradient.
    ///
    /// If it runs out of memory, call it again: no parameter moves twice. On the CPU, none has moved by then. A step
    /// that stops half-way, as on a GPU it can, is finished by the next call, which does nothing else.
    fn step(&mut self) -> Result<()> {
        self.trainer_mut().step()
    }

    /// Forgets the gradient of each parameter.
    fn zero_grad(&self) {
        self.trainer().entries.iter().for_each(|entry| entry.param.zero_grad());
    }

    /// The learning rate, and the step count and running values of each parameter, under PyTorch's names.
    fn state_dict(&self) -> Result<StateDict> {
        named("state_dict", || self.trainer().state_dict())
    }

    /// Takes over what [`Optimizer::state_dict`] gave, here or in PyTorch. Options other than the learning rate
    /// stay those that this optimiser was made with. If `state` does not fit, nothing changes.
    fn load_state_dict(&mut self, state: &StateDict) -> Result<()> {
        let fitted = named("load_state_dict", || self.trainer().fit(state))?;
        self.trainer_mut().adopt(fitted);
        Ok(())
    }

    /// The learning rate.
    fn lr(&self) -> f64 {
        self.trainer().lr
    }

    /// Changes the learning rate, which must be finite and 0 or more.
    fn set_lr(&mut self, lr: f64) -> Result<()> {
        at_least_zero("set_lr", &[("lr", lr)])?;
        self.trainer_mut().lr = lr;
        Ok(())
    }
}

/// Declares an optimiser whose options implement [`Method`].
macro_rules! optimizer {
    ($(#[$doc:meta])* $Name:ident, $Options:ident) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $Name(super::Trainer);

        impl $Name {
            /// An optimiser of `params`, with the learning rate `lr` and PyTorch's defaults.
            pub fn new(params: impl IntoIterator<Item = $crate::nn::Param>, lr: f64) -> $crate::Result<$Name> {
                $Name::with(params, lr, $Options::new())
            }

            /// An optimiser of `params`, with the learning rate `lr` and `options`.
            pub fn with(
                params: impl IntoIterator<Item = $crate::nn::Param>,
                lr: f64,
                options: $Options,
            ) -> $crate::Result<$Name> {
                super::Trainer::new(stringify!($Name), params.into_iter().collect(), lr, Box::new(options)).map($Name)
            }
        }

        impl super::HasTrainer for $Name {
            fn trainer(&self) -> &super::Trainer {
                &self.0
            }

            fn trainer_mut(&mut self) -> &mut super::Trainer {
                &mut self.0
            }
        }

        impl super::Optimizer for $Name {}
    };
}
use optimizer;
