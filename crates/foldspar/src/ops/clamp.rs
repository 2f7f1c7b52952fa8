//! Bounds on elements, and the larger or smaller of two.
//!
//! As in PyTorch, an element that equals its bound in a clamp gets no gradient if the bound is a number, and shares
//! it if the bound is a tensor.

use foldspar_core::formula;
use foldspar_core::op::{Expr, Program};
use foldspar_macros::chain;

use super::Typing;
use super::scatter::limits;
use crate::tensor::Arg;
use crate::{Error, Operand, Result, Scalar, Tensor};

#[chain]
impl Tensor {
    /// `self`, brought within `min` and `max`. NaN stays NaN, and `max` wins if the bounds cross.
    pub fn clamp(&self, min: impl Operand, max: impl Operand) -> Result<Tensor> {
        let min = bound("clamp", self, &min, Side::Lower)?;
        let max = bound("clamp", self, &max, Side::Upper)?;
        self.map("clamp", Typing::Same, within(self, &min, &max), &[&min, &max])
    }

    /// `self`, raised to `min`.
    pub fn clamp_min(&self, min: impl Operand) -> Result<Tensor> {
        let min = bound("clamp_min", self, &min, Side::Lower)?;
        self.map("clamp_min", Typing::Same, above(self, &min), &[&min])
    }

    /// `self`, lowered to `max`.
    pub fn clamp_max(&self, max: impl Operand) -> Result<Tensor> {
        let max = bound("clamp_max", self, &max, Side::Upper)?;
        self.map("clamp_max", Typing::Same, below(self, &max), &[&max])
    }

    /// The larger of `self` and `other`, or NaN if either is.
    pub fn maximum(&self, other: impl Operand) -> Result<Tensor> {
        self.bounded("maximum", &other, Side::Lower, formula!(|a, b| a.max(b)))
    }

    /// The smaller of `self` and `other`, or NaN if either is.
    pub fn minimum(&self, other: impl Operand) -> Result<Tensor> {
        self.bounded("minimum", &other, Side::Upper, formula!(|a, b| a.min(b)))
    }

    /// The larger of `self` and `other`, or the one that is not NaN.
    pub fn fmax(&self, other: impl Operand) -> Result<Tensor> {
        let program = formula!(|a, b| b.is_nan().select(a, a.is_nan().select(b, a.max(b))));
        self.bounded("fmax", &other, Side::Lower, program)
    }

    /// The smaller of `self` and `other`, or the one that is not NaN.
    pub fn fmin(&self, other: impl Operand) -> Result<Tensor> {
        let program = formula!(|a, b| b.is_nan().select(a, a.is_nan().select(b, a.min(b))));
        self.bounded("fmin", &other, Side::Upper, program)
    }

    fn bounded(
        &self,
        name: &'static str,
        other: &dyn Operand,
        side: Side,
        program: &'static Program,
    ) -> Result<Tensor> {
        self.map(name, Typing::Same, program, &[&bound(name, self, other, side)?])
    }

    /// [`Tensor::clamp`] in place.
    pub fn clamp_(&mut self, min: impl Operand, max: impl Operand) -> Result<()> {
        let min = bound("clamp_", self, &min, Side::Lower)?;
        let max = bound("clamp_", self, &max, Side::Upper)?;
        self.map_("clamp_", Typing::Same, within(self, &min, &max), &[&min, &max])
    }

    /// [`Tensor::clamp_min`] in place.
    pub fn clamp_min_(&mut self, min: impl Operand) -> Result<()> {
        let min = bound("clamp_min_", self, &min, Side::Lower)?;
        self.map_("clamp_min_", Typing::Same, above(self, &min), &[&min])
    }

    /// [`Tensor::clamp_max`] in place.
    pub fn clamp_max_(&mut self, max: impl Operand) -> Result<()> {
        let max = bound("clamp_max_", self, &max, Side::Upper)?;
        self.map_("clamp_max_", Typing::Same, below(self, &max), &[&max])
    }
}

enum Side {
    Lower,
    Upper,
}

/// `given` as a bound on `x`. A whole number beyond an integer type's range would wrap around in it, so it becomes
/// the end of that range if it bounds nothing, and is refused if no element could meet it.
fn bound<'a>(name: &str, x: &Tensor, given: &'a dyn Operand, side: Side) -> Result<Arg<'a>> {
    let (given, dtype) = (given.arg()?, x.dtype());
    let (Arg::Scalar(Scalar::Int(number)), true) = (given, dtype.is_integer()) else { return Ok(given) };
    let [lowest, highest] = limits(dtype).map(Scalar::to::<i64>);
    match side {
        Side::Lower if number <= highest => Ok(Arg::Scalar(number.max(lowest).into())),
        Side::Upper if number >= lowest => Ok(Arg::Scalar(number.min(highest).into())),
        _ => Err(Error::value(name, format!("the bound {number} does not fit in {dtype}; use a wider type"))),
    }
}

fn is_number(bound: &dyn Operand) -> bool {
    matches!(bound.arg(), Ok(Arg::Scalar(_)))
}

fn raised<'a>(x: Expr<'a>, min: Expr<'a>) -> Expr<'a> {
    x.le(min).select(min, x.max(min))
}

fn lowered<'a>(x: Expr<'a>, max: Expr<'a>) -> Expr<'a> {
    x.ge(max).select(max, x.min(max))
}

fn above(x: &Tensor, min: &dyn Operand) -> &'static Program {
    if x.requires_grad() && is_number(min) {
        formula!(|x, min| raised(x, min))
    } else {
        formula!(|x, min| x.max(min))
    }
}

fn below(x: &Tensor, max: &dyn Operand) -> &'static Program {
    if x.requires_grad() && is_number(max) {
        formula!(|x, max| lowered(x, max))
    } else {
        formula!(|x, max| x.min(max))
    }
}

fn within(x: &Tensor, min: &dyn Operand, max: &dyn Operand) -> &'static Program {
    match (is_number(min) && is_number(max), x.requires_grad()) {
        (true, false) => formula!(|x, min, max| x.max(min).min(max)),
        (true, true) => formula!(|x, min, max| lowered(raised(x, min), max)),
        // Bounds that meet share nothing.
        (false, _) => formula!(|x, min, max| {
            min.eq(max).select(x.lt(min).select(min, x.gt(max).select(max, x)), x.max(min).min(max))
        }),
    }
}
