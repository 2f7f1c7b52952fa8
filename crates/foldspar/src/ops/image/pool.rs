//! The greatest or the mean value of each window.

use foldspar_core::op::{Divisor, Filter, Op, Windows};
use foldspar_macros::chain;

use super::spatial::{Spatial, fit, slides};
use crate::dispatch::dispatch_all;
use crate::ops::named;
use crate::{Error, Result, Tensor, autograd};

options! {
    /// The options of [`Tensor::max_pool2d_with`] and its relatives.
    pub struct MaxPoolOptions {
        /// The step between windows. By default it is the size of the kernel.
        stride: Spatial<usize> = Spatial::default(),
        /// How far windows may reach past each side: at most half of the kernel, and by default 0.
        padding: Spatial<usize> = 0.into(),
        /// The step between the elements of a window, 1 by default.
        dilation: Spatial<usize> = 1.into(),
        /// Keeps a last window that does not quite fit.
        ceil_mode: bool = false,
    }
}

options! {
    /// The options of [`Tensor::avg_pool2d_with`] and its relatives.
    pub struct AvgPoolOptions {
        /// The step between windows. By default it is the size of the kernel.
        stride: Spatial<usize> = Spatial::default(),
        /// The zeros on each side: at most half of the kernel, and by default none.
        padding: Spatial<usize> = 0.into(),
        /// Keeps a last window that does not quite fit. What it overhangs never counts toward its mean.
        ceil_mode: bool = false,
        /// Whether padding counts toward a mean, as it does by default.
        count_include_pad: bool = true,
        /// What to divide each sum by, in place of the size of its window.
        divisor_override: Option<isize> = None,
    }
}

macro_rules! poolings {
    ($dims:literal, $sizes:literal, $max:ident, $max_with:ident, $max_indices:ident, $avg:ident, $avg_with:ident,
        $adaptive_max:ident, $adaptive_indices:ident, $adaptive_avg:ident) => {
        #[chain]
        impl Tensor {
            #[doc = concat!("The greatest value, or NaN, in each window of `[batch, channels, ", $sizes, "]`.")]
            /// The batch is optional.
            pub fn $max(&self, kernel: impl Into<Spatial>) -> Result<Tensor> {
                self.$max_with(kernel, MaxPoolOptions::new())
            }

            #[doc = concat!("[`Tensor::", stringify!($max), "`], with options.")]
            pub fn $max_with(&self, kernel: impl Into<Spatial>, options: MaxPoolOptions) -> Result<Tensor> {
                self.greatest(stringify!($max), $dims, Pooling::Sliding(&kernel.into(), &options))
            }

            #[doc = concat!("[`Tensor::", stringify!($max_with), "`], and the index of each value in its flattened channel.")]
            pub fn $max_indices(&self, kernel: impl Into<Spatial>, options: MaxPoolOptions) -> Result<(Tensor, Tensor)> {
                self.greatest_with_indices(stringify!($max), $dims, Pooling::Sliding(&kernel.into(), &options))
            }

            #[doc = concat!("The mean of each window of `[batch, channels, ", $sizes, "]`. The batch is optional.")]
            pub fn $avg(&self, kernel: impl Into<Spatial>) -> Result<Tensor> {
                self.$avg_with(kernel, AvgPoolOptions::new())
            }

            #[doc = concat!("[`Tensor::", stringify!($avg), "`], with options.")]
            pub fn $avg_with(&self, kernel: impl Into<Spatial>, options: AvgPoolOptions) -> Result<Tensor> {
                self.avg_pool(stringify!($avg), $dims, &kernel.into(), &options)
            }

            #[doc = concat!("[`Tensor::", stringify!($max), "`] with the windows that give an output of `size`.")]
            pub fn $adaptive_max(&self, size: impl Into<Spatial>) -> Result<Tensor> {
                self.greatest(stringify!($adaptive_max), $dims, Pooling::Adaptive(&size.into()))
            }

            #[doc = concat!("[`Tensor::", stringify!($adaptive_max), "`], and the index of each value in its flattened channel.")]
            pub fn $adaptive_indices(&self, size: impl Into<Spatial>) -> Result<(Tensor, Tensor)> {
                self.greatest_with_indices(stringify!($adaptive_max), $dims, Pooling::Adaptive(&size.into()))
            }

            #[doc = concat!("[`Tensor::", stringify!($avg), "`] with the windows that give an output of `size`.")]
            pub fn $adaptive_avg(&self, size: impl Into<Spatial>) -> Result<Tensor> {
                self.adaptive_avg_pool(stringify!($adaptive_avg), $dims, &size.into())
            }
        }
    };
}

poolings! {
    1, "length", max_pool1d, max_pool1d_with, max_pool1d_with_indices, avg_pool1d, avg_pool1d_with,
    adaptive_max_pool1d, adaptive_max_pool1d_with_indices, adaptive_avg_pool1d
}
poolings! {
    2, "height, width", max_pool2d, max_pool2d_with, max_pool2d_with_indices, avg_pool2d, avg_pool2d_with,
    adaptive_max_pool2d, adaptive_max_pool2d_with_indices, adaptive_avg_pool2d
}
poolings! {
    3, "depth, height, width", max_pool3d, max_pool3d_with, max_pool3d_with_indices, avg_pool3d, avg_pool3d_with,
    adaptive_max_pool3d, adaptive_max_pool3d_with_indices, adaptive_avg_pool3d
}

/// How the windows are chosen.
#[derive(Clone, Copy)]
enum Pooling<'a> {
    /// By a kernel size.
    Sliding(&'a Spatial, &'a MaxPoolOptions),
    /// By the size of the output.
    Adaptive(&'a Spatial),
}

impl Pooling<'_> {
    fn windows(self, name: &str, sizes: &[usize]) -> Result<Vec<Windows>> {
        match self {
            Pooling::Sliding(kernel, MaxPoolOptions { stride, padding, dilation, ceil_mode }) => {
                let mut slides = slides(name, sizes.len(), [kernel, stride.or(kernel), dilation, padding])?;
                if slides.iter().any(|slide| slide.padding > slide.kernel / 2) {
                    let got = format!(
                        "got a padding of {:?} for a kernel of {:?}",
                        padding.as_slice(),
                        kernel.as_slice()
                    );
                    return Err(Error::value(name, format!("{got}; it may be half of the kernel at most")));
                }
                fit(name, &mut slides, sizes, *ceil_mode)?;
                Ok(slides.into_iter().map(Windows::Sliding).collect())
            }
            Pooling::Adaptive(size) => {
                let outputs = size.each(name, "output size", sizes.len())?;
                Ok(sizes
                    .iter()
                    .zip(outputs)
                    .map(|(&input, output)| Windows::Adaptive { input, output })
                    .collect())
            }
        }
    }
}

impl Tensor {
    fn greatest(&self, name: &'static str, dims: usize, pooling: Pooling<'_>) -> Result<Tensor> {
        Ok(self.max_pool(name, dims, pooling, autograd::is_recorded(&[self]))?.0)
    }

    fn greatest_with_indices(
        &self,
        name: &'static str,
        dims: usize,
        pooling: Pooling<'_>,
    ) -> Result<(Tensor, Tensor)> {
        let (values, indices) = self.max_pool(name, dims, pooling, true)?;
        Ok((values, indices.expect("the indices were asked for")))
    }

    fn max_pool(
        &self,
        name: &'static str,
        dims: usize,
        pooling: Pooling<'_>,
        indices: bool,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let input = self.as_images(name, dims)?;
        let windows = pooling.windows(name, &input.shape()[2..])?.into();
        let mut outputs = dispatch_all(name, Op::MaxPool { windows, indices }, &[&input])?;
        let indices =
            outputs.drain(1..).next().map(|indices| indices.batched_like(name, self)).transpose()?;
        Ok((outputs.remove(0).batched_like(name, self)?, indices))
    }

    fn avg_pool(
        &self,
        name: &'static str,
        dims: usize,
        kernel: &Spatial,
        options: &AvgPoolOptions,
    ) -> Result<Tensor> {
        let AvgPoolOptions { stride, padding, ceil_mode, count_include_pad, divisor_override } =
            options.clone();
        if divisor_override == Some(0) {
            return Err(Error::value(name, "the divisor is 0; it must be another number"));
        }
        let input = self.as_images(name, dims)?;
        let placing = MaxPoolOptions { stride, padding, ceil_mode, ..MaxPoolOptions::new() };
        let windows = Pooling::Sliding(kernel, &placing).windows(name, &input.shape()[2..])?;
        let divisor = |at: usize| match divisor_override {
            Some(divisor) => Divisor::Fixed(if at == 0 { divisor as f64 } else { 1.0 }),
            None if count_include_pad => Divisor::Padded,
            None => Divisor::Inputs,
        };
        let filters = windows
            .into_iter()
            .enumerate()
            .map(|(at, windows)| Filter::Average { windows, divisor: divisor(at) });
        input.resample(name, filters)?.batched_like(name, self)
    }

    pub(super) fn adaptive_avg_pool(
        &self,
        name: &'static str,
        dims: usize,
        size: &Spatial,
    ) -> Result<Tensor> {
        let input = self.as_images(name, dims)?;
        let windows = Pooling::Adaptive(size).windows(name, &input.shape()[2..])?;
        if windows.iter().all(|windows| windows.sizes()[1] == 1) {
            return named(name, || self.mean_dim((-(dims as isize)..0).collect::<Vec<_>>(), true));
        }
        let filters =
            windows.into_iter().map(|windows| Filter::Average { windows, divisor: Divisor::Inputs });
        input.resample(name, filters)?.batched_like(name, self)
    }
}
