//! Layers that normalise each sample by itself.

use super::{Layer, Module, Param};
use crate::ops::{check_groups, named};
use crate::{Result, Shape, Tensor};

options! {
    /// The options of [`LayerNorm`].
    pub struct LayerNormOptions {
        /// Is added to the variance, 1e-5 by default.
        eps: f64 = 1e-5,
        /// Whether the layer has a weight, as it does by default.
        elementwise_affine: bool = true,
        /// Whether a layer with a weight has a bias too, as it does by default.
        bias: bool = true,
    }
}

options! {
    /// The options of [`RmsNorm`].
    pub struct RmsNormOptions {
        /// Is added to the mean square. By default it is the precision of the arithmetic.
        eps: Option<f64> = None,
        /// Whether the layer has a weight, as it does by default.
        elementwise_affine: bool = true,
    }
}

options! {
    /// The options of [`GroupNorm`].
    pub struct GroupNormOptions {
        /// Is added to the variance, 1e-5 by default.
        eps: f64 = 1e-5,
        /// Whether the layer has a weight and a bias, as it does by default.
        affine: bool = true,
    }
}

/// A parameter that starts as `value` everywhere, if it is `wanted`.
pub(super) fn constant(wanted: bool, shape: impl Into<Shape>, value: f64) -> Result<Option<Param>> {
    wanted.then(|| Tensor::full(shape, value).map(Param::new)).transpose()
}

/// The values of a parameter that a layer may lack.
pub(super) fn values(param: &Option<Param>) -> Option<Tensor> {
    param.as_ref().map(Param::get)
}

/// [`Tensor::layer_norm`] with a trained weight and bias.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct LayerNorm {
    /// Of the normalised shape.
    pub weight: Option<Param>,
    /// Of the normalised shape.
    pub bias: Option<Param>,
    #[module(skip)]
    shape: Shape,
    eps: f64,
}

impl LayerNorm {
    /// A layer for inputs whose last sizes are `shape`.
    pub fn new(shape: impl Into<Shape>) -> Result<LayerNorm> {
        LayerNorm::with(shape, LayerNormOptions::new())
    }

    /// [`LayerNorm::new`], with options.
    pub fn with(shape: impl Into<Shape>, options: LayerNormOptions) -> Result<LayerNorm> {
        let (shape, affine) = (shape.into(), options.elementwise_affine);
        named("LayerNorm", || {
            let (weight, bias) =
                (constant(affine, &shape, 1.0)?, constant(affine && options.bias, &shape, 0.0)?);
            Ok(LayerNorm { weight, bias, shape, eps: options.eps })
        })
    }
}

impl Layer for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.layer_norm(&self.shape, values(&self.weight).as_ref(), values(&self.bias).as_ref(), self.eps)
    }
}

/// [`Tensor::rms_norm`] with a trained weight.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct RmsNorm {
    /// Of the normalised shape.
    pub weight: Option<Param>,
    #[module(skip)]
    shape: Shape,
    eps: Option<f64>,
}

impl RmsNorm {
    /// A layer for inputs whose last sizes are `shape`.
    pub fn new(shape: impl Into<Shape>) -> Result<RmsNorm> {
        RmsNorm::with(shape, RmsNormOptions::new())
    }

    /// [`RmsNorm::new`], with options.
    pub fn with(shape: impl Into<Shape>, options: RmsNormOptions) -> Result<RmsNorm> {
        let shape = shape.into();
        let weight = named("RmsNorm", || constant(options.elementwise_affine, &shape, 1.0))?;
        Ok(RmsNorm { weight, shape, eps: options.eps })
    }
}

impl Layer for RmsNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.rms_norm(&self.shape, values(&self.weight).as_ref(), self.eps)
    }
}

/// [`Tensor::group_norm`] with a trained weight and bias.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct GroupNorm {
    /// `[channels]`.
    pub weight: Option<Param>,
    /// `[channels]`.
    pub bias: Option<Param>,
    groups: usize,
    eps: f64,
}

impl GroupNorm {
    /// A layer that splits `channels` into `groups`.
    pub fn new(groups: usize, channels: usize) -> Result<GroupNorm> {
        GroupNorm::with(groups, channels, GroupNormOptions::new())
    }

    /// [`GroupNorm::new`], with options.
    pub fn with(groups: usize, channels: usize, options: GroupNormOptions) -> Result<GroupNorm> {
        named("GroupNorm", || {
            check_groups(groups, channels)?;
            let [weight, bias] = [1.0, 0.0].map(|value| constant(options.affine, [channels], value));
            Ok(GroupNorm { weight: weight?, bias: bias?, groups, eps: options.eps })
        })
    }
}

impl Layer for GroupNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.group_norm(self.groups, values(&self.weight).as_ref(), values(&self.bias).as_ref(), self.eps)
    }
}
