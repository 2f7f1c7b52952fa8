//! Elementary functions: signs, rounding, powers, logarithms and trigonometry.

use std::f64::consts::{LOG2_E, PI};

use foldspar_core::formula;
use foldspar_core::op::Expr;

use super::Typing;
use super::elementwise::promoted;
use crate::{Operand, Result, Tensor};

formulas! {
    /// The absolute value, which is real for complex numbers.
    abs & abs_ (): Real = formula!(|x| x.abs());
    /// -1, 0 or 1, and 0 for NaN. For complex numbers it is `self / |self|`, as `sgn` in PyTorch.
    sign & sign_ (): Same = formula!(|x| x.sign());
    /// Where the sign bit is set, as it is for -0.
    signbit (): Bool = formula!(|x| x.sign_bit());
    /// The size of `self` with the sign of `other`.
    copysign (other): Float = formula!(|a, b| a.copy_sign(b));
    /// The next number after `self` in the direction of `other`.
    nextafter (other): Same = formula!(|a, b| a.next_after(b));
    /// The nearest whole number, with ties to even.
    round & round_ (): Same = formula!(|x| x.round());
    /// The largest whole number that is not above `self`.
    floor & floor_ (): Same = formula!(|x| x.floor());
    /// The smallest whole number that is not below `self`.
    ceil & ceil_ (): Same = formula!(|x| x.ceil());
    /// The whole part.
    trunc & trunc_ (): Same = formula!(|x| x.trunc());
    /// The fractional part, which has the sign of `self`.
    frac (): Same = formula!(|x| x - x.trunc());
    /// The square root.
    sqrt & sqrt_ (): Float = formula!(|x| x.sqrt());
    /// One over the square root.
    rsqrt & rsqrt_ (): Float = formula!(|x| 1.0 / x.sqrt());
    /// `sqrt(self² + other²)`, without overflow.
    hypot (other): Float = formula!(|a, b| a.hypot(b));
    /// `e` to the power `self`.
    exp & exp_ (): Float = formula!(|x| x.exp());
    /// 2 to the power `self`.
    exp2 (): Float = formula!(|x| x.exp2());
    /// `exp(self) - 1`, accurate near 0.
    expm1 (): Float = formula!(|x| x.expm1());
    /// The natural logarithm.
    log & log_ (): Float = formula!(|x| x.log());
    /// The logarithm to base 2.
    log2 (): Float = formula!(|x| x.log2());
    /// The logarithm to base 10.
    log10 (): Float = formula!(|x| x.log10());
    /// `log(1 + self)`, accurate near 0.
    log1p & log1p_ (): Float = formula!(|x| x.log1p());
    /// `log2(exp2(self) + exp2(other))`, without overflow.
    logaddexp2 (other): Float = formula!(|a, b| log_of_sum(a, b, |gap| gap.exp2().log1p() * LOG2_E));
    /// The sine.
    sin & sin_ (): Float = formula!(|x| x.sin());
    /// The cosine.
    cos & cos_ (): Float = formula!(|x| x.cos());
    /// The tangent.
    tan (): Float = formula!(|x| x.tan());
    /// The inverse sine.
    asin (): Float = formula!(|x| x.asin());
    /// The inverse cosine.
    acos (): Float = formula!(|x| x.acos());
    /// The inverse tangent.
    atan (): Float = formula!(|x| x.atan());
    /// The angle of the point `(x, self)`, from -π to π.
    atan2 (x): Float = formula!(|y, x| y.atan2(x));
    /// The hyperbolic sine.
    sinh (): Float = formula!(|x| x.sinh());
    /// The hyperbolic cosine.
    cosh (): Float = formula!(|x| x.cosh());
    /// The hyperbolic tangent.
    tanh & tanh_ (): Float = formula!(|x| x.tanh());
    /// The inverse hyperbolic sine.
    asinh (): Float = formula!(|x| x.asinh());
    /// The inverse hyperbolic cosine.
    acosh (): Float = formula!(|x| x.acosh());
    /// The inverse hyperbolic tangent.
    atanh (): Float = formula!(|x| x.atanh());
    /// Degrees as radians.
    deg2rad (): Float = formula!(|x| x * (PI / 180.0));
    /// Radians as degrees.
    rad2deg (): Float = formula!(|x| x * (180.0 / PI));
}

#[foldspar_macros::chain]
impl Tensor {
    /// `log(exp(self) + exp(other))`, without overflow.
    pub fn logaddexp(&self, other: impl Operand) -> Result<Tensor> {
        let program = if promoted(self, &[&other])?.is_complex() {
            formula!(|a, b| {
                let gap = (b - a).real();
                gap.eq(gap.abs()).select(b + (a - b).exp().log1p(), a + (b - a).exp().log1p())
            })
        } else {
            formula!(|a, b| log_of_sum(a, b, |gap| gap.exp().log1p()))
        };
        self.map("logaddexp", Typing::Float, program, &[&other])
    }

    /// [`Tensor::round`] to `decimals` places after the point, or before it if negative.
    pub fn round_decimals(&self, decimals: i32) -> Result<Tensor> {
        let program = match decimals {
            0.. => formula!(|x, scale| (x * scale).round() / scale),
            _ => formula!(|x, scale| (x / scale).round() * scale),
        };
        self.as_float("round")?.map(
            "round",
            Typing::Same,
            program,
            &[&10f64.powf(decimals.unsigned_abs().into())],
        )
    }
}

/// The larger of `a` and `b`, plus the `excess` for how far the smaller is from it.
fn log_of_sum<'a>(a: Expr<'a>, b: Expr<'a>, excess: impl Fn(Expr<'a>) -> Expr<'a>) -> Expr<'a> {
    let (high, low) = (a.lt(b).select(b, a), a.lt(b).select(a, b));
    (a.eq(b) * a.abs().eq(f64::INFINITY)).select(a, high + excess(low - high))
}
