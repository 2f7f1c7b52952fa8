//! Elementary functions of f32 vectors, each within 4 ulp of the true value.
//!
//! A lane's result never depends on its neighbours, though they may decide which of two equal ways it takes.
//! The polynomials are minimax fits, lowest power first, on the range that each comment gives.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LN_2, LOG2_E, PI};

use super::lanewise::Lanewise;
use super::{Isa, Mask};

/// Added to a number below 2^22, this rounds it to a whole one, which the low bits of the sum then hold.
const ROUNDER: f32 = 12_582_912.0;

/// ln 2 in two parts. The first is so short that its products with exponents are exact, even if they are not fused.
const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

#[inline(always)]
fn polynomial<V: Lanewise, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[N - 1]);
    for &coefficient in coefficients[..N - 1].iter().rev() {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}

/// NaN stays.
#[inline(always)]
fn clamp<V: Lanewise>(x: V, low: f32, high: f32) -> V {
    V::splat(low).max(V::splat(high).min(x))
}

/// The greater number, or NaN if either is.
#[inline(always)]
pub fn maximum<V: Lanewise>(a: V, b: V) -> V {
    V::select(a.eq(a), a.max(b), a)
}

/// The lesser number, or NaN if either is.
#[inline(always)]
pub fn minimum<V: Lanewise>(a: V, b: V) -> V {
    V::select(a.eq(a), a.min(b), a)
}

/// `(e^r - 1 - r) / r^2`, for `|r| <= ln(2) / 2`.
#[inline(always)]
fn exp_tail<V: Lanewise>(r: V) -> V {
    polynomial(r, [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_259, 0.001_387_064_7])
}

#[inline(always)]
fn exp_near_zero<V: Lanewise>(r: V) -> V {
    exp_tail(r).mul_add(r, V::splat(1.0)).mul_add(r, V::splat(1.0))
}

/// `n + ROUNDER` and `r`, where `x = n ln 2 + r`.
#[inline(always)]
fn split_by_ln_2<V: Lanewise>(x: V) -> (V, V) {
    let rounded = x.mul_add(V::splat(LOG2_E), V::splat(ROUNDER));
    let n = rounded - V::splat(ROUNDER);
    (rounded, n.mul_add(V::splat(-LN_2_PARTS[1]), n.mul_add(V::splat(-LN_2_PARTS[0]), x)))
}

/// `2^n`, given `n + ROUNDER` for `n` from -126 up to 128, which gives infinity.
#[inline(always)]
fn power_of_two<V: Lanewise>(rounded: V) -> V {
    rounded.shl_bits(23).add_bits(V::splat(1.0))
}

/// `e^x`.
#[inline(always)]
pub fn exp<V: Lanewise>(x: V) -> V {
    if !(!x.abs().le(V::splat(86.0))).any() {
        // The result is a normal number, so its exponent can simply be added.
        let (rounded, r) = split_by_ln_2(x);
        return exp_near_zero(r).add_bits(rounded.shl_bits(23));
    }
    // Masked scores are far below the range, and an underflow costs some processors a hundred cycles.
    let vanishes = x.lt(V::splat(-104.0));
    let (rounded, r) = split_by_ln_2(V::select(vanishes, V::zero(), V::splat(89.0).min(x)));
    V::select(vanishes, V::zero(), exp_near_zero(r).scale(rounded - V::splat(ROUNDER)))
}

/// `e^x` for `x <= 0`, as a weight beside one of 1: below `e^-80` it is too small to matter, and becomes 0 rather than
/// a slow denormal.
#[inline(always)]
pub fn exp_weight<V: Lanewise>(x: V) -> V {
    let floor = V::splat(-80.0);
    let (rounded, r) = split_by_ln_2(floor.max(x));
    V::select(x.lt(floor), V::zero(), exp_near_zero(r) * power_of_two(rounded))
}

/// `2^x`.
#[inline(always)]
pub fn exp2<V: Lanewise>(x: V) -> V {
    let x = clamp(x, -151.0, 129.0);
    let n = x.round();
    exp_near_zero((x - n) * V::splat(LN_2)).scale(n)
}

/// `factor * (e^x - 1)`, where `factor` is a power of two and `factor * e^x` is a normal number.
#[inline(always)]
fn scaled_expm1<V: Lanewise>(x: V, factor: f32) -> V {
    let (rounded, r) = split_by_ln_2(x);
    let power = rounded.shl_bits(23).add_bits(V::splat(factor));
    exp_tail(r).mul_add(r * r, r).mul_add(power, power - V::splat(factor))
}

/// `e^x - 1`.
#[inline(always)]
pub fn expm1<V: Lanewise>(x: V) -> V {
    // Halved, since the greatest results need 2^128.
    let half = scaled_expm1(clamp(x, -20.0, 89.0), 0.5);
    V::select(x.abs().lt(V::splat(1e-10)), x, half + half)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<V: Lanewise>(x: V) -> V {
    let size = V::splat(10.0).min(x.abs());
    let grown = scaled_expm1(size + size, 1.0);
    (grown / (grown + V::splat(2.0))) | x.sign_bit()
}

/// `1 / (1 + e^-x)`.
#[inline(always)]
pub fn sigmoid<V: Lanewise>(x: V) -> V {
    let (one, small) = (V::splat(1.0), exp(x | V::splat(-0.0)));
    V::select(x.lt(V::zero()), small, one) / (one + small)
}

/// `x * sigmoid(x)`. Where `e^-x` all but overflows, it gives 0 for less than 1e-36.
#[inline(always)]
pub fn silu<V: Lanewise>(x: V) -> V {
    let (rounded, r) = split_by_ln_2(clamp(V::zero() - x, -20.0, 88.5));
    x / exp_near_zero(r).mul_add(power_of_two(rounded), V::splat(1.0))
}

/// `x * clamp(x / 6 + 1 / 2, 0, 1)`.
#[inline(always)]
pub fn hardswish<V: Lanewise>(x: V) -> V {
    x * clamp((x + V::splat(3.0)) * V::splat(1.0 / 6.0), 0.0, 1.0)
}

/// The error function.
#[inline(always)]
pub fn erf<V: Lanewise>(x: V) -> V {
    // log2(erfc(x)) / x, for 0 <= x <= 4. The result is 1 - 2^t, with t = n + r.
    #[rustfmt::skip]
    const SLOPE: [f32; 8] = [
        -1.627_907, -0.918_444_7, -0.148_321_57, 0.027_852_21, -2.651_112e-4, -0.001_828_167_2, 5.573_538_4e-4,
        -5.975_384_6e-5,
    ];
    // (2^r - 1) / r, for |r| <= 1/2.
    const GROWTH: [f32; 6] =
        [LN_2, 0.240_226_49, 0.055_503_674, 0.009_618_307, 0.001_338_739, 1.538_365_6e-4];
    let size = V::splat(4.0).min(x.abs());
    let slope = polynomial(size, SLOPE);
    let rounded = size.mul_add(slope, V::splat(ROUNDER));
    let r = size.mul_add(slope, V::splat(ROUNDER) - rounded);
    let minus_power = rounded.shl_bits(23).add_bits(V::splat(-1.0));
    polynomial(r, GROWTH).mul_add(r * minus_power, V::splat(1.0) + minus_power) | x.sign_bit()
}

/// The standard normal distribution function. Its error is a few ulp of 1, even where it is far smaller.
#[inline(always)]
fn normal_cdf<V: Lanewise>(x: V) -> V {
    erf(x * V::splat(FRAC_1_SQRT_2)).mul_add(V::splat(0.5), V::splat(0.5))
}

/// `x` times the standard normal distribution function, to within a few ulp of `x`.
#[inline(always)]
pub fn gelu<V: Lanewise>(x: V) -> V {
    x * normal_cdf(x)
}

/// The derivative of [`gelu`], to within a few ulp of 1.
#[inline(always)]
pub fn gelu_slope<V: Lanewise>(x: V) -> V {
    const PEAK_DENSITY: f32 = 0.398_942_3;
    exp(x * x * V::splat(-0.5)).mul_add(x * V::splat(PEAK_DENSITY), normal_cdf(x))
}

/// `n` and `f`, where `x = 2^n (1 + f)` and `1 + f` is within a factor of √2 of 1. `x` is positive and normal.
#[inline(always)]
fn split_exponent<V: Lanewise>(x: V) -> (V, V) {
    const ROOT_OF_HALF: u32 = 0x3f35_04f3;
    let shifted = x.add_bits(V::splat_bits(1f32.to_bits() - ROOT_OF_HALF));
    let fraction = (shifted & V::splat_bits(0x007f_ffff)).add_bits(V::splat_bits(ROOT_OF_HALF));
    (shifted.shr_bits(23).int_bits_to_float() - V::splat(127.0), fraction - V::splat(1.0))
}

#[inline(always)]
fn is_positive_normal<V: Lanewise>(x: V) -> V::Mask {
    V::splat(f32::MIN_POSITIVE).le(x) & x.le(V::splat(f32::MAX))
}

/// `n` and `l`, where `ln x = n ln 2 + l`.
#[inline(always)]
fn split_log<V: Lanewise>(x: V) -> (V, V) {
    // (ln(1 + f) - f) / f^2.
    #[rustfmt::skip]
    const TAIL: [f32; 8] = [
        -0.499_999_9, 0.333_339_48, -0.250_017_85, 0.199_621_56, -0.165_700_27, 0.149_167_84, -0.143_099_16, 0.087_405_36,
    ];
    let is_odd = !is_positive_normal(x);
    let (mut n, mut f) = split_exponent(x);
    if is_odd.any() {
        let (scaled_n, scaled_f) = split_exponent(x * V::splat(16_777_216.0));
        let is_denormal = V::zero().lt(x) & x.lt(V::splat(f32::MIN_POSITIVE));
        let edge = V::select(x.lt(V::zero()), V::splat(f32::NAN), x);
        let edge = V::select(x.eq(V::zero()), V::splat(f32::NEG_INFINITY), edge);
        n = V::select(is_odd, V::select(is_denormal, scaled_n - V::splat(24.0), edge), n);
        f = V::select(is_denormal, scaled_f, f);
    }
    (n, polynomial(f, TAIL).mul_add(f * f, f))
}

/// The natural logarithm.
#[inline(always)]
pub fn log<V: Lanewise>(x: V) -> V {
    let (n, rest) = split_log(x);
    n.mul_add(V::splat(LN_2), rest)
}

/// The logarithm to base 2, exact at powers of two.
#[inline(always)]
pub fn log2<V: Lanewise>(x: V) -> V {
    let (n, rest) = split_log(x);
    rest.mul_add(V::splat(LOG2_E), n)
}

/// `ln(1 + x)`.
#[inline(always)]
pub fn log1p<V: Lanewise>(x: V) -> V {
    let sum = x + V::splat(1.0);
    let lost = (x - (sum - V::splat(1.0))) / sum;
    let result = log(sum) + V::select(is_positive_normal(sum), lost, V::zero());
    V::select(x.eq(V::zero()), x, result)
}

/// `result`, with `exact(a, b)` in the lanes that are not `fine`. Without a fused multiply-add none is fine, since
/// the callers rely on it for extra precision.
#[inline(always)]
fn mend<V: Lanewise>(result: V, fine: V::Mask, [a, b]: [V; 2], exact: fn(f64, f64) -> f64) -> V {
    #[cold]
    fn mend_lanes<V: Lanewise>(values: &mut [V; 4], exact: fn(f64, f64) -> f64) {
        // SAFETY: in memory, a value is its lanes.
        let lanes =
            unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast::<f32>(), 4 * V::LANES) };
        for at in 0..V::LANES {
            let [fine, a, b] = [1, 2, 3].map(|value| f64::from(lanes[value * V::LANES + at]));
            if fine == 0.0 {
                lanes[at] = exact(a, b) as f32;
            }
        }
    }
    let is_fused = <V::Vector as super::Simd>::ISA != Isa::Scalar;
    if is_fused && !(!fine).any() {
        return result;
    }
    let mut values = [result, V::select(fine, V::splat(is_fused.into()), V::zero()), a, b];
    mend_lanes(&mut values, exact);
    values[0]
}

/// The greatest angle that three parts of π reduce precisely enough.
const LARGEST_ANGLE: f32 = 100_000.0;

/// `sin(x - turns π)`, where that angle is at most about π/2 either way.
#[inline(always)]
fn sin_of_rest<V: Lanewise>(x: V, turns: V) -> V {
    let mut r = x;
    for part in [PI, -8.742_278e-8, -3.430_249e-15] {
        r = turns.mul_add(V::splat(-part), r);
    }
    // (sin(r) / r - 1) / r^2 in r^2.
    let tail = polynomial(r * r, [-0.166_666_6, 0.008_333_066_5, -1.980_944e-4, 2.605_140_5e-6]);
    tail.mul_add(r * r * r, r)
}

/// The sine.
#[inline(always)]
pub fn sin<V: Lanewise>(x: V) -> V {
    let size = x.abs();
    let rounded = size.mul_add(V::splat(FRAC_1_PI), V::splat(ROUNDER));
    let result = sin_of_rest(size, rounded - V::splat(ROUNDER)) ^ rounded.shl_bits(31) ^ x.sign_bit();
    mend(result, size.le(V::splat(LARGEST_ANGLE)), [x, x], |x, _| x.sin())
}

/// The cosine.
#[inline(always)]
pub fn cos<V: Lanewise>(x: V) -> V {
    let (size, half) = (x.abs(), V::splat(0.5));
    let rounded = size.mul_add(V::splat(FRAC_1_PI), half) + V::splat(ROUNDER);
    let result = sin_of_rest(size, rounded - V::splat(ROUNDER) - half) ^ rounded.shl_bits(31);
    // The polynomial may pass 1 by an ulp, and misses it at 0.
    let result = V::select(size.lt(V::splat(2e-4)), V::splat(1.0), clamp(result, -1.0, 1.0));
    mend(result, size.le(V::splat(LARGEST_ANGLE)), [x, x], |x, _| x.cos())
}

/// `x^y`, as `2^(y log2 |x|)` with the exponent held in two floats.
#[inline(always)]
pub fn pow<V: Lanewise>(x: V, y: V) -> V {
    let (high, low) = precise_log2(x.abs());
    let product = y * high;
    let product_low = y.mul_add(low, y.mul_add(high, -product));
    let bounded = clamp(product, -152.0, 130.0);
    let n = bounded.round();
    let rest = bounded - n + V::select(bounded.eq(product), product_low, V::zero());
    let size = exp_near_zero(rest * V::splat(LN_2)).scale(n);

    let (zero, half) = (V::zero(), y * V::splat(0.5));
    let is_whole = y.eq(y.round());
    let vanishes = x.eq(zero) & zero.lt(y);
    let sign = V::select(is_whole & !half.eq(half.round()), x.sign_bit(), zero);
    let fine = is_positive_normal(x.abs()) & (is_whole | zero.lt(x)) | vanishes;
    mend(V::select(vanishes, zero, size) | sign, fine & y.abs().le(V::splat(f32::MAX)), [x, y], f64::powf)
}

/// `log2 x` as the sum of two floats, from `ln(1 + f) = 2 atanh(s)` with `s = f / (2 + f)`.
#[inline(always)]
fn precise_log2<V: Lanewise>(x: V) -> (V, V) {
    const LOG2_E_LOW: f32 = 1.925_963e-8;
    let ((n, f), two) = (split_exponent(x), V::splat(2.0));
    let inverse = V::splat(1.0) / (two + f);
    let s = f * inverse;
    let s_low = (-s).mul_add(f, (-s).mul_add(two, f)) * inverse;
    // (2 atanh(s) / s - 2) / s^2 in s^2.
    let tail = polynomial(s * s, [0.666_667_76, 0.399_775_8, 0.298_709_42]) * (s * s) * s;
    let ln = (s + s) + tail;
    let ln_low = s_low.mul_add((s * s).mul_add(two, two), (s + s) - ln + tail);
    let part = ln * V::splat(LOG2_E);
    let part_low = ln.mul_add(V::splat(LOG2_E), -part);
    let part_low = ln_low.mul_add(V::splat(LOG2_E), ln.mul_add(V::splat(LOG2_E_LOW), part_low));
    let high = n + part;
    (high, n - high + part + part_low)
}
