//! Changes of size.

use foldspar_core::Layout;
use foldspar_core::op::{Curve, Filter, Op};
use foldspar_macros::chain;

use super::Spatial;
use crate::Error;
use crate::dispatch::dispatch;
use crate::ops::named;
use crate::prelude::*;

/// How [`Tensor::interpolate`] finds values between those of its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum InterpolateMode {
    /// The input at the start of each output.
    #[default]
    Nearest,
    /// The input at the centre of each output.
    NearestExact,
    /// Straight lines, in one dimension.
    Linear,
    /// Straight lines, in two dimensions.
    Bilinear,
    /// Straight lines, in three dimensions.
    Trilinear,
    /// Cubic curves, in two dimensions.
    Bicubic,
    /// The mean of the inputs that each output covers.
    Area,
}

options! {
    /// The arguments of [`Tensor::interpolate`], which needs a `size` or a `scale_factor`.
    ///
    /// ```
    /// use foldspar::prelude::*;
    ///
    /// let options = InterpolateOptions::new().scale_factor(2.0).mode(InterpolateMode::Linear);
    /// assert_eq!(Tensor::new([1, 1, 2], [0., 4.])?.interpolate(options)?, [0., 1., 3., 4.]);
    /// # Ok::<(), foldspar::Error>(())
    /// ```
    pub struct InterpolateOptions {
        /// The spatial sizes of the result.
        size: Spatial<usize> = Spatial::default(),
        /// What the spatial sizes are multiplied by, and then rounded down.
        scale_factor: Spatial<f64> = Spatial::default(),
        /// The method, by default the nearest input.
        mode: InterpolateMode = InterpolateMode::Nearest,
        /// Lines up the centres of the corner pixels, and not their outer edges. For the linear and cubic modes.
        align_corners: bool = false,
        /// Places the outputs by the rounded sizes, and not by `scale_factor` itself.
        recompute_scale_factor: bool = false,
        /// Averages over all the inputs that an output covers when shrinking. For the linear and cubic modes.
        antialias: bool = false,
    }
}

impl InterpolateOptions {
    /// The size of the result along each dimension, and the distance between its elements in those of the input.
    fn sizes(&self, name: &str, inputs: &[usize]) -> Result<Vec<(usize, f64)>> {
        let factors = match (self.size.as_slice(), self.scale_factor.as_slice()) {
            ([], [_, ..]) => Some(self.scale_factor.each(name, "scale factor", inputs.len())?),
            ([_, ..], []) => None,
            _ => return Err(Error::value(name, "it needs exactly one of `size` and `scale_factor`")),
        };
        let outputs = match &factors {
            Some(factors) => {
                inputs.iter().zip(factors).map(|(&input, factor)| (input as f64 * factor) as usize).collect()
            }
            None => self.size.each(name, "size", inputs.len())?,
        };
        if outputs.contains(&0) {
            return Err(Error::value(
                name,
                format!("sizes {inputs:?} would become {outputs:?}; each must be 1 or more"),
            ));
        }
        let scale = |at: usize| match &factors {
            _ if self.align_corners => (inputs[at] - 1) as f64 / (outputs[at] - 1).max(1) as f64,
            Some(factors) if !self.recompute_scale_factor => 1.0 / factors[at],
            _ => inputs[at] as f64 / outputs[at] as f64,
        };
        Ok((0..inputs.len()).map(|at| (outputs[at], scale(at))).collect())
    }

    /// The curve for `dims` dimensions, or none for a mean.
    fn curve(&self, name: &str, dims: usize) -> Result<Option<Curve>> {
        use InterpolateMode::*;
        let InterpolateOptions { mode, antialias, align_corners, .. } = *self;
        match (mode, dims) {
            (Nearest | NearestExact | Area, _) if align_corners || antialias => {
                let rule = "`align_corners` and `antialias` are for the linear and cubic modes";
                Err(Error::value(name, format!("the mode is {mode:?}; {rule}")))
            }
            (Nearest | NearestExact, _) => Ok(Some(Curve::Nearest { exact: mode == NearestExact })),
            (Area, _) => Ok(None),
            (Linear, 1) | (Bilinear, 2) | (Trilinear, 3) => Ok(Some(Curve::Linear { antialias })),
            (Bicubic, 2) => Ok(Some(Curve::Cubic { antialias })),
            _ => {
                let rule = "Linear takes 1, Bilinear and Bicubic 2, and Trilinear 3";
                Err(Error::shape(name, format!("the mode is {mode:?} for {dims} spatial dimensions; {rule}")))
            }
        }
    }
}

#[chain]
impl Tensor {
    /// Resizes the one to three spatial dimensions of `[batch, channels, ..]`, which holds floats or bytes.
    pub fn interpolate(&self, options: InterpolateOptions) -> Result<Tensor> {
        const NAME: &str = "interpolate";
        if !(3..=5).contains(&self.dim()) {
            let rule = "it takes [batch, channels, ..] with 1 to 3 spatial dimensions";
            return Err(Error::shape(NAME, format!("the input is {}; {rule}", self.shape())));
        }
        if self.dtype() == DType::U8 {
            return named(NAME, || {
                self.to(DType::F32).interpolate(options).round().clamp(0, 255).to(DType::U8)
            });
        }
        let dims = self.dim() - 2;
        let inputs = self.as_images(NAME, dims)?.shape()[2..].to_vec();
        let sizes = options.sizes(NAME, &inputs)?;
        let Some(curve) = options.curve(NAME, dims)? else {
            return self.adaptive_avg_pool(
                NAME,
                dims,
                &sizes.iter().map(|size| size.0).collect::<Vec<_>>().into(),
            );
        };
        let filter = |(input, (output, scale))| {
            // PyTorch's plain linear modes copy a dimension that keeps its size, whatever the factor.
            let scale =
                if input == output && curve == (Curve::Linear { antialias: false }) { 1.0 } else { scale };
            Filter::Interpolate { input, output, scale, align_corners: options.align_corners, curve }
        };
        self.resample(NAME, inputs.into_iter().zip(sizes).map(filter))
    }

    /// Applies one filter to each spatial dimension of `[batch, channels, ..]`.
    pub(super) fn resample(
        &self,
        name: &'static str,
        filters: impl Iterator<Item = Filter>,
    ) -> Result<Tensor> {
        let mut passes: Vec<(usize, Filter)> = (2..).zip(filters).collect();
        let sizes = passes.iter().map(|(_, filter)| filter.sizes()[1]);
        Layout::check(name, &self.shape()[..2].iter().copied().chain(sizes).collect())?;
        // The last dimension is the slowest to filter, so it comes where the tensor is smallest.
        passes.sort_by_key(|&(axis, filter)| match filter.sizes() {
            [input, output] if output > input => (1, -(axis as isize)),
            _ => (0, axis as isize),
        });
        let is_half = matches!(self.dtype(), DType::F16 | DType::BF16);
        let mut result = if is_half { self.cast(name, DType::F32)? } else { self.clone() };
        for (axis, filter) in passes {
            result = dispatch(
                name,
                Op::Resample { axis, filter: Box::new(filter), transposed: false },
                &[&result],
            )?;
        }
        result.into_dtype(name, self.dtype())
    }
}
