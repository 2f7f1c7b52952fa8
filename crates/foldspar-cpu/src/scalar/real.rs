//! Functions of real numbers.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use foldspar_core::op::{Binary, Unary};

use super::special;

pub(crate) fn unary(op: Unary, x: f64) -> f64 {
    use Unary::*;
    match op {
        Sign => f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)),
        SignBit => x.is_sign_negative().into(),
        Floor => x.floor(),
        Ceil => x.ceil(),
        Trunc => x.trunc(),
        Round => x.round_ties_even(),
        Exp => x.exp(),
        Exp2 => x.exp2(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log2 => x.log2(),
        Log10 => x.log10(),
        Log1p => x.ln_1p(),
        Sigmoid => 1.0 / (1.0 + (-x).exp()),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        // The standard library's own formulas for these three overflow or lose digits at the ends of their ranges.
        Asinh => libm::asinh(x),
        Acosh if x < 1.0 => f64::NAN,
        Acosh => libm::acosh(x),
        Atanh => libm::atanh(x),
        Erf => libm::erf(x),
        Erfc => libm::erfc(x),
        Silu => x / (1.0 + (-x).exp()),
        Hardswish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
        Gelu => x * normal_cdf(x),
        GeluSlope => normal_cdf(x) + x * (-0.5 * x * x).exp() / TAU.sqrt(),
        Erfinv => special::erfinv(x),
        Lgamma => libm::lgamma(x),
        Digamma => special::digamma(x),
        I0 => special::bessel(0, x.abs()),
        I1 if x < 0.0 => -special::bessel(1, -x),
        I1 => special::bessel(1, x.abs()),
        Conj | Real => x,
        Imag => 0.0,
        Neg | Abs | Relu | Sqrt | BitNot => unreachable!("{op:?} has a loop of its own"),
    }
}

pub(crate) fn binary(op: Binary, a: f64, b: f64) -> f64 {
    use Binary::*;
    match op {
        Pow => a.powf(b),
        FloorDiv => floor_divide(a, b),
        Remainder => match a % b {
            rest if has_other_sign(rest, b) => rest + b,
            rest => rest,
        },
        Fmod => a % b,
        Atan2 => a.atan2(b),
        Hypot => a.hypot(b),
        CopySign => a.copysign(b),
        NextAfter => libm::nextafter(a, b),
        Polygamma => special::polygamma(a, b),
        _ => unreachable!("{op:?} has a loop of its own, or takes no real numbers"),
    }
}

fn has_other_sign(rest: f64, divisor: f64) -> bool {
    rest != 0.0 && (rest < 0.0) != (divisor < 0.0)
}

/// Not `floor(a / b)`, whose quotient may round up to a whole number: 1 // 0.1 is 9.
fn floor_divide(a: f64, b: f64) -> f64 {
    if b == 0.0 {
        return a / b;
    }
    let rest = a % b;
    let quotient = (a - rest) / b - f64::from(has_other_sign(rest, b));
    if quotient == 0.0 {
        return 0f64.copysign(a / b);
    }
    let floor = quotient.floor();
    if quotient - floor > 0.5 { floor + 1.0 } else { floor }
}

fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x * FRAC_1_SQRT_2)
}
