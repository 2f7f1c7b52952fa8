//! Convolutions.

use std::sync::Arc;

use foldspar_core::op::{Conv, Op, Role, Slide};
use foldspar_macros::chain;

use super::spatial::{Padding, Spatial, fit, reach, slides, unfit};
use crate::dispatch::dispatch;
use crate::{Error, Result, Tensor};

options! {
    /// The options of [`Tensor::conv2d_with`] and its relatives.
    ///
    /// ```
    /// use foldspar::prelude::*;
    ///
    /// let (images, weight) = (Tensor::ones([8, 3, 32, 32])?, Tensor::ones([16, 3, 3, 3])?);
    /// let halved = images.conv2d_with(&weight, None, ConvOptions::new().stride(2).padding(1))?;
    /// assert_eq!(halved.shape(), [8, 16, 16, 16]);
    /// let same = images.conv2d_with(&weight, None, ConvOptions::new().padding(Padding::Same).dilation([2, 1]))?;
    /// assert_eq!(same.shape(), [8, 16, 32, 32]);
    /// # Ok::<(), foldspar::Error>(())
    /// ```
    pub struct ConvOptions {
        /// The step between windows, 1 by default.
        stride: Spatial<usize> = 1.into(),
        /// The zeros around the input, none by default.
        padding: Padding = 0.into(),
        /// The step between the taps of the kernel, 1 by default.
        dilation: Spatial<usize> = 1.into(),
        /// Into how many independent groups the channels are split, 1 by default.
        groups: usize = 1,
    }
}

options! {
    /// The options of [`Tensor::conv_transpose2d_with`] and its relatives: those of the convolution to transpose.
    pub struct ConvTransposeOptions {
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
    }
}

impl ConvOptions {
    /// The checked windows of a kernel. Each has the padding that comes first.
    pub(crate) fn slides(&self, name: &str, kernel: &[usize]) -> Result<Vec<Slide>> {
        let slides =
            |padding| slides(name, kernel.len(), [&kernel.into(), &self.stride, &self.dilation, padding]);
        let none = 0.into();
        let Padding::Sizes(padding) = &self.padding else {
            let unpadded = slides(&none)?;
            if unpadded.iter().any(|slide| slide.stride != 1) {
                let stride = self.stride.as_slice();
                return Err(Error::value(name, format!("the stride is {stride:?}; `Padding::Same` needs 1")));
            }
            let before: Vec<usize> = unpadded.iter().map(|slide| (reach(slide) - 1) / 2).collect();
            return self.clone().padding(before).slides(name, kernel);
        };
        slides(padding)
    }
}

impl ConvTransposeOptions {
    /// The checked windows of a kernel, and the output padding.
    pub(crate) fn slides(&self, name: &str, kernel: &[usize]) -> Result<(Vec<Slide>, Vec<usize>)> {
        let slides =
            slides(name, kernel.len(), [&kernel.into(), &self.stride, &self.dilation, &self.padding])?;
        let extra = self.output_padding.each(name, "output padding", kernel.len())?;
        if slides.iter().zip(&extra).any(|(slide, &extra)| extra >= slide.stride.max(slide.dilation)) {
            let rule = "it must be less than the stride or the dilation";
            return Err(Error::value(name, format!("the output padding is {extra:?}; {rule}")));
        }
        Ok((slides, extra))
    }
}

macro_rules! convolutions {
    ($dims:literal, $sizes:literal, $conv:ident, $conv_with:ident, $transpose:ident, $transpose_with:ident) => {
        #[chain]
        impl Tensor {
            #[doc = concat!("Cross-correlates `[batch, inputs, ", $sizes, "]`, whose batch is optional, with a `weight` of")]
            #[doc = concat!("`[outputs, inputs / groups, ", $sizes, "]`, and adds a `bias` of `[outputs]`.")]
            pub fn $conv(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
                self.$conv_with(weight, bias, ConvOptions::new())
            }

            #[doc = concat!("[`Tensor::", stringify!($conv), "`], with options.")]
            pub fn $conv_with(&self, weight: &Tensor, bias: Option<&Tensor>, options: ConvOptions) -> Result<Tensor> {
                self.conv(stringify!($conv), $dims, weight, bias, &options)
            }

            #[doc = concat!("The transpose of [`Tensor::", stringify!($conv), "`], for a `weight` of")]
            #[doc = concat!("`[inputs, outputs / groups, ", $sizes, "]`, plus a `bias` of `[outputs]`.")]
            pub fn $transpose(&self, weight: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
                self.$transpose_with(weight, bias, ConvTransposeOptions::new())
            }

            #[doc = concat!("[`Tensor::", stringify!($transpose), "`], with options.")]
            pub fn $transpose_with(
                &self,
                weight: &Tensor,
                bias: Option<&Tensor>,
                options: ConvTransposeOptions,
            ) -> Result<Tensor> {
                self.conv_transpose(stringify!($transpose), $dims, weight, bias, &options)
            }
        }
    };
}

convolutions!(1, "length", conv1d, conv1d_with, conv_transpose1d, conv_transpose1d_with);
convolutions!(2, "height, width", conv2d, conv2d_with, conv_transpose2d, conv_transpose2d_with);
convolutions!(3, "depth, height, width", conv3d, conv3d_with, conv_transpose3d, conv_transpose3d_with);

impl Tensor {
    pub(crate) fn conv(
        &self,
        name: &'static str,
        dims: usize,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvOptions,
    ) -> Result<Tensor> {
        let input = self.as_batch(name, dims)?;
        let mut conv = describe(name, &input, weight, options.groups, Role::Output)?;
        conv.slides = options.slides(name, &weight.shape()[2..])?;
        let sizes = &input.shape()[2..];
        if options.padding == Padding::Same {
            conv.slides
                .iter_mut()
                .zip(sizes)
                .for_each(|(slide, &size)| (slide.input, slide.output) = (size, size));
        } else {
            fit(name, &mut conv.slides, sizes, false)?;
        }
        run(name, conv, Role::Output, [&input, weight], bias)?.batched_like(name, self)
    }

    pub(crate) fn conv_transpose(
        &self,
        name: &'static str,
        dims: usize,
        weight: &Tensor,
        bias: Option<&Tensor>,
        options: &ConvTransposeOptions,
    ) -> Result<Tensor> {
        let input = self.as_batch(name, dims)?;
        let mut conv = describe(name, &input, weight, options.groups, Role::Input)?;
        let (slides, extra) = options.slides(name, &weight.shape()[2..])?;
        for ((slide, extra), &output) in slides.into_iter().zip(extra).zip(&input.shape()[2..]) {
            conv.slides.push(Slide { input: unfit(name, &slide, output, extra)?, output, ..slide });
        }
        run(name, conv, Role::Input, [&input, weight], bias)?.batched_like(name, self)
    }
}

/// Checks the channels of the convolution that takes `input` to `result`. It has no slides yet.
fn describe(name: &str, input: &Tensor, weight: &Tensor, groups: usize, result: Role) -> Result<Conv> {
    let (shape, filters) = (input.shape(), weight.shape());
    if groups == 0 {
        return Err(Error::value(name, "got 0 groups; there must be at least 1"));
    }
    let misfit = |rule: String| {
        Error::shape(
            name,
            format!("got an input of {shape}, a weight of {filters} and groups = {groups}; {rule}"),
        )
    };
    if filters.len() != shape.len() {
        return Err(misfit(format!("the weight needs {} dimensions", shape.len())));
    }
    if !filters[0].is_multiple_of(groups) {
        return Err(misfit("the groups must divide the weight's first size".into()));
    }
    let (outputs, inputs) = (filters[0], filters[1].saturating_mul(groups));
    let wanted = if result == Role::Output { inputs } else { outputs };
    if shape[1] != wanted {
        return Err(misfit(format!("the input needs {wanted} channels, not {}", shape[1])));
    }
    // As in PyTorch, either operand makes the result channels-last. Each gradient lies as its tensor does.
    let [input_is, weight_is] = [input, weight].map(|operand| operand.raw().layout.has_channels_last());
    let mut channels_last = [input_is, weight_is, input_is];
    channels_last[result as usize] |= weight_is;
    Ok(Conv { batch: shape[0], inputs, outputs, groups, slides: Vec::new(), channels_last })
}

fn run(
    name: &'static str,
    conv: Conv,
    result: Role,
    operands: [&Tensor; 2],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let operands: Vec<&Tensor> = operands.into_iter().chain(bias).collect();
    dispatch(name, Op::Conv { conv: Arc::new(conv), result }, &operands)
}
