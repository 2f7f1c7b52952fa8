//! Views that change a tensor's shape or the order of its dimensions.

use foldspar_core::Layout;
use foldspar_macros::chain;

use crate::dispatch::{Alias, same_view, view};
use crate::tensor::size_list;
use crate::{Dims, Error, Result, Shape, Sizes, Tensor};

#[chain]
impl Tensor {
    /// The same elements in row-major order under `sizes`, one of which may be -1 for what is left. It is a view
    /// if the strides allow, and a copy otherwise.
    pub fn reshape(&self, sizes: impl Sizes) -> Result<Tensor> {
        self.reshaped("reshape", infer("reshape", self.shape(), &size_list(sizes))?)
    }

    /// [`Tensor::reshape`] that refuses to copy.
    pub fn view(&self, sizes: impl Sizes) -> Result<Tensor> {
        let shape = infer("view", self.shape(), &size_list(sizes))?;
        let layout = self.data.layout.reshape(&shape).ok_or_else(|| {
            let (from, strides) = (self.shape(), self.strides());
            Error::shape(
                "view",
                format!("shape {from} with strides {strides:?} has no view as {shape}; use `reshape`"),
            )
        })?;
        view("view", self, Alias::Reshape, layout)
    }

    /// Merges the dimensions from `start` to `end`, both included.
    pub fn flatten(&self, start: isize, end: isize) -> Result<Tensor> {
        let shape = self.shape();
        let (first, last) = (shape.axis("flatten", start)?, shape.axis("flatten", end)?);
        if first > last {
            return Err(Error::value(
                "flatten",
                format!("dimension {start} comes after {end} in {shape}; swap them"),
            ));
        }
        let merged = shape.iter().take(last + 1).skip(first).product();
        let sizes =
            shape[..first].iter().copied().chain([merged]).chain(shape.iter().copied().skip(last + 1));
        self.reshaped("flatten", sizes.collect())
    }

    /// Inserts a dimension of size 1, which becomes dimension `dim`.
    pub fn unsqueeze(&self, dim: isize) -> Result<Tensor> {
        let mut shape = self.shape().clone();
        let rank = shape.len() as isize;
        if !(-rank - 1..=rank).contains(&dim) {
            let low = -rank - 1;
            return Err(Error::index(
                "unsqueeze",
                format!("dimension {dim} is out of range for {shape}; use {low} to {rank}"),
            ));
        }
        shape.dims_mut().insert(dim.rem_euclid(rank + 1) as usize, 1);
        self.reshaped("unsqueeze", shape)
    }

    /// Removes every dimension of size 1.
    pub fn squeeze(&self) -> Result<Tensor> {
        self.reshaped("squeeze", self.shape().iter().copied().filter(|&size| size != 1).collect())
    }

    /// Removes those of `dims` that have size 1.
    pub fn squeeze_dim(&self, dims: impl Dims) -> Result<Tensor> {
        let axes = self.shape().axes("squeeze_dim", dims.dims())?;
        let kept = self.shape().iter().enumerate().filter(|&(axis, &size)| size != 1 || !axes.contains(axis));
        self.reshaped("squeeze_dim", kept.map(|(_, &size)| size).collect())
    }

    /// A view whose dimension `i` is this tensor's dimension `dims[i]`.
    pub fn permute(&self, dims: impl Dims) -> Result<Tensor> {
        let (dims, shape) = (dims.dims(), self.shape());
        shape.axes("permute", dims)?;
        if dims.len() != shape.len() {
            return Err(Error::shape(
                "permute",
                format!("got {dims:?} for {shape}; list each dimension once"),
            ));
        }
        self.permuted("permute", dims.iter().map(|&dim| shape.axis("permute", dim)).collect::<Result<_>>()?)
    }

    /// A view with two dimensions swapped.
    pub fn transpose(&self, a: isize, b: isize) -> Result<Tensor> {
        let (a, b) = (self.shape().axis("transpose", a)?, self.shape().axis("transpose", b)?);
        let swapped = |axis| {
            if axis == a {
                b
            } else if axis == b {
                a
            } else {
                axis
            }
        };
        self.permuted("transpose", (0..self.dim()).map(swapped).collect())
    }

    /// The transpose of a matrix. A vector or a number is its own.
    pub fn t(&self) -> Result<Tensor> {
        if self.dim() > 2 {
            return Err(Error::shape(
                "t",
                format!("shape {} has over two dimensions; use `transpose`", self.shape()),
            ));
        }
        super::labelled("t", || self.transpose(0, -1))
    }

    /// The conjugate, with the last two dimensions swapped.
    pub fn adjoint(&self) -> Result<Tensor> {
        super::named("adjoint", || self.transpose(-2, -1)?.conj())
    }

    /// A view that repeats this tensor along new leading dimensions and those of size 1. A size of -1 stays.
    pub fn expand(&self, sizes: impl Sizes) -> Result<Tensor> {
        let (sizes, from) = (size_list(sizes), self.shape());
        let size = |(axis, &size): (usize, &isize)| match size {
            -1 => from.get((axis + from.len()).checked_sub(sizes.len())?).copied(),
            _ => usize::try_from(size).ok(),
        };
        let shape: Option<Shape> = sizes.iter().enumerate().map(size).collect();
        match shape.and_then(|shape| self.data.layout.expand(&shape)) {
            Some(layout) if layout.shape == *from => same_view("expand", self),
            Some(layout) => view("expand", self, Alias::Expand, layout),
            None => {
                let rule = "counted from the end, each size must stay the same or have been 1";
                Err(Error::shape("expand", format!("cannot expand {from} to {sizes:?}; {rule}")))
            }
        }
    }

    /// [`Tensor::expand`] to the shape of `other`.
    pub fn expand_as(&self, other: &Tensor) -> Result<Tensor> {
        super::named("expand_as", || self.expand(other.shape()))
    }

    /// [`Tensor::reshape`] to the shape of `other`.
    pub fn reshape_as(&self, other: &Tensor) -> Result<Tensor> {
        super::named("reshape_as", || self.reshape(other.shape()))
    }

    /// [`Tensor::view`] in the shape of `other`.
    pub fn view_as(&self, other: &Tensor) -> Result<Tensor> {
        super::named("view_as", || self.view(other.shape()))
    }

    /// `shape` has as many elements as this tensor.
    pub(crate) fn reshaped(&self, name: &'static str, shape: Shape) -> Result<Tensor> {
        if shape == *self.shape() {
            return same_view(name, self);
        }
        match self.data.layout.reshape(&shape) {
            Some(layout) => view(name, self, Alias::Reshape, layout),
            None => super::named(name, || self.contiguous())?.reshaped(name, shape),
        }
    }

    /// `order` lists each dimension once.
    pub(crate) fn permuted(&self, name: &'static str, order: foldspar_core::Dims) -> Result<Tensor> {
        let layout = self.data.layout.permute(&order);
        view(name, self, Alias::Permute(order), layout)
    }

    /// The view that `change` makes of any layout of this shape. It must stay within the elements.
    pub(crate) fn strided(&self, name: &'static str, change: impl Fn(&Layout) -> Layout) -> Result<Tensor> {
        let alias = Alias::Strided(change(&Layout::contiguous(self.shape().clone())));
        view(name, self, alias, change(&self.data.layout))
    }

    /// A 0-dim tensor as a vector, since PyTorch lets most operations along a dimension take one.
    pub(crate) fn at_least_1d(&self) -> Result<Tensor> {
        if self.dim() == 0 { self.unsqueeze(0) } else { Ok(self.clone()) }
    }
}

/// The shape that `sizes` stand for, given the elements of `from`.
pub(super) fn infer(name: &str, from: &Shape, sizes: &[isize]) -> Result<Shape> {
    let count = from.numel();
    let known = sizes
        .iter()
        .filter(|&&size| size != -1)
        .fold(1usize, |product, &size| product.saturating_mul(size as usize));
    let missing = sizes.iter().filter(|&&size| size == -1).count();
    let shape: Shape =
        sizes.iter().map(|&size| if size == -1 { count / known.max(1) } else { size as usize }).collect();
    if sizes.iter().any(|&size| size < -1) || missing > usize::from(known > 0) || shape.numel() != count {
        let rule = format!("the sizes must multiply to {count}, and one may be -1 if the rest decide it");
        return Err(Error::shape(name, format!("cannot reshape {from} to {sizes:?}; {rule}")));
    }
    Layout::check(name, &shape).map(|()| shape)
}
