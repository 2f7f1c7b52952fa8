//! Indexing as in NumPy, for reading and for writing.

mod entries;
mod selection;

pub use TensorIndex::{Ellipsis, NewAxis};
pub use entries::{Indices, Stepped, TensorIndex};
use foldspar_core::op::{Combine, Op, Span};
use foldspar_macros::chain;
use selection::{Merged, Selection};

use super::named;
use super::write::Write;
use crate::dispatch::dispatch;
use crate::{DType, Error, Operand, Result, Shape, Tensor};

#[chain]
impl Tensor {
    /// `self[indices]`: see [`TensorIndex`]. It is a view unless the index holds a list or a tensor.
    pub fn index(&self, indices: impl Indices) -> Result<Tensor> {
        self.picked("index", &indices.into_entries())
    }

    /// `self[indices] = values`. The values broadcast to what is selected, and take this tensor's type. Where a
    /// position repeats, the last value stays.
    pub fn index_put_(&mut self, indices: impl Indices, values: impl Operand) -> Result<()> {
        self.putting("index_put_", &indices.into_entries(), &values, Combine::Replace, Write::apply_to)
    }

    /// [`Tensor::index_put_`] on a copy.
    pub fn index_put(&self, indices: impl Indices, values: impl Operand) -> Result<Tensor> {
        self.put("index_put", &indices.into_entries(), &values, Combine::Replace)
    }

    /// Adds `values` to `self[indices]`, once for each time that a position is listed.
    pub fn index_accumulate_(&mut self, indices: impl Indices, values: impl Operand) -> Result<()> {
        self.putting("index_accumulate_", &indices.into_entries(), &values, Combine::Add, Write::apply_to)
    }

    /// [`Tensor::index_accumulate_`] on a copy, as `index_put` with `accumulate=True` in PyTorch.
    pub fn index_accumulate(&self, indices: impl Indices, values: impl Operand) -> Result<Tensor> {
        self.put("index_accumulate", &indices.into_entries(), &values, Combine::Add)
    }

    pub(crate) fn picked(&self, name: &'static str, entries: &[TensorIndex]) -> Result<Tensor> {
        named(name, || {
            let selection = Selection::new(name, self.shape(), entries)?;
            let view = selection.view_of(name, self)?;
            let Some(merged) = selection.merge(name)? else { return Ok(view) };
            let table = view.permuted(name, merged.order)?.reshaped(name, merged.shape)?;
            let picked = dispatch(name, Op::IndexSelect { axis: merged.axis }, &[&table, &merged.positions]);
            picked.map_err(|error| selection.explain(name, error))?.reshaped(name, merged.selected)
        })
    }

    pub(crate) fn put(
        &self,
        name: &'static str,
        entries: &[TensorIndex],
        values: &dyn Operand,
        combine: Combine,
    ) -> Result<Tensor> {
        let mut result = self.clone();
        result.putting(name, entries, values, combine, |write, base| {
            write.result(base).map(|written| *base = written)
        })?;
        Ok(result)
    }

    /// Plans the write, and lets `finish` carry it out.
    pub(crate) fn putting(
        &mut self,
        name: &'static str,
        entries: &[TensorIndex],
        values: &dyn Operand,
        combine: Combine,
        finish: fn(Write, &mut Tensor) -> Result<()>,
    ) -> Result<()> {
        named(name, || {
            let values = self.source(name, values)?.into_dtype(name, self.dtype())?;
            if let ([TensorIndex::Tensor(mask)], 0, Combine::Replace) = (entries, values.dim(), combine)
                && (mask.dtype(), mask.shape()) == (DType::Bool, self.shape())
            {
                return finish(Write::masked(name, self, mask, values), self);
            }
            let selection = Selection::new(name, self.shape(), entries)?;
            let write = self.plan(name, &selection, &values, combine);
            write.and_then(|write| finish(write, self)).map_err(|error| selection.explain(name, error))
        })
    }

    fn plan(
        &self,
        name: &'static str,
        selection: &Selection,
        values: &Tensor,
        combine: Combine,
    ) -> Result<Write> {
        let place = |part: Tensor, add: bool| {
            let op = Op::Place { spans: selection.spans.as_slice().into(), add };
            Ok(Write::new(name, self.shape(), op, [part.reshaped(name, selection.window.clone())?]))
        };
        let Some(Merged { order, shape, axis, positions, selected }) = selection.merge(name)? else {
            return place(fitted(name, values, &selection.view)?, combine == Combine::Add);
        };
        let values = fitted(name, values, &selected)?.reshaped(name, shape.with(axis, positions.numel()))?;
        let write = Write::new(name, &shape, Op::IndexUpdate { axis, combine }, [positions, values]);
        let is_whole =
            selection.window == *self.shape() && selection.spans.iter().all(|&span| span == Span::WHOLE);
        if is_whole && order.is_sorted() {
            return Ok(write);
        }
        let mut inverse = order.clone();
        order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        let window = selection.view_of(name, self)?.permuted(name, order)?;
        place(write.result(&window)?.permuted(name, inverse)?, false)
    }

    /// The index that is `entry` along `dim`, and takes all of the dimensions before it.
    pub(crate) fn entries_at(&self, name: &str, dim: isize, entry: TensorIndex) -> Result<Vec<TensorIndex>> {
        Ok(std::iter::repeat_n((..).into(), self.existing_axis(name, dim)?).chain([entry]).collect())
    }
}

/// `values` broadcast to `shape`, after dropping leading sizes of 1 that it has no room for.
fn fitted(name: &str, values: &Tensor, shape: &Shape) -> Result<Tensor> {
    foldspar_core::Layout::check(name, shape)?;
    let from = values.shape();
    values.reshape(&from[from.len().saturating_sub(shape.len())..]).and_then(|x| x.expand(shape)).map_err(
        |_| {
            Error::shape(
                name,
                format!("the values are {from}; they must broadcast to the {shape} that is selected"),
            )
        },
    )
}
