//! Comparisons, tests and logic: the operations that give bool.

use foldspar_core::{Kind, formula};
use foldspar_macros::chain;

use super::{Typing, named};
use crate::{DType, Error, Operand, Result, Tensor};

options! {
    /// The bounds of [`Tensor::isclose`] and [`Tensor::allclose`].
    pub struct CloseOptions {
        /// The error allowed, as a share of the second operand's size.
        rtol: f64 = 1e-5,
        /// The error allowed on top of that.
        atol: f64 = 1e-8,
        /// Whether NaN is close to NaN.
        equal_nan: bool = false,
    }
}

formulas! {
    /// Where `self == other`.
    eq (other): Bool = formula!(|a, b| a.eq(b));
    /// Where `self != other`.
    ne (other): Bool = formula!(|a, b| a.ne(b));
    /// Where `self < other`.
    lt (other): Bool = formula!(|a, b| a.lt(b));
    /// Where `self <= other`.
    le (other): Bool = formula!(|a, b| a.le(b));
    /// Where `self > other`.
    gt (other): Bool = formula!(|a, b| a.gt(b));
    /// Where `self >= other`.
    ge (other): Bool = formula!(|a, b| a.ge(b));
    /// Where `self` is NaN.
    isnan (): Bool = formula!(|x| x.is_nan());
    /// Where `self` is neither NaN nor infinite.
    isfinite (): Bool = formula!(|x| (x * 0.0).eq(0.0));
    /// Where the imaginary part is zero.
    isreal (): Bool = formula!(|x| x.imag().eq(0.0));
    /// Where `self` is zero.
    logical_not (): Bool = formula!(|x| x.eq(0.0));
    /// Where neither operand is zero.
    logical_and (other): Logic = formula!(|a, b| a.bit_and(b));
    /// Where either operand is not zero.
    logical_or (other): Logic = formula!(|a, b| a.bit_or(b));
    /// Where exactly one operand is zero.
    logical_xor (other): Logic = formula!(|a, b| a.bit_xor(b));
}

#[chain]
impl Tensor {
    /// Where `self`, or either part of it, is infinite.
    pub fn isinf(&self) -> Result<Tensor> {
        let program = match Kind::of(self.dtype()) {
            Kind::Bool | Kind::Integer => formula!(|x| x.constant(0.0)),
            Kind::Float => formula!(|x| x.abs().eq(f64::INFINITY)),
            Kind::Complex => {
                formula!(|z| z.real().abs().eq(f64::INFINITY) + z.imag().abs().eq(f64::INFINITY))
            }
        };
        self.map("isinf", Typing::Bool, program, &[])
    }

    /// Where `self` is +∞.
    pub fn isposinf(&self) -> Result<Tensor> {
        named("isposinf", || self.ge(f64::INFINITY))
    }

    /// Where `self` is -∞.
    pub fn isneginf(&self) -> Result<Tensor> {
        named("isneginf", || self.le(f64::NEG_INFINITY))
    }

    /// Where `|self - other| <= 1e-8 + 1e-5 * |other|`.
    pub fn isclose(&self, other: impl Operand) -> Result<Tensor> {
        self.isclose_with(other, CloseOptions::new())
    }

    /// [`Tensor::isclose`] with other bounds.
    pub fn isclose_with(&self, other: impl Operand, options: CloseOptions) -> Result<Tensor> {
        let CloseOptions { rtol, atol, equal_nan } = options;
        if !(rtol >= 0.0 && atol >= 0.0) {
            let message = format!("got rtol {rtol} and atol {atol}; neither may be negative");
            return Err(Error::value("isclose", message));
        }
        // Sizes are real, so `s == |s|` is `s >= 0` in a form that complex numbers have too.
        let program = formula!(|a, b, rtol, atol, equal_nan| {
            let error = (a - b).abs();
            let slack = atol + rtol * b.abs() - error;
            let is_near = (error * 0.0).eq(0.0) * (slack.eq(slack.abs()) + slack.real().eq(f64::INFINITY));
            a.eq(b) + is_near + equal_nan * a.is_nan() * b.is_nan()
        });
        self.map("isclose", Typing::Bool, program, &[&other, &rtol, &atol, &equal_nan])
    }

    /// Whether [`Tensor::isclose`] holds everywhere.
    pub fn allclose(&self, other: impl Operand) -> Result<bool> {
        self.allclose_with(other, CloseOptions::new())
    }

    /// [`Tensor::allclose`] with other bounds.
    pub fn allclose_with(&self, other: impl Operand, options: CloseOptions) -> Result<bool> {
        named("allclose", || self.isclose_with(other, options)?.all()?.item())
    }

    /// Whether the shapes and all the elements are equal.
    pub fn equal(&self, other: &Tensor) -> Result<bool> {
        named("equal", || Ok(self.shape() == other.shape() && self.eq(other)?.all()?.item()?))
    }

    pub(crate) fn as_mask(&self, name: &str) -> Result<&Tensor> {
        match self.dtype() {
            DType::Bool => Ok(self),
            other => Err(Error::dtype(
                name,
                format!("the mask is {other}; it must be bool, as a comparison gives"),
            )),
        }
    }
}
