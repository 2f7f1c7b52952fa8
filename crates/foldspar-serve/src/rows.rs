//! Joins requests along their first dimension, parts them again, and tests whether a model allows that.

use foldspar::prelude::*;
use foldspar::{Error, ErrorKind};

use crate::Failure;

/// The first size, if all of `tensors` have the same one.
pub(crate) fn count(tensors: &[Tensor]) -> Option<usize> {
    let rows = *tensors.first()?.shape().first()?;
    tensors.iter().all(|tensor| tensor.shape().first() == Some(&rows)).then_some(rows)
}

/// Whether two lists of tensors with rows differ in size only by how many they have.
pub(crate) fn are_alike(a: &[Tensor], b: &[Tensor]) -> bool {
    a.iter().zip(b).all(|(a, b)| a.shape()[1..] == b.shape()[1..] && a.device() == b.device())
}

pub(crate) fn join(parts: &[&[Tensor]]) -> Result<Vec<Tensor>> {
    let joined = |at| Tensor::cat(&parts.iter().map(|part| &part[at]).collect::<Vec<&Tensor>>(), 0);
    (0..parts[0].len()).map(joined).collect()
}

/// Parts of `tensors` with these `counts` of rows. They are copies, so that none keeps the others' memory alive.
pub(crate) fn part(tensors: &[Tensor], counts: &[usize]) -> Result<Vec<Vec<Tensor>>> {
    let mut parts = vec![Vec::with_capacity(tensors.len()); counts.len()];
    for tensor in tensors {
        for (part, rows) in parts.iter_mut().zip(tensor.split_with_sizes(counts, 0)?) {
            part.push(rows.to(TensorOptions::new().copy(true))?);
        }
    }
    Ok(parts)
}

/// Whether two unlike requests of so many `rows` get the same answers from `call` together as apart.
///
/// It is an error if the test itself could not be made, for want of memory or because it was interrupted.
pub(crate) fn are_independent(
    call: impl Fn(&[Tensor]) -> Result<Vec<Tensor>, Failure>,
    examples: &[Tensor],
    rows: usize,
) -> Result<bool> {
    let compare = || -> Result<bool, Failure> {
        let first: Vec<Tensor> =
            examples.iter().map(|input| input.narrow(0, 0, rows)).collect::<Result<_>>()?;
        let second: Vec<Tensor> = first.iter().map(unlike).collect::<Result<_>>()?;
        let apart = join(&[&call(&first)?, &call(&second)?])?;
        let together = call(&join(&[&first, &second])?)?;
        // Labels can agree by chance although the rows behind them were mixed.
        let can_tell = together.iter().any(|output| output.is_floating_point() || output.is_complex());
        let is_possible = can_tell && count(&together) == Some(2 * rows);
        Ok(apart
            .iter()
            .zip(&together)
            .try_fold(is_possible, |agree, (a, b)| Ok::<_, Error>(agree && are_close(a, b)?))?)
    };
    match count(examples).map(|_| compare()) {
        Some(Err(Failure::Internal(error))) if is_passing(&error) => Err(error),
        outcome => Ok(matches!(outcome, Some(Ok(true)))),
    }
}

/// Whether `error` says something of the moment, and nothing of the model.
pub(crate) fn is_passing(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Io | ErrorKind::Memory)
}

/// Other values that a model is likely to take: positive reals, and integers that are still in range as indices.
fn unlike(input: &Tensor) -> Result<Tensor> {
    match input.dtype() {
        DType::Bool => input.logical_not(),
        dtype if dtype.is_integer() => input.floor_divide(2),
        _ => {
            let values = (0..input.numel()).map(|at| 2.0 + 1.5 * (at as f32).sin()).collect();
            Tensor::from_vec(input.shape(), values).to(input)
        }
    }
}

/// Whether they differ by no more than another order of summation could explain.
fn are_close(a: &Tensor, b: &Tensor) -> Result<bool> {
    let tolerance = match a.dtype().to_real() {
        _ if a.shape() != b.shape() || a.numel() == 0 => return Ok(a.shape() == b.shape()),
        DType::F32 | DType::F64 => 1e-3,
        DType::F16 | DType::BF16 => 3e-2,
        _ => return a.equal(b),
    };
    // Masked scores are huge or not finite, and must not set the scale for the rest.
    let sizes = a.abs()?;
    let scale: f64 = sizes.masked_fill(&sizes.lt(1e4).logical_not()?, 0).max().item()?;
    a.allclose_with(b, CloseOptions::new().rtol(tolerance).atol(tolerance * scale).equal_nan(true))
}
