//! Covariances and integrals.

use super::metadata::require;
use super::*;

table! {
    "cov" (this, correction: f64 = 1.0, fweights: Option<Tensor>, aweights: Option<Tensor>) =>
        covariance(&this, correction, fweights, aweights).squeeze();
    "corrcoef" (this) => {
        let products = covariance(&this, 1.0, None, None)?;
        let spreads = products.diagonal(0, 0, 1).sqrt()?;
        let ratios = products.div(spreads.unsqueeze(1)).div(&spreads).squeeze()?;
        // Rounding may pass the bounds.
        if ratios.is_complex() { ratios } else { ratios.clamp(-1, 1)? }
    };
    "trapezoid.dx trapz.dx" (y, dx: f64 = 1.0, dim: isize = -1) => pairs(&y, dim).sum_dim(dim, false).mul(dx / 2.0);
    "trapezoid.x trapz.x" (y, x, dim: isize = -1) => integral(&y, &x, dim);
}

/// The sum of each two neighbours along `dim`.
fn pairs(y: &Tensor, dim: isize) -> Result<Tensor> {
    y.slice(dim, 0, -1, 1).add(y.slice(dim, 1, isize::MAX, 1))
}

/// `x` has the place of each value in `y`, or as a vector, of each along `dim`.
fn integral(y: &Tensor, x: &Tensor, dim: isize) -> Result<Tensor> {
    let later = y.existing_axis("", dim).map(|axis| y.dim() - 1 - axis)?;
    let x = if x.dim() == 1 { x.reshape([vec![x.numel()], vec![1; later]].concat())? } else { x.clone() };
    let from_end = -1 - later as isize;
    require(x.size(from_end)? == y.size(dim)?, || {
        format!("got {} for {}; each value needs a place", x.shape(), y.shape())
    })?;
    pairs(y, dim).mul(x.diff(1, from_end)).sum_dim(from_end, false).div(2)
}

/// That of the rows of `x`. Each column is an observation, with a count and an importance.
fn covariance(
    x: &Tensor,
    correction: f64,
    counts: Option<Tensor>,
    importances: Option<Tensor>,
) -> Result<Tensor> {
    require(x.dim() <= 2 && x.dtype() != DType::Bool, || {
        format!("got {} {}; it takes a vector or a matrix of numbers", x.dtype(), x.shape())
    })?;
    let x = if x.dim() == 2 { x.clone() } else { x.reshape([1, x.numel()])? };
    let mut weights = Tensor::ones_with([x.size(1)?], (DType::I64, x.device()))?;
    for (given, is_count) in [(&counts, true), (&importances, false)] {
        let Some(given) = given else { continue };
        let is_typed = if is_count { given.dtype().is_integer() } else { given.is_floating_point() };
        require(is_typed && given.at_least_1d()?.shape() == weights.shape(), || {
            let rule = "each observation takes one integer in `fweights`, and one float in `aweights`";
            format!("got {} {} for {}; {rule}", given.dtype(), given.shape(), x.shape())
        })?;
        require(!given.lt(0).any()?.is_nonzero()?, || "got a negative weight".into())?;
        weights = weights.mul(given)?;
    }
    let (total, weighted) = (weights.sum()?, x.mul(&weights)?);
    let mean = weighted.sum_dim(1, true).div(&total)?;
    let share = importances.map_or_else(|| total.ones_like(), |them| weights.mul(them).sum().div(&total))?;
    let freedom = total.sub(share.to(mean.dtype().to_real()).mul(correction)).clamp_min(0)?;
    let centred = x.sub(mean)?;
    centred.matmul(&centred.mul(weights).adjoint()?).div(freedom)
}
