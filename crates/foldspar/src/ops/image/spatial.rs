//! Arguments that have a value for each spatial dimension, and the windows that they describe.

use foldspar_core::op::Slide;

use crate::ops::named;
use crate::{Error, Result, Tensor};

/// One value for all spatial dimensions, or one for each, outermost first: `2`, `[2, 1]`, a slice or a `Vec`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spatial<T = usize>(Vec<T>);

impl From<usize> for Spatial {
    fn from(value: usize) -> Spatial {
        Spatial(vec![value])
    }
}

impl From<f64> for Spatial<f64> {
    fn from(value: f64) -> Spatial<f64> {
        Spatial(vec![value])
    }
}

impl<T, const N: usize> From<[T; N]> for Spatial<T> {
    fn from(values: [T; N]) -> Spatial<T> {
        Spatial(values.into())
    }
}

impl<T: Copy> From<&[T]> for Spatial<T> {
    fn from(values: &[T]) -> Spatial<T> {
        Spatial(values.into())
    }
}

impl<T> From<Vec<T>> for Spatial<T> {
    fn from(values: Vec<T>) -> Spatial<T> {
        Spatial(values)
    }
}

impl<T: Copy + std::fmt::Debug> Spatial<T> {
    /// The values as they were given: none, if an option is unset.
    pub fn as_slice(&self) -> &[T] {
        &self.0
    }

    /// This, or `default` if it is unset.
    pub(crate) fn or<'a>(&'a self, default: &'a Spatial<T>) -> &'a Spatial<T> {
        if self.0.is_empty() { default } else { self }
    }

    /// A value for each of `dims` dimensions. `what` names the argument.
    pub(crate) fn each(&self, name: &str, what: &str, dims: usize) -> Result<Vec<T>> {
        match &self.0[..] {
            &[value] => Ok(vec![value; dims]),
            values if values.len() == dims => Ok(values.to_vec()),
            values => Err(Error::value(
                name,
                format!(
                    "the {what} is {values:?}; give one value, or one for each of {dims} spatial dimensions"
                ),
            )),
        }
    }
}

impl Spatial {
    /// [`Spatial::each`] for a measure of a window, which is at least `least`.
    pub(crate) fn measures(&self, name: &str, what: &str, dims: usize, least: usize) -> Result<Vec<usize>> {
        let (values, most) = (self.each(name, what, dims)?, Slide::LIMIT);
        if values.iter().any(|value| !(least..=most).contains(value)) {
            return Err(Error::value(
                name,
                format!("the {what} is {values:?}; it must be from {least} to {most}"),
            ));
        }
        Ok(values)
    }
}

/// The border that a convolution adds to its input. Whatever converts to a [`Spatial`] converts to this.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// This many elements on each side. PyTorch's `"valid"` is 0.
    Sizes(Spatial),
    /// Enough that the output has the size of the input; an odd one goes last. The stride must be 1.
    Same,
}

impl<T: Into<Spatial>> From<T> for Padding {
    fn from(sizes: T) -> Padding {
        Padding::Sizes(sizes.into())
    }
}

/// Checked windows for `dims` dimensions, whose input and output are still to be set.
pub(super) fn slides(
    name: &str,
    dims: usize,
    [kernel, stride, dilation, padding]: [&Spatial; 4],
) -> Result<Vec<Slide>> {
    let (kernel, stride) =
        (kernel.measures(name, "kernel size", dims, 1)?, stride.measures(name, "stride", dims, 1)?);
    let (dilation, padding) =
        (dilation.measures(name, "dilation", dims, 1)?, padding.measures(name, "padding", dims, 0)?);
    let slide = |at: usize| Slide {
        kernel: kernel[at],
        stride: stride[at],
        dilation: dilation[at],
        padding: padding[at],
        ..Slide::identity(0)
    };
    Ok((0..dims).map(slide).collect())
}

/// From the first tap of a window to its last.
pub(crate) fn reach(slide: &Slide) -> usize {
    slide.dilation * (slide.kernel - 1) + 1
}

/// Sets the inputs to `sizes`, and the outputs to the number of windows that fit. With `ceil_mode` the last may
/// overhang the padding, if it starts before that.
pub(super) fn fit(name: &str, slides: &mut [Slide], sizes: &[usize], ceil_mode: bool) -> Result<()> {
    for (slide, &input) in slides.iter_mut().zip(sizes) {
        let (padded, reach) = (input.saturating_add(2 * slide.padding), reach(slide));
        let overhang = if ceil_mode { slide.stride - 1 } else { 0 };
        let Some(room) = padded.saturating_add(overhang).checked_sub(reach) else {
            let got =
                format!("the kernel spans {reach} where an input of {sizes:?} has {padded} with its padding");
            return Err(Error::shape(name, format!("{got}; the kernel must fit in the input")));
        };
        let last = room / slide.stride;
        let starts_in_padding = ceil_mode && last * slide.stride >= input + slide.padding;
        (slide.input, slide.output) = (input, last.saturating_add(usize::from(!starts_in_padding)));
    }
    Ok(())
}

/// The size of the input that has `count` windows and `extra` elements after the last.
pub(super) fn unfit(name: &str, slide: &Slide, count: usize, extra: usize) -> Result<usize> {
    let size = (count as i128 - 1) * slide.stride as i128 + (reach(slide) + extra) as i128
        - 2 * slide.padding as i128;
    if size < 1 || count == 0 {
        let got = format!("an input size of {count} and a padding of {} leave no output", slide.padding);
        return Err(Error::shape(name, format!("{got}; use a larger input or less padding")));
    }
    Ok(usize::try_from(size).unwrap_or(usize::MAX))
}

impl Tensor {
    /// This tensor as `[batch, channels, ..]` with `dims` spatial dimensions. It may lack the batch.
    pub(super) fn as_batch(&self, name: &str, dims: usize) -> Result<Tensor> {
        match self.dim().checked_sub(dims) {
            Some(1) => self.unsqueeze(0),
            Some(2) => Ok(self.clone()),
            _ => {
                let sizes = ["length", "height, width", "depth, height, width"][dims - 1];
                let rule = format!("it takes [batch, channels, {sizes}], or that without the batch");
                Err(Error::shape(name, format!("the input is {}; {rule}", self.shape())))
            }
        }
    }

    /// [`Tensor::as_batch`] for an operation that needs a pixel.
    pub(super) fn as_images(&self, name: &str, dims: usize) -> Result<Tensor> {
        let batch = self.as_batch(name, dims)?;
        if batch.shape()[2..].contains(&0) {
            return Err(Error::shape(
                name,
                format!("the input is {}; its spatial sizes must not be 0", self.shape()),
            ));
        }
        Ok(batch)
    }

    /// Undoes [`Tensor::as_batch`] of `input` on this result.
    pub(super) fn batched_like(self, name: &str, input: &Tensor) -> Result<Tensor> {
        if self.dim() == input.dim() { Ok(self) } else { named(name, || self.squeeze_dim(0)) }
    }
}
