//! Adagrad.

use foldspar_core::formula;

use super::{Method, Update, at_least_zero, decayed, optimizer};
use crate::Result;

options! {
    /// The options of [`Adagrad`].
    pub struct AdagradOptions {
        /// Step `n` divides the rate by `1 + (n - 1) * lr_decay`.
        lr_decay: f64 = 0.0,
        /// The weight of an L2 penalty.
        weight_decay: f64 = 0.0,
        /// Where each sum of squares starts.
        initial_accumulator_value: f64 = 0.0,
        /// Keeps the divisor from zero, 1e-10 by default.
        eps: f64 = 1e-10,
    }
}

optimizer! {
    /// Divides each element's step by the root of the sum of its squared gradients.
    Adagrad, AdagradOptions
}

impl Method for AdagradOptions {
    fn check(&self, name: &str) -> Result<()> {
        let options = [
            ("lr_decay", self.lr_decay),
            ("weight_decay", self.weight_decay),
            ("initial_accumulator_value", self.initial_accumulator_value),
            ("eps", self.eps),
        ];
        at_least_zero(name, &options)
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        vec![("sum", self.initial_accumulator_value)]
    }

    fn rests_without_gradient(&self) -> bool {
        self.weight_decay == 0.0
    }

    fn update(&self, lr: f64, step: u64, _: bool) -> Update {
        let program = formula!(|param, sum, grad, lr, decay, eps| => {
            let grad = decayed(grad, param, decay);
            let sum = sum + grad * grad;
            [param - lr * (grad / (sum.sqrt() + eps)), sum]
        });
        Update {
            program,
            numbers: vec![lr / (1.0 + (step - 1) as f64 * self.lr_decay), self.weight_decay, self.eps],
        }
    }
}
