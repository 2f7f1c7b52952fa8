//! The parts of complex numbers.

use std::f64::consts::PI;

use foldspar_core::formula;
use foldspar_macros::chain;

use super::{Typing, named};
use crate::{DType, Error, Result, Tensor};

#[chain]
impl Tensor {
    /// The complex numbers with these parts, which are f32 or f64.
    pub fn complex(real: &Tensor, imag: &Tensor) -> Result<Tensor> {
        let dtype = complex_type("complex", real, imag)?;
        real.map("complex", Typing::Exactly(dtype), formula!(|real, imag| real.complex(imag)), &[imag])
    }

    /// The complex numbers of size `abs` at `angle`, which are f32 or f64.
    pub fn polar(abs: &Tensor, angle: &Tensor) -> Result<Tensor> {
        complex_type("polar", abs, angle)?;
        named("polar", || Tensor::complex(&abs.mul(angle.cos())?, &abs.mul(angle.sin())?))
    }

    /// The real part. A real tensor is its own.
    pub fn real(&self) -> Result<Tensor> {
        self.cast("real", self.dtype().to_real())
    }

    /// The imaginary part of a complex tensor.
    pub fn imag(&self) -> Result<Tensor> {
        if !self.is_complex() {
            return Err(Error::dtype("imag", format!("got {}; it takes a complex type", self.dtype())));
        }
        self.map("imag", Typing::Real, formula!(|z| z.imag()), &[])
    }

    /// The angle from the positive real axis, from -π to π.
    pub fn angle(&self) -> Result<Tensor> {
        if self.is_complex() {
            return named("angle", || self.imag()?.atan2(self.real()));
        }
        self.map("angle", Typing::Float, formula!(|x| x.is_nan().select(f64::NAN, x.sign_bit() * PI)), &[])
    }

    /// The real and imaginary parts along a new last dimension. Unlike PyTorch's, it is a copy.
    pub fn view_as_real(&self) -> Result<Tensor> {
        named("view_as_real", || Tensor::stack(&[self.real()?, self.imag()?], -1))
    }

    /// The reverse of [`Tensor::view_as_real`], and a copy too.
    pub fn view_as_complex(&self) -> Result<Tensor> {
        if self.shape().last() != Some(&2) {
            let shape = self.shape();
            return Err(Error::shape("view_as_complex", format!("got {shape}; the last size must be 2")));
        }
        named("view_as_complex", || Tensor::complex(&self.select(-1, 0)?, &self.select(-1, 1)?))
    }
}

fn complex_type(name: &str, a: &Tensor, b: &Tensor) -> Result<DType> {
    match (a.dtype(), b.dtype()) {
        (DType::F32, DType::F32) => Ok(DType::C64),
        (DType::F64, DType::F64) => Ok(DType::C128),
        (a, b) => Err(Error::dtype(name, format!("got {a} and {b}; both must be float32, or both float64"))),
    }
}
