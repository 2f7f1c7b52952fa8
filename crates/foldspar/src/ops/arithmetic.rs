//! Elementwise arithmetic.

use foldspar_core::op::Program;
use foldspar_core::{Kind, formula};
use foldspar_macros::chain;

use super::elementwise::promoted;
use super::{Typing, named};
use crate::tensor::Arg;
use crate::{DType, Error, Operand, Result, Scalar, Tensor};

formulas! {
    /// `self + other`.
    add & add_ (other): Same = formula!(|a, b| a + b);
    /// `self - other`.
    sub & sub_ (other): Same = formula!(|a, b| a - b);
    /// `self * other`.
    mul & mul_ (other): Same = formula!(|a, b| a * b);
    /// `self / other`. Integers give f32.
    div & div_ (other): Float = formula!(|a, b| a / b);
    /// `-self`.
    neg & neg_ (): Same = formula!(|x| -x);
    /// `self + alpha * other`, as `add` with `alpha` in PyTorch.
    add_scaled & add_scaled_ (other, alpha): Same = formula!(|a, b, alpha| a + alpha * b);
    /// `self + value * a * b`.
    addcmul & addcmul_ (a, b, value): Same = formula!(|x, a, b, value| x + value * a * b);
    /// `self + value * a / b`.
    addcdiv & addcdiv_ (a, b, value): Float = formula!(|x, a, b, value| x + value * a / b);
    /// `self / other` rounded down, as `div` with `rounding_mode="floor"`.
    floor_divide & floor_divide_ (other): Same = formula!(|a, b| a.floor_div(b));
    /// `self / other` rounded toward zero, as `div` with `rounding_mode="trunc"`.
    trunc_divide (other): Same = formula!(|a, b| (a / b).trunc());
    /// What [`Tensor::floor_divide`] leaves. It has the sign of `other`.
    remainder & remainder_ (other): Same = formula!(|a, b| a.remainder(b));
    /// What [`Tensor::trunc_divide`] leaves. It has the sign of `self`.
    fmod & fmod_ (other): Same = formula!(|a, b| a.fmod(b));
    /// `1 / self`.
    reciprocal & reciprocal_ (): Float = formula!(|x| 1.0 / x);
    /// `self * 2^exponent`.
    ldexp (exponent): Float = formula!(|x, exponent| x * exponent.exp2());
    /// The greatest common divisor of two integers.
    gcd (other): Same = formula!(|a, b| a.gcd(b));
    /// The least common multiple of two integers.
    lcm (other): Same = formula!(|a, b| {
        let divisor = a.gcd(b);
        (a / (divisor + divisor.eq(0.0)) * b).abs()
    });
    /// The bits set in both `self` and `other`.
    bitwise_and & bitwise_and_ (other): Same = formula!(|a, b| a.bit_and(b));
    /// The bits set in `self` or `other`.
    bitwise_or & bitwise_or_ (other): Same = formula!(|a, b| a.bit_or(b));
    /// The bits set in exactly one of `self` and `other`.
    bitwise_xor & bitwise_xor_ (other): Same = formula!(|a, b| a.bit_xor(b));
    /// `self << bits`. A shift that is negative or too long gives 0.
    bitwise_left_shift (bits): Same = formula!(|a, b| a.shift_left(b));
    /// `self >> bits`, which keeps the sign.
    bitwise_right_shift (bits): Same = formula!(|a, b| a.shift_right(b));
}

#[chain]
impl Tensor {
    /// `self` to the power `exponent`.
    pub fn pow(&self, exponent: impl Operand) -> Result<Tensor> {
        self.map("pow", Typing::Same, self.power("pow", &exponent)?, &[&exponent])
    }

    /// [`Tensor::pow`] in place.
    pub fn pow_(&mut self, exponent: impl Operand) -> Result<()> {
        self.map_("pow_", Typing::Same, self.power("pow_", &exponent)?, &[&exponent])
    }

    /// [`Tensor::pow`] in f64 or complex128.
    pub fn float_power(&self, exponent: impl Operand) -> Result<Tensor> {
        let dtype = promoted(self, &[&exponent])?.promote(DType::F64);
        self.map("float_power", Typing::Exactly(dtype), formula!(|a, b| a.pow(b)), &[&exponent])
    }

    /// `self * self`.
    pub fn square(&self) -> Result<Tensor> {
        named("square", || self.pow(2))
    }

    /// The point at `weight` on the line from `self` (0) to `end` (1).
    pub fn lerp(&self, end: impl Operand, weight: impl Operand) -> Result<Tensor> {
        self.map("lerp", Typing::Float, self.line(&end, &weight)?, &[&end, &weight])
    }

    /// [`Tensor::lerp`] in place.
    pub fn lerp_(&mut self, end: impl Operand, weight: impl Operand) -> Result<()> {
        self.map_("lerp_", Typing::Float, self.line(&end, &weight)?, &[&end, &weight])
    }

    /// Each bit flipped; for bool, the opposite.
    pub fn bitwise_not(&self) -> Result<Tensor> {
        let program =
            if self.dtype() == DType::Bool { formula!(|x| x.eq(0.0)) } else { formula!(|x| x.bit_not()) };
        self.map("bitwise_not", Typing::Same, program, &[])
    }

    fn power(&self, name: &str, exponent: &dyn Operand) -> Result<&'static Program> {
        match exponent.arg()? {
            Arg::Scalar(Scalar::Int(power @ ..0)) if Kind::of(self.dtype()) < Kind::Float => {
                let dtype = self.dtype();
                Err(Error::value(name, format!("{dtype} has no negative power such as {power}; use a float")))
            }
            _ => Ok(formula!(|a, b| a.pow(b))),
        }
    }

    fn line(&self, end: &dyn Operand, weight: &dyn Operand) -> Result<&'static Program> {
        Ok(if promoted(self, &[end, weight])?.is_complex() {
            formula!(|a, b, weight| a + weight * (b - a))
        } else {
            // Measured from the nearer end, so that both ends are exact.
            formula!(|a, b, weight| {
                weight.abs().lt(0.5).select(a + weight * (b - a), b - (b - a) * (1.0 - weight))
            })
        })
    }
}
