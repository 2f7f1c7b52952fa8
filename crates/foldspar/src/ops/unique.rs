//! Distinct values, and counts of values. The size of a result depends on the values.

use foldspar_macros::chain;

use super::named;
use crate::{DType, Error, Result, Tensor};

options! {
    /// For [`Tensor::unique_with`].
    pub struct UniqueOptions {
        /// Compares whole slices along this dimension, and not elements.
        dim: Option<isize> = None,
        /// Merges equal neighbours only, and keeps their order.
        consecutive: bool = false,
    }
}

/// The result of [`Tensor::unique_with`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unique {
    /// The distinct elements or slices.
    pub values: Tensor,
    /// For each element or slice of the input, its position in `values`.
    pub inverse: Tensor,
    /// How often each of `values` occurs.
    pub counts: Tensor,
}

#[chain]
impl Tensor {
    /// The distinct elements, in rising order. Each NaN is distinct.
    pub fn unique(&self) -> Result<Tensor> {
        named("unique", || self.flatten(0, -1)?.sort(0, false)?.0.unique_consecutive())
    }

    /// The first element of each run of equal ones, in row-major order.
    pub fn unique_consecutive(&self) -> Result<Tensor> {
        named("unique_consecutive", || {
            let flat = self.flatten(0, -1)?;
            flat.masked_select(&starts_of_runs(&flat.unsqueeze(1)?)?)
        })
    }

    /// [`Tensor::unique`] with options, and with positions and counts.
    pub fn unique_with(&self, options: UniqueOptions) -> Result<Unique> {
        named("unique", || {
            let (slices, dim) = match options.dim {
                Some(dim) => (self.clone(), dim),
                None => (self.flatten(0, -1)?, 0),
            };
            let count = slices.size(dim)?;
            let rows = slices.detach().movedim(dim, 0)?.reshape([count, slices.numel() / count.max(1)])?;
            let mut order = Tensor::arange_with(0, count, 1, self.device())?;
            // Stable sorts from the last column to the first put the rows in dictionary order.
            for column in (0..rows.size(1)? as isize).rev().take_while(|_| !options.consecutive) {
                order = order
                    .index_select(0, &rows.select(1, column)?.index_select(0, &order)?.argsort(0, false)?)?;
            }
            let is_start = starts_of_runs(&rows.index_select(0, &order)?)?;
            let inverse = order.index_copy(0, &order, is_start.cumsum(0)?.sub(1))?;
            Ok(Unique {
                values: slices.index_select(dim, &order.masked_select(&is_start)?)?,
                counts: inverse.bincount(None, 0)?,
                inverse: if options.dim.is_some() { inverse } else { inverse.reshape(self.shape())? },
            })
        })
    }

    /// How often each number from 0 up occurs in this integer vector, or the sum of its `weights`. The result has
    /// at least `min_length` elements.
    pub fn bincount(&self, weights: Option<&Tensor>, min_length: usize) -> Result<Tensor> {
        if !self.dtype().is_integer() {
            return Err(Error::dtype("bincount", format!("got {}; it takes an integer type", self.dtype())));
        }
        named("bincount", || {
            let bins = self.detach().to(DType::I64)?;
            let needed = if bins.numel() == 0 { 0 } else { bins.max()?.item::<i64>()?.max(0) as usize + 1 };
            let zeros = |dtype: DType| Tensor::zeros_with([needed.max(min_length)], (dtype, self.device()));
            match weights {
                None => zeros(DType::I64)?.index_add(0, &bins, 1),
                Some(weights) if weights.dtype() == DType::F32 => {
                    zeros(DType::F32)?.index_add(0, &bins, weights)
                }
                Some(weights) => zeros(DType::F64)?.index_add(0, &bins, weights.to(DType::F64)),
            }
        })
    }

    /// The number of elements in each of `bins` equal parts of `min..=max`. If the two are equal, the range is that
    /// of the elements.
    pub fn histc(&self, bins: usize, min: f64, max: f64) -> Result<Tensor> {
        named("histc", || {
            let x = self.as_float("histc")?.detach().to(self.accumulator("histc")?)?;
            let is_open = min == max && x.numel() > 0;
            let (min, max) = if is_open { (x.min()?.item()?, x.max()?.item()?) } else { (min, max) };
            let (min, max) = if min == max { (min - 1.0, max + 1.0) } else { (min, max) };
            if bins == 0 || !(0.0..f64::INFINITY).contains(&(max - min)) {
                let rule = "it needs a bin, and finite bounds in rising order";
                return Err(Error::value("histc", format!("got {bins} bins from {min} to {max}; {rule}")));
            }
            let inside = x.masked_select(&x.ge(min)?.logical_and(x.le(max))?)?;
            let places = inside.sub(min)?.mul(bins)?.div(max - min)?.to(DType::I64)?;
            places.clamp_max(bins - 1)?.bincount(None, bins)?.to(self.dtype())
        })
    }
}

/// Which `rows` of a matrix differ from the one before.
fn starts_of_runs(rows: &Tensor) -> Result<Tensor> {
    let differs = rows.index(1..)?.ne(rows.index(..-1))?.any_dim(1, false)?;
    differs.pad_with([rows.size(0)?.min(1), 0], super::PadMode::Constant(true.into()))
}
