//! Choices between elements: masks, and stand-ins for what is not finite.

use foldspar_core::formula;
use foldspar_core::op::Program;
use foldspar_macros::chain;

use super::create::fitting;
use super::elementwise::promoted;
use super::{Typing, named};
use crate::tensor::Arg;
use crate::{DType, Error, Operand, Result, Tensor, bf16, f16};

options! {
    /// What [`Tensor::nan_to_num_with`] puts in.
    pub struct NanToNumOptions {
        /// For NaN.
        nan: f64 = 0.0,
        /// For +∞; by default the type's largest number.
        posinf: Option<f64> = None,
        /// For -∞; by default the type's lowest number.
        neginf: Option<f64> = None,
    }
}

/// Takes a value in place of a tensor's own where a mask is true.
pub(super) fn fill() -> &'static Program {
    formula!(|x, mask, value| mask.select(value, x))
}

#[chain]
impl Tensor {
    /// `yes` where this bool tensor is true and `no` elsewhere, as `torch.where(self, yes, no)`.
    pub fn where_cond(&self, yes: impl Operand, no: impl Operand) -> Result<Tensor> {
        let program = formula!(|test, a, b| test.select(a, b));
        let dtype = promoted(self.as_mask("where_cond")?, &[&yes, &no])?;
        for side in [yes.arg()?, no.arg()?] {
            if let Arg::Scalar(number) = side {
                named("where_cond", || fitting(number, dtype))?;
            }
        }
        self.map("where_cond", Typing::Same, program, &[&yes, &no])
    }

    /// This tensor, with `value` where the bool `mask` is true.
    pub fn masked_fill(&self, mask: &Tensor, value: impl Operand) -> Result<Tensor> {
        const NAME: &str = "masked_fill";
        let (mask, value) = (mask.as_mask(NAME)?, self.filler(NAME, &value)?);
        self.map(NAME, Typing::Exactly(self.dtype()), fill(), &[mask, &value])
    }

    /// [`Tensor::masked_fill`] in place.
    pub fn masked_fill_(&mut self, mask: &Tensor, value: impl Operand) -> Result<()> {
        const NAME: &str = "masked_fill_";
        let (mask, value) = (mask.as_mask(NAME)?, self.filler(NAME, &value)?);
        self.map_(NAME, Typing::Exactly(self.dtype()), fill(), &[mask, &value])
    }

    /// This tensor, with 0 for NaN and the type's extreme numbers for infinities.
    pub fn nan_to_num(&self) -> Result<Tensor> {
        self.nan_to_num_with(NanToNumOptions::new())
    }

    /// [`Tensor::nan_to_num`] with other numbers.
    pub fn nan_to_num_with(&self, options: NanToNumOptions) -> Result<Tensor> {
        if self.is_complex() {
            return named("nan_to_num", || self.view_as_real()?.nan_to_num_with(options)?.view_as_complex());
        }
        let Some(largest) = largest_float(self.dtype()) else { return self.copy() };
        let program = formula!(|x, nan, high, low| {
            x.is_nan().select(nan, x.eq(f64::INFINITY).select(high, x.eq(f64::NEG_INFINITY).select(low, x)))
        });
        let (high, low) = (options.posinf.unwrap_or(largest), options.neginf.unwrap_or(-largest));
        self.map("nan_to_num", Typing::Same, program, &[&options.nan, &high, &low])
    }

    /// `value`, unless it is a number that this tensor's type cannot hold.
    pub(crate) fn filler<'a>(&self, name: &str, value: &'a dyn Operand) -> Result<Arg<'a>> {
        match value.arg()? {
            Arg::Scalar(number) => named(name, || fitting(number, self.dtype())).map(Arg::Scalar),
            tensor => Ok(tensor),
        }
    }

    /// This tensor, if its type is a real floating-point one.
    pub(crate) fn as_float(&self, name: &str) -> Result<&Tensor> {
        if self.is_floating_point() {
            return Ok(self);
        }
        Err(Error::dtype(name, format!("got {}; it takes a floating-point type", self.dtype())))
    }
}

fn largest_float(dtype: DType) -> Option<f64> {
    match dtype {
        DType::F16 => Some(f16::MAX.into()),
        DType::BF16 => Some(bf16::MAX.into()),
        DType::F32 => Some(f32::MAX.into()),
        DType::F64 => Some(f64::MAX),
        _ => None,
    }
}
