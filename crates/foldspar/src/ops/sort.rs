//! Sorting, and the statistics of order. Sorts are stable, and NaN is the largest number.

use foldspar_core::Axes;
use foldspar_core::op::Op;
use foldspar_macros::chain;

use super::named;
use crate::{DType, Error, Operand, Result, Tensor};

/// The value that a quantile takes between two elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuantileMethod {
    /// In proportion to its distances from them.
    Linear,
    /// The lower one.
    Lower,
    /// The higher one.
    Higher,
    /// The nearer one.
    Nearest,
    /// Their mean.
    Midpoint,
}

options! {
    /// For [`Tensor::quantile_with`].
    pub struct QuantileOptions {
        /// The dimension to reduce; by default all.
        dim: Option<isize> = None,
        /// Whether the reduced dimensions stay, with size 1.
        keepdim: bool = false,
        /// What to take between two elements.
        interpolation: QuantileMethod = QuantileMethod::Linear,
        /// Leaves NaN out, as `nanquantile` in PyTorch. Otherwise one NaN makes the result NaN.
        ignore_nan: bool = false,
    }
}

#[chain]
impl Tensor {
    /// The values in order along `dim`, and the positions that they came from.
    pub fn sort(&self, dim: isize, descending: bool) -> Result<(Tensor, Tensor)> {
        self.ranked("sort", dim, descending, None)
    }

    /// The positions that [`Tensor::sort`] gives.
    pub fn argsort(&self, dim: isize, descending: bool) -> Result<Tensor> {
        Ok(self.detach().ranked("argsort", dim, descending, None)?.1)
    }

    /// The `k` largest or smallest values along `dim`, best first, and their positions.
    pub fn topk(&self, k: usize, dim: isize, largest: bool) -> Result<(Tensor, Tensor)> {
        self.ranked("topk", dim, largest, Some(k))
    }

    /// The `k`th smallest values along `dim`, counted from 1, and their positions.
    pub fn kthvalue(&self, k: usize, dim: isize, keepdim: bool) -> Result<(Tensor, Tensor)> {
        if k == 0 {
            return Err(Error::value("kthvalue", "k is 0; the smallest value is number 1"));
        }
        self.pick("kthvalue", dim, keepdim, Some(k), |sorted| sorted.narrow(dim, 0, 1)?.positions_like(k - 1))
    }

    /// The middle element, or the lower of the two. It is NaN if any is. Ties share the gradient.
    pub fn median(&self) -> Result<Tensor> {
        self.middle_of_all("median", false)
    }

    /// [`Tensor::median`] of the elements that are not NaN.
    pub fn nanmedian(&self) -> Result<Tensor> {
        self.middle_of_all("nanmedian", true)
    }

    /// The medians along `dim`, and their positions.
    pub fn median_dim(&self, dim: isize, keepdim: bool) -> Result<(Tensor, Tensor)> {
        self.middle("median_dim", false, dim, keepdim)
    }

    /// [`Tensor::median_dim`] of the elements that are not NaN.
    pub fn nanmedian_dim(&self, dim: isize, keepdim: bool) -> Result<(Tensor, Tensor)> {
        self.middle("nanmedian_dim", true, dim, keepdim)
    }

    /// The smallest of the most frequent values along `dim`, and its last position.
    pub fn mode(&self, dim: isize, keepdim: bool) -> Result<(Tensor, Tensor)> {
        self.pick("mode", dim, keepdim, None, |sorted| {
            let (lines, size) = (sorted.transpose(dim, -1)?, sorted.size(dim)?);
            let steps = Tensor::arange_with(0, size, 1, self.device())?;
            let starts = lines.ne(lines.roll(1, -1))?.where_cond(&steps, 0)?.cummax(-1)?.0;
            steps.sub(starts)?.argmax_dim(-1, true)?.transpose(dim, -1)
        })
    }

    /// The quantile `q` of all elements. If `q` is a vector, so is the result.
    pub fn quantile(&self, q: impl Operand) -> Result<Tensor> {
        self.quantile_with(q, QuantileOptions::new())
    }

    /// [`Tensor::quantile`] with options. If `q` is a vector, it becomes the first dimension.
    pub fn quantile_with(&self, q: impl Operand, options: QuantileOptions) -> Result<Tensor> {
        const NAME: &str = "quantile";
        let wide = self.as_float(NAME)?.cast(NAME, self.accumulator(NAME)?)?;
        let q = wide.source(NAME, &q)?.into_dtype(NAME, wide.dtype())?;
        if self.numel() == 0 || q.dim() > 1 || !q.ge(0)?.logical_and(q.le(1))?.all()?.item::<bool>()? {
            let rule = "it needs an element, and a number or a vector from 0 to 1";
            return Err(Error::value(NAME, format!("got {} and a q of {}; {rule}", self.shape(), q.shape())));
        }
        let axes = self.axes_or_all(NAME, options.dim.as_slice())?;
        let kept =
            |axis| if axes.contains(axis) { options.keepdim.then_some(1) } else { Some(self.shape()[axis]) };
        let shape: Vec<usize> = q.shape().iter().copied().chain((0..self.dim()).filter_map(kept)).collect();
        named(NAME, || {
            let lines = options
                .dim
                .map_or_else(|| wide.flatten(0, -1), |dim| wide.at_least_1d()?.movedim(dim, -1))?;
            quantiles(&lines.sort(-1, false)?.0, &q, &options)?
                .movedim(-1, 0)?
                .reshape(shape)?
                .to(self.dtype())
        })
    }

    fn ranked(
        &self,
        name: &'static str,
        dim: isize,
        descending: bool,
        count: Option<usize>,
    ) -> Result<(Tensor, Tensor)> {
        let size = |axis: usize| self.shape().get(axis).copied().unwrap_or(1);
        self.along(name, dim, |axis| Op::Sort { axis, descending, count: count.unwrap_or(size(axis)) })
    }

    /// The element of each line at the rank that `choose` finds among its `count` smallest, and its position.
    fn pick(
        &self,
        name: &'static str,
        dim: isize,
        keepdim: bool,
        count: Option<usize>,
        choose: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        let (axis, lines) = (self.shape().axis(name, dim)?, self.at_least_1d()?);
        if lines.shape()[axis] == 0 {
            let shape = self.shape();
            return Err(Error::shape(
                name,
                format!("dimension {axis} of {shape} is empty; it needs an element"),
            ));
        }
        named(name, || {
            let (sorted, order) = lines.detach().ranked(name, dim, false, count)?;
            let positions = order.gather(dim, &choose(&sorted)?)?;
            let shaped = |x: Tensor| x.dropping(name, Axes::NONE.with(axis), keepdim && self.dim() > 0);
            Ok((shaped(lines.gather(dim, &positions)?)?, shaped(positions)?))
        })
    }

    fn positions_like(&self, position: usize) -> Result<Tensor> {
        Tensor::full_with(self.shape(), position, (DType::I64, self.device()))
    }

    fn middle(
        &self,
        name: &'static str,
        ignore_nan: bool,
        dim: isize,
        keepdim: bool,
    ) -> Result<(Tensor, Tensor)> {
        self.pick(name, dim, keepdim, None, |sorted| {
            let numbers = sorted.eq(sorted)?.sum_dim(dim, true)?;
            let middle = numbers.sub(1)?.trunc_divide(2)?;
            // The first NaN comes just after the numbers.
            if ignore_nan { Ok(middle) } else { numbers.eq(sorted.size(dim)?)?.where_cond(middle, numbers) }
        })
    }

    fn middle_of_all(&self, name: &'static str, ignore_nan: bool) -> Result<Tensor> {
        named(name, || {
            if self.numel() == 0 && self.is_floating_point() {
                return self.mean();
            }
            let middle = self.flatten(0, -1)?.middle(name, ignore_nan, 0, false)?.0;
            if !middle.requires_grad() {
                return Ok(middle);
            }
            let ties = self.eq(&middle)?.logical_or(self.isnan()?.logical_and(middle.isnan()))?;
            self.masked_select(&ties)?.max()
        })
    }
}

/// The quantiles `q` of each of the `sorted` lines, along the last dimension.
fn quantiles(sorted: &Tensor, q: &Tensor, options: &QuantileOptions) -> Result<Tensor> {
    let (size, numbers) = (sorted.size(-1)?, sorted.eq(sorted)?.sum_dim(-1, true)?);
    let last = numbers.sub(1)?.clamp_min(0)?;
    let ranks = last.mul(q)?;
    let ranks = if options.ignore_nan { ranks } else { ranks.masked_fill(&numbers.lt(size)?, size - 1)? };
    // A long line's last rank may round up in f32.
    let at = |ranks: Result<Tensor>| sorted.gather(-1, &ranks?.to(DType::I64)?.clamp_max(size - 1)?);
    match options.interpolation {
        QuantileMethod::Linear => at(ranks.floor())?.lerp(at(ranks.ceil()), ranks.frac()),
        QuantileMethod::Midpoint => at(ranks.floor())?.lerp(at(ranks.ceil()), 0.5),
        QuantileMethod::Lower => at(ranks.floor()),
        QuantileMethod::Higher => at(ranks.ceil()),
        QuantileMethod::Nearest => at(ranks.round()),
    }
}
