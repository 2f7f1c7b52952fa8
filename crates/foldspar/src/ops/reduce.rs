//! Sums, products and extremes along dimensions.

use foldspar_core::op::{Op, Reduction};
use foldspar_core::{Axes, Kind};
use foldspar_macros::chain;

use super::named;
use crate::dispatch::{dispatch, dispatch_all};
use crate::{DType, Dims, Error, Result, Shape, Tensor};

#[chain]
impl Tensor {
    /// The sum of all elements. Integers and bools give i64.
    pub fn sum(&self) -> Result<Tensor> {
        self.reduce("sum", Reduction::Sum, &[], false)
    }

    /// The sum along `dims`, which stay with size 1 if `keepdim` is set. As in PyTorch, no `dims` means all.
    pub fn sum_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        self.reduce("sum_dim", Reduction::Sum, dims.dims(), keepdim)
    }

    /// The mean of all elements.
    pub fn mean(&self) -> Result<Tensor> {
        self.reduce("mean", Reduction::Mean, &[], false)
    }

    /// The mean along `dims`.
    pub fn mean_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        self.reduce("mean_dim", Reduction::Mean, dims.dims(), keepdim)
    }

    /// The product of all elements. Integers and bools give i64.
    pub fn prod(&self) -> Result<Tensor> {
        self.reduce("prod", Reduction::Prod, &[], false)
    }

    /// The product along `dims`.
    pub fn prod_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        self.reduce("prod_dim", Reduction::Prod, dims.dims(), keepdim)
    }

    /// The largest element, or NaN if there is one.
    pub fn max(&self) -> Result<Tensor> {
        self.reduce("max", Reduction::Max, &[], false)
    }

    /// The smallest element, or NaN if there is one.
    pub fn min(&self) -> Result<Tensor> {
        self.reduce("min", Reduction::Min, &[], false)
    }

    /// The largest values along `dims`. Ties share the gradient.
    pub fn amax(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        self.reduce("amax", Reduction::Max, dims.dims(), keepdim)
    }

    /// The smallest values along `dims`. Ties share the gradient.
    pub fn amin(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        self.reduce("amin", Reduction::Min, dims.dims(), keepdim)
    }

    /// The largest values along `dim`, and the first position of each.
    pub fn max_dim(&self, dim: isize, keepdim: bool) -> Result<(Tensor, Tensor)> {
        self.extreme("max_dim", true, dim, keepdim)
    }

    /// The smallest values along `dim`, and the first position of each.
    pub fn min_dim(&self, dim: isize, keepdim: bool) -> Result<(Tensor, Tensor)> {
        self.extreme("min_dim", false, dim, keepdim)
    }

    /// The row-major position of the first largest element.
    pub fn argmax(&self) -> Result<Tensor> {
        named("argmax", || self.detach().flatten(0, -1)?.argmax_dim(0, false))
    }

    /// The first position of the largest values along `dim`.
    pub fn argmax_dim(&self, dim: isize, keepdim: bool) -> Result<Tensor> {
        Ok(self.detach().extreme("argmax_dim", true, dim, keepdim)?.1)
    }

    /// The row-major position of the first smallest element.
    pub fn argmin(&self) -> Result<Tensor> {
        named("argmin", || self.detach().flatten(0, -1)?.argmin_dim(0, false))
    }

    /// The first position of the smallest values along `dim`.
    pub fn argmin_dim(&self, dim: isize, keepdim: bool) -> Result<Tensor> {
        Ok(self.detach().extreme("argmin_dim", false, dim, keepdim)?.1)
    }

    /// Sums over the dimensions along which `shape` would be broadcast to this tensor's.
    pub fn sum_to_size(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        let (shape, from) = (shape.into(), self.shape());
        if shape.broadcast("sum_to_size", from)? != *from {
            return Err(Error::shape(
                "sum_to_size",
                format!("cannot sum {from} to {shape}, which does not broadcast to it"),
            ));
        }
        let added = from.len() - shape.len();
        let axes =
            (0..from.len()).filter(|&axis| from[axis] != 1 && (axis < added || shape[axis - added] == 1));
        match axes.collect() {
            Axes::NONE => self.reshaped("sum_to_size", shape),
            axes => {
                self.reduce_axes("sum_to_size", Reduction::Sum, axes, None)?.reshaped("sum_to_size", shape)
            }
        }
    }

    /// The set of `dims`; all dimensions if there are none.
    pub(crate) fn axes_or_all(&self, name: &str, dims: &[isize]) -> Result<Axes> {
        if dims.is_empty() { Ok(Axes::all(self.dim())) } else { self.shape().axes(name, dims) }
    }

    pub(crate) fn reduce(
        &self,
        name: &'static str,
        reduction: Reduction,
        dims: &[isize],
        keepdim: bool,
    ) -> Result<Tensor> {
        let axes = self.axes_or_all(name, dims)?;
        if self.is_complex() && matches!(reduction, Reduction::Max | Reduction::Min) {
            let cure = "complex numbers have no order, so take `abs` or `real` first";
            return Err(Error::dtype(name, format!("got {}; {cure}", self.dtype())));
        }
        self.reduce_axes(name, reduction, axes, None)?.dropping(name, axes, keepdim)
    }

    /// Reduces `axes` to size 1, in `dtype` or else in PyTorch's choice.
    pub(crate) fn reduce_axes(
        &self,
        name: &'static str,
        reduction: Reduction,
        axes: Axes,
        dtype: Option<DType>,
    ) -> Result<Tensor> {
        let widens =
            matches!(reduction, Reduction::Sum | Reduction::Prod) && Kind::of(self.dtype()) < Kind::Float;
        let dtype = dtype.unwrap_or(if widens { DType::I64 } else { self.dtype() });
        dispatch(name, Op::Reduce { reduction, axes, dtype }, &[self])
    }

    /// Removes `axes`, which have size 1, unless `keepdim` is set.
    pub(crate) fn dropping(self, name: &'static str, axes: Axes, keepdim: bool) -> Result<Tensor> {
        if keepdim {
            return Ok(self);
        }
        self.reshaped(
            name,
            (0..self.dim()).filter(|&axis| !axes.contains(axis)).map(|axis| self.shape()[axis]).collect(),
        )
    }

    fn extreme(
        &self,
        name: &'static str,
        largest: bool,
        dim: isize,
        keepdim: bool,
    ) -> Result<(Tensor, Tensor)> {
        let axis = self.shape().axis(name, dim)?;
        let outputs = dispatch_all(name, Op::ArgReduce { largest, axis }, &[&self.at_least_1d()?])?;
        let shaped =
            |at: usize| outputs[at].clone().dropping(name, Axes::NONE.with(axis), keepdim && self.dim() > 0);
        Ok((shaped(0)?, shaped(1)?))
    }
}
