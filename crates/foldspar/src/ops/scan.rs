//! Running totals and differences along a dimension.

use foldspar_core::op::{Op, Running};
use foldspar_core::{Kind, formula};
use foldspar_macros::chain;

use super::{Typing, named};
use crate::dispatch::{dispatch, dispatch_all};
use crate::{DType, Result, Tensor};

#[chain]
impl Tensor {
    /// The running sum along `dim`. Integers and bools give i64.
    pub fn cumsum(&self, dim: isize) -> Result<Tensor> {
        self.scan("cumsum", Running::Sum, dim)
    }

    /// The running product along `dim`. Integers and bools give i64.
    pub fn cumprod(&self, dim: isize) -> Result<Tensor> {
        self.scan("cumprod", Running::Prod, dim)
    }

    /// `log(cumsum(exp(self)))` along `dim`, without overflow.
    pub fn logcumsumexp(&self, dim: isize) -> Result<Tensor> {
        self.as_float("logcumsumexp")?.scan("logcumsumexp", Running::LogSumExp, dim)
    }

    /// The largest value so far along `dim`, and its last position.
    pub fn cummax(&self, dim: isize) -> Result<(Tensor, Tensor)> {
        self.along("cummax", dim, |axis| Op::ArgScan { largest: true, axis })
    }

    /// The smallest value so far along `dim`, and its last position.
    pub fn cummin(&self, dim: isize) -> Result<(Tensor, Tensor)> {
        self.along("cummin", dim, |axis| Op::ArgScan { largest: false, axis })
    }

    /// The differences of neighbours along `dim`, taken `n` times. For bool, it is where they differ.
    pub fn diff(&self, n: usize, dim: isize) -> Result<Tensor> {
        let size = self.shape()[self.existing_axis("diff", dim)?];
        let program =
            if self.dtype() == DType::Bool { formula!(|a, b| a.ne(b)) } else { formula!(|a, b| a - b) };
        if n == 0 || n >= size || self.numel() == 0 {
            return self.narrow(dim, 0, size.saturating_sub(n))?.unaliased();
        }
        (size - n..size).rev().try_fold(self.clone(), |x, length| {
            x.narrow(dim, 1, length)?.map("diff", Typing::Same, program, &[&x.narrow(dim, 0, length)])
        })
    }

    /// The integral along `dim` by the trapezoidal rule, for samples that are `dx` apart.
    pub fn trapezoid(&self, dx: f64, dim: isize) -> Result<Tensor> {
        named("trapezoid", || {
            let length = self.size(dim)?.saturating_sub(1);
            let pairs = self.narrow(dim, 0, length)?.add(self.narrow(dim, length.min(1) as isize, length))?;
            pairs.sum_dim(dim, false)?.mul(dx / 2.0)
        })
    }

    pub(crate) fn scan(&self, name: &'static str, running: Running, dim: isize) -> Result<Tensor> {
        let axis = self.shape().axis(name, dim)?;
        let dtype = if Kind::of(self.dtype()) < Kind::Float { DType::I64 } else { self.dtype() };
        let lines = self.at_least_1d()?.into_dtype(name, dtype)?;
        dispatch(name, Op::Scan { running, axis }, &[&lines])?.reshaped(name, self.shape().clone())
    }

    /// Runs a primitive that gives values and their positions along `dim`.
    pub(crate) fn along(
        &self,
        name: &'static str,
        dim: isize,
        op: impl FnOnce(usize) -> Op,
    ) -> Result<(Tensor, Tensor)> {
        let outputs = dispatch_all(name, op(self.shape().axis(name, dim)?), &[&self.at_least_1d()?])?;
        let shaped = |x: &Tensor| if self.dim() == 0 { x.squeeze() } else { Ok(x.clone()) };
        Ok((shaped(&outputs[0])?, shaped(&outputs[1])?))
    }
}
