//! Puts pooled values back where they came from.

use foldspar_core::Layout;
use foldspar_core::op::{Combine, Op};
use foldspar_macros::chain;

use super::spatial::{Spatial, slides, unfit};
use crate::dispatch::dispatch;
use crate::ops::named;
use crate::{Error, Result, Shape, Tensor};

options! {
    /// The options of [`Tensor::max_unpool2d_with`] and its relatives.
    pub struct MaxUnpoolOptions {
        /// The stride of the pooling. By default it is the size of the kernel.
        stride: Spatial<usize> = Spatial::default(),
        /// The padding of the pooling, 0 by default.
        padding: Spatial<usize> = 0.into(),
        /// The spatial sizes of the result. By default they are the least that pool to those of the input.
        output_size: Spatial<usize> = Spatial::default(),
    }
}

macro_rules! unpoolings {
    ($($dims:literal: $unpool:ident, $unpool_with:ident, $pool:ident;)*) => {$(
        #[chain]
        impl Tensor {
            #[doc = concat!("Zeros, with these values at the `indices` that [`Tensor::", stringify!($pool), "`] gave.")]
            pub fn $unpool(&self, indices: &Tensor, kernel: impl Into<Spatial>) -> Result<Tensor> {
                self.$unpool_with(indices, kernel, MaxUnpoolOptions::new())
            }

            #[doc = concat!("[`Tensor::", stringify!($unpool), "`], with options.")]
            pub fn $unpool_with(&self, indices: &Tensor, kernel: impl Into<Spatial>, options: MaxUnpoolOptions) -> Result<Tensor> {
                self.max_unpool(stringify!($unpool), $dims, indices, &kernel.into(), &options)
            }
        }
    )*};
}

unpoolings! {
    1: max_unpool1d, max_unpool1d_with, max_pool1d_with_indices;
    2: max_unpool2d, max_unpool2d_with, max_pool2d_with_indices;
    3: max_unpool3d, max_unpool3d_with, max_pool3d_with_indices;
}

impl Tensor {
    fn max_unpool(
        &self,
        name: &'static str,
        dims: usize,
        indices: &Tensor,
        kernel: &Spatial,
        options: &MaxUnpoolOptions,
    ) -> Result<Tensor> {
        let input = self.as_images(name, dims)?;
        if indices.shape() != self.shape() {
            let got = format!("got values of {} and indices of {}", self.shape(), indices.shape());
            return Err(Error::shape(name, format!("{got}; they need one shape")));
        }
        let slides = slides(name, dims, [kernel, options.stride.or(kernel), &1.into(), &options.padding])?;
        let least =
            slides.iter().zip(&input.shape()[2..]).map(|(slide, &count)| unfit(name, slide, count, 0));
        let least: Vec<usize> = least.collect::<Result<_>>()?;
        let sizes = options.output_size.or(&least[..].into()).each(name, "output size", dims)?;
        if (0..dims).any(|at| sizes[at].abs_diff(least[at]) >= slides[at].stride) {
            let rule = format!("it must be less than a stride away from {least:?}");
            return Err(Error::value(name, format!("the output size is {sizes:?}; {rule}")));
        }
        let shape = input.shape()[..2].iter().copied().chain(sizes).collect();
        Layout::check(name, &shape)?;
        let indices = indices.as_index(name)?.as_batch(name, dims)?;
        named(name, || input.scatter_pixels(name, &indices, &shape, Combine::Replace))?
            .batched_like(name, self)
    }

    /// Zeros of `shape`, with these values at `indices` within each flattened channel. They lie as the indices do.
    pub(crate) fn scatter_pixels(
        &self,
        name: &'static str,
        indices: &Tensor,
        shape: &Shape,
        combine: Combine,
    ) -> Result<Tensor> {
        let channels_last = indices.raw().layout.has_channels_last();
        let flat =
            |x: &Tensor| if channels_last { x.flatten(2, -1)?.transpose(1, 2) } else { x.flatten(2, -1) };
        let base = flat(&Tensor::zeros_with([], self)?.expand(shape)?)?;
        let op = Op::Scatter { axis: if channels_last { 1 } else { 2 }, combine };
        let pixels = dispatch(name, op, &[&base, &flat(indices)?, &flat(self)?])?;
        if channels_last { pixels.transpose(1, 2)? } else { pixels }.reshape(shape)
    }
}
