//! Special functions, most of which PyTorch keeps in `torch.special`.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use foldspar_core::formula;
use foldspar_core::op::Expr;
use foldspar_macros::chain;

use super::{Typing, named};
use crate::{Error, Result, Tensor};

formulas! {
    /// The error function.
    erf (): Float = formula!(|x| x.erf());
    /// `1 - erf(self)`, accurate for large numbers.
    erfc (): Float = formula!(|x| x.erfc());
    /// The inverse of the error function.
    erfinv & erfinv_ (): Float = formula!(|x| x.erfinv());
    /// The standard normal distribution function.
    ndtr (): Float = formula!(|x| 0.5 * (x * -FRAC_1_SQRT_2).erfc());
    /// The logarithm of the absolute value of the gamma function.
    lgamma (): Float = formula!(|x| x.lgamma());
    /// The derivative of [`Tensor::lgamma`].
    digamma (): Float = formula!(|x| x.digamma());
    /// The modified Bessel function of the first kind, of order 0.
    i0 (): Float = formula!(|x| x.i0());
    /// The modified Bessel function of the first kind, of order 1.
    i1 (): Float = formula!(|x| x.i1());
    /// `sin(π self) / (π self)`, and 1 at 0.
    sinc (): Float = formula!(|x| {
        let angle = x * PI;
        // The series gives the derivatives at 0.
        x.eq(0.0).select(1.0 - angle * angle / 6.0, angle.sin() / angle)
    });
    /// `log(self / (1 - self))`, the inverse of the sigmoid.
    logit (): Float = formula!(|x| {
        // At 1, the slope of the logarithm would be ∞ / ∞.
        x.eq(1.0).select(1.0 / (1.0 - x), (x / (1.0 - x)).log())
    });
    /// `self * log(other)`, and 0 where `self` is 0.
    xlogy (other): Float = formula!(|x, y| times_log(x, y.log(), y, 0.0));
    /// `self * log1p(other)`, and 0 where `self` is 0.
    xlog1py (other): Float = formula!(|x, y| times_log(x, y.log1p(), y, -1.0));
    /// `-self * log(self)`, 0 at 0, and -∞ below.
    entr (): Float = formula!(|x| x.lt(0.0).select(f64::NEG_INFINITY, x.eq(0.0).select(0.0, -x * x.log())));
    /// 0 below zero, `at_zero` there, and 1 above.
    heaviside (at_zero): Same = formula!(|x, at_zero| x.eq(0.0).select(at_zero, x.gt(0.0)));
}

#[chain]
impl Tensor {
    /// The derivative of [`Tensor::digamma`] of the given `order`.
    pub fn polygamma(&self, order: u32) -> Result<Tensor> {
        self.map("polygamma", Typing::Float, formula!(|x, order| order.polygamma(x)), &[&order])
    }

    /// The logarithm of the multivariate gamma function in `p` dimensions.
    pub fn mvlgamma(&self, p: usize) -> Result<Tensor> {
        if p == 0 {
            return Err(Error::value("mvlgamma", "got 0 dimensions; it needs 1 or more"));
        }
        named("mvlgamma", || {
            let x = self.mul(1.0)?;
            let shifts = Tensor::arange_with(0, p, 1, &x)?.div(2)?;
            let constant = p as f64 * (p as f64 - 1.0) * PI.ln() / 4.0;
            x.unsqueeze(-1)?.sub(shifts)?.lgamma()?.sum_dim(-1, false)?.add(constant)
        })
    }
}

/// `x * log`, where `log` is a logarithm of `y` that is finite above `pole`.
fn times_log<'a>(x: Expr<'a>, log: Expr<'a>, y: Expr<'a>, pole: f64) -> Expr<'a> {
    (x.eq(0.0) * (y.le(pole) + y.eq(f64::INFINITY))).select(0.0, x * log)
}
