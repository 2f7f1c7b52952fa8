//! An index, resolved against a shape: a window of the tensor, and lists of positions within that.

use foldspar_core::op::Span;
use foldspar_core::{Dims, formula};

use super::TensorIndex;
use crate::ops::Typing;
use crate::tensor::wrap_index;
use crate::{DType, Error, ErrorKind, Result, Shape, Tensor};

pub(super) struct Selection {
    /// Where the window lies along each dimension of the tensor.
    pub spans: Vec<Span>,
    /// Its sizes there.
    pub window: Shape,
    /// The window without the dimensions that integers pick from, and with the new ones.
    pub view: Shape,
    /// Dimensions of `view` in rising order, each with its i64 positions.
    pub lists: Vec<(usize, Tensor)>,
}

/// The listed dimensions of a view, brought together and merged, so that one primitive can index them.
pub(super) struct Merged {
    /// The order of the view's dimensions in which the listed ones are neighbours.
    pub order: Dims,
    /// The shape of the view in that order, with those dimensions as one.
    pub shape: Shape,
    /// That dimension.
    pub axis: usize,
    /// The positions along it, as a vector. One that is out of range in any list is -1.
    pub positions: Tensor,
    /// The shape of what is selected.
    pub selected: Shape,
}

impl Selection {
    pub fn new(name: &'static str, shape: &Shape, entries: &[TensorIndex]) -> Result<Selection> {
        let used: usize = entries.iter().map(width).sum();
        let ellipses = entries.iter().filter(|entry| matches!(entry, TensorIndex::Ellipsis)).count();
        if used > shape.len() || ellipses > 1 {
            let rule = format!("it may cover {} dimensions at most, and have one ellipsis", shape.len());
            return Err(Error::index(name, format!("the index covers {used} dimensions of {shape}; {rule}")));
        }
        let (spans, window, view, lists) = Default::default();
        let mut selection = Selection { spans, window, view, lists };
        for entry in entries {
            match *entry {
                TensorIndex::At(at) => {
                    let start = wrap_index(name, shape, selection.spans.len(), at)?;
                    selection.spans.push(Span { start, step: 1 });
                    selection.window.dims_mut().push(1);
                }
                TensorIndex::Slice { start, end, step } => {
                    selection.keep(clip(name, shape[selection.spans.len()], start, end, step)?)
                }
                TensorIndex::NewAxis => selection.view.dims_mut().push(1),
                TensorIndex::Ellipsis => selection.keep_whole(shape, shape.len() - used),
                TensorIndex::List(ref list) => selection.list(shape, Tensor::from_slice([list.len()], list)?),
                TensorIndex::Tensor(ref mask) if mask.dtype() == DType::Bool => {
                    selection.mask(name, shape, mask)?
                }
                TensorIndex::Tensor(ref index) => selection.list(shape, index.as_index(name)?),
            }
        }
        selection.keep_whole(shape, shape.len() - selection.spans.len());
        Ok(selection)
    }

    fn keep(&mut self, (span, count): (Span, usize)) {
        self.spans.push(span);
        self.window.dims_mut().push(count);
        self.view.dims_mut().push(count);
    }

    fn keep_whole(&mut self, shape: &Shape, count: usize) {
        shape[self.spans.len()..][..count].iter().for_each(|&size| self.keep((Span::WHOLE, size)));
    }

    fn list(&mut self, shape: &Shape, positions: Tensor) {
        self.lists.push((self.view.len(), positions));
        self.keep_whole(shape, 1);
    }

    fn mask(&mut self, name: &str, shape: &Shape, mask: &Tensor) -> Result<()> {
        let covered = &shape[self.spans.len()..][..mask.dim()];
        if **mask.shape() != *covered {
            let got = mask.shape();
            return Err(Error::shape(
                name,
                format!("the mask is {got}; it must be {covered:?} to fit {shape}"),
            ));
        }
        for positions in mask.at_least_1d()?.nonzero()?.unbind(1)? {
            if mask.dim() == 0 {
                self.lists.push((self.view.len(), positions));
                self.view.dims_mut().push(1);
            } else {
                self.list(shape, positions);
            }
        }
        Ok(())
    }

    /// The window of `x`, in the shape `view`.
    pub fn view_of(&self, name: &'static str, x: &Tensor) -> Result<Tensor> {
        let cut = |part: Tensor, axis: usize| part.sliced(name, axis, self.spans[axis], self.window[axis]);
        (0..x.dim()).try_fold(x.clone(), cut)?.reshaped(name, self.view.clone())
    }

    /// `None` if there are no lists.
    pub fn merge(&self, name: &'static str) -> Result<Option<Merged>> {
        let Some(((first, positions), others)) = self.lists.split_first() else { return Ok(None) };
        foldspar_core::Layout::check(name, &self.view)?;
        let step = formula!(|before, at, size| {
            let at = at.lt(0.0).select(at + size, at);
            (before.lt(0.0) + at.lt(0.0) + at.ge(size)).select(-1.0, before * size + at)
        });
        // A lone list keeps a bad position as it is, for a GPU to report.
        let wrap = formula!(|_, at, size| (at.lt(0.0) * at.ge(-size)).select(at + size, at));
        let step = if others.is_empty() { wrap } else { step };
        // As in PyTorch, lists on the CPU join those that are not.
        let mut devices = self.lists.iter().map(|(_, list)| list.device());
        let device = devices.find(|device| !device.is_cpu()).unwrap_or_default();
        let extend = |before: Tensor, (axis, at): &(usize, Tensor)| {
            before.map(name, Typing::Same, step, &[&at.to(device)?, &self.view[*axis]])
        };
        let start =
            extend(Tensor::zeros_with([], (positions.dtype(), device))?, &(*first, positions.clone()))?;
        let positions = others.iter().try_fold(start, extend)?;

        let is_listed = |axis: &usize| self.lists.iter().any(|(listed, _)| listed == axis);
        let mut order: Dims = (0..self.view.len()).filter(|axis| !is_listed(axis)).collect();
        // The listed dimensions stay in place unless another parts them. As in PyTorch, a 0-dim list is an integer.
        let mut places = self.lists.iter().filter(|(_, list)| list.dim() > 0).map(|(axis, _)| *axis);
        let place = |axis: usize| order.partition_point(|&other| other < axis);
        let axis = place(places.next().unwrap_or(*first));
        let axis = if places.all(|other| place(other) == axis) { axis } else { 0 };
        let around = |middle: &[usize]| {
            let sizes = order.iter().map(|&axis| self.view[axis]);
            sizes.clone().take(axis).chain(middle.iter().copied()).chain(sizes.skip(axis)).collect()
        };
        let size = self.lists.iter().map(|(axis, _)| self.view[*axis]).product();
        let (shape, selected) = (around(&[size]), around(positions.shape()));
        order.insert_many(axis, self.lists.iter().map(|(axis, _)| *axis));
        Ok(Some(Merged { order, shape, axis, positions: positions.flatten(0, -1)?, selected }))
    }

    /// A primitive sees merged positions only, so its complaint is replaced by one about the caller's own.
    pub fn explain(&self, name: &str, error: Error) -> Error {
        let culprit = |(axis, list): &(usize, Tensor)| {
            let mut ends =
                [list.min(), list.max()].into_iter().filter_map(|end| end.ok()?.item::<i64>().ok());
            ends.find_map(|at| wrap_index(name, &self.view, *axis, at as isize).err())
        };
        let lists = self.lists.iter().filter(|_| error.kind() == ErrorKind::Index);
        lists.into_iter().find_map(culprit).unwrap_or(error)
    }
}

/// The number of a tensor's dimensions that `entry` uses up.
fn width(entry: &TensorIndex) -> usize {
    match entry {
        TensorIndex::NewAxis | TensorIndex::Ellipsis => 0,
        TensorIndex::Tensor(mask) if mask.dtype() == DType::Bool => mask.dim(),
        _ => 1,
    }
}

/// The positions of Python's `start:end:step` among `size`, and their number.
fn clip(
    name: &str,
    size: usize,
    start: Option<isize>,
    end: Option<isize>,
    step: isize,
) -> Result<(Span, usize)> {
    let size = size as isize;
    let (low, high) = match step {
        0 => return Err(Error::value(name, "the step of a slice is 0; use a positive or negative one")),
        1.. => (0, size),
        _ => (-1, size - 1),
    };
    let place = |at: isize| if at < 0 { at + size } else { at }.clamp(low, high);
    let (from, to) = if step > 0 { (low, high) } else { (high, low) };
    let (start, end) = (start.map_or(from, place), end.map_or(to, place));
    Ok(match (((end - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs()) {
        0 => (Span::WHOLE, 0),
        count => (Span { start: start as usize, step: if count == 1 { 1 } else { step } }, count),
    })
}
