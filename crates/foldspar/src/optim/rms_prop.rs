//! RMSprop.

use foldspar_core::formula;
use foldspar_core::op::Expr;

use super::{Method, Update, at_least_zero, decayed, optimizer};
use crate::Result;

options! {
    /// The options of [`RmsProp`].
    pub struct RmsPropOptions {
        /// How slowly the running means move, 0.99 by default.
        alpha: f64 = 0.99,
        /// Keeps the divisor from zero, 1e-8 by default.
        eps: f64 = 1e-8,
        /// The weight of an L2 penalty.
        weight_decay: f64 = 0.0,
        /// The share of the last step that carries over.
        momentum: f64 = 0.0,
        /// Divides by the gradient's deviation from its running mean.
        centered: bool = false,
    }
}

optimizer! {
    /// Divides each element's step by the root of the running mean of its squared gradient.
    RmsProp, RmsPropOptions
}

/// The formula for the state that is listed: the running mean if it is centred, and the velocity.
macro_rules! program {
    ([$($mean:ident)?], [$($velocity:ident)?]) => {
        formula!(|param, square, $($mean,)? $($velocity,)? grad, lr, decay, gain, eps, _momentum| => {
            let grad = decayed(grad, param, decay);
            let square = toward(square, grad * grad, gain);
            $(let $mean = toward($mean, grad, gain);)?
            let step = grad / ((square $(- $mean * $mean)?).sqrt() + eps);
            $(let $velocity = _momentum * $velocity + step;
            let step = $velocity;)?
            [param - lr * step, square, $($mean,)? $($velocity,)?]
        })
    };
}

fn toward<'a>(old: Expr<'a>, new: Expr<'a>, gain: Expr<'a>) -> Expr<'a> {
    old + gain * (new - old)
}

impl Method for RmsPropOptions {
    fn check(&self, name: &str) -> Result<()> {
        let RmsPropOptions { alpha, eps, weight_decay, momentum, .. } = *self;
        at_least_zero(
            name,
            &[("alpha", alpha), ("eps", eps), ("weight_decay", weight_decay), ("momentum", momentum)],
        )
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        let kept =
            [("square_avg", true), ("grad_avg", self.centered), ("momentum_buffer", self.momentum > 0.0)];
        kept.into_iter().filter_map(|(name, is_kept)| is_kept.then_some((name, 0.0))).collect()
    }

    fn rests_without_gradient(&self) -> bool {
        false
    }

    fn update(&self, lr: f64, _: u64, _: bool) -> Update {
        let program = match (self.centered, self.momentum > 0.0) {
            (false, false) => program!([], []),
            (false, true) => program!([], [velocity]),
            (true, false) => program!([mean], []),
            (true, true) => program!([mean], [velocity]),
        };
        Update { program, numbers: vec![lr, self.weight_decay, 1.0 - self.alpha, self.eps, self.momentum] }
    }
}
