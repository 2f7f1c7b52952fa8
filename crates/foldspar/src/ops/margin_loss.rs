//! Losses that ask for a margin. Their targets are 1 or -1.

use foldspar_core::formula;
use foldspar_core::op::Expr;
use foldspar_macros::chain;

use super::{log_sigmoid, named};
use crate::Error;
use crate::prelude::*;

options! {
    /// The options of [`Tensor::triplet_margin_loss`]. A [`Reduction`] can stand for them.
    pub struct TripletLossOptions {
        /// How the losses become one number.
        reduction: Reduction = Reduction::Mean,
        /// How much farther the negative should be than the positive, 1 by default.
        margin: f64 = 1.0,
        /// The order of the norm, 2 by default.
        p: f64 = 2.0,
        /// Is added to each difference, 1e-6 by default.
        eps: f64 = 1e-6,
        /// Measures the negative from the positive where that is nearer to it than the anchor is.
        swap: bool = false,
    }
}

impl From<Reduction> for TripletLossOptions {
    fn from(reduction: Reduction) -> TripletLossOptions {
        TripletLossOptions::new().reduction(reduction)
    }
}

#[chain]
impl Tensor {
    /// `max(0, margin - target * (self - other))`.
    pub fn margin_ranking_loss(
        &self,
        other: &Tensor,
        target: &Tensor,
        margin: f64,
        reduction: Reduction,
    ) -> Result<Tensor> {
        same_rank("margin_ranking_loss", [self, other, target])?;
        let program = formula!(|a, b, y, margin| hinge(margin - y * (a - b)));
        self.loss("margin_ranking_loss", program, &[other, target, &margin], reduction)
    }

    /// This distance where `target` is 1, and `max(0, margin - self)` where it is -1.
    pub fn hinge_embedding_loss(&self, target: &Tensor, margin: f64, reduction: Reduction) -> Result<Tensor> {
        let program =
            formula!(|x, y, margin| y.ne(-1.0).select(x, 0.0) + y.ne(1.0).select(hinge(margin - x), 0.0));
        self.loss("hinge_embedding_loss", program, &[target, &margin], reduction)
    }

    /// `log(1 + exp(-target * self))`.
    pub fn soft_margin_loss(&self, target: &Tensor, reduction: Reduction) -> Result<Tensor> {
        self.loss("soft_margin_loss", formula!(|x, y| -log_sigmoid(x * y)), &[target], reduction)
    }

    /// For the cosine between each row and that of `other`: `1 - cos` where `target` is 1, and
    /// `max(0, cos - margin)` where it is -1.
    pub fn cosine_embedding_loss(
        &self,
        other: &Tensor,
        target: &Tensor,
        margin: f64,
        reduction: Reduction,
    ) -> Result<Tensor> {
        const NAME: &str = "cosine_embedding_loss";
        if target.dim() > 1 || [self, other].iter().any(|x| x.dim() != target.dim() + 1) {
            let [a, b, target] = [self, other, target].map(Tensor::shape);
            let rule = "it takes two matrices and a target per row, or two vectors and a 0-dim target";
            return Err(Error::shape(NAME, format!("got {a}, {b} and a target of {target}; {rule}")));
        }
        let program = formula!(|both, first, second, y, margin| {
            let cosine = both / ((first + 1e-12) * (second + 1e-12)).sqrt();
            y.eq(1.0).select(1.0 - cosine, y.eq(-1.0).select(hinge(cosine - margin), 0.0))
        });
        let dot = |a: &Tensor, b: &Tensor| a.mul(b).sum_dim(-1, false);
        named(NAME, || {
            dot(self, other)?.loss(
                NAME,
                program,
                &[&dot(self, self), &dot(other, other), target, &margin],
                reduction,
            )
        })
    }

    /// `max(0, margin + d(self, positive) - d(self, negative))`, where `d` is [`Tensor::pairwise_distance`].
    pub fn triplet_margin_loss(
        &self,
        positive: &Tensor,
        negative: &Tensor,
        options: impl Into<TripletLossOptions>,
    ) -> Result<Tensor> {
        const NAME: &str = "triplet_margin_loss";
        let TripletLossOptions { reduction, margin, p, eps, swap } = options.into();
        same_rank(NAME, [self, positive, negative])?;
        if margin <= 0.0 {
            return Err(Error::value(NAME, format!("the margin is {margin}; it must be above 0")));
        }
        named(NAME, || {
            let mut far = self.pairwise_distance(negative, p, eps)?;
            if swap {
                far = far.minimum(positive.pairwise_distance(negative, p, eps))?;
            }
            let program = formula!(|near, far, margin| hinge(margin + near - far));
            self.pairwise_distance(positive, p, eps)?.loss(NAME, program, &[&far, &margin], reduction)
        })
    }
}

/// `max(0, x)`, with the slope that PyTorch's losses have at 0.
fn hinge(x: Expr<'_>) -> Expr<'_> {
    x.lt(0.0).select(0.0, x)
}

fn same_rank(name: &str, tensors: [&Tensor; 3]) -> Result<()> {
    let [a, b, c] = tensors.map(Tensor::shape);
    if a.len() == b.len() && a.len() == c.len() {
        return Ok(());
    }
    Err(Error::shape(name, format!("got {a}, {b} and {c}; they need the same number of dimensions")))
}
