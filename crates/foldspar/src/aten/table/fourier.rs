//! Fourier transforms.

use super::*;

table! {
    "_fft_c2c" (this, dim: Dims, normalization: Scaling, forward: bool) =>
        fourier(&this, &dim, &[], normalization, if forward { Way::Forward } else { Way::Inverse });
    "_fft_r2c" (this, dim: Dims, normalization: Scaling, onesided: bool) =>
        fourier(&this, &dim, &[], normalization, if onesided { Way::FromReal } else { Way::Forward });
    "_fft_c2r" (this, dim: Dims, normalization: Scaling, last_dim_size: usize) =>
        fourier(&this, &dim, &[last_dim_size], normalization, Way::ToReal);
    "fft_fft" (this, n: Sizes = vec![], dim: Dims = vec![-1], norm: Norm) =>
        norm.apply(&this, &dim, &n, Way::Forward);
    "fft_ifft" (this, n: Sizes = vec![], dim: Dims = vec![-1], norm: Norm) =>
        norm.apply(&this, &dim, &n, Way::Inverse);
    "fft_rfft" (this, n: Sizes = vec![], dim: Dims = vec![-1], norm: Norm) =>
        norm.apply(&this, &dim, &n, Way::FromReal);
    "fft_irfft" (this, n: Sizes = vec![], dim: Dims = vec![-1], norm: Norm) =>
        norm.apply(&this, &dim, &n, Way::ToReal);
    "fft_fft2" (this, s: Sizes = vec![], dim: Dims = vec![-2, -1], norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::Forward);
    "fft_ifft2" (this, s: Sizes = vec![], dim: Dims = vec![-2, -1], norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::Inverse);
    "fft_rfft2" (this, s: Sizes = vec![], dim: Dims = vec![-2, -1], norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::FromReal);
    "fft_irfft2" (this, s: Sizes = vec![], dim: Dims = vec![-2, -1], norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::ToReal);
    "fft_fftn" (this, s: Sizes = vec![], dim: Dims = last_dims(&this, &s), norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::Forward);
    "fft_ifftn" (this, s: Sizes = vec![], dim: Dims = last_dims(&this, &s), norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::Inverse);
    "fft_rfftn" (this, s: Sizes = vec![], dim: Dims = last_dims(&this, &s), norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::FromReal);
    "fft_irfftn" (this, s: Sizes = vec![], dim: Dims = last_dims(&this, &s), norm: Norm) =>
        norm.apply(&this, &dim, &s, Way::ToReal);
    "stft" (this, n_fft: usize, hop_length: usize = n_fft / 4, win_length: usize = n_fft,
        window: Option<Tensor>, normalized: bool = false, onesided: Option<bool>,
        return_complex: Option<bool>, _align_to_window: Value) => {
        let window = window.map_or_else(|| Tensor::ones_with([win_length], &this), Ok)?;
        let frames = this.unfold(-1, n_fft, hop_length).mul(centred(&window, n_fft))?;
        let way = if onesided.unwrap_or(!frames.is_complex()) { Way::FromReal } else { Way::Forward };
        let scaling = Scaling(if normalized { 0.5 } else { 0.0 });
        let spectra = fourier(&frames, &[-1], &[], scaling, way).transpose(-2, -1);
        if return_complex.unwrap_or(frames.is_complex()) { spectra } else { spectra.view_as_real() }
    };
}

type Sizes = Vec<usize>;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Forward,
    Inverse,
    FromReal,
    ToReal,
}

/// A transform of `n` numbers is divided by `n` to this power.
struct Scaling(f64);

/// The [`Scaling`] of the forward transform. The inverse makes up the rest.
struct Norm(f64);

readers! {
    Scaling, "0, 1 or 2" { Value::Int(code @ 0..=2) => Scaling(*code as f64 / 2.0) }
    Norm, "\"backward\", \"ortho\" or \"forward\"" {
        Value::None => Norm(0.0),
        Value::Str(norm) if norm == "backward" => Norm(0.0),
        Value::Str(norm) if norm == "ortho" => Norm(0.5),
        Value::Str(norm) if norm == "forward" => Norm(1.0),
    }
}

impl Norm {
    fn apply(self, x: &Tensor, dims: &[isize], sizes: &[usize], way: Way) -> Result<Tensor> {
        let is_inverse = matches!(way, Way::Inverse | Way::ToReal);
        fourier(x, dims, sizes, Scaling(if is_inverse { 1.0 - self.0 } else { self.0 }), way)
    }
}

fn centred(window: &Tensor, size: usize) -> Result<Tensor> {
    match size.checked_sub(window.numel()).filter(|_| window.dim() == 1) {
        Some(room) => window.pad([room / 2, room.div_ceil(2)]),
        None => refuse(format!(
            "argument `window`: got {}; it must be a vector of {size} at most",
            window.shape()
        )),
    }
}

fn last_dims(x: &Tensor, sizes: &[usize]) -> Dims {
    (-((if sizes.is_empty() { x.dim() } else { sizes.len() }) as isize)..0).collect()
}

/// Transforms along each of `dims`, the last of which are cut or padded to `sizes` first.
fn fourier(x: &Tensor, dims: &[isize], sizes: &[usize], scaling: Scaling, way: Way) -> Result<Tensor> {
    x.shape().axes("", dims)?;
    let (mut x, mut count) = (x.clone(), 1.0);
    // The last dimension is the real one: it is the first to leave the reals, and the last to come back.
    let mut steps: Vec<_> = dims.iter().rev().enumerate().collect();
    if way == Way::ToReal {
        steps.reverse();
    }
    for (from_end, &dim) in steps {
        let (given, size) = (sizes.iter().rev().nth(from_end).copied(), x.size(dim)?);
        let to_real = way == Way::ToReal && from_end == 0;
        let n = given.unwrap_or(if to_real { 2 * size.saturating_sub(1) } else { size });
        let fitted = || x.transpose(dim, -1).pad([0, n as isize - size as isize]).transpose(dim, -1);
        x = match way {
            _ if to_real => x.irfft(n, dim),
            Way::FromReal if from_end == 0 => fitted().rfft(dim),
            Way::Forward | Way::FromReal => fitted().fft(dim),
            Way::Inverse | Way::ToReal => fitted().ifft(dim),
        }?;
        count *= n as f64;
    }
    let done = if matches!(way, Way::Inverse | Way::ToReal) { 1.0 } else { 0.0 };
    if scaling.0 == done { Ok(x) } else { x.mul(count.powf(done - scaling.0)) }.contiguous()
}
