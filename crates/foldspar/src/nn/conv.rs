//! Convolution layers.

use super::init::default_param;
use super::{Layer, Module, Param};
use crate::ops::{named, reach};
use crate::{ConvOptions, ConvTransposeOptions, Error, PadMode, Padding, Result, Scalar, Spatial, Tensor};

const ZEROS: PadMode = PadMode::Constant(Scalar::Int(0));

options! {
    /// The options of [`Conv2d`] and its relatives.
    ///
    /// ```
    /// use foldspar::nn::{Conv2d, ConvLayerOptions};
    /// use foldspar::prelude::*;
    ///
    /// let conv = Conv2d::with(3, 16, 3, ConvLayerOptions::new().stride(2).padding(1).bias(false))?;
    /// assert_eq!(conv.forward(&Tensor::randn([8, 3, 32, 32])?)?.shape(), [8, 16, 16, 16]);
    /// # Ok::<(), foldspar::Error>(())
    /// ```
    pub struct ConvLayerOptions {
        /// The step between windows, 1 by default.
        stride: Spatial<usize> = 1.into(),
        /// The border around the input, none by default.
        padding: Padding = 0.into(),
        /// The step between the taps of the kernel, 1 by default.
        dilation: Spatial<usize> = 1.into(),
        /// Into how many independent groups the channels are split, 1 by default.
        groups: usize = 1,
        /// Whether the layer has a bias, as it does by default.
        bias: bool = true,
        /// What fills the border, by default zeros.
        padding_mode: PadMode = ZEROS,
    }
}

options! {
    /// The options of [`ConvTranspose2d`] and its relatives.
    pub struct ConvTransposeLayerOptions {
        /// The step between windows in the output, 1 by default.
        stride: Spatial<usize> = 1.into(),
        /// What is cut from each side of the output, nothing by default.
        padding: Spatial<usize> = 0.into(),
        /// What is added to the end of the output. It is below the stride or the dilation.
        output_padding: Spatial<usize> = 0.into(),
        /// The step between the taps of the kernel, 1 by default.
        dilation: Spatial<usize> = 1.into(),
        /// Into how many independent groups the channels are split, 1 by default.
        groups: usize = 1,
        /// Whether the layer has a bias, as it does by default.
        bias: bool = true,
    }
}

/// A checked convolution, less its parameters.
#[derive(Clone, Debug)]
struct Forward {
    options: ConvOptions,
    /// The border to add first, if it is not the zeros that the convolution supplies itself.
    border: Option<(Vec<usize>, PadMode)>,
}

impl Forward {
    const IS_TRANSPOSED: bool = false;

    fn new(name: &str, kernel: &[usize], options: ConvLayerOptions) -> Result<Forward> {
        let ConvLayerOptions { stride, padding, dilation, groups, padding_mode, .. } = options;
        let options = ConvOptions { stride, padding, dilation, groups };
        let slides = options.slides(name, kernel)?;
        if padding_mode == ZEROS {
            return Ok(Forward { options, border: None });
        }
        let is_same = options.padding == Padding::Same;
        let pads = slides
            .iter()
            .rev()
            .flat_map(|slide| [slide.padding, if is_same { reach(slide) / 2 } else { slide.padding }]);
        Ok(Forward { options: options.padding(0), border: Some((pads.collect(), padding_mode)) })
    }

    fn run(
        &self,
        name: &'static str,
        dims: usize,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let Some((pads, mode)) = &self.border else {
            return input.conv(name, dims, weight, bias, &self.options);
        };
        named(name, || input.pad_with(pads, *mode))?.conv(name, dims, weight, bias, &self.options)
    }
}

/// A checked transposed convolution, less its parameters.
#[derive(Clone, Debug)]
struct Transposed(ConvTransposeOptions);

impl Transposed {
    const IS_TRANSPOSED: bool = true;

    fn new(name: &str, kernel: &[usize], options: ConvTransposeLayerOptions) -> Result<Transposed> {
        let ConvTransposeLayerOptions { stride, padding, output_padding, dilation, groups, .. } = options;
        let options = ConvTransposeOptions { stride, padding, output_padding, dilation, groups };
        options.slides(name, kernel)?;
        Ok(Transposed(options))
    }

    fn run(
        &self,
        name: &'static str,
        dims: usize,
        input: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        input.conv_transpose(name, dims, weight, bias, &self.0)
    }
}

/// A weight of `[first, second / groups, ..kernel]`, and a bias of `bias` elements.
fn parameters(
    name: &str,
    [first, second]: [usize; 2],
    groups: usize,
    kernel: &[usize],
    bias: Option<usize>,
) -> Result<(Param, Option<Param>)> {
    if groups == 0 || !first.is_multiple_of(groups) || !second.is_multiple_of(groups) {
        let rule = "it must be positive, and divide both";
        return Err(Error::value(
            name,
            format!("got groups = {groups} for {first} and {second} channels; {rule}"),
        ));
    }
    let fan = kernel.iter().fold(second / groups, |fan, &size| fan.saturating_mul(size));
    named(name, || {
        let weight = default_param([&[first, second / groups], kernel].concat(), fan)?;
        Ok((weight, bias.map(|size| default_param([size], fan)).transpose()?))
    })
}

macro_rules! layers {
    ($Options:ident, $Method:ident, $weight:literal: $($Name:ident $dims:literal $function:ident),*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($function), "`] with a learnt weight and bias.")]
        #[derive(Clone, Debug, Module)]
        #[non_exhaustive]
        pub struct $Name {
            #[doc = $weight]
            pub weight: Param,
            /// `[outputs]`.
            pub bias: Option<Param>,
            #[module(skip)]
            method: $Method,
        }

        impl $Name {
            /// A layer from `inputs` channels to `outputs`.
            pub fn new(inputs: usize, outputs: usize, kernel: impl Into<Spatial>) -> Result<$Name> {
                $Name::with(inputs, outputs, kernel, $Options::new())
            }

            /// A layer from `inputs` channels to `outputs`, with options.
            pub fn with(inputs: usize, outputs: usize, kernel: impl Into<Spatial>, options: $Options) -> Result<$Name> {
                let (name, groups, bias) = (stringify!($Name), options.groups, options.bias.then_some(outputs));
                let kernel = kernel.into().each(name, "kernel size", $dims)?;
                let method = $Method::new(name, &kernel, options)?;
                let channels = if $Method::IS_TRANSPOSED { [inputs, outputs] } else { [outputs, inputs] };
                let (weight, bias) = parameters(name, channels, groups, &kernel, bias)?;
                Ok($Name { weight, bias, method })
            }
        }

        impl Layer for $Name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                let bias = self.bias.as_ref().map(Param::get);
                self.method.run(stringify!($function), $dims, input, &self.weight.get(), bias.as_ref())
            }
        }
    )*};
}

layers!(ConvLayerOptions, Forward, "`[outputs, inputs / groups, ..kernel]`.": Conv1d 1 conv1d, Conv2d 2 conv2d, Conv3d 3 conv3d);
layers!(ConvTransposeLayerOptions, Transposed, "`[inputs, outputs / groups, ..kernel]`.":
    ConvTranspose1d 1 conv_transpose1d, ConvTranspose2d 2 conv_transpose2d, ConvTranspose3d 3 conv_transpose3d);
