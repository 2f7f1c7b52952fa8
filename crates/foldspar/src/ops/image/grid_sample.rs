//! Reads images at coordinates that a tensor gives.

use foldspar_core::formula;
use foldspar_macros::chain;

use crate::Error;
use crate::ops::{Typing, named};
use crate::prelude::*;

/// How [`Tensor::grid_sample`] reads between pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridSampleMode {
    /// Straight lines along each dimension.
    #[default]
    Bilinear,
    /// The nearest pixel.
    Nearest,
    /// Cubic curves along each dimension.
    Bicubic,
}

/// What [`Tensor::grid_sample`] finds outside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GridPadding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest edge.
    Border,
    /// Mirror images.
    Reflection,
}

options! {
    /// The options of [`Tensor::grid_sample_with`].
    pub struct GridSampleOptions {
        /// The method, by default bilinear.
        mode: GridSampleMode = GridSampleMode::Bilinear,
        /// What lies outside the image, by default zeros.
        padding_mode: GridPadding = GridPadding::Zeros,
        /// Puts -1 and 1 at the centres of the corner pixels, and not at their outer edges.
        align_corners: bool = false,
    }
}

/// One of the pixels that each sample is made of.
struct Tap {
    /// Its index in the flattened image, or that of the nearest pixel if it is outside.
    index: Tensor,
    is_inside: Tensor,
    weight: Tensor,
}

impl GridSampleOptions {
    /// Brings `place` into a dimension of `size`, unless there are zeros around it.
    fn folded(&self, place: Tensor, size: f64) -> Result<Tensor> {
        let (low, span) = if self.align_corners { (0.0, size - 1.0) } else { (-0.5, size) };
        let place = match self.padding_mode {
            GridPadding::Zeros => return Ok(place),
            GridPadding::Reflection if span > 0.0 => {
                let mirror =
                    formula!(|x, low, span| low + span - ((x - low).remainder(span * 2.0) - span).abs());
                place.map("grid_sample", Typing::Same, mirror, &[&low, &span])?
            }
            GridPadding::Reflection | GridPadding::Border => place,
        };
        // As in PyTorch, a place on the edge has no gradient.
        place.gt(0).where_cond(place.lt(size - 1.0).where_cond(&place, size - 1.0), 0)
    }

    /// The taps along a dimension of `size` for coordinates from -1 to 1.
    fn taps(&self, coordinate: Tensor, size: usize) -> Result<Vec<Tap>> {
        let length = size as f64;
        let scale = if self.align_corners { length - 1.0 } else { length } / 2.0;
        let place = coordinate.add(1).mul(scale).sub(if self.align_corners { 0.0 } else { 0.5 })?;
        let tap = |pixel: Tensor, weight: Result<Tensor>| {
            let index = pixel.nan_to_num().clamp(0.0, length).to(DType::I64).minimum(size - 1)?;
            Ok(Tap { is_inside: pixel.eq(&index)?, index, weight: weight? })
        };
        let place = if self.mode == GridSampleMode::Bicubic { place } else { self.folded(place, length)? };
        let below = place.detach().floor()?;
        let fraction = place.sub(&below)?;
        let weight = |program| fraction.map("grid_sample", Typing::Same, program, &[]);
        match self.mode {
            // Its gradient is zero, not missing.
            GridSampleMode::Nearest => {
                Ok(vec![tap(place.detach().round()?, fraction.nan_to_num().mul(0).add(1))?])
            }
            GridSampleMode::Bilinear => Ok(vec![
                tap(below.clone(), weight(formula!(|t| 1.0 - t)))?,
                tap(below.add(1)?, Ok(fraction))?,
            ]),
            GridSampleMode::Bicubic => {
                // Keys' kernel with a slope of -0.75, at the distances `1 + t`, `t`, `1 - t` and `2 - t`.
                let curves = [
                    formula!(|t| t * (1.0 - t) * (1.0 - t) * -0.75),
                    formula!(|t| (t * 1.25 - 2.25) * t * t + 1.0),
                    formula!(|t| ((1.5 - t * 1.25) * t + 0.75) * t),
                    formula!(|t| t * t * (1.0 - t) * -0.75),
                ];
                (-1..)
                    .zip(curves)
                    .map(|(at, curve)| tap(self.folded(below.add(at)?, length)?, weight(curve)))
                    .collect()
            }
        }
    }
}

#[chain]
impl Tensor {
    /// Samples `[batch, channels, height, width]` at each `(x, y)` of `grid`, which is `[batch, rows, columns, 2]` with
    /// coordinates from -1 to 1. Volumes take `(x, y, z)` in the same way.
    pub fn grid_sample(&self, grid: &Tensor) -> Result<Tensor> {
        self.grid_sample_with(grid, GridSampleOptions::new())
    }

    /// [`Tensor::grid_sample`], with options.
    pub fn grid_sample_with(&self, grid: &Tensor, options: GridSampleOptions) -> Result<Tensor> {
        check(self, grid)?;
        named("grid_sample", || {
            let (shape, wide) = (self.shape(), self.dtype().promote(DType::F32));
            let (pixels, points) =
                (self.to(wide).flatten(2, -1)?, grid.to(wide).flatten(1, -2).unsqueeze(1)?);
            let along = |axis: usize| {
                options.taps(points.select(-1, (shape.len() - 1 - axis) as isize)?, shape[axis])
            };
            let taps = (3..shape.len())
                .try_fold(along(2)?, |outer, axis| crossed(&outer, &along(axis)?, shape[axis]))?;
            let samples = [shape[0], shape[1], points.shape()[2]];
            let sum = taps.iter().try_fold(Tensor::zeros_with([], &pixels)?, |sum, tap| {
                let values = tap.is_inside.where_cond(pixels.gather(2, &tap.index.expand(samples)?), 0);
                sum.add(values.mul(&tap.weight))
            });
            sum.unflatten(2, &grid.shape()[1..grid.dim() - 1]).to(self.dtype())
        })
    }
}

/// Each of `outer` with each of `inner`, whose dimension has `size`.
fn crossed(outer: &[Tap], inner: &[Tap], size: usize) -> Result<Vec<Tap>> {
    let pair = |a: &Tap, b: &Tap| {
        let (index, is_inside) = (a.index.mul(size).add(&b.index)?, a.is_inside.logical_and(&b.is_inside)?);
        Ok(Tap { index, is_inside, weight: a.weight.mul(&b.weight)? })
    };
    outer.iter().flat_map(|a| inner.iter().map(move |b| pair(a, b))).collect()
}

fn check(input: &Tensor, grid: &Tensor) -> Result<()> {
    let (shape, points) = (input.shape(), grid.shape());
    let rank = shape.len();
    if !(4..=5).contains(&rank)
        || points.len() != rank
        || points[0] != shape[0]
        || points[rank - 1] != rank - 2
    {
        let rule =
            "it takes [batch, channels, height, width] and [batch, rows, columns, 2], or the same in 3-d";
        return Err(Error::shape(
            "grid_sample",
            format!("got an input of {shape} and a grid of {points}; {rule}"),
        ));
    }
    if !input.is_floating_point() || input.dtype() != grid.dtype() {
        let got = format!("got {} and a grid of {}", input.dtype(), grid.dtype());
        return Err(Error::dtype("grid_sample", format!("{got}; they need one floating-point type")));
    }
    input.as_images("grid_sample", rank - 2).map(drop)
}
