//! Rearrangements: moved dimensions, flips, rolls and repeats.

use foldspar_core::op::Span;
use foldspar_macros::chain;

use super::{labelled, named};
use crate::tensor::{Arg, size_list};
use crate::{DType, Dims, Error, Operand, Result, Scalar, Shape, Sizes, Tensor};

#[chain]
impl Tensor {
    /// A view in which the dimensions `source` are at `destination`. The others keep their order.
    pub fn movedim(&self, source: impl Dims, destination: impl Dims) -> Result<Tensor> {
        const NAME: &str = "movedim";
        let (source, destination, shape) = (source.dims(), destination.dims(), self.shape());
        paired(NAME, source, destination)?;
        let (moved, taken) = (shape.axes(NAME, source)?, shape.axes(NAME, destination)?);
        let mut order: foldspar_core::Dims = (0..self.dim()).filter(|&axis| !moved.contains(axis)).collect();
        for to in taken.iter() {
            let pair = source.iter().zip(destination).find(|(_, dim)| shape.axis(NAME, **dim) == Ok(to));
            order.insert(to, pair.map_or(Ok(0), |(&from, _)| shape.axis(NAME, from))?);
        }
        self.permuted(NAME, order)
    }

    /// Splits `dim` into `sizes`, one of which may be -1 for what is left.
    pub fn unflatten(&self, dim: isize, sizes: impl Sizes) -> Result<Tensor> {
        let (axis, shape) = (self.existing_axis("unflatten", dim)?, self.shape());
        let parts = super::reshape::infer("unflatten", &[shape[axis]].into(), &size_list(sizes))?;
        self.reshaped(
            "unflatten",
            shape[..axis].iter().chain(&*parts).chain(&shape[axis + 1..]).copied().collect(),
        )
    }

    /// A copy with the order along each of `dims` reversed.
    pub fn flip(&self, dims: impl Dims) -> Result<Tensor> {
        let axes = self.shape().axes("flip", dims.dims())?;
        labelled("flip", || axes.iter().try_fold(self.clone(), |x, axis| x.reversed(axis))?.copy())
    }

    /// Turns `times` quarters from the first of `dims` toward the second.
    pub fn rot90(&self, times: isize, dims: [isize; 2]) -> Result<Tensor> {
        let [a, b] = dims;
        self.shape().axes("rot90", &dims)?;
        named("rot90", || match times.rem_euclid(4) {
            0 => self.copy(),
            1 => self.flip(b)?.transpose(a, b),
            2 => self.flip(dims),
            _ => self.flip(a)?.transpose(a, b),
        })
    }

    /// Moves the elements along each of `dims` by its shift, wrapping around. With no `dims`, it rolls the
    /// elements in row-major order.
    pub fn roll(&self, shifts: impl Dims, dims: impl Dims) -> Result<Tensor> {
        let (shifts, dims) = (shifts.dims(), dims.dims());
        if let ([shift], []) = (shifts, dims) {
            return labelled("roll", || self.flatten(0, -1)?.roll(*shift, 0)?.reshape(self.shape()));
        }
        paired("roll", shifts, dims)?;
        labelled("roll", || {
            shifts.iter().zip(dims).try_fold(self.clone(), |x, (&shift, &dim)| {
                let size = x.size(dim)?;
                let wrapped = shift.rem_euclid(size.max(1) as isize) as usize;
                let [front, back] =
                    [x.narrow(dim, 0, size - wrapped)?, x.narrow(dim, -(wrapped as isize), wrapped)?];
                Tensor::join(&[back, front], x.shape().axis("roll", dim)?)
            })
        })
    }

    /// Copies of this tensor side by side: `times` of them along each dimension, which may add leading ones.
    pub fn repeat(&self, times: impl Into<Shape>) -> Result<Tensor> {
        let (times, shape) = (times.into(), self.shape());
        if times.len() < shape.len() {
            let rule = "it needs a count for each dimension, unlike `tile`";
            return Err(Error::shape("repeat", format!("got {times} for {shape}; {rule}")));
        }
        let sizes = std::iter::repeat_n(1, times.len() - shape.len()).chain(shape.iter().copied());
        let pairs = times.iter().copied().zip(sizes);
        let result: Shape = pairs.clone().map(|(times, size)| times.saturating_mul(size)).collect();
        foldspar_core::Layout::check("repeat", &result)?;
        if result.contains(&0) {
            return labelled("repeat", || self.flatten(0, -1)?.narrow(0, 0, 0)?.reshape(result));
        }
        // Without sizes of 1, the rank stays within the limit.
        let split = pairs.flat_map(|(times, size)| [(1, times), (size, size)]).filter(|&(_, to)| to != 1);
        let (from, to): (Vec<usize>, Vec<usize>) = split.unzip();
        labelled("repeat", || self.reshape(from)?.expand(to)?.contiguous()?.unaliased()?.reshape(result))
    }

    /// [`Tensor::repeat`], with a count of 1 for the leading dimensions that `times` leaves out.
    pub fn tile(&self, times: impl Into<Shape>) -> Result<Tensor> {
        let times = times.into();
        let ones = std::iter::repeat_n(1, self.dim().saturating_sub(times.len()));
        named("tile", || self.repeat(ones.chain(times.iter().copied()).collect::<Shape>()))
    }

    /// Each slice along `dim`, repeated as often as `repeats` says: one number for all, or a vector with one each.
    pub fn repeat_interleave(&self, repeats: impl Operand, dim: isize) -> Result<Tensor> {
        const NAME: &str = "repeat_interleave";
        let axis = self.existing_axis(NAME, dim)?;
        let refuse =
            |got: String| Error::value(NAME, format!("got {got} repeats; it takes whole numbers from 0 up"));
        named(NAME, || match repeats.arg()? {
            Arg::Scalar(Scalar::Int(times @ 0..)) => {
                let single = self.unsqueeze(axis as isize + 1)?;
                let repeated = single.expand(single.shape().with(axis + 1, times as usize))?;
                repeated.contiguous()?.flatten(axis as isize, axis as isize + 1)?.unaliased()
            }
            Arg::Scalar(other) => Err(refuse(other.to_string())),
            Arg::Tensor(times) => {
                let times = times.as_index(NAME)?.expand([self.shape()[axis]])?;
                if times.lt(0)?.any()?.item()? {
                    return Err(refuse("negative".into()));
                }
                // In f64, so that a total too large to allocate does not wrap around.
                let total = times.to(DType::F64)?.sum()?.item::<f64>()? as usize;
                let slots = Tensor::arange_with(0, total, 1, times.device())?;
                self.index_select(dim, &times.cumsum(0)?.searchsorted(slots, true)?)
            }
        })
    }

    /// A view with the order along `axis` reversed.
    pub(crate) fn reversed(&self, axis: usize) -> Result<Tensor> {
        let size = self.shape()[axis];
        self.sliced("flip", axis, Span { start: size.saturating_sub(1), step: -1 }, size)
    }
}

fn paired(name: &str, a: &[isize], b: &[isize]) -> Result<()> {
    if a.len() == b.len() {
        return Ok(());
    }
    Err(Error::value(name, format!("got {a:?} and {b:?}; the lists must have one length")))
}
