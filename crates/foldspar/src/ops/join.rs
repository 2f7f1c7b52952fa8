//! Joins tensors.

use std::borrow::Borrow;

use foldspar_core::op::Op;

use super::labelled;
use crate::dispatch::dispatch;
use crate::{Error, Result, Tensor};

impl Tensor {
    /// Joins `tensors` along `dim`. Their other sizes must match, and their types are promoted.
    pub fn cat<T: Borrow<Tensor>>(tensors: &[T], dim: isize) -> Result<Tensor> {
        let all = tensors.iter().map(Borrow::borrow);
        let dtype = all.clone().map(Tensor::dtype).reduce(|a, b| a.promote(b));
        let dtype = dtype.ok_or_else(|| Error::value("cat", "got no tensors; it needs one or more"))?;
        // PyTorch skips a tensor of shape [0] whatever the others' rank, so that a loop can start from one.
        let parts: Vec<Tensor> = all
            .filter(|part| part.shape() != [0])
            .map(|part| part.cast("cat", dtype))
            .collect::<Result<_>>()?;
        match parts.first() {
            Some(first) => Tensor::join(&parts, first.existing_axis("cat", dim)?),
            None => tensors[0].borrow().cast("cat", dtype),
        }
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

    /// [`Tensor::cat`] of one or more tensors of one type.
    pub(crate) fn join<T: Borrow<Tensor>>(tensors: &[T], axis: usize) -> Result<Tensor> {
        match tensors {
            [only] if !only.borrow().is_exposed() => Ok(only.borrow().clone()),
            _ => dispatch("cat", Op::Cat { axis }, &tensors.iter().map(Borrow::borrow).collect::<Vec<_>>()),
        }
    }
}
