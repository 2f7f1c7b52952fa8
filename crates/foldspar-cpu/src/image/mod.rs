//! Batches of images, seen a block at a time with the channels of each pixel side by side.
//!
//! Kernels put channels in the lanes of their vectors and find pixels through tables of offsets, so they know nothing
//! of padding, strides or the number of dimensions. A [`Grid`] cuts the work into blocks that fit the cache. A
//! [`Frame`] lays out the pixels that one block touches: where they are, if they already suit, and otherwise in a
//! [`Stage`], to and from which they are copied.

mod frame;
mod grid;
mod stage;
mod transfer;

use foldspar_core::View;
pub(crate) use frame::{Frame, Side, pixel_stride};
pub(crate) use grid::{Block, Grid, sums};
pub(crate) use stage::Stage;

/// One value for each of batch, depth, height and width.
pub(crate) type Axes<T> = [T; 4];

/// A tensor of `[batch, channels, ..]`. Missing dimensions, the outer ones, have size 1.
#[derive(Clone, Copy)]
pub(crate) struct Image<T> {
    pub first: *mut T,
    pub sizes: Axes<usize>,
    pub strides: Axes<isize>,
    pub channels: usize,
    pub channel_stride: isize,
}

// SAFETY: it is only an address, and each use of that is unsafe.
unsafe impl<T> Sync for Image<T> {}

impl<T> Image<T> {
    pub fn new(view: View<'_>) -> Image<T> {
        let (shape, strides) = (view.shape(), &view.layout.strides);
        let stride = |axis: usize| if shape[axis] == 1 { 1 } else { strides[axis] };
        Image {
            first: view.first().cast(),
            sizes: axes(shape[0], shape[2..].iter().copied(), 1),
            strides: axes(stride(0), (2..shape.len()).map(stride), 1),
            channels: shape[1],
            channel_stride: stride(1),
        }
    }

    /// The address of one element.
    #[inline(always)]
    pub fn at(&self, pixel: Axes<usize>, channel: usize) -> *mut T {
        let offset: isize = (0..4).map(|axis| pixel[axis] as isize * self.strides[axis]).sum();
        self.first.wrapping_offset(offset + channel as isize * self.channel_stride)
    }
}

/// `batch`, then one to three `spatial` values, with `missing` in place of the outer ones that there are not.
pub(crate) fn axes<T: Copy>(batch: T, spatial: impl DoubleEndedIterator<Item = T>, missing: T) -> Axes<T> {
    let mut axes = [batch, missing, missing, missing];
    axes[1..].iter_mut().rev().zip(spatial.rev()).for_each(|(axis, value)| *axis = value);
    axes
}
