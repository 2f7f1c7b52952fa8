//! Adds up the contributions to one gradient, without padding any of them to full size.

use foldspar_core::op::{Combine, Move, Op, Span};

use crate::dispatch::{dispatch, update};
use crate::prelude::*;
use crate::{Result, Shape};

/// One contribution to a gradient.
#[derive(Clone)]
pub(crate) enum Piece {
    Dense(Tensor),
    /// `values[i]` adds to row `index[i]`.
    Rows {
        index: Tensor,
        values: Tensor,
    },
    /// `values` adds to evenly spaced positions along `axis`.
    Slice {
        axis: usize,
        span: Span,
        values: Tensor,
    },
    /// `left @ right`, of two matrices.
    Product {
        left: Tensor,
        right: Tensor,
    },
    /// Rows of `source` add to the rows that `moves` names.
    Routed {
        source: Tensor,
        moves: Vec<Move>,
    },
}

/// The contributions to one gradient. Those of a kind wait for each other, and are then taken in one operation.
#[derive(Clone)]
pub(crate) struct Sum {
    shape: Shape,
    dtype: DType,
    /// That of the contributions.
    device: Device,
    dense: Option<Tensor>,
    rows: Vec<(Tensor, Tensor)>,
    slices: Vec<(usize, Span, Tensor)>,
    products: Vec<(Tensor, Tensor)>,
    sources: Vec<Tensor>,
    moves: Vec<Move>,
    /// The number of elements that wait.
    waiting: usize,
}

impl Sum {
    /// Contributions wait until they hold this many times the elements of the result, and `MIN_WAITING`.
    const MAX_WAITING: usize = 4;
    const MIN_WAITING: usize = 1 << 16;

    pub fn new(shape: Shape, dtype: DType) -> Sum {
        let (rows, slices, products, sources, moves) = Default::default();
        Sum {
            shape,
            dtype,
            device: Device::Cpu,
            dense: None,
            rows,
            slices,
            products,
            sources,
            moves,
            waiting: 0,
        }
    }

    /// The sum that `whole` is all of.
    pub fn of(whole: Tensor) -> Result<Sum> {
        let mut sum = Sum::new(whole.shape().clone(), whole.dtype());
        sum.add(Piece::Dense(whole))?;
        Ok(sum)
    }

    pub fn add(&mut self, piece: Piece) -> Result<()> {
        let (Piece::Dense(part)
        | Piece::Rows { values: part, .. }
        | Piece::Slice { values: part, .. }
        | Piece::Product { left: part, .. }
        | Piece::Routed { source: part, .. }) = &piece;
        self.device = part.device();
        match piece {
            Piece::Dense(values) => return self.add_dense(values),
            Piece::Rows { index, values } => {
                self.waiting += values.numel();
                self.rows.push((index, values));
            }
            Piece::Slice { axis, span, values } => {
                self.waiting += values.numel();
                self.slices.push((axis, span, values));
            }
            Piece::Product { left, right } => {
                // Only a thin product gains by waiting: its factors are smaller than it is.
                if left.numel() + right.numel() > self.shape.numel() {
                    return self.add_product(&left, &right);
                }
                self.waiting += left.numel() + right.numel();
                self.products.push((left, right));
            }
            Piece::Routed { source, moves } => {
                self.waiting += moves.len() * self.shape[1..].iter().product::<usize>();
                let input = self.sources.len() as u32;
                self.moves.extend(moves.into_iter().map(|step| Move { input, ..step }));
                self.sources.push(source);
            }
        }
        if self.waiting > self.most_waiting() {
            self.settle()?;
        }
        Ok(())
    }

    fn most_waiting(&self) -> usize {
        (Sum::MAX_WAITING * self.shape.numel()).max(Sum::MIN_WAITING)
    }

    /// Does the part of [`Sum::keep_in`] that takes memory. Neither sum changes its value.
    pub fn prepare_for(&mut self, kept: Option<&mut Sum>) -> Result<()> {
        if self.has_only_rows() {
            return kept
                .filter(|kept| kept.waiting + self.waiting > kept.most_waiting())
                .map_or(Ok(()), Sum::settle);
        }
        self.dense = Some(self.total()?.unaliased()?);
        let Some(dense) = kept.and_then(|kept| kept.dense.as_mut()) else { return Ok(()) };
        *dense = dense.clone().unaliased()?;
        dense.make_writable()
    }

    /// Adds this [prepared](Sum::prepare_for) sum to what a leaf has `kept`. If nothing but rows has arrived, they
    /// stay rows.
    pub fn keep_in(self, kept: &mut Option<Sum>) -> Result<()> {
        let kept = kept.get_or_insert_with(|| Sum::new(self.shape.clone(), self.dtype));
        let rows = self.rows.into_iter().map(|(index, values)| Piece::Rows { index, values });
        self.dense.into_iter().map(Piece::Dense).chain(rows).try_for_each(|piece| kept.add(piece))
    }

    /// The contributions as dense, rows and products, which are the forms worth keeping apart.
    pub fn into_pieces(mut self) -> Result<Vec<Piece>> {
        let (rows, products) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.products));
        self.settle()?;
        let rows = rows.into_iter().map(|(index, values)| Piece::Rows { index, values });
        let products = products.into_iter().map(|(left, right)| Piece::Product { left, right });
        Ok(self.dense.into_iter().map(Piece::Dense).chain(rows).chain(products).collect())
    }

    /// The gradient as one tensor.
    pub fn total(&mut self) -> Result<Tensor> {
        self.settle()?;
        Ok(self.base()?.clone())
    }

    /// The gradient as rows, some of which may repeat, if nothing else has arrived.
    pub fn as_rows(&self) -> Option<&[(Tensor, Tensor)]> {
        self.has_only_rows().then_some(&self.rows)
    }

    fn has_only_rows(&self) -> bool {
        let others = self.dense.iter().len() + self.slices.len() + self.products.len() + self.sources.len();
        others == 0 && !self.rows.is_empty()
    }

    /// Takes everything that waits into `dense`. Each kind is let go only once it has been added.
    fn settle(&mut self) -> Result<()> {
        if !self.sources.is_empty() {
            self.moves.sort_by_key(|step| step.to);
            let route = Op::Route { rows: self.shape[0], moves: self.moves.as_slice().into() };
            self.add_dense(dispatch("backward", route, &self.sources.iter().collect::<Vec<_>>())?)?;
            (self.sources, self.moves) = Default::default();
        }
        if !self.products.is_empty() {
            // Joined along the dimension that the factors were cut from, so that each copy is of whole rows.
            let left: Vec<Tensor> = self.products.iter().map(|(left, _)| left.t()).collect::<Result<_>>()?;
            let right: Vec<&Tensor> = self.products.iter().map(|(_, right)| right).collect();
            self.add_product(&Tensor::join(&left, 0).t()?, &Tensor::join(&right, 0)?)?;
            self.products.clear();
        }
        self.settle_slices()?;
        while let Some((index, values)) = self.rows.last().cloned() {
            let op = Op::IndexUpdate { axis: 0, combine: Combine::Add };
            accumulate(self.base()?, op, &[&index, &values])?;
            self.rows.pop();
        }
        self.waiting = 0;
        Ok(())
    }

    fn settle_slices(&mut self) -> Result<()> {
        let Some(&(axis, ..)) = self.slices.first() else { return Ok(()) };
        self.slices.sort_by_key(|(_, span, _)| span.start);
        let end = self.slices.iter().try_fold(0, |end, (along, span, values)| {
            (*along == axis && *span == Span { start: end, step: 1 }).then(|| end + values.shape()[axis])
        });
        if end == Some(self.shape[axis]) {
            let tiles: Vec<&Tensor> = self.slices.iter().map(|(.., values)| values).collect();
            self.add_dense(Tensor::join(&tiles, axis)?)?;
            self.slices.clear();
        }
        while let Some((axis, span, values)) = self.slices.pop() {
            let spans = (0..self.shape.len()).map(|at| if at == axis { span } else { Span::WHOLE }).collect();
            accumulate(self.base()?, Op::Place { spans, add: true }, &[&values])?;
        }
        Ok(())
    }

    fn base(&mut self) -> Result<&mut Tensor> {
        Ok(match &mut self.dense {
            Some(dense) => dense,
            empty => empty.insert(Tensor::zeros_with(&self.shape, (self.dtype, self.device))?),
        })
    }

    fn add_dense(&mut self, values: Tensor) -> Result<()> {
        let values = if *values.shape() == self.shape { values } else { values.sum_to_size(&self.shape)? };
        let values = values.into_dtype("backward", self.dtype)?;
        match &mut self.dense {
            Some(dense) if dense.requires_grad() || dense.is_exposed() => *dense = dense.add(&values)?,
            Some(dense) => dense.add_(&values)?,
            None => self.dense = Some(values),
        }
        Ok(())
    }

    fn add_product(&mut self, left: &Tensor, right: &Tensor) -> Result<()> {
        let inputs: Vec<&Tensor> = [left, right].into_iter().chain(&self.dense).collect();
        self.dense = Some(dispatch("backward", Op::Matmul, &inputs)?);
        Ok(())
    }
}

/// Updates `base` in place, unless it is a caller's tensor that must not be written to.
fn accumulate(base: &mut Tensor, op: Op, others: &[&Tensor]) -> Result<()> {
    if base.requires_grad() || base.is_exposed() {
        *base = base.copy()?;
    }
    update("backward", op, &mut [base], others)
}
