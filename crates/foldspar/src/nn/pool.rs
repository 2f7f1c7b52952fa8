//! Layers that pool windows or list them. They have no parameters, and their sizes are checked when they run.

use super::{Layer, Module};
use crate::{AvgPoolOptions, MaxPoolOptions, MaxUnpoolOptions, PatchOptions, Result, Spatial, Tensor};

/// Declares a layer that holds a kernel size and options, with its constructors.
macro_rules! windowed {
    ($(#[$meta:meta])* $Name:ident, $Options:ident, $function:ident) => {
        #[doc = concat!("[`Tensor::", stringify!($function), "`] as a layer.")]
        $(#[$meta])*
        #[derive(Clone, Debug, Module)]
        pub struct $Name {
            #[module(skip)]
            kernel: Spatial,
            #[module(skip)]
            options: $Options,
        }

        impl $Name {
            /// A layer with windows of `kernel`.
            pub fn new(kernel: impl Into<Spatial>) -> $Name {
                $Name::with(kernel, $Options::new())
            }

            /// A layer with windows of `kernel`, and options.
            pub fn with(kernel: impl Into<Spatial>, options: $Options) -> $Name {
                $Name { kernel: kernel.into(), options }
            }
        }
    };
}

macro_rules! sliding {
    ($Options:ident: $($(#[$meta:meta])* $Name:ident $function:ident),*) => {$(
        windowed!($(#[$meta])* $Name, $Options, $function);

        impl Layer for $Name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                input.$function(self.kernel.clone(), self.options.clone())
            }
        }
    )*};
}

sliding!(MaxPoolOptions: MaxPool1d max_pool1d_with, MaxPool2d max_pool2d_with, MaxPool3d max_pool3d_with);
sliding!(AvgPoolOptions: AvgPool1d avg_pool1d_with, AvgPool2d avg_pool2d_with, AvgPool3d avg_pool3d_with);
sliding!(PatchOptions: #[doc(alias = "Unfold")] Im2Col im2col_with);

macro_rules! reversible {
    ($($Pool:ident $pool:ident, $Unpool:ident $unpool:ident;)*) => {$(
        impl $Pool {
            #[doc = concat!("The layer's output, and the indices that [`", stringify!($Unpool), "`] needs.")]
            pub fn forward_with_indices(&self, input: &Tensor) -> Result<(Tensor, Tensor)> {
                input.$pool(self.kernel.clone(), self.options.clone())
            }
        }

        windowed!($Unpool, MaxUnpoolOptions, $unpool);

        impl $Unpool {
            /// Applies the layer.
            pub fn forward(&self, input: &Tensor, indices: &Tensor) -> Result<Tensor> {
                input.$unpool(indices, self.kernel.clone(), self.options.clone())
            }
        }
    )*};
}

reversible! {
    MaxPool1d max_pool1d_with_indices, MaxUnpool1d max_unpool1d_with;
    MaxPool2d max_pool2d_with_indices, MaxUnpool2d max_unpool2d_with;
    MaxPool3d max_pool3d_with_indices, MaxUnpool3d max_unpool3d_with;
}

macro_rules! adaptive {
    ($($Name:ident $function:ident),*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($function), "`] as a layer.")]
        #[derive(Clone, Debug, Module)]
        pub struct $Name(#[module(skip)] Spatial);

        impl $Name {
            /// A layer whose output has the spatial sizes `size`.
            pub fn new(size: impl Into<Spatial>) -> $Name {
                $Name(size.into())
            }
        }

        impl Layer for $Name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                input.$function(self.0.clone())
            }
        }
    )*};
}

adaptive! {
    AdaptiveAvgPool1d adaptive_avg_pool1d, AdaptiveAvgPool2d adaptive_avg_pool2d, AdaptiveAvgPool3d adaptive_avg_pool3d,
    AdaptiveMaxPool1d adaptive_max_pool1d, AdaptiveMaxPool2d adaptive_max_pool2d, AdaptiveMaxPool3d adaptive_max_pool3d
}
