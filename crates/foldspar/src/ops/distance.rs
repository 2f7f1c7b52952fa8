//! Directions of vectors, and distances between them.

use foldspar_core::formula;
use foldspar_macros::chain;

use super::{Typing, named};
use crate::prelude::*;

#[chain]
impl Tensor {
    /// Divides by the `p`-norm along `dim`, or by `eps` if that is larger. PyTorch's defaults are 2, 1 and 1e-12.
    pub fn normalize(&self, p: f64, dim: isize, eps: f64) -> Result<Tensor> {
        named("normalize", || {
            if self.is_complex() {
                return self.div(self.norm_dim(p, dim, true).clamp_min(eps));
            }
            let program = formula!(|x, norm, eps| x / norm.lt(eps).select(eps, norm));
            self.map("normalize", Typing::Same, program, &[&self.norm_dim(p, dim, true), &eps])
        })
    }

    /// The cosine of the angle between the vectors along `dim`, after broadcasting. A norm counts as at least
    /// `eps`, for which PyTorch's default is 1e-8.
    pub fn cosine_similarity(&self, other: &Tensor, dim: isize, eps: f64) -> Result<Tensor> {
        named("cosine_similarity", || {
            let shape = self.shape().broadcast("", other.shape())?;
            let unit = |x: &Tensor| x.expand(&shape).normalize(2.0, dim, eps);
            unit(self).mul(unit(other)).sum_dim(dim, false)
        })
    }

    /// The `p`-norm of `self - other + eps` along the last dimension. PyTorch's defaults are 2 and 1e-6.
    pub fn pairwise_distance(&self, other: &Tensor, p: f64, eps: f64) -> Result<Tensor> {
        named("pairwise_distance", || self.sub(other).add(eps).norm_dim(p, -1, false))
    }
}
