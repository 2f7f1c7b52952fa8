//! The special functions that `libm` lacks.

use std::f64::consts::{FRAC_2_SQRT_PI, PI, TAU};

/// The Bernoulli numbers B2, B4, B6 and so on.
const BERNOULLI: [f64; 8] =
    [1. / 6., -1. / 30., 1. / 42., -1. / 30., 5. / 66., -691. / 2730., 7. / 6., -3617. / 510.];

pub(super) fn erfinv(y: f64) -> f64 {
    let size = y.abs();
    if size >= 1.0 || y.is_nan() {
        return if size == 1.0 { y * f64::INFINITY } else { f64::NAN };
    }
    if size < 1e-8 {
        return y / FRAC_2_SQRT_PI;
    }
    // Winitzki's estimate has two or three digits, and each of Halley's steps triples them.
    const A: f64 = 0.147;
    let log = (-size * size).ln_1p();
    let middle = 2.0 / (PI * A) + log / 2.0;
    let mut x = ((middle * middle - log / A).sqrt() - middle).sqrt();
    for _ in 0..3 {
        let excess = if size < 0.5 { libm::erf(x) - size } else { (1.0 - size) - libm::erfc(x) };
        x -= excess / (FRAC_2_SQRT_PI * (-x * x).exp() + x * excess);
    }
    x.copysign(y)
}

pub(super) fn digamma(mut x: f64) -> f64 {
    if x == 0.0 {
        return f64::INFINITY.copysign(-x);
    }
    if x < 0.0 {
        return if x == x.trunc() { f64::NAN } else { digamma(1.0 - x) - PI / (PI * x.fract()).tan() };
    }
    let mut shift = 0.0;
    while x < 10.0 {
        shift += 1.0 / x;
        x += 1.0;
    }
    let terms = BERNOULLI.iter().enumerate().rev();
    let series = terms.fold(0.0, |sum, (k, b)| (sum + b / (2 * k + 2) as f64) / (x * x));
    x.ln() - 0.5 / x - series - shift
}

pub(super) fn polygamma(order: f64, x: f64) -> f64 {
    match order {
        0.0 => digamma(x),
        1.0 if x < 0.5 => (PI / (PI * x).sin()).powi(2) - zeta(2.0, 1.0 - x),
        1.0 => zeta(2.0, x),
        // PyTorch's series ends in 0 * infinity there.
        _ if x == f64::INFINITY => f64::NAN,
        2.0.. if order.fract() == 0.0 => {
            -alternating(order) * libm::tgamma(order + 1.0) * zeta(order + 1.0, x)
        }
        _ => f64::NAN,
    }
}

/// `(-1)^n`.
fn alternating(n: f64) -> f64 {
    if n % 2.0 == 0.0 { 1.0 } else { -1.0 }
}

/// Hurwitz's sum of `(q + k)^-s` over all `k >= 0`, for a whole `s >= 2`, by the Euler-Maclaurin formula.
fn zeta(s: f64, q: f64) -> f64 {
    if q <= 0.0 {
        if q == q.floor() {
            return f64::INFINITY;
        }
        let (above, below) = (q - q.floor(), q.ceil() - q);
        return zeta(s, above) + alternating(s) * (zeta(s, below) - zeta(s, 1.0 - q));
    }
    const DIRECT: u8 = 16;
    let rest = q + f64::from(DIRECT);
    let mut sum = (0..DIRECT).map(|k| (q + f64::from(k)).powf(-s)).sum::<f64>();
    sum += rest.powf(1.0 - s) / (s - 1.0) + rest.powf(-s) / 2.0;
    let mut factor = s * rest.powf(-s - 1.0) / 2.0;
    for (k, bernoulli) in BERNOULLI.iter().enumerate() {
        sum += bernoulli * factor;
        let n = (2 * k + 2) as f64;
        factor *= (s + n - 1.0) * (s + n) / ((n + 1.0) * (n + 2.0) * rest * rest);
    }
    sum
}

/// The modified Bessel function of the first kind, of order 0 or 1, for `x >= 0`.
pub(super) fn bessel(order: u8, x: f64) -> f64 {
    let n = f64::from(order);
    if x <= 25.0 {
        (x / 2.0).powi(order.into()) * series(|k| x * x / (4.0 * k * (k + n)))
    } else {
        x.exp() * series(|k| ((2.0 * k - 1.0).powi(2) - 4.0 * n * n) / (8.0 * k * x)) / (TAU * x).sqrt()
    }
}

/// The sum of a series that starts with 1, given the ratio of term `k` to the one before.
fn series(ratio: impl Fn(f64) -> f64) -> f64 {
    let (mut sum, mut term, mut k) = (1f64, 1f64, 1.0);
    while term.abs() > sum * 1e-17 {
        term *= ratio(k);
        sum += term;
        k += 1.0;
    }
    sum
}
