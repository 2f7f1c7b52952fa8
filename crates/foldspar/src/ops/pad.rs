//! Borders around a tensor.

use foldspar_core::Layout;
use foldspar_core::op::{Op, Span};
use foldspar_macros::chain;

use super::named;
use crate::dispatch::dispatch;
use crate::tensor::size_list;
use crate::{Error, Result, Scalar, Sizes, Tensor};

/// What [`Tensor::pad_with`] fills a border with. The examples pad `a b c` by two on each side.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum PadMode {
    /// One number: `x x a b c x x`.
    Constant(Scalar),
    /// The mirror image, without the edge: `c b a b c b a`.
    Reflect,
    /// The edge: `a a a b c c c`.
    Replicate,
    /// The other end: `b c a b c a b`.
    Circular,
}

#[chain]
impl Tensor {
    /// This tensor with a border of zeros. `pads` holds pairs of widths, before and after, for the last dimension
    /// first. A negative width cuts.
    pub fn pad(&self, pads: impl Sizes) -> Result<Tensor> {
        self.pad_with(pads, PadMode::Constant(Scalar::Int(0)))
    }

    /// [`Tensor::pad`] with another filling. Every mode can pad any number of dimensions.
    pub fn pad_with(&self, pads: impl Sizes, mode: PadMode) -> Result<Tensor> {
        let (pads, mut shape) = (size_list(pads), self.shape().clone());
        let misfit = |rule| Error::shape("pad", format!("cannot pad {} by {pads:?}; {rule}", self.shape()));
        let (pairs, []) = pads.as_chunks::<2>() else { return Err(misfit("the widths must come in pairs")) };
        if pairs.len() > self.dim() {
            return Err(misfit("each pair of widths needs a dimension"));
        }
        for (size, &[before, after]) in shape.dims_mut().iter_mut().rev().zip(pairs) {
            let kept = (*size as isize).saturating_add(before.min(0)).saturating_add(after.min(0));
            let widest = before.max(after);
            match mode {
                _ if kept < 0 => return Err(misfit("a dimension cannot lose more than its size")),
                PadMode::Reflect if widest > 0 && widest >= *size as isize => {
                    return Err(misfit("a reflection must be narrower than its dimension"));
                }
                PadMode::Replicate if widest > 0 && *size == 0 => {
                    return Err(misfit("there is no edge to repeat"));
                }
                PadMode::Circular if widest > kept => return Err(misfit("it can wrap around once at most")),
                _ => *size = kept.saturating_add(before.max(0)).saturating_add(after.max(0)) as usize,
            }
        }
        Layout::check("pad", &shape)?;
        let mut borders = (0..self.dim()).rev().zip(pairs.iter().copied());
        named("pad", || {
            let PadMode::Constant(value) = mode else {
                return borders
                    .try_fold(self.clone(), |x, (axis, widths)| x.bordered(axis, widths, mode))?
                    .unaliased();
            };
            let (mut kept, mut spans) = (self.clone(), vec![Span::WHOLE; self.dim()]);
            for (axis, widths) in borders {
                kept = kept.cropped(axis, widths)?;
                spans[axis].start = widths[0].max(0) as usize;
            }
            let base = Tensor::full_with([], value, self)?.expand(&shape)?;
            dispatch("pad", Op::Place { spans: spans.into(), add: false }, &[&base, &kept])
        })
    }

    /// Without what the negative ones among `widths` cut.
    fn cropped(&self, axis: usize, widths: [isize; 2]) -> Result<Tensor> {
        let [before, after] = widths.map(|width| width.min(0).unsigned_abs());
        self.sliced("pad", axis, Span { start: before, step: 1 }, self.shape()[axis] - before - after)
    }

    /// With a border along `axis` that is made of this tensor's own elements.
    fn bordered(&self, axis: usize, widths: [isize; 2], mode: PadMode) -> Result<Tensor> {
        let middle = self.cropped(axis, widths)?;
        let (size, kept) = (self.shape()[axis], middle.shape()[axis]);
        let border = |is_after: bool| {
            let width = widths[usize::from(is_after)] as usize;
            match (mode, is_after) {
                (PadMode::Reflect, false) => self.sliced("pad", axis, Span { start: width, step: -1 }, width),
                (PadMode::Reflect, true) => {
                    self.sliced("pad", axis, Span { start: size - 2, step: -1 }, width)
                }
                (PadMode::Circular, false) => middle.narrow(axis as isize, (kept - width) as isize, width),
                (PadMode::Circular, true) => middle.narrow(axis as isize, 0, width),
                _ => self
                    .narrow(axis as isize, -isize::from(is_after), 1)?
                    .expand(self.shape().with(axis, width)),
            }
        };
        let [before, after] = [0, 1].map(|side| (widths[side] > 0).then(|| border(side == 1)));
        let parts: Vec<Tensor> =
            before.into_iter().chain([Ok(middle.clone())]).chain(after).collect::<Result<_>>()?;
        Tensor::join(&parts, axis)
    }
}
