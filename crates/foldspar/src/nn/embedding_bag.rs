//! Tables whose vectors are looked up in bags, and pooled.

use foldspar_core::op::{Combine, Op};

use super::{Embedding, EmbeddingOptions, Param};
use crate::Error;
use crate::dispatch::dispatch;
use crate::ops::named;
use crate::prelude::*;

const NAME: &str = "EmbeddingBag";

/// How [`EmbeddingBag`] pools the vectors of a bag. An empty bag gives zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BagMode {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// The largest value in each column.
    Max,
}

options! {
    /// The options of [`EmbeddingBag`].
    pub struct EmbeddingBagOptions {
        /// How a bag is pooled.
        mode: BagMode = BagMode::Mean,
        /// A row that is left out of every bag, and starts as zeros.
        padding_idx: Option<isize> = None,
        /// As [`EmbeddingOptions::sparse`].
        sparse: bool = false,
        /// Whether the offsets end with the end of the last bag.
        include_last_offset: bool = false,
    }
}

/// Pools the vectors of each bag of indices. As a [`Layer`], it takes a matrix whose rows are the bags.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct EmbeddingBag {
    /// `[rows, width]`.
    pub weight: Param,
    #[module(skip)]
    bags: Bags,
}

/// How the vectors of any table are pooled.
#[derive(Clone, Debug)]
pub(crate) struct Bags {
    pub padding: Option<usize>,
    pub mode: BagMode,
    pub include_last_offset: bool,
}

impl EmbeddingBag {
    /// A table of `rows` vectors of `width` standard normal numbers.
    pub fn new(rows: usize, width: usize) -> Result<EmbeddingBag> {
        EmbeddingBag::with(rows, width, EmbeddingBagOptions::new())
    }

    /// [`EmbeddingBag::new`], with options.
    pub fn with(rows: usize, width: usize, options: EmbeddingBagOptions) -> Result<EmbeddingBag> {
        let EmbeddingBagOptions { mode, padding_idx, sparse, include_last_offset } = options;
        let Embedding { weight, padding } =
            named(NAME, || Embedding::with(rows, width, EmbeddingOptions { padding_idx, sparse }))?;
        Ok(EmbeddingBag { weight, bags: Bags { padding, mode, include_last_offset } })
    }

    /// Pools the bags of the vector `indices` that start at `offsets`. `weights`, one per index, scale the vectors
    /// of a sum.
    pub fn forward_with_offsets(
        &self,
        indices: &Tensor,
        offsets: &Tensor,
        weights: Option<&Tensor>,
    ) -> Result<Tensor> {
        self.bags.forward(&self.weight.get(), indices, offsets, weights)
    }
}

impl Bags {
    pub fn forward(
        &self,
        table: &Tensor,
        indices: &Tensor,
        offsets: &Tensor,
        weights: Option<&Tensor>,
    ) -> Result<Tensor> {
        named(NAME, || {
            if indices.dim() != 1
                || offsets.dim() != 1
                || weights.is_some_and(|w| w.shape() != indices.shape())
            {
                let (indices, offsets) = (indices.shape(), offsets.shape());
                let rule = "both must be vectors, and any weights must have the shape of the indices";
                return Err(Error::shape(
                    "",
                    format!("got indices of {indices} and offsets of {offsets}; {rule}"),
                ));
            }
            if weights.is_some() && self.mode != BagMode::Sum {
                return Err(Error::value(
                    "",
                    format!("got weights in mode {:?}; only Sum takes them", self.mode),
                ));
            }
            let (mut edges, count) = (offsets.as_index(NAME)?.to_vec::<i64>()?, indices.numel() as i64);
            edges.extend((!self.include_last_offset).then_some(if edges.is_empty() { 0 } else { count }));
            if edges.first() != Some(&0) || !edges.is_sorted() || edges.last() > Some(&count) {
                let rule = format!("they must start at 0, never fall, and not pass the {count} indices");
                return Err(Error::value("", format!("the offsets are {offsets}; {rule}")));
            }
            self.pool(table, indices, &edges, weights)
        })
    }

    /// `edges` rise from 0 and stay within `indices`.
    fn pool(
        &self,
        table: &Tensor,
        indices: &Tensor,
        edges: &[i64],
        weights: Option<&Tensor>,
    ) -> Result<Tensor> {
        let rows = indices.as_index(NAME)?.to_vec::<i64>()?;
        let (mut kept, mut bags, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
        for (bag, edges) in (0i64..).zip(edges.windows(2)) {
            let is_kept = |&at: &i64| self.padding.is_none_or(|row| row as i64 != rows[at as usize]);
            kept.extend((edges[0]..edges[1]).filter(is_kept));
            sizes.push((kept.len() - bags.len()) as i64);
            bags.resize(kept.len(), bag);
        }
        let [kept, bags, sizes] = [kept, bags, sizes].map(|list| Tensor::from_vec([list.len()], list));
        let (kept, sizes) = (kept?, sizes.unsqueeze(1).to(table.device())?);
        let mut vectors = indices.index_select(0, &kept).embedding(table)?;
        if let Some(weights) = weights {
            vectors = vectors.mul(weights.index_select(0, &kept).unsqueeze(1))?;
        }
        let (combine, start) =
            if self.mode == BagMode::Max { (Combine::Max, f64::NEG_INFINITY) } else { (Combine::Add, 0.0) };
        let base = Tensor::full_with([sizes.numel(), vectors.shape()[1]], start, &vectors)?;
        let pooled = dispatch(NAME, Op::IndexUpdate { axis: 0, combine }, &[&base, &bags?, &vectors])?;
        match self.mode {
            BagMode::Sum => Ok(pooled),
            BagMode::Mean => pooled.div(sizes.maximum(1)),
            BagMode::Max => pooled.masked_fill(&sizes.eq(0)?, 0),
        }
    }
}

impl Layer for EmbeddingBag {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [bags, size] = input.shape()[..] else {
            let rule = "it takes [bags, indices], or a vector and its offsets in `forward_with_offsets`";
            return Err(Error::shape(NAME, format!("got {}; {rule}", input.shape())));
        };
        named(NAME, || {
            let edges = Tensor::arange(0, bags + 1, 1).mul(size).to_vec()?;
            self.bags.pool(&self.weight.get(), &input.flatten(0, 1)?, &edges, None)
        })
    }
}
