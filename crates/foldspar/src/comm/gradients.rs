//! Combines the members' gradients, for data-parallel training.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Group, ReduceOp};
use crate::autograd::{Piece, no_grad};
use crate::nn::Param;
use crate::optim::summed_rows;
use crate::prelude::*;
use crate::{Error, Shape};

/// The form of a gradient. The members use the last that any of them has.
const NONE: u8 = 0;
const ROWS: u8 = 1;
const DENSE: u8 = 2;

impl Group {
    /// Replaces the gradient of each of `params` by the [sum](ReduceOp::Sum) or the [mean](ReduceOp::Avg) of the
    /// members' gradients. One that a member lacks counts as zero, and one that all lack stays absent.
    ///
    /// An embedding's gradient travels as the rows that were used, and stays sparse for the optimiser. The others
    /// travel together. It is a collective call, like [`Group::all_reduce`].
    pub fn all_reduce_grads(&self, params: &[Param], op: ReduceOp) -> Result<()> {
        let leaves: Vec<Tensor> = params.iter().map(Param::leaf).collect();
        let forms: Vec<(DType, &Shape)> = leaves.iter().map(|leaf| (leaf.dtype(), leaf.shape())).collect();
        let digest = FxBuildHasher.hash_one(format!("{forms:?}"));
        let call =
            format!(" of {} parameters, whose shapes and dtypes hash to {digest:x}, by {op:?}", leaves.len());
        self.together("all_reduce_grads", call, || {
            if !matches!(op, ReduceOp::Sum | ReduceOp::Avg) {
                return Err(Error::value("", format!("got {op:?}; gradients are combined by Sum or Avg")));
            }
            let grads = no_grad(|| self.combined_grads(&leaves, op))?;
            grads.into_iter().try_for_each(|(leaf, grad)| leaf.keep_grad(grad))
        })
    }

    fn combined_grads<'a>(&self, leaves: &'a [Tensor], op: ReduceOp) -> Result<Vec<(&'a Tensor, Piece)>> {
        let rows: Vec<Option<(Tensor, Tensor)>> = leaves.iter().map(summed_rows).collect::<Result<_>>()?;
        let form = |(leaf, rows): (&Tensor, &Option<_>)| match rows {
            Some(_) => ROWS,
            None if leaf.has_grad() => DENSE,
            None => NONE,
        };
        let forms = Tensor::from_vec([leaves.len()], leaves.iter().zip(&rows).map(form).collect())?;
        let forms = self.reduce(&forms, ReduceOp::Max)?.to_vec::<u8>()?;
        let (mut grads, mut dense) = (Vec::new(), Vec::new());
        for ((leaf, rows), form) in leaves.iter().zip(rows).zip(forms) {
            match form {
                ROWS => grads.push((leaf, self.combined_rows(leaf, rows, op)?)),
                DENSE => dense.push(leaf),
                _ => {}
            }
        }
        for &dtype in DType::ALL {
            let alike: Vec<&Tensor> = dense.iter().copied().filter(|leaf| leaf.dtype() == dtype).collect();
            if !alike.is_empty() {
                grads.extend(alike.iter().copied().zip(self.combined_dense(&alike, op)?));
            }
        }
        Ok(grads)
    }

    fn combined_rows(&self, leaf: &Tensor, rows: Option<(Tensor, Tensor)>, op: ReduceOp) -> Result<Piece> {
        let none = || Ok((Tensor::zeros_with([0], DType::I64)?, leaf.narrow(0, 0, 0)?));
        let (index, values) = rows.map_or_else(none, Ok::<_, Error>)?;
        let values = if op == ReduceOp::Avg { values.div(self.size())? } else { values };
        let joined = |part| Tensor::cat(&self.gather(part)?, 0).to(leaf.device());
        Ok(Piece::Rows { index: joined(&index)?, values: joined(&values)? })
    }

    /// `leaves` have one dtype, and go as one message.
    fn combined_dense(&self, leaves: &[&Tensor], op: ReduceOp) -> Result<Vec<Piece>> {
        let flat = |leaf: &&Tensor| {
            if leaf.has_grad() { leaf.grad() } else { leaf.zeros_like() }.to_cpu().reshape([-1])
        };
        let all = self.reduce(&Tensor::cat(&leaves.iter().map(flat).collect::<Result<Vec<_>>>()?, 0)?, op)?;
        let mut end = 0;
        let part = |leaf: &&Tensor| {
            end += leaf.numel();
            let values = all.narrow(0, (end - leaf.numel()) as isize, leaf.numel());
            values.reshape(leaf.shape()).to(leaf.device()).map(Piece::Dense)
        };
        leaves.iter().map(part).collect()
    }
}
