//! Tables of vectors.

use super::{Layer, Module, Param};
use crate::ops::named;
use crate::prelude::*;
use crate::tensor::wrap_index;

options! {
    /// The options of [`Embedding`].
    pub struct EmbeddingOptions {
        /// A row that gets no gradient, and starts as zeros in a new table.
        padding_idx: Option<isize> = None,
        /// Makes every optimiser step cost only the rows used: momentum and weight decay then pass the others
        /// over, as in `SparseAdam`. Adagrad and plain SGD cost that anyway, since their result is the same.
        sparse: bool = false,
    }
}

/// Looks up a vector for each index. Its gradient holds only the rows that were used.
#[derive(Clone, Debug, Module)]
#[non_exhaustive]
pub struct Embedding {
    /// `[rows, width]`.
    pub weight: Param,
    pub(super) padding: Option<usize>,
}

impl Embedding {
    /// A table of `rows` vectors of `width` standard normal numbers.
    pub fn new(rows: usize, width: usize) -> Result<Embedding> {
        Embedding::with(rows, width, EmbeddingOptions::new())
    }

    /// [`Embedding::new`], with options.
    pub fn with(rows: usize, width: usize, options: EmbeddingOptions) -> Result<Embedding> {
        let layer =
            Embedding::from_pretrained_with(named("Embedding", || Tensor::randn([rows, width]))?, options)?;
        if let Some(row) = layer.padding {
            named("Embedding", || layer.weight.update(|table| table.index_put_(row, 0)))?;
        }
        Ok(layer)
    }

    /// A table that starts as the matrix `weight`, and trains.
    pub fn from_pretrained(weight: Tensor) -> Result<Embedding> {
        Embedding::from_pretrained_with(weight, EmbeddingOptions::new())
    }

    /// [`Embedding::from_pretrained`], with options.
    pub fn from_pretrained_with(weight: Tensor, options: EmbeddingOptions) -> Result<Embedding> {
        if weight.dim() != 2 {
            return Err(crate::Error::shape(
                "Embedding",
                format!("the table is {}; it must be a matrix", weight.shape()),
            ));
        }
        let padding =
            options.padding_idx.map(|row| wrap_index("Embedding", weight.shape(), 0, row)).transpose()?;
        Ok(Embedding { weight: Param::new(weight).sparse(options.sparse), padding })
    }
}

impl Layer for Embedding {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let vectors = input.embedding(&self.weight.get())?;
        match self.padding {
            Some(row) if vectors.requires_grad() => {
                input.eq(row).unsqueeze(-1).where_cond(vectors.detach(), &vectors)
            }
            _ => Ok(vectors),
        }
    }
}
