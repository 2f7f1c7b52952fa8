//! The one-sided Jacobi method, from which singular vectors and eigenvectors both come.

use std::ops::Mul;

use foldspar_core::num_complex::ComplexFloat;

use super::*;
use crate::bindings::check_interrupt;
use crate::{Complex64, Element};

/// It converges quadratically, in about ten.
const MAX_SWEEPS: usize = 100;
/// Among elements of at most 1, a smaller product is the noise that a column outside the rank leaves.
const NEGLIGIBLE: f64 = 1e-64;

trait Number: ComplexFloat<Real = f64> + Mul<f64, Output = Self> {}
impl<T: ComplexFloat<Real = f64> + Mul<f64, Output = T>> Number for T {}

/// `a = w * vᴴ`, where `v` is unitary, and the columns of `w` are orthogonal, with the longest first.
pub(super) struct Rotated {
    pub w: Tensor,
    pub v: Tensor,
    pub lengths: Tensor,
}

/// `a` is in doubles on the CPU, with no element much above 1 in magnitude.
pub(super) fn rotate(a: &Tensor) -> Result<Rotated> {
    let [m, n] = sides(a)?;
    let v = Tensor::eye_with([n, n], a).expand(a.shape().with(a.dim() - 2, n))?;
    let columns = Tensor::cat(&[a, &v], -2).transpose(-2, -1)?;
    let rotated = if a.is_complex() { rotated::<Complex64> } else { rotated::<f64> };
    let both = rotated(columns.readable("")?, m, n).transpose(-2, -1)?;
    let (lengths, order) = both.narrow(-2, 0, m).norm_dim(2.0, -2, true).sort(-1, true)?;
    let both = both.gather(-1, &order.expand(both.shape())?)?;
    let (w, v) = (both.narrow(-2, 0, m)?, both.slice(-2, m as isize, isize::MAX, 1)?);
    Ok(Rotated { w, v, lengths: lengths.squeeze_dim(-2)? })
}

/// Each matrix has `n` `columns`, one after another. They are rotated until their first `m` elements are orthogonal.
fn rotated<T: Number + Element>(columns: &Tensor, m: usize, n: usize) -> Result<Tensor> {
    let mut values = columns.to_vec::<T>()?;
    for matrix in values.chunks_mut((n * (m + n)).max(1)) {
        let mut sweeps = 0;
        while sweep(matrix, m, m + n)? {
            sweeps += 1;
            require(sweeps < MAX_SWEEPS, || "the iteration did not converge".into())?;
        }
    }
    Tensor::from_vec(columns.shape(), values)
}

/// Visits each pair of columns, and tells whether any had to be rotated.
fn sweep<T: Number>(mut matrix: &mut [T], m: usize, height: usize) -> Result<bool> {
    let mut has_rotated = false;
    while let Some((p, later)) = matrix.split_at_mut_checked(height) {
        check_interrupt("")?;
        for q in later.chunks_mut(height) {
            has_rotated |= make_orthogonal(p, q, m);
        }
        matrix = later;
    }
    Ok(has_rotated)
}

/// False if the first `m` elements already are.
fn make_orthogonal<T: Number>(p: &mut [T], q: &mut [T], m: usize) -> bool {
    let (mut pp, mut qq, mut pq) = (0.0, 0.0, T::zero());
    for (&p, &q) in p[..m].iter().zip(&q[..m]) {
        (pp, qq, pq) = (pp + (p.conj() * p).re(), qq + (q.conj() * q).re(), pq + p.conj() * q);
    }
    let overlap = pq.abs();
    if overlap <= (2.0 * f64::EPSILON * (m as f64 * pp * qq).sqrt()).max(NEGLIGIBLE) {
        return false;
    }
    let cotangent = (qq - pp) / (2.0 * overlap);
    let tangent = cotangent.signum() / (cotangent.abs() + cotangent.hypot(1.0));
    let cosine = 1.0 / tangent.hypot(1.0);
    let sine = pq * (cosine * tangent / overlap);
    for (p, q) in p.iter_mut().zip(q) {
        (*p, *q) = (*p * cosine - sine.conj() * *q, sine * *p + *q * cosine);
    }
    true
}
