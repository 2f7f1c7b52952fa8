//! Singular values, the eigenvalues of Hermitian matrices, and pseudo-inverses, with their gradients.

use super::factors::{hermitian, qr, restored, widened};
use super::jacobi::{Rotated, rotate};
use super::*;
use crate::autograd::{self, Function};

/// U, S and Vᴴ. With `is_full`, both matrices are square.
pub(super) fn svd(a: &Tensor, is_full: bool) -> Result<[Tensor; 3]> {
    let [m, n] = sides(a)?;
    if m < n {
        let [u, s, vh] = svd(&a.adjoint()?, is_full)?;
        return Ok([vh.adjoint().contiguous()?, s, u.adjoint().contiguous()?]);
    }
    applied(Svd { is_full }, a)
}

/// The singular values, the largest first.
pub(in crate::aten::table) fn svdvals(a: &Tensor) -> Result<Tensor> {
    svd(a, false).map(|[_, s, _]| s)
}

/// The eigenvalues, the least first, and the eigenvectors, from the lower triangles of `a`.
pub(super) fn eigh(a: &Tensor) -> Result<[Tensor; 2]> {
    applied(Eigh, a)
}

pub(super) fn pinv(a: &Tensor, cutoff: Cutoff) -> Result<Tensor> {
    applied(cutoff, a).map(|[inverse]| inverse)
}

fn applied<const N: usize>(function: impl Function, a: &Tensor) -> Result<[Tensor; N]> {
    let outputs = autograd::apply(function, &[&widened(a)?])?;
    let outputs = outputs.iter().map(|output| restored(output, a)).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|at| outputs[at].clone()))
}

/// Each matrix divided by its largest magnitude, so that no square overflows, and a vector of that magnitude.
fn scaled(a: &Tensor) -> Result<(Tensor, Tensor)> {
    if !a.isfinite().all()?.is_nonzero()? {
        return Err(Error::value("the matrix", "it has NaN or infinity; it must be finite"));
    }
    let largest = a.abs().pad([0, 1, 0, 1]).amax([-2, -1], true)?;
    Ok((a.div(largest.masked_fill(&largest.eq(0)?, 1))?, largest.squeeze_dim(-1)?))
}

/// `1 / x`, but 0 for 0. The vectors of a repeated value have no gradient, and must not spoil that of the values.
fn reciprocal(x: &Tensor) -> Result<Tensor> {
    let is_zero = x.eq(0)?;
    x.masked_fill(&is_zero, 1).reciprocal().masked_fill(&is_zero, 0)
}

/// `1 / (values[column] - values[row])`.
fn inverse_gaps(values: &Tensor) -> Result<Tensor> {
    reciprocal(&values.unsqueeze(-2).sub(values.unsqueeze(-1))?)
}

fn skew(x: &Tensor) -> Result<Tensor> {
    x.sub(x.adjoint())
}

/// For matrices that are no wider than tall.
struct Svd {
    is_full: bool,
}

impl Function for Svd {
    fn name(&self) -> &'static str {
        "LinalgSvd"
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (a, scale) = scaled(&inputs[0])?;
        let Rotated { w, v, lengths } = rotate(&a)?;
        // Unlike a division by the lengths, this gives orthogonal columns beyond the rank too.
        let [q, r] = qr(&w, self.is_full)?;
        let is_flipped = r.diagonal(0, -2, -1).real().lt(0).pad([0, q.size(-1)? - w.size(-1)?])?;
        Ok(vec![is_flipped.unsqueeze(-2).where_cond(q.neg(), &q)?, lengths.mul(scale)?, v.adjoint()?])
    }

    fn backward(&self, _: &[Tensor], outputs: &[Tensor], grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let (s, vh) = (&outputs[1], &outputs[2]);
        let (u, grad_u) = (outputs[0].narrow(-1, 0, s.size(-1)?)?, grads[0].narrow(-1, 0, s.size(-1)?)?);
        let (along_u, inverse_s) = (u.adjoint().matmul(&grad_u)?, reciprocal(s)?.unsqueeze(-2)?);
        let (turn_u, turn_v) = (skew(&along_u)?, skew(&vh.matmul(&grads[2].adjoint()?)?)?);
        let turns = turn_u.mul(s.unsqueeze(-2)).add(turn_v.mul(s.unsqueeze(-1)))?;
        let phases = turn_u.mul(identity(&turn_u)).mul(&inverse_s).div(2)?;
        let inner = turns.mul(inverse_gaps(&s.square()?)).add(phases).add(grads[1].diag_embed(0, -2, -1))?;
        let mut left = u.matmul(&inner)?;
        if u.size(-2)? > u.size(-1)? {
            left = left.add(grad_u.sub(u.matmul(&along_u)).mul(inverse_s))?;
        }
        Ok(vec![Some(left.matmul(vh)?)])
    }
}

struct Eigh;

impl Function for Eigh {
    fn name(&self) -> &'static str {
        "LinalgEigh"
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (a, scale) = scaled(&hermitian(&inputs[0])?)?;
        // No eigenvalue passes the norm, so this is semidefinite, and its singular vectors are eigenvectors.
        let v = rotate(&identity(&a).mul(a.norm_dim(2.0, [-2, -1], true)).sub(&a)?)?.v;
        let (values, order) = v.conj().mul(a.matmul(&v)).sum_dim(-2, false).real().sort(-1, false)?;
        Ok(vec![values.mul(scale)?, v.gather(-1, &order.unsqueeze(-2).expand(v.shape())?)?])
    }

    fn backward(&self, _: &[Tensor], outputs: &[Tensor], grads: &[Tensor]) -> Result<Vec<Option<Tensor>>> {
        let (values, v) = (&outputs[0], &outputs[1]);
        let turns = skew(&v.adjoint().matmul(&grads[1])?).mul(inverse_gaps(values)).div(2)?;
        Ok(vec![Some(v.matmul(&turns.add(grads[0].diag_embed(0, -2, -1))?).matmul(&v.adjoint()?)?)])
    }
}

/// Says which singular values count as zero. As a function, it is the pseudo-inverse.
#[derive(Clone, Copy)]
pub(super) struct Cutoff {
    atol: f64,
    rtol: f64,
    /// Whether only the lower triangles are read.
    is_hermitian: bool,
}

impl Cutoff {
    /// With PyTorch's defaults for the matrices `a`.
    pub fn new(a: &Tensor, atol: Option<f64>, rtol: Option<f64>, is_hermitian: bool) -> Result<Cutoff> {
        let ([m, n], atol) = (sides(a)?, atol.unwrap_or(0.0));
        let epsilon = if a.dtype().to_real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let rtol = rtol.unwrap_or(if atol > 0.0 { 0.0 } else { epsilon * m.max(n) as f64 });
        Ok(Cutoff { atol, rtol, is_hermitian })
    }

    /// U, S and Vᴴ, with those singular values zero.
    fn svd(&self, a: &Tensor) -> Result<[Tensor; 3]> {
        let [u, s, vh] = svd(&if self.is_hermitian { hermitian(a)? } else { a.clone() }, false)?;
        let least = s.slice(-1, 0, 1, 1).mul(self.rtol).clamp_min(self.atol)?;
        Ok([u, s.masked_fill(&s.le(least)?, 0)?, vh])
    }

    pub fn rank(&self, a: &Tensor) -> Result<Tensor> {
        self.svd(&a.detach())?[1].count_nonzero_dim(-1, false)
    }
}

impl Function for Cutoff {
    fn name(&self) -> &'static str {
        "LinalgPinv"
    }

    fn forward(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let [u, s, vh] = self.svd(&inputs[0])?;
        Ok(vec![vh.adjoint().mul(reciprocal(&s).unsqueeze(-2)).matmul(&u.adjoint()?)?])
    }

    /// Golub and Pereyra's formula, which holds for repeated singular values too.
    fn backward(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        grads: &[Tensor],
    ) -> Result<Vec<Option<Tensor>>> {
        let (a, p, g) = (&inputs[0], &outputs[0], grads[0].adjoint()?);
        let (ph, pg) = (p.adjoint()?, p.matmul(&g)?);
        let outside_columns = g.sub(a.matmul(&pg)).matmul(&p.matmul(&ph)?)?;
        let outside_rows = ph.matmul(&pg.sub(pg.matmul(&p.matmul(a)?))?)?;
        Ok(vec![Some(outside_columns.add(outside_rows).sub(pg.matmul(p).adjoint())?)])
    }
}
