//! Tensors made of patterns: identities, evenly spaced points, grids and one-hot rows.

use std::borrow::Borrow;

use foldspar_core::{Layout, formula};
use foldspar_macros::chain;

use super::{TensorOptions, Typing, named};
use crate::defaults::default_float;
use crate::{DType, Error, Result, Shape, Tensor};

#[chain]
impl Tensor {
    /// The f32 identity matrix of `size` rows.
    pub fn eye(size: usize) -> Result<Tensor> {
        Tensor::eye_with([size, size], DType::F32)
    }

    /// A matrix with ones on its main diagonal, of the given type or device.
    pub fn eye_with(shape: [usize; 2], options: impl Into<TensorOptions>) -> Result<Tensor> {
        let options: TensorOptions = options.into();
        named("eye", || {
            Layout::check("eye", &shape.into())?;
            let mut flat = Tensor::zeros_with([shape[0] * shape[1]], options)?;
            let step = shape[1] + 1;
            flat.index_put_(super::Stepped(..shape[0].min(shape[1]) * step, step as isize), 1)?;
            flat.reshape(shape)
        })
    }

    /// `steps` evenly spaced f32 numbers from `start` to `end`, both included.
    pub fn linspace(start: f64, end: f64, steps: usize) -> Result<Tensor> {
        Tensor::linspace_with(start, end, steps, DType::F32)
    }

    /// [`Tensor::linspace`] with the given type or device.
    pub fn linspace_with(
        start: f64,
        end: f64,
        steps: usize,
        options: impl Into<TensorOptions>,
    ) -> Result<Tensor> {
        let options = options.into().or_dtype(default_float());
        let [start, end] = ends([start, end], &options);
        let last = steps.saturating_sub(1).max(1) as f64;
        // Each half is measured from its own end, so that both ends are exact.
        let program = formula!(|at, start, end, last, step| {
            (at + at).lt(last).select(start + step * at, end - step * (last - at))
        });
        named("linspace", || {
            let operands: [&dyn crate::Operand; 4] = [&start, &end, &last, &((end - start) / last)];
            let points = Tensor::arange_with(0, steps, 1, DType::F64)?.map(
                "linspace",
                Typing::Same,
                program,
                &operands,
            )?;
            points.to(options)
        })
    }

    /// `base` to the powers that [`Tensor::linspace`] gives.
    pub fn logspace(start: f64, end: f64, steps: usize, base: f64) -> Result<Tensor> {
        Tensor::logspace_with(start, end, steps, base, DType::F32)
    }

    /// [`Tensor::logspace`] with the given type or device.
    pub fn logspace_with(
        start: f64,
        end: f64,
        steps: usize,
        base: f64,
        options: impl Into<TensorOptions>,
    ) -> Result<Tensor> {
        named("logspace", || {
            let options = options.into().or_dtype(default_float());
            let [start, end] = ends([start, end], &options);
            let exponents = Tensor::linspace_with(start, end, steps, DType::F64)?;
            Tensor::full_with([], base, DType::F64)?.pow(exponents)?.to(options)
        })
    }

    /// For each of these class numbers, a new last dimension of i64 that is 1 there and 0 elsewhere.
    pub fn one_hot(&self, classes: usize) -> Result<Tensor> {
        named("one_hot", || {
            let index = self.as_index("one_hot")?.unsqueeze(-1)?;
            let mut rows = Tensor::zeros_with(index.shape().with(self.dim(), classes), &index)?;
            rows.scatter_(-1, &index, 1).map(|()| rows)
        })
    }

    /// Views that spread each of `vectors` along its own dimension of one grid, as with `indexing="ij"`.
    pub fn meshgrid<T: Borrow<Tensor>>(vectors: &[T]) -> Result<Vec<Tensor>> {
        let vectors = vectors.iter().map(Borrow::borrow);
        if let Some(other) = vectors.clone().find(|vector| vector.dim() > 1) {
            return Err(Error::shape("meshgrid", format!("got {}; it takes vectors", other.shape())));
        }
        let grid: Shape = vectors.clone().map(Tensor::numel).collect();
        Layout::check("meshgrid", &grid)?;
        let ones: Shape = grid.iter().map(|_| 1).collect();
        vectors
            .enumerate()
            .map(|(axis, vector)| vector.reshape(ones.with(axis, grid[axis]))?.expand(&grid))
            .collect()
    }
}

/// PyTorch spaces integers between whole ends.
fn ends(ends: [f64; 2], options: &TensorOptions) -> [f64; 2] {
    if options.dtype.is_some_and(DType::is_integer) { ends.map(f64::trunc) } else { ends }
}
