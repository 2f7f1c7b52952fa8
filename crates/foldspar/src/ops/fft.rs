//! Discrete Fourier transforms, as Cooley and Tukey's recursion over small matrix products.

use std::f64::consts::TAU;

use foldspar_macros::chain;

use super::named;
use crate::defaults::default_float;
use crate::{DType, Error, Result, Tensor};

/// A line this short is multiplied by the transform's matrix.
const DIRECT: usize = 32;

#[chain]
impl Tensor {
    /// The discrete Fourier transform along `dim`, unscaled. The result is complex64 or complex128.
    pub fn fft(&self, dim: isize) -> Result<Tensor> {
        self.transformed("fft", dim, -1.0)
    }

    /// The inverse of [`Tensor::fft`].
    pub fn ifft(&self, dim: isize) -> Result<Tensor> {
        self.transformed("ifft", dim, 1.0)?.div(self.size(dim)?)
    }

    /// The first `n / 2 + 1` terms of [`Tensor::fft`] of `n` real numbers. The others mirror them.
    pub fn rfft(&self, dim: isize) -> Result<Tensor> {
        if self.is_complex() {
            return Err(Error::dtype(
                "rfft",
                format!("got {}; it takes a real type, unlike `fft`", self.dtype()),
            ));
        }
        self.transformed("rfft", dim, -1.0)?.narrow(dim, 0, self.size(dim)? / 2 + 1)
    }

    /// The inverse of [`Tensor::rfft`], which gives `n` real numbers. Terms are cut or padded with zeros to fit.
    pub fn irfft(&self, n: usize, dim: isize) -> Result<Tensor> {
        if n == 0 {
            return Err(Error::value("irfft", "asked for 0 numbers; ask for 1 or more"));
        }
        foldspar_core::Layout::check("irfft", &[n].into())?;
        named("irfft", || {
            let missing = (n / 2) as isize - (self.size(dim)? as isize - 1);
            let half = self.transpose(dim, -1)?.pad([0, missing])?;
            let mirrored = half.slice(-1, ((n - 1) / 2) as isize, 0, -1)?.conj()?;
            Tensor::cat(&[half, mirrored], -1)?.ifft(-1)?.real()?.transpose(dim, -1)
        })
    }

    fn transformed(&self, name: &'static str, dim: isize, sign: f64) -> Result<Tensor> {
        if self.shape()[self.existing_axis(name, dim)?] == 0 {
            return Err(Error::shape(
                name,
                format!("dimension {dim} of {} is empty; it needs an element", self.shape()),
            ));
        }
        named(name, || {
            let is_whole = !self.is_floating_point() && !self.is_complex();
            let dtype = if is_whole { default_float() } else { self.dtype() };
            let lines = self.transpose(dim, -1)?.to(dtype.promote(DType::C64))?;
            let rows = lines.unsqueeze(0)?.flatten(0, -2)?;
            transform(&rows, sign)?.reshape(lines.shape())?.transpose(dim, -1)
        })
    }
}

/// `exp(sign * 2πi * turns / n)` for the i64 `turns`, in the type of `like`.
fn roots(turns: &Tensor, n: usize, sign: f64, like: &Tensor) -> Result<Tensor> {
    let angles = turns.remainder(n)?.to(DType::F64)?.mul(sign * TAU / n as f64)?;
    Tensor::complex(&angles.cos()?, &angles.sin()?)?.to(like)
}

/// Transforms each row of a complex matrix.
fn transform(x: &Tensor, sign: f64) -> Result<Tensor> {
    let (rows, n) = (x.size(0)?, x.size(1)?);
    let table =
        |a: usize, b: usize| roots(&Tensor::arange(0, a, 1)?.outer(&Tensor::arange(0, b, 1)?)?, n, sign, x);
    if n <= DIRECT {
        return x.matmul(&table(n, n)?);
    }
    let Some(short) = (2..=DIRECT).rev().find(|factor| n % factor == 0) else {
        return by_convolution(x, sign);
    };
    let long = n / short;
    let columns = x.reshape([rows, short, long])?.transpose(1, 2)?.reshape([rows * long, short])?;
    let turned = transform(&columns, sign)?.reshape([rows, long, short])?.mul(table(long, short))?;
    let spectra = transform(&turned.transpose(1, 2)?.reshape([rows * short, long])?, sign)?;
    spectra.reshape([rows, short, long])?.transpose(1, 2)?.reshape([rows, n])
}

/// Bluestein's method, for a length with no small factor: `2jk = j² + k² - (k - j)²` makes the transform a
/// convolution, which one of a longer, rounder length computes.
fn by_convolution(x: &Tensor, sign: f64) -> Result<Tensor> {
    let n = x.size(1)?;
    let padded = (2 * n - 1).next_power_of_two();
    let chirp = roots(&Tensor::arange(0, n, 1)?.square()?.unsqueeze(0)?, 2 * n, sign, x)?;
    let behind = chirp.slice(1, -1, 0, -1)?.pad([padded + 1 - 2 * n, 0])?;
    let filter = transform(&Tensor::cat(&[&chirp, &behind], 1)?.conj()?, -1.0)?;
    let spectrum = transform(&x.mul(&chirp)?.pad([0, padded - n])?, -1.0)?.mul(filter)?;
    transform(&spectrum, 1.0)?.narrow(1, 0, n)?.mul(chirp.div(padded))
}
