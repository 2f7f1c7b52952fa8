//! Views of part of a tensor.

use foldspar_core::op::Span;
use foldspar_macros::chain;

use crate::dispatch::{Alias, view};
use crate::tensor::wrap_index;
use crate::{Error, Result, Tensor};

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
        let (mut parts, mut start) = (Vec::new(), 0);
        parts
            .try_reserve_exact(count)
            .map_err(|_| Error::memory(name, format!("{count} parts do not fit in memory")))?;
        for size in sizes {
            parts.push(self.sliced(name, axis, Span { start, step: 1 }, size)?);
            start += size;
        }
        Ok(parts)
    }

    /// `count` positions along `axis`, all of which exist.
    pub(crate) fn sliced(&self, name: &'static str, axis: usize, span: Span, count: usize) -> Result<Tensor> {
        if span == Span::WHOLE && count == self.shape()[axis] {
            return Ok(self.clone());
        }
        view(
            name,
            self,
            Alias::Slice { axis, span },
            self.data.layout.slice(axis, span.start, count, span.step),
        )
    }
}
