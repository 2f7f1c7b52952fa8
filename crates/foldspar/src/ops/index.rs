//! Reads at positions that a tensor lists.

use foldspar_core::formula;
use foldspar_core::op::Op;
use foldspar_macros::chain;

use super::{Typing, labelled, named};
use crate::dispatch::dispatch;
use crate::{DType, Error, Result, Shape, Tensor};

#[chain]
impl Tensor {
    /// The positions along `dim` that the vector `index` lists.
    pub fn index_select(&self, dim: isize, index: &Tensor) -> Result<Tensor> {
        let axis = self.shape().axis("index_select", dim)?;
        let inputs = [&self.at_least_1d()?, &index.as_index("index_select")?.at_least_1d()?];
        let selected = dispatch("index_select", Op::IndexSelect { axis }, &inputs)?;
        if self.dim() == 0 { named("index_select", || selected.reshape(self.shape())) } else { Ok(selected) }
    }

    /// One element for each of `index`, which gives its position along `dim`; its other coordinates are its own.
    pub fn gather(&self, dim: isize, index: &Tensor) -> Result<Tensor> {
        let axis = self.shape().axis("gather", dim)?;
        let grid = index.as_index("gather")?.at_least_1d()?;
        let source = self.at_least_1d()?.corner("gather", grid.shape(), Some(axis))?;
        dispatch("gather", Op::Gather { axis }, &[&source, &grid])?.reshaped("gather", index.shape().clone())
    }

    /// [`Tensor::gather`] for an `index` that broadcasts with this tensor in the other dimensions. Negative
    /// positions count from the end.
    pub fn take_along_dim(&self, index: &Tensor, dim: isize) -> Result<Tensor> {
        const NAME: &str = "take_along_dim";
        let (axis, index) = (self.existing_axis(NAME, dim)?, index.as_index(NAME)?);
        if index.dim() != self.dim() {
            let (got, shape) = (index.shape(), self.shape());
            return Err(Error::shape(
                NAME,
                format!("the index is {got} for a tensor of {shape}; it needs the same rank"),
            ));
        }
        let (size, others) = (self.shape()[axis], self.shape().with(axis, 1).broadcast(NAME, index.shape())?);
        let wrap = formula!(|at, size| (at.lt(0.0) * at.ge(-size)).select(at + size, at));
        let index = index.map(NAME, Typing::Same, wrap, &[&size])?;
        labelled(NAME, || self.expand(others.with(axis, size))?.gather(dim, &index.expand(others)?))
    }

    /// The elements at the row-major positions in `index`, in its shape. Negative ones count from the end.
    pub fn take(&self, index: &Tensor) -> Result<Tensor> {
        self.flatten(0, -1)?.picked("take", &[index.as_index("take")?.into()])
    }

    /// A vector of the elements where the bool `mask` is true. The two broadcast together.
    pub fn masked_select(&self, mask: &Tensor) -> Result<Tensor> {
        const NAME: &str = "masked_select";
        let shape = self.shape().broadcast(NAME, mask.as_mask(NAME)?.shape())?;
        let flat = |x: &Tensor| x.expand(&shape)?.flatten(0, -1);
        labelled(NAME, || flat(self)?.index_select(0, &flat(mask)?.nonzero()?.squeeze_dim(1)?))
    }

    /// The row of the matrix `table` for each of these indices. Its gradient costs the rows used, not the table.
    pub fn embedding(&self, table: &Tensor) -> Result<Tensor> {
        if table.dim() != 2 {
            return Err(Error::shape(
                "embedding",
                format!("the table has shape {}; it must be a matrix", table.shape()),
            ));
        }
        let rows = self.as_index("embedding")?.flatten(0, -1)?;
        let shape = self.shape().iter().copied().chain([table.shape()[1]]).collect();
        dispatch("embedding", Op::IndexSelect { axis: 0 }, &[table, &rows])?.reshaped("embedding", shape)
    }

    /// This tensor as the i64 that kernels index with.
    pub(crate) fn as_index(&self, name: &'static str) -> Result<Tensor> {
        match self.dtype() {
            DType::I32 | DType::I64 => self.detach().into_dtype(name, DType::I64),
            other => Err(Error::dtype(name, format!("the index is {other}; it must be int64 or int32"))),
        }
    }

    /// The leading part of this tensor that has the shape of an index, but for the dimension `whole`.
    pub(crate) fn corner(&self, name: &'static str, index: &Shape, whole: Option<usize>) -> Result<Tensor> {
        let mut cut = (0..self.dim()).filter(|&axis| Some(axis) != whole);
        if index.len() != self.dim() || cut.clone().any(|axis| index[axis] > self.shape()[axis]) {
            let rule = "it needs the same rank, and no larger size in a dimension that it does not index";
            return Err(Error::shape(
                name,
                format!("the index is {index} for a tensor of {}; {rule}", self.shape()),
            ));
        }
        cut.try_fold(self.clone(), |part, axis| part.narrow(axis as isize, 0, index[axis]))
    }
}
