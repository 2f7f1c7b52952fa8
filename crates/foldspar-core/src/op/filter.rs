//! Linear maps along one dimension in which each output is a weighted run of inputs. Average pooling and every
//! kind of interpolation are one of these per dimension.

use super::rules::floating;
use super::{Spec, Windows};
use crate::{Layout, Result, View};

/// The weights of [`Op::Resample`](super::Op::Resample).
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Filter {
    /// The windows have no dilation.
    Average { windows: Windows, divisor: Divisor },
    /// `scale` is the distance between outputs, counted in inputs.
    Interpolate { input: usize, output: usize, scale: f64, align_corners: bool, curve: Curve },
}

/// What the sum over a window is divided by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Divisor {
    /// The number of inputs in it.
    Inputs,
    /// Its inputs and its padding, but not what overhangs the padding.
    Padded,
    /// This number.
    Fixed(f64),
}

/// How values between the inputs are found. `antialias` widens the curve when outputs are sparser than inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Curve {
    Nearest { exact: bool },
    Linear { antialias: bool },
    Cubic { antialias: bool },
}

impl Filter {
    /// The sizes of the input and of the output.
    pub fn sizes(&self) -> [usize; 2] {
        match *self {
            Filter::Average { windows, .. } => windows.sizes(),
            Filter::Interpolate { input, output, .. } => [input, output],
        }
    }

    /// Appends the weights of output `at`, and gives the first input that they apply to and the divisor of the sum.
    ///
    /// PyTorch finds positions in f32 for all types but f64. `is_single` does too, or far pixels would differ.
    pub fn weights(&self, at: usize, is_single: bool, weights: &mut Vec<f64>) -> (usize, f64) {
        match *self {
            Filter::Average { windows, divisor } => {
                let window = windows.window(at);
                weights.extend(std::iter::repeat_n(1.0, window.count));
                let divisor = match (divisor, windows) {
                    (Divisor::Fixed(divisor), _) => divisor,
                    (Divisor::Padded, Windows::Sliding(slide)) => {
                        slide.kernel.min(slide.input + 2 * slide.padding - at * slide.stride) as f64
                    }
                    _ => window.count as f64,
                };
                (window.start, divisor)
            }
            Filter::Interpolate { input, scale, align_corners, curve, .. } => {
                let is_single = is_single || matches!(curve, Curve::Nearest { .. });
                let round = |value: f64| if is_single { f64::from(value as f32) } else { value };
                let (scale, at) = (round(scale), at as f64);
                let centre = round(scale * (at + 0.5));
                let place = round(if align_corners { scale * at } else { scale * (at + 0.5) - 0.5 });
                match curve {
                    Curve::Nearest { exact } => {
                        weights.push(1.0);
                        (((if exact { centre } else { round(scale * at) }) as usize).min(input - 1), 1.0)
                    }
                    Curve::Linear { antialias: false } => {
                        clamped(input, place.max(0.0), 1, triangle, weights)
                    }
                    Curve::Cubic { antialias: false } => {
                        clamped(input, place, 2, |x| cubic(x, -0.75), weights)
                    }
                    Curve::Linear { .. } => widened(input, centre, scale, 1.0, triangle, weights),
                    Curve::Cubic { .. } => widened(input, centre, scale, 2.0, |x| cubic(x, -0.5), weights),
                }
            }
        }
    }

    pub(super) fn output(&self, name: &str, axis: usize, transposed: bool, x: View<'_>) -> Result<Spec> {
        let [input, output] = self.sizes();
        assert!(input > 0 && !matches!(self, Filter::Average { windows, .. } if !windows.is_valid()));
        let (from, to) = if transposed { (output, input) } else { (input, output) };
        assert_eq!(x.shape()[axis], from);
        floating(name, x.dtype)?;
        Ok(Spec {
            layout: Layout::image(x.shape().with(axis, to), x.layout.has_channels_last()),
            dtype: x.dtype,
        })
    }
}

fn triangle(distance: f64) -> f64 {
    (1.0 - distance).max(0.0)
}

/// Keys' cubic convolution kernel, whose slope at distance 1 is `a`.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance {
        x @ ..1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        x @ ..2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * a,
        _ => 0.0,
    }
}

/// The `radius` inputs on each side of `place`. Those past an edge give their weight to the edge.
fn clamped(
    input: usize,
    place: f64,
    radius: isize,
    curve: fn(f64) -> f64,
    weights: &mut Vec<f64>,
) -> (usize, f64) {
    let last = input as isize - 1;
    let below = (place.floor() as isize).clamp(-1, last);
    let fraction = (place - below as f64).clamp(0.0, 1.0);
    let position = |tap: isize| (below + tap).clamp(0, last) as usize;
    let (start, base) = (position(1 - radius), weights.len());
    weights.resize(base + position(radius) + 1 - start, 0.0);
    for tap in 1 - radius..=radius {
        weights[base + position(tap) - start] += curve((tap as f64 - fraction).abs());
    }
    (start, 1.0)
}

/// The inputs under `curve`, stretched by `scale` around `centre`. The divisor makes their weights sum to 1.
fn widened(
    input: usize,
    centre: f64,
    scale: f64,
    radius: f64,
    curve: fn(f64) -> f64,
    weights: &mut Vec<f64>,
) -> (usize, f64) {
    let stretch = scale.max(1.0);
    let edge = |side: f64| ((centre + side * radius * stretch + 0.5) as usize).min(input);
    let (start, base) = (edge(-1.0).min(input - 1), weights.len());
    weights.extend((start..edge(1.0)).map(|at| curve((at as f64 + 0.5 - centre).abs() / stretch)));
    let total: f64 = weights[base..].iter().sum();
    (start, if total == 0.0 { 1.0 } else { total })
}
