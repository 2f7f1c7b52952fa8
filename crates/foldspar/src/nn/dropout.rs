//! Layers that zero elements at random while training.

use super::{Layer, Mode, Module};
use crate::ops::probability;
use crate::{Error, Result, Tensor};

/// [`Tensor::dropout`] in training mode, and nothing in evaluation mode.
#[derive(Clone, Debug, Module)]
pub struct Dropout {
    p: f64,
    mode: Mode,
}

impl Dropout {
    /// A layer that zeroes each element with probability `p`.
    pub fn new(p: f64) -> Result<Dropout> {
        Ok(Dropout { p: probability("Dropout", p)?, mode: Mode::default() })
    }
}

impl Layer for Dropout {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.dropout(self.p, self.mode.is_training())
    }
}

macro_rules! channel_dropout {
    ($($Name:ident $spatial:literal $form:literal),*) => {$(
        #[doc = concat!("[`Dropout`] of whole channels of `", $form, "`, or of a batch of that.")]
        #[derive(Clone, Debug, Module)]
        pub struct $Name {
            p: f64,
            mode: Mode,
        }

        impl $Name {
            /// A layer that zeroes each channel with probability `p`.
            pub fn new(p: f64) -> Result<$Name> {
                Ok($Name { p: probability(stringify!($Name), p)?, mode: Mode::default() })
            }
        }

        impl Layer for $Name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                let (name, shape) = (stringify!($Name), input.shape());
                let Some(leading @ (1 | 2)) = shape.len().checked_sub($spatial) else {
                    return Err(Error::shape(name, format!("got {shape}; it takes {}, or a batch of that", $form)));
                };
                let draws = shape[..leading].iter().copied().chain([1; $spatial]).collect();
                input.drop_by(name, draws, self.p, self.mode.is_training())
            }
        }
    )*};
}

channel_dropout!(Dropout1d 1 "[channels, length]", Dropout2d 2 "[channels, height, width]",
    Dropout3d 3 "[channels, depth, height, width]");
