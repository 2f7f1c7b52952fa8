//! Trades pixels for channels.

use foldspar_core::op::{Combine, Op, Slide};
use foldspar_core::{Layout, Shape};
use foldspar_macros::chain;

use super::spatial::{Spatial, fit, slides};
use crate::Error;
use crate::dispatch::dispatch;
use crate::ops::named;
use crate::prelude::*;

options! {
    /// The options of [`Tensor::im2col_with`] and [`Tensor::col2im_with`].
    pub struct PatchOptions {
        /// The step between patches, 1 by default.
        stride: Spatial<usize> = 1.into(),
        /// The zeros on each side of the image, none by default.
        padding: Spatial<usize> = 0.into(),
        /// The step between the pixels of a patch, 1 by default.
        dilation: Spatial<usize> = 1.into(),
    }
}

/// The patches of an image: along its height, and along its width.
struct Patches([Slide; 2]);

impl Patches {
    fn new(name: &str, sizes: &[usize], kernel: &Spatial, options: &PatchOptions) -> Result<Patches> {
        let mut slides = slides(name, 2, [kernel, &options.stride, &options.dilation, &options.padding])?;
        fit(name, &mut slides, sizes, false)?;
        let patches = Patches([slides[0], slides[1]]);
        Layout::check(name, &patches.padded().into())?;
        Layout::check(name, &[patches.taps(), slides[0].output, slides[1].output].into())?;
        Ok(patches)
    }

    fn taps(&self) -> usize {
        self.0[0].kernel * self.0[1].kernel
    }

    fn count(&self) -> usize {
        self.0[0].output * self.0[1].output
    }

    fn padded(&self) -> [usize; 2] {
        self.0.map(|slide| slide.input.saturating_add(2 * slide.padding))
    }

    /// The widths for [`Tensor::pad`], times `sign`.
    fn pads(&self, sign: isize) -> [isize; 4] {
        [1, 1, 0, 0].map(|at| sign * self.0[at].padding as isize)
    }

    /// For each tap and then each patch, its pixel in the flattened, padded image.
    fn pixels(&self) -> Result<Tensor> {
        let [rows, columns] = self.0.map(|slide| {
            let multiples = |count: usize, step: usize| Tensor::arange(0, count, 1).mul(step);
            multiples(slide.kernel, slide.dilation).unsqueeze(1).add(multiples(slide.output, slide.stride))
        });
        rows.mul(self.padded()[1]).unsqueeze(1).unsqueeze(3).add(columns.unsqueeze(1)).flatten(0, -1)
    }
}

#[chain]
impl Tensor {
    /// `F.unfold`: the patches of `[batch, channels, height, width]` as `[batch, channels * taps, patches]`.
    /// The batch is optional.
    pub fn im2col(&self, kernel: impl Into<Spatial>) -> Result<Tensor> {
        self.im2col_with(kernel, PatchOptions::new())
    }

    /// [`Tensor::im2col`], with options.
    pub fn im2col_with(&self, kernel: impl Into<Spatial>, options: PatchOptions) -> Result<Tensor> {
        let patches =
            Patches::new("im2col", &self.as_images("im2col", 2)?.shape()[2..], &kernel.into(), &options)?;
        named("im2col", || {
            let taps = self.pad(patches.pads(1)).flatten(-2, -1).index_select(-1, &patches.pixels()?);
            taps.unflatten(-1, [patches.taps(), patches.count()]).flatten(-3, -2)
        })
    }

    /// `F.fold`: adds up patches, laid out as [`Tensor::im2col`] gives them, into images of `size`.
    pub fn col2im(&self, size: impl Into<Spatial>, kernel: impl Into<Spatial>) -> Result<Tensor> {
        self.col2im_with(size, kernel, PatchOptions::new())
    }

    /// [`Tensor::col2im`], with options.
    pub fn col2im_with(
        &self,
        size: impl Into<Spatial>,
        kernel: impl Into<Spatial>,
        options: PatchOptions,
    ) -> Result<Tensor> {
        let patches =
            Patches::new("col2im", &size.into().each("col2im", "size", 2)?, &kernel.into(), &options)?;
        let (shape, taps, count) =
            (self.as_batch("col2im", 1)?.shape().clone(), patches.taps(), patches.count());
        if !shape[1].is_multiple_of(taps) || shape[2] != count {
            let rule = format!("it must be [batch, channels * {taps}, {count}]");
            return Err(Error::shape("col2im", format!("the input is {}; {rule}", self.shape())));
        }
        named("col2im", || {
            let values = self.unflatten(-2, [shape[1] / taps, taps]).flatten(-2, -1)?;
            let (axis, padded) = (self.dim() - 1, patches.padded());
            let base =
                Tensor::zeros_with([], self).expand(values.shape().with(axis, padded[0] * padded[1]))?;
            let op = Op::IndexUpdate { axis, combine: Combine::Add };
            dispatch("col2im", op, &[&base, &patches.pixels()?, &values])
                .unflatten(-1, padded)
                .pad(patches.pads(-1))
        })
    }

    /// Turns `[.., channels * factor², height, width]` into `[.., channels, height * factor, width * factor]`.
    pub fn pixel_shuffle(&self, factor: usize) -> Result<Tensor> {
        let area = factor.saturating_mul(factor);
        let (channels, height, width) = match self.shape()[..] {
            [.., channels, height, width] if factor > 0 && channels.is_multiple_of(area) => {
                (channels / area, height, width)
            }
            _ => return Err(self.no_shuffle("pixel_shuffle", factor, "whose square divides the channels")),
        };
        let result = [channels, height.saturating_mul(factor), width.saturating_mul(factor)];
        self.shuffled("pixel_shuffle", [channels, factor, factor, height, width], [0, 3, 1, 4, 2], result)
    }

    /// The reverse of [`Tensor::pixel_shuffle`].
    pub fn pixel_unshuffle(&self, factor: usize) -> Result<Tensor> {
        let (channels, height, width) = match self.shape()[..] {
            [.., channels, height, width]
                if factor > 0 && height.is_multiple_of(factor) && width.is_multiple_of(factor) =>
            {
                (channels, height / factor, width / factor)
            }
            _ => {
                return Err(self.no_shuffle(
                    "pixel_unshuffle",
                    factor,
                    "that divides the height and the width",
                ));
            }
        };
        let result = [channels.saturating_mul(factor).saturating_mul(factor), height, width];
        self.shuffled("pixel_unshuffle", [channels, height, factor, width, factor], [0, 2, 4, 1, 3], result)
    }

    fn no_shuffle(&self, name: &str, factor: usize, rule: &str) -> Error {
        let rule = format!("it takes [.., channels, height, width] and a positive factor {rule}");
        Error::shape(name, format!("got {} and a factor of {factor}; {rule}", self.shape()))
    }

    /// Splits the last three dimensions into `parts`, puts those in `order`, and merges them into `result`.
    fn shuffled(
        &self,
        name: &'static str,
        parts: [usize; 5],
        order: [usize; 5],
        result: [usize; 3],
    ) -> Result<Tensor> {
        let leading = &self.shape()[..self.dim() - 3];
        let shape = |sizes: &[usize]| leading.iter().chain(sizes).copied().collect::<Shape>();
        let order = (0..leading.len()).chain(order.map(|axis| leading.len() + axis)).collect();
        named(name, || {
            self.reshape(shape(&parts))?
                .permuted(name, order)
                .reshape(shape(&result))
                .to(self.memory_format())
        })
    }
}
