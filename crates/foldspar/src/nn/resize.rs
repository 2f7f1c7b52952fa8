//! Layers that change the size of an image.

use super::{Layer, Module};
use crate::{InterpolateOptions, PatchOptions, Result, Spatial, Tensor};

/// [`Tensor::interpolate`] as a layer.
#[derive(Clone, Debug, Module)]
pub struct Upsample(#[module(skip)] InterpolateOptions);

impl Upsample {
    /// A layer that multiplies the spatial sizes by `scale_factor`, repeating the nearest input.
    pub fn new(scale_factor: impl Into<Spatial<f64>>) -> Upsample {
        Upsample(InterpolateOptions::new().scale_factor(scale_factor))
    }

    /// A layer that interpolates as `options` say.
    pub fn with(options: InterpolateOptions) -> Upsample {
        Upsample(options)
    }
}

impl Layer for Upsample {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.interpolate(self.0.clone())
    }
}

macro_rules! shuffles {
    ($($Name:ident $function:ident),*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($function), "`] as a layer.")]
        #[derive(Clone, Debug, Module)]
        pub struct $Name(usize);

        impl $Name {
            /// A layer that changes the height and the width by `factor`.
            pub fn new(factor: usize) -> $Name {
                $Name(factor)
            }
        }

        impl Layer for $Name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                input.$function(self.0)
            }
        }
    )*};
}

shuffles!(PixelShuffle pixel_shuffle, PixelUnshuffle pixel_unshuffle);

/// [`Tensor::col2im_with`] as a layer: PyTorch's `nn.Fold`.
#[doc(alias = "Fold")]
#[derive(Clone, Debug, Module)]
pub struct Col2Im {
    #[module(skip)]
    size: Spatial,
    #[module(skip)]
    kernel: Spatial,
    #[module(skip)]
    options: PatchOptions,
}

impl Col2Im {
    /// A layer that adds up patches of `kernel` into images of `size`.
    pub fn new(size: impl Into<Spatial>, kernel: impl Into<Spatial>) -> Col2Im {
        Col2Im::with(size, kernel, PatchOptions::new())
    }

    /// [`Col2Im::new`], with options.
    pub fn with(size: impl Into<Spatial>, kernel: impl Into<Spatial>, options: PatchOptions) -> Col2Im {
        Col2Im { size: size.into(), kernel: kernel.into(), options }
    }
}

impl Layer for Col2Im {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.col2im_with(self.size.clone(), self.kernel.clone(), self.options.clone())
    }
}
