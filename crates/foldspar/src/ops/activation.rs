//! Activation functions.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use foldspar_core::formula;
use foldspar_core::op::{Expr, Op, Program};
use foldspar_macros::chain;

use super::scatter::limits;
use super::{Typing, compute_type, named};
use crate::dispatch::dispatch;
use crate::{Error, Operand, Result, Scalar, Tensor};

options! {
    /// The options of [`Tensor::softplus_with`].
    pub struct SoftplusOptions {
        /// The result is `softplus(x * beta) / beta`. It is 1 by default.
        beta: f64 = 1.0,
        /// The result is `x` itself where `x * beta` is over this, 20 by default.
        threshold: f64 = 20.0,
    }
}

formulas! {
    /// `max(self, 0)`. NaN stays NaN.
    relu & relu_ (): Same = formula!(|x| x.relu());
    /// `1 / (1 + exp(-self))`.
    sigmoid & sigmoid_ (): Float = formula!(|x| x.sigmoid());
}

#[chain]
impl Tensor {
    /// `self` times the standard normal distribution function of `self`.
    pub fn gelu(&self) -> Result<Tensor> {
        self.map("gelu", Typing::Same, formula!(|x| x.gelu()), &[])
    }

    /// [`Tensor::gelu`] in its approximation by `tanh`.
    pub fn gelu_tanh(&self) -> Result<Tensor> {
        // `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which takes fewer steps.
        const SCALE: f64 = FRAC_2_SQRT_PI * SQRT_2;
        let program = formula!(|x| x * (x * (SCALE + x * x * (SCALE * 0.044715))).sigmoid());
        self.map("gelu_tanh", Typing::Same, program, &[])
    }

    /// `self * sigmoid(self)`.
    pub fn silu(&self) -> Result<Tensor> {
        let program = if self.is_complex() { formula!(|x| x * x.sigmoid()) } else { formula!(|x| x.silu()) };
        self.map("silu", Typing::Same, program, &[])
    }

    /// `self` where it is positive, and `self * negative_slope` elsewhere. PyTorch's default slope is 0.01.
    pub fn leaky_relu(&self, negative_slope: f64) -> Result<Tensor> {
        self.activation("leaky_relu", leaky(), &[&negative_slope])
    }

    /// [`Tensor::leaky_relu`] with one slope, or a vector of one for each position along dimension 1.
    pub fn prelu(&self, slopes: &Tensor) -> Result<Tensor> {
        let channels = self.shape().get(1).copied().unwrap_or(1);
        if slopes.dim() > 1 || ![1, channels].contains(&slopes.numel()) {
            let (got, input) = (slopes.shape(), self.shape());
            let rule = format!("it takes one, or a vector of {channels}");
            return Err(Error::shape(
                "prelu",
                format!("got slopes of {got} for an input of {input}; {rule}"),
            ));
        }
        let sizes: Vec<usize> =
            (0..self.dim()).map(|axis| if axis == 1 { slopes.numel() } else { 1 }).collect();
        self.activation("prelu", leaky(), &[&slopes.reshape(sizes)])
    }

    /// `self` where it is positive, and `alpha * (exp(self) - 1)` elsewhere.
    pub fn elu(&self, alpha: f64) -> Result<Tensor> {
        self.activation("elu", exponential(), &[&1.0, &alpha, &1.0])
    }

    /// [`Tensor::elu`] with the constants that keep a mean of 0 and a variance of 1.
    pub fn selu(&self) -> Result<Tensor> {
        let (scale, alpha) = (1.050_700_987_355_480_5, 1.673_263_242_354_377_2);
        self.activation("selu", exponential(), &[&scale, &(scale * alpha), &1.0])
    }

    /// `self` where it is positive, and `alpha * (exp(self / alpha) - 1)` elsewhere.
    pub fn celu(&self, alpha: f64) -> Result<Tensor> {
        if alpha == 0.0 {
            return Err(Error::value("celu", "`alpha` is 0; it is a divisor, so it must not be"));
        }
        self.activation("celu", exponential(), &[&1.0, &alpha, &alpha.recip()])
    }

    /// `self`, clamped from `min` to `max`. At the bounds the gradient is 0.
    pub fn hardtanh(&self, min: f64, max: f64) -> Result<Tensor> {
        if min > max {
            return Err(Error::value("hardtanh", format!("got {min} to {max}; they must be in that order")));
        }
        if self.dtype().is_integer() {
            return named("hardtanh", || self.clamp(min as i64, max as i64));
        }
        if self.is_floating_point() && !self.requires_grad() {
            return named("hardtanh", || self.clamp(min, max));
        }
        self.map(
            "hardtanh",
            Typing::Exactly(self.dtype()),
            formula!(|x, min, max| clamped(x, min, max)),
            &[&min, &max],
        )
    }

    /// [`Tensor::hardtanh`] from 0 to 6.
    pub fn relu6(&self) -> Result<Tensor> {
        named("relu6", || self.hardtanh(0.0, 6.0))
    }

    /// `relu6(self + 3) / 6`.
    pub fn hardsigmoid(&self) -> Result<Tensor> {
        self.activation("hardsigmoid", formula!(|x| ramp(x)), &[])
    }

    /// `self * hardsigmoid(self)`.
    pub fn hardswish(&self) -> Result<Tensor> {
        self.activation("hardswish", formula!(|x| x.hardswish()), &[])
    }

    /// `log(1 + exp(self))`.
    pub fn softplus(&self) -> Result<Tensor> {
        self.softplus_with(SoftplusOptions::new())
    }

    /// [`Tensor::softplus`], with options.
    pub fn softplus_with(&self, options: SoftplusOptions) -> Result<Tensor> {
        let SoftplusOptions { beta, threshold } = options;
        let program =
            formula!(|x, beta, limit| (x * beta).gt(limit).select(x, -log_sigmoid(-x * beta) / beta));
        self.activation("softplus", program, &[&beta, &threshold])
    }

    /// `self / (1 + |self|)`.
    pub fn softsign(&self) -> Result<Tensor> {
        self.map("softsign", Typing::Float, formula!(|x| x / (1.0 + x.abs())), &[])
    }

    /// `self * tanh(softplus(self))`.
    pub fn mish(&self) -> Result<Tensor> {
        self.activation("mish", formula!(|x| x * (-log_sigmoid(-x)).tanh()), &[])
    }

    /// The logarithm of [`Tensor::sigmoid`], computed without overflow.
    pub fn log_sigmoid(&self) -> Result<Tensor> {
        self.activation("log_sigmoid", formula!(|x| log_sigmoid(x)), &[])
    }

    /// Splits `dim` into halves `a` and `b`, and returns `a * sigmoid(b)`.
    pub fn glu(&self, dim: isize) -> Result<Tensor> {
        let [values, gates] = named("glu", || self.chunks(dim))?;
        values.activation("glu", formula!(|a, b| a * b.sigmoid()), &[&gates])
    }

    /// 0 within `lambda` of it, and `self` elsewhere.
    pub fn hardshrink(&self, lambda: f64) -> Result<Tensor> {
        self.activation("hardshrink", formula!(|x, lambda| x.abs().le(lambda).select(0.0, x)), &[&lambda])
    }

    /// `self`, moved toward 0 by at most `lambda`.
    pub fn softshrink(&self, lambda: f64) -> Result<Tensor> {
        let program = formula!(|x, lambda| x.abs().le(lambda).select(0.0, x - x.sign() * lambda));
        self.activation("softshrink", program, &[&not_negative("softshrink", "lambda", lambda)?])
    }

    /// `self - tanh(self)`.
    pub fn tanhshrink(&self) -> Result<Tensor> {
        self.map("tanhshrink", Typing::Float, formula!(|x| x - x.tanh()), &[])
    }

    /// `value` where `self` is at most `threshold`, and `self` elsewhere.
    pub fn threshold(&self, threshold: f64, value: f64) -> Result<Tensor> {
        let (dtype, [lowest, highest]) = (self.dtype(), limits(self.dtype()).map(Scalar::to::<f64>));
        if dtype.is_integer() && ![threshold, value].iter().all(|number| (lowest..=highest).contains(number))
        {
            let message = format!("got {threshold} and {value}; both must fit in {dtype}");
            return Err(Error::value("threshold", message));
        }
        let program = formula!(|x, threshold, value| x.le(threshold).select(value, x));
        self.map("threshold", Typing::Exactly(self.dtype()), program, &[&threshold, &value])
    }

    /// [`Tensor::softmax`] of `-self`.
    pub fn softmin(&self, dim: isize) -> Result<Tensor> {
        named("softmin", || self.neg()?.softmax(dim))
    }

    /// `exp(self)`, scaled to sum to 1 along `dim`.
    pub fn softmax(&self, dim: isize) -> Result<Tensor> {
        self.normalised_exp("softmax", dim, false)
    }

    /// The logarithm of [`Tensor::softmax`], computed without overflow.
    pub fn log_softmax(&self, dim: isize) -> Result<Tensor> {
        self.normalised_exp("log_softmax", dim, true)
    }

    /// A formula that is for floating-point types alone.
    fn activation(
        &self,
        name: &'static str,
        program: &'static Program,
        others: &[&dyn Operand],
    ) -> Result<Tensor> {
        named(name, || compute_type(self))?;
        self.map(name, Typing::Same, program, others)
    }

    fn normalised_exp(&self, name: &'static str, dim: isize, log: bool) -> Result<Tensor> {
        let axis = self.shape().axis(name, dim)?;
        dispatch(name, Op::Softmax { axis, log }, &[&self.at_least_1d()?])?.reshape(self.shape())
    }
}

fn leaky() -> &'static Program {
    formula!(|x, slope| x.gt(0.0).select(x, x * slope))
}

fn exponential() -> &'static Program {
    formula!(|x, scale, depth, rate| x.gt(0.0).select(x * scale, (x * rate).expm1() * depth))
}

fn clamped<'a>(x: Expr<'a>, min: Expr<'a>, max: Expr<'a>) -> Expr<'a> {
    x.le(min).select(min, x.ge(max).select(max, x))
}

fn ramp(x: Expr<'_>) -> Expr<'_> {
    clamped(x + 3.0, x.constant(0.0), x.constant(6.0)) / 6.0
}

/// `min(x, 0) - log(1 + exp(-|x|))`. The two kinks take the same side at 0, so that they cancel there too.
pub(crate) fn log_sigmoid(x: Expr<'_>) -> Expr<'_> {
    let is_negative = x.lt(0.0);
    is_negative.select(x, 0.0) - is_negative.select(x, -x).exp().log1p()
}

/// `value`, if it is 0 or more.
pub(crate) fn not_negative(name: &str, what: &str, value: f64) -> Result<f64> {
    if value >= 0.0 {
        return Ok(value);
    }
    Err(Error::value(name, format!("`{what}` is {value}; it must be 0 or more")))
}
