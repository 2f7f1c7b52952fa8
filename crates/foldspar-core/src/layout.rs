//! How a tensor's elements lie in its storage. Every view is a change of layout.

use smallvec::SmallVec;

use crate::shape::clone_small;
use crate::{Dims, Error, MAX_RANK, Result, Shape};

/// The step between neighbours along each dimension, in elements.
pub type Strides = SmallVec<[isize; 4]>;

/// Element `i` of a tensor is at `offset + Σ i[d] * strides[d]`, counted in elements.
///
/// A stride may be zero or negative. The stride of a dimension of size 1 means nothing, and neither does any
/// stride or the offset of an empty layout.
#[derive(Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Layout {
    pub shape: Shape,
    pub strides: Strides,
    pub offset: usize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Layout {
        Layout { shape: self.shape.clone(), strides: clone_small(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// Refuses a shape of too many dimensions, or one whose size in bytes could overflow.
    #[inline]
    pub fn check(op: &str, shape: &Shape) -> Result<()> {
        const MAX_ELEMENTS: usize = isize::MAX as usize / 16;
        if shape.len() > MAX_RANK {
            let rank = shape.len();
            return Err(Error::shape(op, format!("{rank} dimensions are too many; the limit is {MAX_RANK}")));
        }
        // Zeros count as ones, because the strides of an empty tensor must fit too.
        if shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1))) > MAX_ELEMENTS {
            return Err(Error::shape(
                op,
                format!("the size of {shape} overflows; the limit is {MAX_ELEMENTS} elements"),
            ));
        }
        Ok(())
    }

    /// The row-major layout of `shape`.
    #[inline(always)]
    pub fn contiguous(shape: Shape) -> Layout {
        // The commonest ranks are built in registers, which shows in the time of a small op.
        let (strides, rank) = match *shape {
            [] | [_] => ([1, 0, 0, 0], shape.len()),
            [_, cols] => ([cols.max(1) as isize, 1, 0, 0], 2),
            _ => {
                let rank = shape.len();
                return Layout::ordered(shape, 0..rank);
            }
        };
        Layout { shape, strides: Strides::from_buf_and_len(strides, rank), offset: 0 }
    }

    /// A layout with no gaps whose dimensions nest in `order`, outermost first.
    #[inline]
    pub fn ordered(shape: Shape, order: impl DoubleEndedIterator<Item = usize>) -> Layout {
        let mut strides = Strides::from_elem(0, shape.len());
        let mut step = 1isize;
        for axis in order.rev() {
            strides[axis] = step;
            step = step.wrapping_mul(shape[axis].max(1) as isize);
        }
        Layout { shape, strides, offset: 0 }
    }

    /// The order in which a channels-last tensor of this rank nests its dimensions.
    pub fn channels_last_order(rank: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
        [0].into_iter().chain(2..rank).chain([1])
    }

    /// A layout with no gaps for `[batch, channels, ..]`: row-major, or with the channels innermost.
    pub fn image(shape: Shape, channels_last: bool) -> Layout {
        let order = Layout::channels_last_order(shape.len());
        if channels_last { Layout::ordered(shape, order) } else { Layout::contiguous(shape) }
    }

    /// Whether this is a batch of 2-d or 3-d images whose dimensions nest as channels-last, and not as row-major.
    pub fn has_channels_last(&self) -> bool {
        let counts = |axis: &usize| self.shape[*axis] > 1;
        let order = self.order().into_iter().filter(counts);
        matches!(self.rank(), 4 | 5)
            && !order.clone().is_sorted()
            && order.eq(Layout::channels_last_order(self.rank()).filter(counts))
    }

    /// `[batch, channels, ..]` as a matrix with a row for each pixel, if it has one whose rows have no gaps.
    pub fn pixel_rows(&self) -> Option<Layout> {
        let (order, channels) = (Layout::channels_last_order(self.rank()).collect::<Dims>(), self.shape[1]);
        let pixels = self.shape.numel().checked_div(channels).filter(|&pixels| pixels > 0)?;
        let matrix = self.permute(&order).reshape(&[pixels, channels].into())?;
        (channels == 1 || matrix.strides[1] == 1).then_some(matrix)
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// Whether the elements are in row-major order with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.is_ordered(0..self.rank())
    }

    /// Whether the dimensions nest in `order`, outermost first, with no gaps.
    #[inline]
    pub fn is_ordered(&self, order: impl DoubleEndedIterator<Item = usize>) -> bool {
        let (shape, strides) = (&*self.shape, &*self.strides);
        let mut step = 1;
        for axis in order.rev() {
            if shape[axis] != 1 && strides[axis] != step {
                return shape.contains(&0);
            }
            step *= shape[axis] as isize;
        }
        true
    }

    /// The dimensions from outermost to innermost. Those of size 1 or stride 0 keep their places.
    pub fn order(&self) -> Dims {
        let counts = |&axis: &usize| self.shape[axis] > 1 && self.strides[axis] != 0;
        let mut sorted: Dims = (0..self.rank()).filter(counts).collect();
        sorted.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        let mut sorted = sorted.into_iter();
        (0..self.rank())
            .map(|axis| if counts(&axis) { sorted.next().unwrap_or(axis) } else { axis })
            .collect()
    }

    /// Whether the elements fill a range of memory exactly, in some order of the dimensions.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.is_ordered(self.order().into_iter())
    }

    /// Whether two elements could share an address. It errs toward yes, for interleaved dimensions.
    pub fn may_overlap(&self) -> bool {
        if self.is_contiguous() {
            return false;
        }
        let mut reach = 0;
        self.order().into_iter().rev().filter(|&axis| self.shape[axis] > 1).any(|axis| {
            let stride = self.strides[axis].unsigned_abs();
            let overlaps = stride <= reach;
            reach += stride * (self.shape[axis] - 1);
            overlaps
        })
    }

    /// The lowest and highest positions used, relative to `offset`; `None` if one overflows.
    /// The layout must not be empty.
    pub fn reach(&self) -> Option<(isize, isize)> {
        self.shape.iter().zip(&self.strides).try_fold((0isize, 0isize), |(low, high), (&size, &stride)| {
            let span = stride.checked_mul(isize::try_from(size).ok()? - 1)?;
            Some((low.checked_add(span.min(0))?, high.checked_add(span.max(0))?))
        })
    }

    /// `count` elements along `axis`, from `start`, `step` apart. They must exist.
    pub fn slice(&self, axis: usize, start: usize, count: usize, step: isize) -> Layout {
        let mut layout = self.clone();
        layout.shape.dims_mut()[axis] = count;
        if count > 0 {
            layout.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        if count > 1 {
            layout.strides[axis] *= step;
        }
        layout
    }

    /// The layout whose dimension `i` is this one's dimension `order[i]`.
    pub fn permute(&self, order: &[usize]) -> Layout {
        Layout {
            shape: order.iter().map(|&axis| self.shape[axis]).collect(),
            strides: order.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// This layout repeated to fill `shape`, if it broadcasts to it.
    pub fn expand(&self, shape: &Shape) -> Option<Layout> {
        let added = shape.len().checked_sub(self.rank())?;
        let mut strides = Strides::from_elem(0, shape.len());
        for (axis, &size) in self.shape.iter().enumerate() {
            if size == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
            } else if size != 1 {
                return None;
            }
        }
        Some(Layout { shape: shape.clone(), strides, offset: self.offset })
    }

    /// The same elements in row-major order under `shape`, if strides can express that. The counts must match.
    pub fn reshape(&self, shape: &Shape) -> Option<Layout> {
        let mut layout = Layout { offset: self.offset, ..Layout::contiguous(shape.clone()) };
        if self.is_contiguous() {
            return Some(layout);
        }
        // Each new dimension takes its elements from a run of old ones that step evenly.
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|&(&size, _)| size != 1);
        let (mut left, mut step) = (1, 1);
        for (axis, &size) in shape.iter().enumerate().rev() {
            while left % size != 0 {
                let (&next_size, &next_stride) = old.next()?;
                if left == 1 {
                    step = next_stride;
                } else if next_stride != step * left as isize {
                    return None;
                }
                left *= next_size;
            }
            layout.strides[axis] = step;
            left /= size;
            step = step.wrapping_mul(size as isize);
        }
        Some(layout)
    }

    /// This view of the tensor at `old`, which has no gaps and starts at 0, if that tensor were at `new` instead.
    /// There is none if it is empty, or steps across dimensions that no longer follow each other evenly.
    pub fn relocated(&self, old: &Layout, new: &Layout) -> Option<Layout> {
        if self.shape.contains(&0) {
            return None;
        }
        // From the innermost out, the runs of dimensions that step evenly in both: a size and the two strides.
        let mut runs = SmallVec::<[(isize, isize, isize); 4]>::new();
        for axis in old.order().into_iter().rev().filter(|&axis| old.shape[axis] > 1) {
            match runs.last_mut() {
                Some((size, _, step)) if *step * *size == new.strides[axis] => {
                    *size *= old.shape[axis] as isize
                }
                _ => runs.push((old.shape[axis] as isize, old.strides[axis], new.strides[axis])),
            }
        }
        let mut layout = Layout {
            shape: self.shape.clone(),
            strides: Strides::from_elem(0, self.rank()),
            offset: new.offset,
        };
        for (size, old_step, new_step) in runs {
            let start = self.offset as isize / old_step % size;
            layout.offset = layout.offset.wrapping_add_signed(start * new_step);
            let (mut low, mut high) = (start, start);
            for (axis, &stride) in self.strides.iter().enumerate() {
                if self.shape[axis] > 1 && (old_step..old_step * size).contains(&stride.abs()) {
                    let steps = (stride % old_step == 0).then_some(stride / old_step)?;
                    let span = steps * (self.shape[axis] as isize - 1);
                    (low, high, layout.strides[axis]) =
                        (low + span.min(0), high + span.max(0), steps * new_step);
                }
            }
            if low < 0 || high >= size {
                return None;
            }
        }
        Some(layout)
    }

    /// The position of every element, in row-major order. It is simple, not fast.
    pub fn positions(&self) -> impl Iterator<Item = usize> + '_ {
        let mut index = Dims::from_elem(0, self.rank());
        let mut next = self.offset;
        (0..self.shape.numel()).map(move |_| {
            let position = next;
            for axis in (0..index.len()).rev() {
                if index[axis] + 1 < self.shape[axis] {
                    index[axis] += 1;
                    next = next.wrapping_add_signed(self.strides[axis]);
                    break;
                }
                next = next.wrapping_add_signed(-self.strides[axis] * index[axis] as isize);
                index[axis] = 0;
            }
            position
        })
    }
}
