//! The QR and Cholesky factors, by a few tensor operations per column, which also give their gradients.

use super::*;

/// `a` on the CPU in double precision, in which factors are computed.
pub(super) fn widened(a: &Tensor) -> Result<Tensor> {
    sides(a)?;
    a.to((a.dtype().promote(DType::F64), Device::Cpu))
}

/// A `result` that was computed from [`widened`], with the precision and the device of `a`.
pub(super) fn restored(result: &Tensor, a: &Tensor) -> Result<Tensor> {
    let dtype = if result.is_complex() { a.dtype() } else { a.dtype().to_real() };
    result.contiguous().to((dtype, a.device()))
}

/// The Hermitian matrices with the lower triangles of `a`. As in PyTorch, their gradient is Hermitian too.
pub(super) fn hermitian(a: &Tensor) -> Result<Tensor> {
    let (is_diagonal, lower) = (identity(a)?.ne(0)?, a.detach().tril(0)?);
    let whole = is_diagonal.where_cond(lower.real(), lower.add(lower.adjoint()))?;
    if !a.requires_grad() {
        return Ok(whole);
    }
    let mean = a.add(a.adjoint()).div(2)?;
    whole.add(mean.sub(mean.detach()))
}

/// The shape of `a` with other matrices.
fn batched(a: &Tensor, matrix: [usize; 2]) -> Vec<usize> {
    [&a.shape()[..a.dim() - 2], &matrix].concat()
}

fn after_first(x: &Tensor, dim: isize) -> Result<Tensor> {
    x.slice(dim, 1, isize::MAX, 1)
}

/// The lower factor, and for each matrix 0, or the order of its first minor that is not positive definite.
pub(super) fn cholesky(a: &Tensor) -> Result<(Tensor, Tensor)> {
    let (n, mut rest) = (side(a)?, hermitian(&widened(a)?)?);
    let mut columns = vec![Tensor::zeros_with(batched(a, [n, 0]), &rest)?];
    for step in 0..n {
        let first = rest.narrow(-1, 0, 1)?;
        let column = first.div(first.narrow(-2, 0, 1).real().sqrt())?;
        let below = after_first(&column, -2)?;
        rest = after_first(&after_first(&rest, -1)?, -2).sub(below.mul(below.adjoint()))?;
        columns.push(column.pad([0, 0, step, 0])?);
    }
    let lower = Tensor::cat(&columns, -1)?;
    let info = first_failure(&lower.diagonal(0, -2, -1).real().gt(0).logical_not()?)?;
    Ok((restored(&lower, a)?, info.to(a.device())?))
}

/// Householder's `I - scale * v * vᴴ`, with LAPACK's choice of signs.
struct Reflection {
    v: Tensor,
    scale: Tensor,
    /// -1 where LAPACK leaves the column as it is. To reflect it and then negate a row keeps the gradient right.
    sign: Tensor,
}

impl Reflection {
    /// The one whose adjoint makes `column` zero below its first element.
    fn clearing(column: &Tensor) -> Result<Reflection> {
        let is_first = Tensor::arange_with(0, column.size(-2)?, 1, Device::Cpu).unsqueeze(1).eq(0)?;
        let column = column.add(is_first.logical_and(column.eq(0).all_dim(-2, true)))?;
        let (first, norm) = (column.narrow(-2, 0, 1)?, column.norm_dim(2.0, -2, true)?);
        let image = first.real().lt(0).where_cond(&norm, norm.neg())?;
        let is_clear = column.eq(is_first.mul(column.real())).all_dim(-2, true)?;
        Ok(Reflection {
            v: is_first.where_cond(1, column.div(first.sub(&image)))?,
            scale: image.sub(&first).div(&image)?,
            sign: is_clear.where_cond(-1, 1)?,
        })
    }

    fn times(&self, scale: &Tensor, x: &Tensor) -> Result<Tensor> {
        x.sub(self.v.mul(scale).mul(self.v.adjoint().matmul(x)))
    }
}

/// Q and R, for a [`widened`] `a`. Q is square if it `is_complete`, and else no wider than `a`.
pub(super) fn qr(a: &Tensor, is_complete: bool) -> Result<[Tensor; 2]> {
    let [m, n] = sides(a)?;
    let (steps, width) = (m.min(n), if is_complete { m } else { m.min(n) });
    let (mut rest, mut rows, mut reflections) = (a.clone(), Vec::new(), Vec::new());
    for step in 0..steps {
        let reflection = Reflection::clearing(&rest.narrow(-1, 0, 1)?)?;
        let reflected = reflection.times(&reflection.scale.conj()?, &rest)?;
        rows.push(reflected.narrow(-2, 0, 1).mul(&reflection.sign).pad([step, 0])?);
        rest = after_first(&after_first(&reflected, -1)?, -2)?;
        reflections.push(reflection);
    }
    rows.push(Tensor::zeros_with(batched(a, [width - steps, n]), a)?);
    let corner = [m - steps, width - steps];
    let mut q = Tensor::eye_with(corner, a).expand(batched(a, corner))?;
    for reflection in reflections.iter().rev() {
        let new_column = reflection.sign.to(a.dtype()).pad([0, q.size(-1)?, 0, q.size(-2)?])?;
        q = reflection.times(&reflection.scale, &q.pad([1, 0, 1, 0]).add(new_column)?)?;
    }
    Ok([q, Tensor::cat(&rows, -2)?])
}
