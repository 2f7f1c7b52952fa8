//! Fourier transforms, and their windows.

use std::f64::consts::TAU;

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
    "istft" (this, n_fft: usize, hop_length: usize = n_fft / 4, win_length: usize = n_fft,
        window: Option<Tensor>, center: bool = true, normalized: bool = false, _onesided: Value,
        length: Option<usize>, return_complex: bool = false) => {
        let window = window.map_or_else(|| Tensor::ones_with([win_length], this.dtype().to_real()), Ok)?;
        let way = if return_complex { Way::Inverse } else { Way::ToReal };
        let scaling = Scaling(if normalized { 0.5 } else { 1.0 });
        let frames = fourier(&this.transpose(-2, -1)?, &[-1], &[n_fft], scaling, way)?;
        let margin = if center { n_fft / 2 } else { 0 };
        synthesised(&frames, &centred(&window, n_fft)?, hop_length, margin, length)
    };

    "fft_fftshift" (this, dim: Dims = last_dims(&this, &[])) => shifted(&this, dim, 1);
    "fft_ifftshift" (this, dim: Dims = last_dims(&this, &[])) => shifted(&this, dim, -1);
    "fft_fftfreq" (n: usize, d: f64 = 1.0; ..options) => {
        let turns = Tensor::arange_with(0, n, 1, DType::F64).add(n / 2).remainder(n).sub(n / 2);
        turns.div(n as f64 * d).to(options.or_dtype(default_float()))
    };
    "fft_rfftfreq" (n: usize, d: f64 = 1.0; ..options) =>
        Tensor::arange_with(0, n / 2 + 1, 1, DType::F64).div(n as f64 * d).to(options.or_dtype(default_float()));

    "hann_window hann_window.periodic" (window_length: usize, periodic: bool = true; ..options) =>
        window(window_length, periodic, options, |x| cosines(x, &[0.5, 0.5]));
    "hamming_window hamming_window.periodic hamming_window.periodic_alpha hamming_window.periodic_alpha_beta"
        (window_length: usize, periodic: bool = true, alpha: f64 = 0.54, beta: f64 = 0.46; ..options) =>
        window(window_length, periodic, options, |x| cosines(x, &[alpha, beta]));
    "blackman_window blackman_window.periodic" (window_length: usize, periodic: bool = true; ..options) =>
        window(window_length, periodic, options, |x| cosines(x, &[0.42, 0.5, 0.08]));
    "bartlett_window bartlett_window.periodic" (window_length: usize, periodic: bool = true; ..options) =>
        window(window_length, periodic, options, |x| x.abs().mul(-2).add(1));
    "kaiser_window kaiser_window.periodic kaiser_window.beta"
        (window_length: usize, periodic: bool = true, beta: f64 = 12.0; ..options) => {
        let peak = Tensor::full_with([], beta, DType::F64).i0()?;
        window(window_length, periodic, options, |x| x.square().mul(-4).add(1).sqrt().mul(beta).i0().div(peak))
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

/// `curve` at `length` points from -½ to ½. A periodic window stops one short of that end.
fn window(
    length: usize,
    periodic: bool,
    options: TensorOptions,
    curve: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let options = options.or_dtype(default_float());
    if length < 2 {
        return Tensor::ones_with([length], options);
    }
    curve(&Tensor::arange_with(0, length, 1, DType::F64).div(length - usize::from(!periodic)).sub(0.5)?)
        .to(options)
}

fn cosines(x: &Tensor, amplitudes: &[f64]) -> Result<Tensor> {
    let add = |sum: Tensor, (turns, &amplitude)| sum.add(x.mul(TAU * f64::from(turns)).cos().mul(amplitude));
    (0u8..).zip(amplitudes).try_fold(x.zeros_like()?, add)
}

/// The signal whose frames, `hop` apart and times `window`, are nearest to `frames`. It starts after `margin`
/// samples, and ends as many early unless it is cut or padded to `length`.
fn synthesised(
    frames: &Tensor,
    window: &Tensor,
    hop: usize,
    margin: usize,
    length: Option<usize>,
) -> Result<Tensor> {
    let (count, size) = (frames.size(-2)?, frames.size(-1)?);
    if count == 0 || !(1..=size).contains(&hop) {
        return refuse(format!("got {count} frames, {hop} apart; it takes one or more, 1 to {size} apart"));
    }
    let total = (count - 1) * hop + size;
    let places = Tensor::arange(0, total, 1).unfold(0, size, hop).flatten(0, 1)?;
    let overlapped = |x: Tensor| {
        let silence = Tensor::zeros_with([&x.shape()[..x.dim() - 2], &[total]].concat(), &x);
        silence.index_add(-1, &places, x.flatten(-2, -1))
    };
    let signal = overlapped(frames.mul(window)?).div(overlapped(window.square().expand([count, size])?));
    let length = length.unwrap_or(total - 2 * margin);
    let kept = length.min(total - margin);
    signal.narrow(-1, margin as isize, kept).pad([0, length - kept])
}

/// Rolls each of `dims` by half of its size, forward or backward.
fn shifted(x: &Tensor, dims: Dims, sign: isize) -> Result<Tensor> {
    dims.iter().try_fold(x.clone(), |x, &dim| x.roll([sign * (x.size(dim)? / 2) as isize], [dim]))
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
