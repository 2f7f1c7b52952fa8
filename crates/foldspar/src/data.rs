//! Cuts a data set into batches.

use crate::{Error, Result, Tensor};

/// Deals the items of a slice into batches, in a new random order for each epoch.
/// [`manual_seed`](crate::manual_seed) makes the order repeatable.
///
/// ```
/// let items = ["a", "b", "c", "d", "e"];
/// let batcher = foldspar::data::Batcher::new(&items, 2)?;
/// assert_eq!(batcher.epoch()?.map(|batch| batch.len()).collect::<Vec<_>>(), [2, 2, 1]);
/// # Ok::<(), foldspar::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Batcher<'a, T> {
    items: &'a [T],
    size: usize,
    shuffle: bool,
    drop_last: bool,
}

impl<'a, T> Batcher<'a, T> {
    /// Batches of `size` items.
    pub fn new(items: &'a [T], size: usize) -> Result<Self> {
        if size == 0 {
            return Err(Error::value("Batcher", "the batch size is 0; it must be 1 or more"));
        }
        Ok(Batcher { items, size, shuffle: true, drop_last: false })
    }

    /// Whether to shuffle, as it does by default.
    #[must_use]
    pub fn shuffle(self, shuffle: bool) -> Self {
        Batcher { shuffle, ..self }
    }

    /// Whether to leave out a last batch that is not full. By default it is kept.
    #[must_use]
    pub fn drop_last(self, drop_last: bool) -> Self {
        Batcher { drop_last, ..self }
    }

    /// One pass over the items.
    pub fn epoch(&self) -> Result<impl ExactSizeIterator<Item = Vec<&'a T>> + use<'a, T>> {
        let (items, size, count) = (self.items, self.size, self.items.len());
        let order = if self.shuffle { Tensor::randperm(count) } else { Tensor::arange(0, count, 1) }?
            .to_vec::<i64>()?;
        let batches = if self.drop_last { count / size } else { count.div_ceil(size) };
        Ok((0..batches).map(move |batch| {
            order[batch * size..].iter().take(size).map(|&at| &items[at as usize]).collect()
        }))
    }
}
