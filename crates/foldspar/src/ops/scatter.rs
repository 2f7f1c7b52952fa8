//! Writes at positions that a tensor lists. Where a position repeats, the values arrive in order.

use foldspar_core::op::{Combine, Op, Span};
use foldspar_macros::chain;

use super::write::Write;
use super::{TensorIndex, named};
use crate::tensor::Arg;
use crate::{DType, Error, Operand, Result, Scalar, Tensor};

/// How [`Tensor::scatter_reduce`] and [`Tensor::index_reduce`] combine the values that meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ScatterReduce {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// Their mean, rounded down for integers.
    Mean,
    /// The largest.
    Amax,
    /// The smallest.
    Amin,
}

/// Plans a write to a base, given the dimension, the index and the source.
type Plan = fn(&Tensor, &'static str, (isize, &Tensor), &dyn Operand, Combine) -> Result<Write>;

macro_rules! writes {
    ($($(#[$doc:meta])* $name:ident & $in_place:ident = $plan:ident($combine:ident);)*) => {
        #[chain]
        impl Tensor {$(
            $(#[$doc])*
            pub fn $name(&self, dim: isize, index: &Tensor, source: impl Operand) -> Result<Tensor> {
                $plan(self, stringify!($name), (dim, index), &source, Combine::$combine)?.result(self)
            }

            #[doc = concat!("[`Tensor::", stringify!($name), "`] in place.")]
            pub fn $in_place(&mut self, dim: isize, index: &Tensor, source: impl Operand) -> Result<()> {
                $plan(self, stringify!($in_place), (dim, index), &source, Combine::$combine)?.apply_to(self)
            }
        )*}
    };
}

writes! {
    /// The reverse of [`Tensor::gather`]: this tensor, with each element of `source` at the position along `dim`
    /// that `index` has for it. The source may be a number.
    scatter & scatter_ = elements(Replace);
    /// [`Tensor::scatter`] that adds to what is there.
    scatter_add & scatter_add_ = elements(Add);
    /// The reverse of [`Tensor::index_select`]: this tensor, with slice `i` of `source` at `index[i]` along `dim`.
    index_copy & index_copy_ = slices(Replace);
    /// [`Tensor::index_copy`] that adds to what is there.
    index_add & index_add_ = slices(Add);
}

#[chain]
impl Tensor {
    /// [`Tensor::scatter`] that combines the values that meet, with this tensor's own if `include_self` is set.
    pub fn scatter_reduce(
        &self,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        reduce: ScatterReduce,
        include_self: bool,
    ) -> Result<Tensor> {
        self.reduce_into("scatter_reduce", elements, (dim, index), source, reduce, include_self)
    }

    /// [`Tensor::index_copy`] that combines the slices that meet, with this tensor's own if `include_self` is set.
    pub fn index_reduce(
        &self,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        reduce: ScatterReduce,
        include_self: bool,
    ) -> Result<Tensor> {
        self.reduce_into("index_reduce", slices, (dim, index), source, reduce, include_self)
    }

    /// This tensor, with `value` in the slices along `dim` that `index` lists. Negative ones count from the end.
    pub fn index_fill(&self, dim: isize, index: &Tensor, value: impl Operand) -> Result<Tensor> {
        let vector = self.at_least_1d()?;
        let entries = vector.entries_at("index_fill", dim, index.as_index("index_fill")?.into())?;
        if let Arg::Tensor(value) = value.arg()?
            && value.requires_grad()
        {
            // A position that is listed twice must give `value` its gradient once.
            let nowhere = Tensor::zeros_with(self.shape(), (DType::Bool, self.device()));
            return named("index_fill", || self.masked_fill(&nowhere?.index_fill(dim, index, true)?, value));
        }
        vector.put("index_fill", &entries, &value, Combine::Replace)?.reshape(self.shape())
    }

    /// [`Tensor::index_fill`] in place.
    pub fn index_fill_(&mut self, dim: isize, index: &Tensor, value: impl Operand) -> Result<()> {
        const NAME: &str = "index_fill_";
        if self.dim() == 0 || matches!(value.arg()?, Arg::Tensor(value) if value.requires_grad()) {
            return named(NAME, || self.copy_(self.index_fill(dim, index, value)));
        }
        let entries = self.entries_at(NAME, dim, index.as_index(NAME)?.into())?;
        self.putting(NAME, &entries, &value, Combine::Replace, Write::apply_to)
    }

    /// This tensor, with the elements of `source` in row-major order where the bool `mask` is true.
    pub fn masked_scatter(&self, mask: &Tensor, source: &Tensor) -> Result<Tensor> {
        named("masked_scatter", || {
            let shape = self.shape().broadcast("", mask.as_mask("")?.shape())?;
            let (mask, got) = (mask.expand(&shape)?, source.numel());
            // The place in the source of each true element, from 1. A plan finds a short source when it reads there.
            let places = mask.flatten(0, -1)?.cumsum(0)?.reshape(&shape)?.mul(&mask)?;
            if !mask.is_placeholder()
                && let count = mask.sum()?.item::<i64>()? as usize
                && got < count
            {
                return Err(Error::shape(
                    "",
                    format!("the source has {got} elements; the mask needs {count}"),
                ));
            }
            if source.dtype() != self.dtype() {
                let got = format!("got {} and a source of {}", self.dtype(), source.dtype());
                return Err(Error::dtype("", format!("{got}; they need one type")));
            }
            mask.where_cond(source.flatten(0, -1)?.pad([1, 0])?.take(&places), self)?.contiguous()
        })
    }

    /// This tensor, with `source` for what [`Tensor::slice`] gives.
    pub fn slice_scatter(
        &self,
        source: &Tensor,
        dim: isize,
        start: isize,
        end: isize,
        step: isize,
    ) -> Result<Tensor> {
        let slice = TensorIndex::Slice { start: Some(start), end: Some(end), step };
        self.put("slice_scatter", &self.entries_at("slice_scatter", dim, slice)?, source, Combine::Replace)
    }

    /// This tensor, with `source` for what [`Tensor::select`] gives.
    pub fn select_scatter(&self, source: &Tensor, dim: isize, index: isize) -> Result<Tensor> {
        self.put(
            "select_scatter",
            &self.entries_at("select_scatter", dim, index.into())?,
            source,
            Combine::Replace,
        )
    }

    /// This tensor, with `source` for what [`Tensor::diagonal`] gives. The source may be a number.
    pub fn diagonal_scatter(
        &self,
        source: impl Operand,
        offset: isize,
        dim1: isize,
        dim2: isize,
    ) -> Result<Tensor> {
        named("diagonal_scatter", || {
            let steps =
                Tensor::arange_with(0, self.diagonal(offset, dim1, dim2)?.size(-1)?, 1, self.device())?;
            let (rows, cols) = (steps.sub(offset.min(0) as i64)?, steps.add(offset.max(0) as i64)?);
            let matrices = self.movedim([dim1, dim2], [-2, -1])?;
            matrices.index_put((TensorIndex::Ellipsis, rows, cols), source)?.movedim([-2, -1], [dim1, dim2])
        })
    }

    fn reduce_into(
        &self,
        name: &'static str,
        plan: Plan,
        at: (isize, &Tensor),
        source: &Tensor,
        reduce: ScatterReduce,
        include_self: bool,
    ) -> Result<Tensor> {
        let write = |base: &Tensor, source: &dyn Operand, combine| {
            plan(base, name, at, source, combine)?.result(base)
        };
        let [lowest, highest] = limits(self.dtype());
        let (combine, neutral) = match reduce {
            ScatterReduce::Sum | ScatterReduce::Mean => (Combine::Add, 0.into()),
            ScatterReduce::Prod => (Combine::Mul, 1.into()),
            ScatterReduce::Amax => (Combine::Max, lowest),
            ScatterReduce::Amin => (Combine::Min, highest),
        };
        let base = if include_self { self.clone() } else { write(self, &neutral, Combine::Replace)? };
        let total = write(&base, source, combine)?;
        if reduce != ScatterReduce::Mean {
            return Ok(total);
        }
        named(name, || {
            let own =
                Tensor::full_with([], include_self, (DType::I64, self.device()))?.expand(self.shape())?;
            let count = write(&own, &1, Combine::Add)?.clamp_min(1)?;
            if self.dtype().is_integer() { total.floor_divide(count) } else { total.div(count) }?
                .to(self.dtype())
        })
    }
}

/// The lowest and the highest value of `dtype`.
pub(super) fn limits(dtype: DType) -> [Scalar; 2] {
    let unused = 64 - 8 * dtype.element_size().min(8);
    match dtype {
        DType::Bool | DType::U8 => [0.into(), u8::MAX.into()],
        _ if dtype.is_integer() => [i64::MIN, i64::MAX].map(|limit| (limit >> unused).into()),
        _ => [f64::NEG_INFINITY.into(), f64::INFINITY.into()],
    }
}

fn elements(
    base: &Tensor,
    name: &'static str,
    (dim, index): (isize, &Tensor),
    source: &dyn Operand,
    combine: Combine,
) -> Result<Write> {
    let (axis, whole) = (base.shape().axis(name, dim)?, base.at_least_1d()?);
    let index = index.as_index(name)?.at_least_1d()?;
    let source = match base.source(name, source)? {
        number if number.dim() == 0 => number.expand(index.shape())?,
        source => source.corner(name, index.shape(), None)?,
    };
    let corner = whole.corner(name, index.shape(), Some(axis))?;
    let write = Write::new(name, corner.shape(), Op::Scatter { axis, combine }, [index, source]);
    if corner.shape() == whole.shape() {
        return Ok(write);
    }
    let place = Op::Place { spans: vec![Span::WHOLE; whole.dim()].into(), add: false };
    Ok(Write::new(name, whole.shape(), place, [write.result(&corner)?]))
}

fn slices(
    base: &Tensor,
    name: &'static str,
    (dim, index): (isize, &Tensor),
    source: &dyn Operand,
    combine: Combine,
) -> Result<Write> {
    let (axis, whole) = (base.shape().axis(name, dim)?, base.at_least_1d()?);
    let index = index.as_index(name)?.at_least_1d()?;
    let source = match base.source(name, source)? {
        number if number.dim() == 0 => {
            named(name, || number.expand(whole.shape().with(axis, index.numel())))?
        }
        source => source,
    };
    Ok(Write::new(name, whole.shape(), Op::IndexUpdate { axis, combine }, [index, source]))
}
