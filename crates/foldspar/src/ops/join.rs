//! Joins tensors.

use std::borrow::Borrow;

use foldspar_core::op::Op;
use smallvec::SmallVec;

use super::labelled;
use super::named;
use crate::dispatch::dispatch;
use crate::{Error, Result, Shape, Tensor};

impl Tensor {
    /// Joins `tensors` along `dim`. Their other sizes must match, and their types are promoted.
    pub fn cat<T: Borrow<Tensor>>(tensors: &[T], dim: isize) -> Result<Tensor> {
        let all = tensors.iter().map(Borrow::borrow);
        let dtype = all.clone().map(Tensor::dtype).reduce(|a, b| a.promote(b));
        let dtype = dtype.ok_or_else(|| Error::value("cat", "got no tensors; it needs one or more"))?;
        // PyTorch skips a tensor of shape [0] whatever the others' rank, so that a loop can start from one.
        let first = all.clone().find(|part| part.shape() != [0]);
        let axis = first.map_or(Ok(0), |first| first.existing_axis("cat", dim))?;
        if all.clone().all(|part| part.dtype() == dtype && part.shape() != [0]) {
            return Tensor::join(tensors, axis);
        }
        // One that requires a gradient stays, in a shape that fits, so that the result requires one too.
        let parts = all.filter(|part| first.is_none() || part.shape() != [0] || part.requires_grad());
        let fitted = |part: &Tensor| match first {
            Some(first) if part.shape() == [0] => part.reshaped("cat", first.shape().with(axis, 0)),
            _ => Ok(part.clone()),
        };
        let parts = parts.map(|part| fitted(part)?.into_dtype("cat", dtype));
        Tensor::join(&parts.collect::<Result<Vec<_>>>()?, axis)
    }

    /// Joins `tensors` of one shape along a new dimension `dim`.
    pub fn stack<T: Borrow<Tensor>>(tensors: &[T], dim: isize) -> Result<Tensor> {
        let shapes = tensors.iter().map(|tensor| tensor.borrow().shape());
        if let Some((a, b)) = shapes.clone().zip(shapes.skip(1)).find(|(a, b)| a != b) {
            return Err(Error::shape("stack", format!("got {a} and {b}; the shapes must be equal")));
        }
        labelled("stack", || {
            Tensor::cat(
                &tensors.iter().map(|tensor| tensor.borrow().unsqueeze(dim)).collect::<Result<Vec<_>>>()?,
                dim,
            )
        })
    }

    /// Joins vectors end to end, and other tensors along their second dimension.
    pub fn hstack<T: Borrow<Tensor>>(tensors: &[T]) -> Result<Tensor> {
        let dim = isize::from(tensors.first().is_some_and(|first| first.borrow().dim() > 1));
        cat_lifted("hstack", tensors, dim, Tensor::at_least_1d)
    }

    /// Joins along the first dimension. A vector is a row.
    pub fn vstack<T: Borrow<Tensor>>(tensors: &[T]) -> Result<Tensor> {
        cat_lifted(
            "vstack",
            tensors,
            0,
            |x| if x.dim() < 2 { x.reshape([1, x.numel()]) } else { Ok(x.clone()) },
        )
    }

    /// Joins along the second dimension. A vector is a column.
    pub fn column_stack<T: Borrow<Tensor>>(tensors: &[T]) -> Result<Tensor> {
        cat_lifted("column_stack", tensors, 1, |x| {
            if x.dim() < 2 { x.reshape([x.numel(), 1]) } else { Ok(x.clone()) }
        })
    }

    /// Joins along the third dimension, which matrices and rows gain.
    pub fn dstack<T: Borrow<Tensor>>(tensors: &[T]) -> Result<Tensor> {
        cat_lifted("dstack", tensors, 2, |x| match x.dim() {
            0 | 1 => x.reshape([1, x.numel(), 1]),
            2 => x.unsqueeze(2),
            _ => Ok(x.clone()),
        })
    }

    /// Views of `tensors` in the shape that they broadcast to.
    pub fn broadcast_tensors<T: Borrow<Tensor>>(tensors: &[T]) -> Result<Vec<Tensor>> {
        named("broadcast_tensors", || {
            let tensors = tensors.iter().map(Borrow::borrow);
            let shape =
                tensors.clone().try_fold(Shape::default(), |shape, x| shape.broadcast("", x.shape()))?;
            tensors.map(|x| x.expand(&shape)).collect()
        })
    }

    /// [`Tensor::cat`] of one or more tensors of one type.
    pub(crate) fn join<T: Borrow<Tensor>>(tensors: &[T], axis: usize) -> Result<Tensor> {
        match tensors {
            [only] if !only.borrow().is_exposed() => Ok(only.borrow().clone()),
            _ => dispatch(
                "cat",
                Op::Cat { axis },
                &tensors.iter().map(Borrow::borrow).collect::<SmallVec<[_; 4]>>(),
            ),
        }
    }
}

/// [`Tensor::cat`] of what `lift` makes of each tensor.
fn cat_lifted<T: Borrow<Tensor>>(
    name: &str,
    tensors: &[T],
    dim: isize,
    lift: fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    named(name, || Tensor::cat(&tensors.iter().map(|x| lift(x.borrow())).collect::<Result<Vec<_>>>()?, dim))
}
