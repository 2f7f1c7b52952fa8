//! Elementwise operators.

use super::*;

table! {
    "abs absolute" (this) => this.abs();
    "neg negative" (this) => this.neg();
    "sign" (this) => this.sign();
    "sgn" (this) => direction(&this);
    "signbit" (this) => this.signbit();
    "reciprocal" (this) => this.reciprocal();
    "square" (this) => this.square();
    "sqrt" (this) => this.sqrt();
    "rsqrt" (this) => this.rsqrt();
    "floor" (this) => this.floor();
    "ceil" (this) => this.ceil();
    "trunc fix" (this) => this.trunc();
    "frac" (this) => this.frac();
    "round" (this) => this.round();
    "exp" (this) => this.exp();
    "exp2 special_exp2" (this) => this.exp2();
    "expm1 special_expm1" (this) => this.expm1();
    "log" (this) => this.log();
    "log2" (this) => this.log2();
    "log10" (this) => this.log10();
    "log1p special_log1p" (this) => this.log1p();
    "sin" (this) => this.sin();
    "cos" (this) => this.cos();
    "tan" (this) => this.tan();
    "asin arcsin" (this) => this.asin();
    "acos arccos" (this) => this.acos();
    "atan arctan" (this) => this.atan();
    "sinh" (this) => this.sinh();
    "cosh" (this) => this.cosh();
    "tanh" (this) => this.tanh();
    "asinh arcsinh" (this) => this.asinh();
    "acosh arccosh" (this) => this.acosh();
    "atanh arctanh" (this) => this.atanh();
    "deg2rad" (this) => this.deg2rad();
    "rad2deg" (this) => this.rad2deg();
    "erf special_erf" (this) => this.erf();
    "erfc special_erfc" (this) => this.erfc();
    "erfinv special_erfinv" (this) => this.erfinv();
    "lgamma special_gammaln" (this) => this.lgamma();
    "digamma special_digamma" (this) => this.digamma();
    "i0 special_i0" (this) => this.i0();
    "special_i1" (this) => this.i1();
    "special_ndtr" (this) => this.ndtr();
    "special_entr" (this) => this.entr();
    "sinc special_sinc" (this) => this.sinc();
    "angle" (this) => this.angle();
    "conj_physical _conj_physical" (this) => this.conj();
    "isnan" (this) => this.isnan();
    "isinf" (this) => this.isinf();
    "isposinf" (this) => this.isposinf();
    "isneginf" (this) => this.isneginf();
    "isfinite" (this) => this.isfinite();
    "isreal" (this) => this.isreal();
    "logical_not" (this) => this.logical_not();
    "bitwise_not" (this) => this.bitwise_not();
    "round.decimals" (this, decimals: i64) => this.round_decimals(decimals.clamp(-999, 999) as i32);
    "logit special_logit" (this, eps: Option<f64>) => match eps {
        // The bounds cross, and PyTorch tries the lower one first.
        Some(eps) if eps > 0.5 => this.clamp_max(1.0 - eps).masked_fill(&this.lt(eps)?, eps).logit(),
        Some(eps) => this.clamp(eps, 1.0 - eps).logit(),
        None => this.logit(),
    };
    "polygamma" (n: u32, this) => this.polygamma(n);
    "mvlgamma" (this, p: usize) => this.mvlgamma(p);
    "nan_to_num" (this, nan: f64 = 0.0, posinf: Option<f64>, neginf: Option<f64>) =>
        this.nan_to_num_with(NanToNumOptions { nan, posinf, neginf });

    "add.Tensor add.Scalar" (this: Term, other: Term, alpha: Option<Scalar>) => match factor(alpha) {
        Some(alpha) => this.beside(&other)?.add_scaled(other, alpha),
        None => this.beside(&other)?.add(other),
    };
    "sub.Tensor sub.Scalar subtract.Tensor subtract.Scalar"
        (this: Term, other: Term, alpha: Option<Scalar>) => subtract(this, other, alpha);
    "rsub.Tensor rsub.Scalar" (this: Term, other: Term, alpha: Option<Scalar>) =>
        subtract(other, this, alpha);
    "div.Tensor_mode div.Scalar_mode divide.Tensor_mode divide.Scalar_mode"
        (this: Term, other: Term, rounding_mode: Rounding) =>
        rounding_mode.0(&this.beside(&other)?, other);
    "mul.Tensor mul.Scalar multiply.Tensor multiply.Scalar" (this: Term, other: Term) =>
        this.beside(&other)?.mul(other);
    "div.Tensor div.Scalar divide.Tensor divide.Scalar true_divide.Tensor true_divide.Scalar"
        (this: Term, other: Term) => this.beside(&other)?.div(other);
    "floor_divide floor_divide.Scalar" (this: Term, other: Term) => this.beside(&other)?.floor_divide(other);
    "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor" (this: Term, other: Term) =>
        this.beside(&other)?.remainder(other);
    "xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other" (this: Term, other: Term) =>
        this.beside(&other)?.xlogy(other);
    "fmod.Tensor fmod.Scalar" (this, other: Term) => this.fmod(other);
    "copysign.Tensor copysign.Scalar" (this, other: Term) => this.copysign(other);
    "eq.Tensor eq.Scalar" (this, other: Term) => this.eq(other);
    "ne.Tensor ne.Scalar" (this, other: Term) => this.ne(other);
    "lt.Tensor lt.Scalar" (this, other: Term) => this.lt(other);
    "le.Tensor le.Scalar" (this, other: Term) => this.le(other);
    "gt.Tensor gt.Scalar" (this, other: Term) => this.gt(other);
    "ge.Tensor ge.Scalar" (this, other: Term) => this.ge(other);
    "greater.Tensor greater.Scalar" (this, other: Term) => this.gt(other);
    "greater_equal.Tensor greater_equal.Scalar" (this, other: Term) => this.ge(other);
    "less.Tensor less.Scalar" (this, other: Term) => this.lt(other);
    "less_equal.Tensor less_equal.Scalar" (this, other: Term) => this.le(other);
    "not_equal.Tensor not_equal.Scalar" (this, other: Term) => this.ne(other);
    "bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar" (this, other: Term) =>
        this.bitwise_and(other);
    "bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar" (this, other: Term) =>
        this.bitwise_or(other);
    "bitwise_xor.Tensor bitwise_xor.Scalar __xor__.Tensor __xor__.Scalar" (this, other: Term) =>
        this.bitwise_xor(other);
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar" (this,
        other: Term) =>
        this.bitwise_left_shift(other);
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar"
        (this, other: Term) => this.bitwise_right_shift(other);
    "logical_and" (this, other: Term) => this.logical_and(other);
    "logical_or" (this, other: Term) => this.logical_or(other);
    "logical_xor" (this, other: Term) => this.logical_xor(other);
    "fmax" (this, other: Term) => this.fmax(other);
    "fmin" (this, other: Term) => this.fmin(other);
    "hypot" (this, other: Term) => this.hypot(other);
    "nextafter" (this, other: Term) => this.nextafter(other);
    "logaddexp" (this, other: Term) => this.logaddexp(other);
    "logaddexp2" (this, other: Term) => this.logaddexp2(other);
    "gcd" (this, other: Term) => this.gcd(other);
    "lcm" (this, other: Term) => this.lcm(other);
    "maximum max.other" (this, other: Term) => this.maximum(other);
    "minimum min.other" (this, other: Term) => this.minimum(other);
    "atan2 arctan2" (this, other: Term) => this.atan2(other);
    "ldexp.Tensor" (this, other: Term) => this.ldexp(other);
    "special_xlog1py" (this, other: Term) => this.xlog1py(other);
    "pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar" (this: Term, exponent: Term) =>
        this.beside(&exponent)?.pow(exponent);
    "float_power.Tensor_Tensor float_power.Tensor_Scalar" (this, exponent: Term) =>
        this.float_power(exponent);
    "heaviside" (this, values) => this.heaviside(values);
    "complex" (real, imag) => Tensor::complex(&real, &imag);
    "polar" (abs, angle) => Tensor::polar(&abs, &angle);
    "addcmul" (this, tensor1, tensor2, value: Scalar = 1.into()) => this.addcmul(tensor1, tensor2, value);
    "addcdiv" (this, tensor1, tensor2, value: Scalar = 1.into()) => this.addcdiv(tensor1, tensor2, value);
    "lerp.Tensor lerp.Scalar" (this, end, weight: Term) => this.lerp(end, weight);
    "isclose" (this, other, rtol: f64 = 1e-5, atol: f64 = 1e-8, equal_nan: bool = false) =>
        this.isclose_with(other, CloseOptions { rtol, atol, equal_nan });
    "where.self where.Scalar where.ScalarSelf where.ScalarOther" (condition, this: Term, other: Term) =>
        condition.where_cond(this, other);
    "masked_fill.Scalar masked_fill.Tensor" (this, mask, value: Term) => match &value {
        Term::Tensor(many) if many.dim() > 0 =>
            refuse(format!("argument `value`: got shape {}; it must be 0-dim", many.shape())),
        _ => this.masked_fill(&mask, value),
    };
    "clamp_min clamp_min.Tensor" (this, min: Term) => this.clamp_min(min);
    "clamp_max clamp_max.Tensor" (this, max: Term) => this.clamp_max(max);
    "clamp clamp.Tensor clip clip.Tensor" (this, min: Option<Term>, max: Option<Term>) => match (min, max) {
        (Some(min), Some(max)) => this.clamp(min, max),
        (Some(min), None) => this.clamp_min(min),
        (None, Some(max)) => this.clamp_max(max),
        (None, None) => refuse("got neither `min` nor `max`; give at least one"),
    };

    "relu" (this) => this.relu();
    "relu6" (this) => this.relu6();
    "sigmoid special_expit" (this) => this.sigmoid();
    "silu" (this) => this.silu();
    "selu" (this) => this.selu();
    "mish" (this) => this.mish();
    "hardsigmoid" (this) => this.hardsigmoid();
    "hardswish" (this) => this.hardswish();
    "log_sigmoid" (this) => this.log_sigmoid();
    "gelu" (this, approximate: Gelu) => approximate.0(&this);
    "leaky_relu" (this, negative_slope: f64 = 0.01) => this.leaky_relu(negative_slope);
    "prelu" (this, weight) => this.prelu(&weight);
    "rrelu" (this, lower: f64 = 0.125, upper: f64 = 1.0 / 3.0, training: bool = false, _generator: Value) =>
        match training {
            true => this.gt(0).where_cond(&this, this.rand_like().mul(upper - lower).add(lower).mul(&this)),
            false => this.leaky_relu((lower + upper) / 2.0),
        };
    "celu" (this, alpha: f64 = 1.0) => this.celu(alpha);
    "elu" (this, alpha: f64 = 1.0, scale: f64 = 1.0, input_scale: f64 = 1.0) => match (scale, input_scale) {
        (1.0, 1.0) => this.elu(alpha),
        _ => this.gt(0).where_cond(&this, this.clamp_max(0).mul(input_scale).expm1().mul(alpha)).mul(scale),
    };
    "hardtanh" (this, min_val: f64 = -1.0, max_val: f64 = 1.0) => this.hardtanh(min_val, max_val);
    "hardshrink" (this, lambd: f64 = 0.5) => this.hardshrink(lambd);
    "softshrink" (this, lambd: f64 = 0.5) => this.softshrink(lambd);
    "softplus" (this, beta: f64 = 1.0, threshold: f64 = 20.0) =>
        this.softplus_with(SoftplusOptions { beta, threshold });
    "threshold" (this, threshold: f64, value: f64) => this.threshold(threshold, value);
    "glu" (this, dim: isize = -1) => this.glu(dim);
}

struct Rounding(fn(&Tensor, Term) -> Result<Tensor>);
struct Gelu(fn(&Tensor) -> Result<Tensor>);

readers! {
    Rounding, "\"floor\", \"trunc\" or nothing" {
        Value::None => Rounding(Tensor::div),
        Value::Str(mode) if mode == "floor" => Rounding(Tensor::floor_divide),
        Value::Str(mode) if mode == "trunc" => Rounding(Tensor::trunc_divide),
    }
    Gelu, "\"none\" or \"tanh\"" {
        Value::None => Gelu(Tensor::gelu),
        Value::Str(form) if form == "none" => Gelu(Tensor::gelu),
        Value::Str(form) if form == "tanh" => Gelu(Tensor::gelu_tanh),
    }
}

/// The sign, which for a complex number is a point on the unit circle.
pub(super) fn direction(x: &Tensor) -> Result<Tensor> {
    if x.is_complex() { x.div(x.abs().masked_fill(&x.eq(0)?, 1)) } else { x.sign() }
}

fn subtract(a: Term, b: Term, alpha: Option<Scalar>) -> Result<Tensor> {
    let a = a.beside(&b)?;
    match factor(alpha) {
        None => a.sub(b),
        Some(Scalar::Int(alpha)) => a.add_scaled(b, alpha.wrapping_neg()),
        Some(Scalar::Complex(alpha)) => a.add_scaled(b, -alpha),
        Some(alpha) => a.add_scaled(b, -alpha.to::<f64>()),
    }
}
