//! Reductions that are made of sums: moments, norms, counts and tests.

use foldspar_core::op::{Program, Reduction};
use foldspar_core::{Axes, Kind, formula};
use foldspar_macros::chain;

use super::{Typing, labelled, named};
use crate::defaults::default_float;
use crate::{DType, Dims, Error, Result, Tensor};

options! {
    /// For [`Tensor::var_with`] and its relatives.
    pub struct VarOptions {
        /// What is taken from the number of elements before dividing by it: 1 for a sample, 0 for a population.
        correction: f64 = 1.0,
        /// Whether the reduced dimensions stay, with size 1.
        keepdim: bool = false,
    }
}

#[chain]
impl Tensor {
    /// The sample variance of all elements.
    pub fn var(&self) -> Result<Tensor> {
        self.var_with([], VarOptions::new())
    }

    /// The sample variance along `dims`.
    pub fn var_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        named("var_dim", || self.var_with(dims, VarOptions::new().keepdim(keepdim)))
    }

    /// The variance along `dims`, or of all elements if there are none.
    pub fn var_with(&self, dims: impl Dims, options: VarOptions) -> Result<Tensor> {
        labelled("var", || Ok(self.var_mean_with(dims, options)?.0))
    }

    /// The sample variance and the mean of all elements.
    pub fn var_mean(&self) -> Result<(Tensor, Tensor)> {
        self.var_mean_with([], VarOptions::new())
    }

    /// The sample variance and the mean along `dims`.
    pub fn var_mean_dim(&self, dims: impl Dims, keepdim: bool) -> Result<(Tensor, Tensor)> {
        named("var_mean_dim", || self.var_mean_with(dims, VarOptions::new().keepdim(keepdim)))
    }

    /// The variance and the mean along `dims`, or of all elements if there are none.
    pub fn var_mean_with(&self, dims: impl Dims, options: VarOptions) -> Result<(Tensor, Tensor)> {
        self.moments("var_mean", dims.dims(), options, formula!(|sum, count| sum / count))
    }

    /// The sample standard deviation of all elements.
    pub fn std(&self) -> Result<Tensor> {
        self.std_with([], VarOptions::new())
    }

    /// The sample standard deviation along `dims`.
    pub fn std_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        named("std_dim", || self.std_with(dims, VarOptions::new().keepdim(keepdim)))
    }

    /// The standard deviation along `dims`, or of all elements if there are none.
    pub fn std_with(&self, dims: impl Dims, options: VarOptions) -> Result<Tensor> {
        labelled("std", || Ok(self.std_mean_with(dims, options)?.0))
    }

    /// The sample standard deviation and the mean of all elements.
    pub fn std_mean(&self) -> Result<(Tensor, Tensor)> {
        self.std_mean_with([], VarOptions::new())
    }

    /// The sample standard deviation and the mean along `dims`.
    pub fn std_mean_dim(&self, dims: impl Dims, keepdim: bool) -> Result<(Tensor, Tensor)> {
        named("std_mean_dim", || self.std_mean_with(dims, VarOptions::new().keepdim(keepdim)))
    }

    /// The standard deviation and the mean along `dims`, or of all elements if there are none.
    pub fn std_mean_with(&self, dims: impl Dims, options: VarOptions) -> Result<(Tensor, Tensor)> {
        let root = formula!(|sum, count| (sum / count).eq(0.0).select(0.0, (sum / count).sqrt()));
        self.moments("std_mean", dims.dims(), options, root)
    }

    /// The Euclidean norm of all elements.
    pub fn norm(&self) -> Result<Tensor> {
        named("norm", || self.norm_dim(2.0, [], false))
    }

    /// The vector `p`-norm along `dims`, as `torch.linalg.vector_norm`. `p` may be 0, negative or infinite.
    pub fn norm_dim(&self, p: f64, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        const NAME: &str = "norm_dim";
        let axes = self.axes_or_all(NAME, dims.dims())?;
        let wide = Typing::Exactly(self.accumulator(NAME)?.to_real());
        let x = if self.is_complex() { self.abs()? } else { self.clone() };
        let total =
            |reduction, program| x.map(NAME, wide, program, &[&p])?.reduce_axes(NAME, reduction, axes, None);
        // The selects give zeros a gradient of 0, where a power has none.
        let root =
            formula!(|sum, inverse| sum.eq(0.0).select(sum.constant(0.0).pow(inverse), sum.pow(inverse)));
        let norm = match p {
            0.0 => total(Reduction::Sum, formula!(|x, _| x.ne(0.0))),
            1.0 => total(Reduction::Sum, formula!(|x, _| x.abs())),
            f64::INFINITY => total(Reduction::Max, formula!(|x, _| x.abs())),
            f64::NEG_INFINITY => total(Reduction::Min, formula!(|x, _| x.abs())),
            2.0 => total(Reduction::Sum, formula!(|x, _| x * x))?.map(NAME, wide, root, &[&0.5]),
            _ => {
                let power = formula!(|x, p| x.eq(0.0).select(x.constant(0.0).pow(p), x.abs().pow(p)));
                total(Reduction::Sum, power)?.map(NAME, wide, root, &[&p.recip()])
            }
        };
        norm?.into_dtype(NAME, self.dtype().to_real())?.dropping(NAME, axes, keepdim)
    }

    /// The `p`-norm of `self - other`.
    pub fn dist(&self, other: &Tensor, p: f64) -> Result<Tensor> {
        named("dist", || self.sub(other)?.norm_dim(p, [], false))
    }

    /// This tensor, with each slice along `dim` scaled down to a `p`-norm of at most `max_norm`.
    pub fn renorm(&self, p: f64, dim: isize, max_norm: f64) -> Result<Tensor> {
        if !(p > 0.0 && max_norm >= 0.0) || self.dim() < 2 {
            let rule = "it needs two dimensions or more, a positive p and a max_norm that is not negative";
            let shape = self.shape();
            return Err(Error::value(
                "renorm",
                format!("got {shape}, p {p} and max_norm {max_norm}; {rule}"),
            ));
        }
        let axis = self.shape().axis("renorm", dim)? as isize;
        let others: Vec<isize> = (0..self.dim() as isize).filter(|&other| other != axis).collect();
        named("renorm", || {
            let scale = formula!(|norm, max| norm.gt(max).select(max / (norm + 1e-7), 1.0));
            self.mul(self.norm_dim(p, others, true)?.map("renorm", Typing::Same, scale, &[&max_norm]))
        })
    }

    /// `log(sum(exp(self)))` along `dims`, without overflow.
    pub fn logsumexp(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        const NAME: &str = "logsumexp";
        let axes = self.axes_or_all(NAME, dims.dims())?;
        let dtype = if Kind::of(self.dtype()) < Kind::Float { default_float() } else { self.dtype() };
        let wide = Typing::Exactly(dtype.promote(DType::F32));
        let shift = if self.numel() == 0 {
            Tensor::zeros_with([], self)?
        } else {
            let largest = self.detach().real()?.reduce_axes(NAME, Reduction::Max, axes, None)?;
            largest.map(NAME, wide, formula!(|x| (x * 0.0).eq(0.0).select(x, 0.0)), &[])?
        };
        let terms = self.map(NAME, wide, formula!(|x, shift| (x - shift).exp()), &[&shift])?;
        let sum = terms.reduce_axes(NAME, Reduction::Sum, axes, None)?;
        let log = sum.map(NAME, wide, formula!(|sum, shift| sum.log() + shift), &[&shift])?;
        log.into_dtype(NAME, dtype)?.dropping(NAME, axes, keepdim)
    }

    /// The sum of all elements, with NaN counted as 0.
    pub fn nansum(&self) -> Result<Tensor> {
        named("nansum", || self.nansum_dim([], false))
    }

    /// [`Tensor::nansum`] along `dims`.
    pub fn nansum_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        let numbers = self.map("nansum_dim", Typing::Same, formula!(|x| x.is_nan().select(0.0, x)), &[])?;
        numbers.reduce("nansum_dim", Reduction::Sum, dims.dims(), keepdim)
    }

    /// The mean of the elements that are not NaN.
    pub fn nanmean(&self) -> Result<Tensor> {
        named("nanmean", || self.nanmean_dim([], false))
    }

    /// [`Tensor::nanmean`] along `dims`.
    pub fn nanmean_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        named("nanmean_dim", || {
            let (dims, wide) = (dims.dims(), self.to(self.accumulator("nanmean_dim")?)?);
            wide.nansum_dim(dims, keepdim)?.div(self.eq(self)?.sum_dim(dims, keepdim))?.to(self.dtype())
        })
    }

    /// The number of elements that are not zero.
    pub fn count_nonzero(&self) -> Result<Tensor> {
        named("count_nonzero", || self.count_nonzero_dim([], false))
    }

    /// The number of elements along `dims` that are not zero.
    pub fn count_nonzero_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        named("count_nonzero_dim", || self.to(DType::Bool)?.sum_dim(dims, keepdim))
    }

    /// Whether any element is not zero. As in PyTorch, u8 gives u8 and every other type bool.
    pub fn any(&self) -> Result<Tensor> {
        self.test("any", Reduction::Sum, &[], false)
    }

    /// [`Tensor::any`] along `dims`.
    pub fn any_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        self.test("any_dim", Reduction::Sum, dims.dims(), keepdim)
    }

    /// Whether no element is zero. As in PyTorch, u8 gives u8 and every other type bool.
    pub fn all(&self) -> Result<Tensor> {
        self.test("all", Reduction::Prod, &[], false)
    }

    /// [`Tensor::all`] along `dims`.
    pub fn all_dim(&self, dims: impl Dims, keepdim: bool) -> Result<Tensor> {
        self.test("all_dim", Reduction::Prod, dims.dims(), keepdim)
    }

    /// Among truth values, a sum is "or" and a product is "and".
    fn test(
        &self,
        name: &'static str,
        reduction: Reduction,
        dims: &[isize],
        keepdim: bool,
    ) -> Result<Tensor> {
        let axes = self.axes_or_all(name, dims)?;
        let truth = self.detach().reduce_axes(name, reduction, axes, Some(DType::Bool))?;
        let dtype = if self.dtype() == DType::U8 { DType::U8 } else { DType::Bool };
        truth.into_dtype(name, dtype)?.dropping(name, axes, keepdim)
    }

    /// The mean, after what `finish` makes of the sum of squared deviations and the corrected count.
    fn moments(
        &self,
        name: &'static str,
        dims: &[isize],
        options: VarOptions,
        finish: &'static Program,
    ) -> Result<(Tensor, Tensor)> {
        let (axes, wide) = (self.axes_or_all(name, dims)?, self.accumulator(name)?);
        let mean = self.reduce_axes(name, Reduction::Mean, axes, Some(wide))?;
        let square = match self.is_complex() {
            true => formula!(|x, mean| (x - mean) * (x - mean).conj()),
            false => formula!(|x, mean| (x - mean) * (x - mean)),
        };
        let squares = self.map(name, Typing::Exactly(wide), square, &[&mean])?;
        let sum = squares.reduce_axes(name, Reduction::Sum, axes, None)?.real()?;
        let count = (self.count_along(axes) as f64 - options.correction).max(0.0);
        let shaped = |x: Tensor, dtype| x.into_dtype(name, dtype)?.dropping(name, axes, options.keepdim);
        let spread = sum.map(name, Typing::Same, finish, &[&count])?;
        Ok((shaped(spread, self.dtype().to_real())?, shaped(mean, self.dtype())?))
    }

    fn count_along(&self, axes: Axes) -> usize {
        axes.iter().map(|axis| self.shape()[axis]).product()
    }

    /// The type in which this float or complex tensor is summed.
    pub(crate) fn accumulator(&self, name: &str) -> Result<DType> {
        if !self.is_complex() {
            self.as_float(name)?;
        }
        Ok(self.dtype().promote(DType::F32))
    }
}
