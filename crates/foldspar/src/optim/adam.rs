//! Adam, and its form with decoupled weight decay.

use foldspar_core::formula;
use foldspar_core::op::Expr;

use super::{Method, Update, at_least_zero, decayed, optimizer};
use crate::{Error, Result};

/// Adam and AdamW differ in their default decay, and in what it is applied to.
macro_rules! variant {
    ($(#[$doc:meta])* $Name:ident, $Options:ident, decay $decay:literal, decoupled $decoupled:literal) => {
        options! {
            #[doc = concat!("The options of [`", stringify!($Name), "`].")]
            pub struct $Options {
                /// How slowly the means of the gradient and of its square move, (0.9, 0.999) by default.
                betas: (f64, f64) = (0.9, 0.999),
                /// Keeps the divisor from zero, 1e-8 by default.
                eps: f64 = 1e-8,
                #[doc = concat!("The strength of the weight decay, ", stringify!($decay), " by default.")]
                weight_decay: f64 = $decay,
                /// Divides by the largest mean square seen so far, not the latest.
                amsgrad: bool = false,
            }
        }

        optimizer!($(#[$doc])* $Name, $Options);

        impl Method for $Options {
            fn check(&self, name: &str) -> Result<()> {
                check_betas(name, self.betas)?;
                at_least_zero(name, &[("eps", self.eps), ("weight_decay", self.weight_decay)])
            }

            fn state(&self) -> Vec<(&'static str, f64)> {
                [("exp_avg", 0.0), ("exp_avg_sq", 0.0), ("max_exp_avg_sq", 0.0)][..2 + usize::from(self.amsgrad)].into()
            }

            fn rests_without_gradient(&self) -> bool {
                false
            }

            fn update(&self, lr: f64, step: u64, lazy: bool) -> Update {
                let (penalty, shrink) = if $decoupled { (0.0, 1.0 - lr * self.weight_decay) } else { (self.weight_decay, 1.0) };
                let [mean_bias, square_bias] = [self.betas.0, self.betas.1].map(|beta| 1.0 - beta.powf(step as f64));
                // The bias of the square is moved out of the divisor. `SparseAdam` does so without scaling `eps`.
                let rate = lr * square_bias.sqrt() / mean_bias;
                let eps = if lazy { self.eps } else { self.eps * square_bias.sqrt() };
                update(self.amsgrad, [penalty, 1.0 - self.betas.0, self.betas.1, 1.0 - self.betas.1, shrink, rate, eps])
            }
        }
    };
}

variant! {
    /// Steps by the running mean of the gradient, over the root of the running mean of its square.
    Adam, AdamOptions, decay 0.0, decoupled false
}

variant! {
    /// [`Adam`] whose weight decay shrinks the weights directly, not through the gradient.
    AdamW, AdamWOptions, decay 0.01, decoupled true
}

fn check_betas(name: &str, betas: (f64, f64)) -> Result<()> {
    if [betas.0, betas.1].iter().all(|beta| (0.0..1.0).contains(beta)) {
        return Ok(());
    }
    Err(Error::value(name, format!("`betas` is {betas:?}; each must be at least 0 and below 1")))
}

/// The new running means of the gradient and of its square.
fn moments<'a>(
    [mean, square]: [Expr<'a>; 2],
    grad: Expr<'a>,
    [gain, keep, square_gain]: [Expr<'a>; 3],
) -> [Expr<'a>; 2] {
    [mean + gain * (grad - mean), keep * square + square_gain * grad * grad]
}

fn update(amsgrad: bool, numbers: [f64; 7]) -> Update {
    let program = if amsgrad {
        formula!(|param, mean, square, peak, grad, penalty, gain, keep, square_gain, shrink, rate, eps| => {
            let [mean, square] = moments([mean, square], decayed(grad, param, penalty), [gain, keep, square_gain]);
            let peak = peak.max(square);
            [shrink * param - rate * (mean / (peak.sqrt() + eps)), mean, square, peak]
        })
    } else {
        formula!(|param, mean, square, grad, penalty, gain, keep, square_gain, shrink, rate, eps| => {
            let [mean, square] = moments([mean, square], decayed(grad, param, penalty), [gain, keep, square_gain]);
            [shrink * param - rate * (mean / (square.sqrt() + eps)), mean, square]
        })
    };
    Update { program, numbers: numbers.into() }
}
