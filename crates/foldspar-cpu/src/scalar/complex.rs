//! Functions of complex numbers. The sign of a zero picks the side of a branch cut.
//!
//! The inverse functions follow Kahan, "Branch Cuts for Complex Elementary Functions".

use std::f64::consts::{LN_2, LN_10};

use foldspar_core::op::{Binary, Unary};
use num_complex::Complex64 as C;

const ONE: C = C::new(1.0, 0.0);

pub(crate) fn unary(op: Unary, z: C) -> C {
    use Unary::*;
    match op {
        Neg => -z,
        Abs => z.norm().into(),
        Sign if z == C::ZERO => C::ZERO,
        Sign => z / z.norm(),
        Sqrt => sqrt(z),
        Exp => exp(z),
        Exp2 => exp(z * LN_2),
        Expm1 => {
            C::new(z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2), z.re.exp() * z.im.sin())
        }
        Log => z.ln(),
        Log2 => z.ln() / LN_2,
        Log10 => z.ln() / LN_10,
        Log1p => log1p(z),
        Sigmoid => divide(ONE, 1.0 + exp(-z)),
        Sin => z.sin(),
        Cos => z.cos(),
        Tan => rotated(tanh, z),
        Asin => asin(z),
        Acos => acos(z),
        Atan => rotated(atanh, z),
        Sinh => z.sinh(),
        Cosh => z.cosh(),
        Tanh => tanh(z),
        Asinh => rotated(asin, z),
        Acosh => acosh(z),
        Atanh => atanh(z),
        Conj => z.conj(),
        Real => z.re.into(),
        Imag => z.im.into(),
        _ => unreachable!("{op:?} takes no complex numbers"),
    }
}

pub(crate) fn binary(op: Binary, a: C, b: C) -> C {
    match op {
        Binary::Div => divide(a, b),
        Binary::Pow => power(a, b),
        Binary::Complex => C::new(a.re, b.re),
        _ => unreachable!("{op:?} has a loop of its own, or takes no complex numbers"),
    }
}

/// `f(iz) / i`.
fn rotated(f: fn(C) -> C, z: C) -> C {
    let w = f(C::new(-z.im, z.re));
    C::new(w.im, -w.re)
}

/// `1 - z`, with the sign of a zero imaginary part flipped like any other.
fn one_minus(z: C) -> C {
    C::new(1.0 - z.re, -z.im)
}

/// Smith's method, which does not square the divisor.
fn divide(a: C, b: C) -> C {
    if b == C::ZERO {
        return a / 0.0;
    }
    if b.re.abs() >= b.im.abs() {
        let ratio = b.im / b.re;
        C::new(a.re + a.im * ratio, a.im - a.re * ratio) / (b.re + b.im * ratio)
    } else {
        let ratio = b.re / b.im;
        C::new(a.re * ratio + a.im, a.im * ratio - a.re) / (b.im + b.re * ratio)
    }
}

fn power(a: C, b: C) -> C {
    match (b.re, b.im) {
        (0.0, 0.0) => ONE,
        (1.0, 0.0) => a,
        (2.0, 0.0) => a * a,
        (3.0, 0.0) => a * a * a,
        (0.5, 0.0) => sqrt(a),
        (-1.0, 0.0) => divide(ONE, a),
        _ if a == C::ZERO && b.re > 0.0 => C::ZERO,
        _ => exp(b * a.ln()),
    }
}

fn exp(z: C) -> C {
    if z.im == 0.0 { C::new(z.re.exp(), z.im) } else { z.exp() }
}

fn sqrt(z: C) -> C {
    if z.im.is_infinite() || z == C::ZERO {
        return C::new(z.im.abs(), z.im);
    }
    let large = (z.re.abs() / 2.0 + z.norm() / 2.0).sqrt();
    let small = z.im / (2.0 * large);
    if z.re >= 0.0 { C::new(large, small) } else { C::new(small.abs(), large.copysign(z.im)) }
}

fn log1p(z: C) -> C {
    if z.norm() < 0.5 {
        C::new((z.re * (2.0 + z.re) + z.im * z.im).ln_1p() / 2.0, z.im.atan2(1.0 + z.re))
    } else {
        (z + 1.0).ln()
    }
}

fn tanh(z: C) -> C {
    if z.re.abs() > 22.0 {
        return C::new(z.re.signum(), 2.0 * (2.0 * z.im).sin() * (-2.0 * z.re.abs()).exp());
    }
    let (tan, sinh) = (z.im.tan(), z.re.sinh());
    let secant_squared = 1.0 + tan * tan;
    C::new(secant_squared * z.re.cosh() * sinh, tan) / (1.0 + secant_squared * sinh * sinh)
}

fn asin(z: C) -> C {
    let (a, b) = (sqrt(one_minus(z)), sqrt(z + 1.0));
    C::new(z.re.atan2((a * b).re), libm::asinh((a.conj() * b).im))
}

fn acos(z: C) -> C {
    let (a, b) = (sqrt(one_minus(z)), sqrt(z + 1.0));
    C::new(2.0 * a.re.atan2(b.re), libm::asinh((b.conj() * a).im))
}

fn acosh(z: C) -> C {
    let (a, b) = (sqrt(z - 1.0), sqrt(z + 1.0));
    C::new(libm::asinh((a.conj() * b).re), 2.0 * a.im.atan2(b.re))
}

fn atanh(z: C) -> C {
    (log1p(z) - log1p(-z)) / 2.0
}
