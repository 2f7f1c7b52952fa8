//! Linear systems and factorisations. Most take a few operations per row, which suits the small matrices inside models.
//! None is traced: some check their result, and the rest would unroll.

mod elimination;
mod factors;
mod jacobi;
mod spectral;

use elimination::{check, invert, pivots, sided, slogdet, solve, unused};
use factors::{restored, widened};
pub(super) use spectral::svdvals;
use spectral::{Cutoff, eigh, pinv, svd};

use super::metadata::require;
use super::*;

table! {
    "linalg_inv" (A) => inverse(&A);
    "inverse" (this) => inverse(&this);
    "linalg_inv_ex" (A, check_errors: bool = false) => invert(&A)?.with_info(check_errors, 0);
    "linalg_solve" (A, B, left: bool = true) => solve(&A, &B, left)?.checked();
    "linalg_solve_ex" (A, B, left: bool = true, check_errors: bool = false) =>
        solve(&A, &B, left)?.with_info(check_errors, 0);
    "_linalg_solve_ex" (A, B, left: bool = true, check_errors: bool = false) =>
        solve(&A, &B, left)?.with_info(check_errors, 2);
    "linalg_solve_triangular" (this, B, upper: bool, left: bool = true, unitriangular: bool = false) => {
        let skipped = isize::from(unitriangular);
        let part = if upper { this.triu(skipped) } else { this.tril(-skipped) };
        let a = if unitriangular { part.add(identity(&this)?) } else { part }?;
        sided(&a, &B, left, false)?.solution
    };
    "_linalg_check_errors" (info, _api_name: Value, _is_matrix: Value) => check(&info);
    "linalg_det" (A) => pivots(&A).prod_dim(-1, false);
    "det" (this) => pivots(&this).prod_dim(-1, false);
    "_linalg_det" (A) => [vec![pivots(&A).prod_dim(-1, false)?], unused(2)?].concat();
    "linalg_slogdet" (A) => slogdet(&A);
    "slogdet" (this) => slogdet(&this);
    "_linalg_slogdet" (A) => [slogdet(&A)?, unused(2)?].concat();
    "logdet" (this) => slogdet(&this).and_then(|parts| parts[0].log().add(&parts[1]));

    "linalg_cholesky" (this, upper: bool = false) => cholesky(&this, upper, true)?.0;
    "linalg_cholesky_ex" (this, upper: bool = false, check_errors: bool = false) =>
        cholesky(&this, upper, check_errors);
    "cholesky_solve" (this, input2, upper: bool = false) => {
        let lower = if upper { input2.adjoint()? } else { input2 }.tril(0)?;
        sided(&lower.adjoint()?, &sided(&lower, &this, true, false)?.solution, true, false)?.solution
    };
    "linalg_qr" (A, mode: String = "reduced".into()) => {
        let is_known = ["reduced", "complete", "r"].contains(&&*mode);
        require(is_known, || format!("got the mode {mode:?}; it must be \"reduced\", \"complete\" or \"r\""))?;
        let [q, r] = factors::qr(&widened(&A)?, mode == "complete")?;
        (if mode == "r" { Tensor::zeros_with([0], &A) } else { restored(&q, &A) }, restored(&r.triu(0)?, &A))
    };

    "linalg_eigh" (this, UPLO: Triangle) => Vec::from(eigh(&UPLO.0(&this)?)?);
    "linalg_eigvalsh" (this, UPLO: Triangle) => eigh(&UPLO.0(&this)?).map(|[values, _]| values);
    "linalg_svd" (A, full_matrices: bool = true, _driver: Value) => Vec::from(svd(&A, full_matrices)?);
    "linalg_svdvals" (A, _driver: Value) => svdvals(&A);
    "svd" (this, some: bool = true, compute_uv: bool = true) => {
        let [u, s, vh] = svd(&this, !(some && compute_uv))?;
        let kept = |vectors: Tensor| if compute_uv { vectors.contiguous() } else { vectors.zeros_like() };
        vec![kept(u)?, s, kept(vh.adjoint()?)?]
    };
    "pinverse" (this, rcond: f64 = 1e-15) => pinv(&this, Cutoff::new(&this, None, Some(rcond), false)?);
    "linalg_pinv" (this, rcond: f64, hermitian: bool = false) =>
        pinv(&this, Cutoff::new(&this, None, Some(rcond), hermitian)?);
    "linalg_pinv.atol_rtol_float" (this, atol: Option<f64>, rtol: Option<f64>, hermitian: bool = false) =>
        pinv(&this, Cutoff::new(&this, atol, rtol, hermitian)?);
    "linalg_matrix_rank" (this, tol: f64, hermitian: bool = false) =>
        Cutoff::new(&this, Some(tol), Some(0.0), hermitian)?.rank(&this);
    "linalg_matrix_rank.atol_rtol_float" (this, atol: Option<f64>, rtol: Option<f64>, hermitian: bool = false) =>
        Cutoff::new(&this, atol, rtol, hermitian)?.rank(&this);
    "linalg_lstsq" (this, b, rcond: Option<f64>, driver: String = "gelsy".into()) =>
        least_squares(&this, &b, rcond, &driver);
}

/// Brings the triangle that is to be read below the diagonal.
struct Triangle(fn(&Tensor) -> Result<Tensor>);

readers! {
    Triangle, "\"L\" or \"U\"" {
        Value::None => Triangle(|a| Ok(a.clone())),
        Value::Str(name) if name.eq_ignore_ascii_case("L") => Triangle(|a| Ok(a.clone())),
        Value::Str(name) if name.eq_ignore_ascii_case("U") => Triangle(Tensor::adjoint),
    }
}

/// The rows and columns of the matrices in `a`.
fn sides(a: &Tensor) -> Result<[usize; 2]> {
    match a.shape()[..] {
        [.., rows, columns] if a.is_floating_point() || a.is_complex() => Ok([rows, columns]),
        [.., _, _] => Err(Error::dtype("", format!("got {}; it takes floats", a.dtype()))),
        _ => refuse(format!("got {}; it takes matrices", a.shape())),
    }
}

fn side(a: &Tensor) -> Result<usize> {
    let [rows, columns] = sides(a)?;
    require(rows == columns, || format!("got {}; it takes square matrices", a.shape())).map(|()| rows)
}

fn identity(a: &Tensor) -> Result<Tensor> {
    Tensor::eye_with([side(a)?; 2], a)
}

/// Whether `b` has a vector for each matrix in `a`, as the right side of a system.
fn is_vector(a: &Tensor, b: &Tensor) -> bool {
    b.dim() == 1 || a.shape().split_last().is_some_and(|(_, rest)| *rest == b.shape()[..])
}

/// LAPACK's `info`: for each vector, 0, or the position from 1 of its first true element.
fn first_failure(has_failed: &Tensor) -> Result<Tensor> {
    has_failed.to(DType::I32).pad([1, 0]).argmax_dim(-1, false).to(DType::I32)
}

pub(super) fn inverse(a: &Tensor) -> Result<Tensor> {
    invert(a)?.checked()
}

fn cholesky(a: &Tensor, is_upper: bool, is_checked: bool) -> Result<(Tensor, Tensor)> {
    let turned = |x: &Tensor| if is_upper { x.adjoint().contiguous() } else { Ok(x.clone()) };
    let (lower, info) = factors::cholesky(&turned(a)?)?;
    require(!is_checked || !info.any()?.is_nonzero()?, || {
        "got a matrix that is not positive definite".into()
    })?;
    Ok((turned(&lower)?, info))
}

/// The solution of least norm, and those of the residuals, rank and singular values that LAPACK's `driver` gives.
fn least_squares(a: &Tensor, b: &Tensor, rcond: Option<f64>, driver: &str) -> Result<Vec<Tensor>> {
    let is_known = ["gels", "gelsy", "gelsd", "gelss"].contains(&driver);
    require(is_known, || format!("got the driver {driver:?}; it must be gels, gelsy, gelsd or gelss"))?;
    require(b.dim() <= a.dim(), || {
        format!("got {} and {}; the second has more dimensions", a.shape(), b.shape())
    })?;
    let ([m, n], cutoff) = (sides(a)?, Cutoff::new(a, None, rcond, false)?);
    let columns = if is_vector(a, b) { b.unsqueeze(-1)? } else { b.clone() };
    let (solution, rank) = (pinv(a, cutoff).matmul(&columns)?, cutoff.rank(a)?);
    let (batch, nothing) = (&solution.shape()[..solution.dim() - 2], Tensor::zeros_with([0], a).real());
    let has_residuals = driver != "gelsy" && m > n && rank.eq(n).all()?.is_nonzero()?;
    let residuals = || a.matmul(&solution).sub(&columns).abs().square().sum_dim(-2, false);
    let values = || svdvals(&a.detach()).expand([batch, &[m.min(n)]].concat());
    Ok(vec![
        if is_vector(a, b) { solution.squeeze_dim(-1)? } else { solution.clone() },
        if has_residuals { residuals() } else { nothing.clone() }?,
        if driver == "gels" { nothing.clone().to(DType::I64) } else { rank.expand(batch) }?,
        if matches!(driver, "gelsd" | "gelss") { values() } else { nothing }?,
    ])
}
