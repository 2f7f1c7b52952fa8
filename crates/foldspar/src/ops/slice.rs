//! Views of part of a tensor.

use foldspar_core::Layout;
use foldspar_core::op::Span;
use foldspar_macros::chain;

use crate::dispatch::{Alias, same_view, view};
use crate::tensor::{size_list, wrap_index};
use crate::{Error, Result, Shape, Sizes, Tensor, TensorIndex};

/// Each part takes hundreds of bytes that no limit on tensors' memory counts, and a view can have any size.
const MAX_PARTS: usize = 1 << 22;

#[chain]
impl Tensor {
    /// `length` positions along `dim` from `start`, which counts from the end if negative.
    pub fn narrow(&self, dim: isize, start: isize, length: usize) -> Result<Tensor> {
        let (axis, shape) = (self.existing_axis("narrow", dim)?, self.shape());
        let first = if start < 0 { shape[axis].checked_add_signed(start) } else { Some(start as usize) };
        match first.filter(|first| first.saturating_add(length) <= shape[axis]) {
            Some(start) => self.sliced("narrow", axis, Span { start, step: 1 }, length),
            None => Err(Error::index(
                "narrow",
                format!("{length} positions from {start} do not fit in dimension {axis} of {shape}"),
            )),
        }
    }

    /// Position `index` along `dim`, without that dimension.
    pub fn select(&self, dim: isize, index: isize) -> Result<Tensor> {
        let axis = self.existing_axis("select", dim)?;
        let start = wrap_index("select", self.shape(), axis, index)?;
        super::labelled("select", || {
            self.sliced("select", axis, Span { start, step: 1 }, 1)?.squeeze_dim(dim)
        })
    }

    /// Python's `start:end:step` along `dim`. Bounds count from the end if negative, and are clipped, so
    /// `isize::MAX` and `isize::MIN` reach the ends.
    pub fn slice(&self, dim: isize, start: isize, end: isize, step: isize) -> Result<Tensor> {
        let slice = TensorIndex::Slice { start: Some(start), end: Some(end), step };
        self.picked("slice", &self.entries_at("slice", dim, slice)?)
    }

    /// The windows of `size` along `dim` that start `step` apart, each along a new last dimension.
    pub fn unfold(&self, dim: isize, size: usize, step: usize) -> Result<Tensor> {
        let (axis, vector) = (self.shape().axis("unfold", dim)?, self.at_least_1d()?);
        let Some(count) = vector.shape()[axis].checked_sub(size).and_then(|room| room.checked_div(step))
        else {
            let rule =
                format!("they must fit dimension {axis} of {}, and the step be 1 or more", self.shape());
            return Err(Error::value("unfold", format!("got windows of {size}, {step} apart; {rule}")));
        };
        let windows = vector.strided("unfold", |layout| {
            let mut windows = layout.slice(axis, 0, count + 1, step as isize);
            windows.shape.dims_mut().push(size);
            windows.strides.push(layout.strides[axis]);
            windows
        })?;
        if self.dim() == 0 { windows.select(0, 0) } else { Ok(windows) }
    }

    /// Any view of this tensor's elements, taken in row-major order: element `i` of it is the one at
    /// `offset + Σ i[d] * strides[d]`. Unlike PyTorch's, it cannot reach other parts of the storage.
    pub fn as_strided(&self, shape: impl Into<Shape>, strides: impl Sizes, offset: usize) -> Result<Tensor> {
        const NAME: &str = "as_strided";
        let (wanted, count) =
            (Layout { shape: shape.into(), strides: size_list(strides), offset }, self.numel());
        Layout::check(NAME, &wanted.shape)?;
        let exists = |reach: isize| offset.checked_add_signed(reach).is_some_and(|position| position < count);
        let is_empty = wanted.shape.contains(&0);
        if wanted.strides.len() != wanted.rank()
            || !is_empty && !wanted.reach().is_some_and(|(low, high)| exists(low) && exists(high))
        {
            let Layout { shape, strides, .. } = wanted;
            let rule = format!("it needs a stride per dimension, and must stay within {count} elements");
            return Err(Error::index(
                NAME,
                format!("got {shape} with strides {strides:?} from {offset}; {rule}"),
            ));
        }
        // A stride that is never taken may be anything, and later views must not overflow on it.
        let taken = wanted
            .shape
            .iter()
            .zip(&wanted.strides)
            .map(|(&size, &by)| if size > 1 && !is_empty { by } else { 1 });
        super::named(NAME, || self.contiguous())?.strided(NAME, |layout| Layout {
            shape: wanted.shape.clone(),
            strides: taken.clone().collect(),
            offset: layout.offset + if is_empty { 0 } else { offset },
        })
    }

    /// Exactly `sections` parts along `dim`. The first may be larger by one.
    pub fn tensor_split(&self, sections: usize, dim: isize) -> Result<Vec<Tensor>> {
        let total = self.shape()[self.existing_axis("tensor_split", dim)?];
        if sections == 0 {
            return Err(Error::value("tensor_split", "got 0 sections; ask for 1 or more"));
        }
        self.parts(
            "tensor_split",
            dim,
            (0..sections).map(|at| total / sections + usize::from(at < total % sections)),
        )
    }

    /// The parts along `dim` before, between and after the positions `cuts`.
    pub fn tensor_split_at(&self, cuts: &[isize], dim: isize) -> Result<Vec<Tensor>> {
        let bounds = [0].iter().chain(cuts).zip(cuts.iter().chain(&[isize::MAX]));
        super::named("tensor_split_at", || {
            bounds.map(|(&start, &end)| self.slice(dim, start, end, 1)).collect()
        })
    }

    /// Parts of `size` along `dim`. The last may be smaller.
    pub fn split(&self, size: usize, dim: isize) -> Result<Vec<Tensor>> {
        let total = self.shape()[self.existing_axis("split", dim)?];
        if size == 0 && total > 0 {
            return Err(Error::value(
                "split",
                format!("parts of size 0 cannot cover {total}; use a size of 1 or more"),
            ));
        }
        self.parts("split", dim, (0..total.max(1)).step_by(size.max(1)).map(|start| size.min(total - start)))
    }

    /// Parts of the given `sizes` along `dim`, which they must fill.
    pub fn split_with_sizes(&self, sizes: &[usize], dim: isize) -> Result<Vec<Tensor>> {
        let (axis, shape) = (self.existing_axis("split_with_sizes", dim)?, self.shape());
        if sizes.iter().fold(0usize, |sum, &size| sum.saturating_add(size)) != shape[axis] {
            let total = shape[axis];
            return Err(Error::shape(
                "split_with_sizes",
                format!("got {sizes:?} for dimension {axis} of {shape}; they must sum to {total}"),
            ));
        }
        self.parts("split_with_sizes", dim, sizes.iter().copied())
    }

    /// Up to `chunks` parts of one size along `dim`. The last may be smaller.
    pub fn chunk(&self, chunks: usize, dim: isize) -> Result<Vec<Tensor>> {
        match (chunks, self.shape()[self.existing_axis("chunk", dim)?]) {
            (0, _) => Err(Error::value("chunk", "got 0 chunks; ask for 1 or more")),
            (_, 0) => self.parts("chunk", dim, std::iter::repeat_n(0, chunks)),
            (_, total) => super::named("chunk", || self.split(total.div_ceil(chunks), dim)),
        }
    }

    /// Exactly `N` equal parts along `dim`, to take apart with a pattern: `let [a, b] = x.chunks(1)?`.
    pub fn chunks<const N: usize>(&self, dim: isize) -> Result<[Tensor; N]> {
        let (axis, shape) = (self.existing_axis("chunks", dim)?, self.shape());
        let uneven = || {
            Error::shape("chunks", format!("dimension {axis} of {shape} does not split into {N} equal parts"))
        };
        if shape[axis].checked_rem(N) != Some(0) {
            return Err(uneven());
        }
        self.chunk(N, dim)?.try_into().map_err(|_| uneven())
    }

    /// Every position along `dim`, each without that dimension.
    pub fn unbind(&self, dim: isize) -> Result<Vec<Tensor>> {
        let count = self.shape()[self.existing_axis("unbind", dim)?];
        self.parts("unbind", dim, std::iter::repeat_n(1, count))?
            .iter()
            .map(|part| part.squeeze_dim(dim))
            .collect()
    }

    fn parts(
        &self,
        name: &'static str,
        dim: isize,
        sizes: impl ExactSizeIterator<Item = usize>,
    ) -> Result<Vec<Tensor>> {
        let (axis, count) = (self.existing_axis(name, dim)?, sizes.len());
        if count > MAX_PARTS {
            return Err(Error::memory(name, format!("{count} parts are too many; the limit is {MAX_PARTS}")));
        }
        let (mut parts, mut start) = (Vec::with_capacity(count), 0);
        for size in sizes {
            parts.push(self.sliced(name, axis, Span { start, step: 1 }, size)?);
            start += size;
        }
        Ok(parts)
    }

    /// `count` positions along `axis`, all of which exist.
    pub(crate) fn sliced(&self, name: &'static str, axis: usize, span: Span, count: usize) -> Result<Tensor> {
        if span == Span::WHOLE && count == self.shape()[axis] {
            return same_view(name, self);
        }
        view(
            name,
            self,
            Alias::Slice { axis, span },
            self.data.layout.slice(axis, span.start, count, span.step),
        )
    }
}
