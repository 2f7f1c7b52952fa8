//! Activation functions as layers.

use super::{Layer, Module, Param};
use crate::ops::named;
use crate::{Result, SoftplusOptions, Tensor};

macro_rules! plain {
    ($($Name:ident $method:ident),*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`] as a layer.")]
        #[derive(Clone, Copy, Debug, Default, Module)]
        pub struct $Name;

        impl Layer for $Name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                input.$method()
            }
        }
    )*};
}

plain!(Relu relu, Relu6 relu6, Selu selu, Gelu gelu, GeluTanh gelu_tanh, Silu silu, Mish mish, Sigmoid sigmoid,
    LogSigmoid log_sigmoid, Tanh tanh, Hardsigmoid hardsigmoid, Hardswish hardswish, Softsign softsign,
    Tanhshrink tanhshrink);

/// Declares a layer that passes its settings to a method. The defaults, if it lists any, are PyTorch's.
macro_rules! with_settings {
    ($($Name:ident $method:ident($($field:ident: $type:ty),*) $(or $defaults:tt)?;)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($method), "`] as a layer.")]
        #[derive(Clone, Copy, Debug, Module)]
        pub struct $Name {
            $($field: $type),*
        }

        impl $Name {
            /// A layer with these settings.
            pub fn new($($field: $type),*) -> $Name {
                $Name { $($field),* }
            }
        }

        $(#[doc = concat!("`new", stringify!($defaults), "`, as in PyTorch.")]
        impl Default for $Name {
            fn default() -> $Name {
                $Name::new $defaults
            }
        })?

        impl Layer for $Name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                input.$method($(self.$field),*)
            }
        }
    )*};
}
pub(super) use with_settings;

with_settings! {
    LeakyRelu leaky_relu(negative_slope: f64) or (0.01);
    Elu elu(alpha: f64) or (1.0);
    Celu celu(alpha: f64) or (1.0);
    Hardtanh hardtanh(min: f64, max: f64) or (-1.0, 1.0);
    Hardshrink hardshrink(lambda: f64) or (0.5);
    Softshrink softshrink(lambda: f64) or (0.5);
    Threshold threshold(threshold: f64, value: f64);
    Glu glu(dim: isize) or (-1);
    Softmin softmin(dim: isize);
    Softmax softmax(dim: isize);
    LogSoftmax log_softmax(dim: isize);
}

/// [`Tensor::softplus`] as a layer.
#[derive(Clone, Debug, Default, Module)]
pub struct Softplus(#[module(skip)] SoftplusOptions);

impl Softplus {
    /// A layer with PyTorch's defaults.
    pub fn new() -> Softplus {
        Softplus::default()
    }

    /// [`Softplus::new`], with options.
    pub fn with(options: SoftplusOptions) -> Softplus {
        Softplus(options)
    }
}

impl Layer for Softplus {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.softplus_with(self.0.clone())
    }
}

/// [`Tensor::prelu`] with trained slopes.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Prelu {
    /// `[slopes]`, which start as 0.25.
    pub weight: Param,
}

impl Prelu {
    /// A layer with one slope, or one for each channel.
    pub fn new(slopes: usize) -> Result<Prelu> {
        Ok(Prelu { weight: Param::new(named("Prelu", || Tensor::full([slopes], 0.25))?) })
    }
}

impl Layer for Prelu {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.prelu(&self.weight.get())
    }
}
