//! Stochastic gradient descent.

use foldspar_core::formula;

use super::{Method, Update, at_least_zero, decayed, optimizer};
use crate::{Error, Result};

options! {
    /// The options of [`Sgd`]. All are off by default.
    pub struct SgdOptions {
        /// The share of the last step that carries over.
        momentum: f64 = 0.0,
        /// The share of the gradient that the momentum leaves out.
        dampening: f64 = 0.0,
        /// The weight of an L2 penalty.
        weight_decay: f64 = 0.0,
        /// Nesterov's momentum.
        nesterov: bool = false,
    }
}

optimizer! {
    /// Stochastic gradient descent, with optional momentum.
    Sgd, SgdOptions
}

impl Method for SgdOptions {
    fn check(&self, name: &str) -> Result<()> {
        if self.nesterov && (self.momentum == 0.0 || self.dampening != 0.0) {
            return Err(Error::value(name, "`nesterov` needs a momentum above 0 and no dampening"));
        }
        at_least_zero(
            name,
            &[
                ("momentum", self.momentum),
                ("dampening", self.dampening),
                ("weight_decay", self.weight_decay),
            ],
        )
    }

    fn state(&self) -> Vec<(&'static str, f64)> {
        if self.momentum == 0.0 { vec![] } else { vec![("momentum_buffer", 0.0)] }
    }

    fn rests_without_gradient(&self) -> bool {
        self.momentum == 0.0 && self.weight_decay == 0.0
    }

    fn update(&self, lr: f64, step: u64, _: bool) -> Update {
        if self.momentum == 0.0 {
            let program = formula!(|param, grad, lr, decay| param - lr * decayed(grad, param, decay));
            return Update { program, numbers: vec![lr, self.weight_decay] };
        }
        let program = formula!(|param, velocity, grad, lr, decay, momentum, share, nesterov| => {
            let grad = decayed(grad, param, decay);
            let velocity = momentum * velocity + share * grad;
            [param - lr * nesterov.select(grad + momentum * velocity, velocity), velocity]
        });
        let share = if step == 1 { 1.0 } else { 1.0 - self.dampening };
        Update { program, numbers: vec![lr, self.weight_decay, self.momentum, share, self.nesterov.into()] }
    }
}
