//! The tensors that a fold holds, and the gathering of rows from them.

use std::sync::Arc;

use foldspar_core::op::{Move, Op, Span};
use rustc_hash::FxHashMap;

use crate::dispatch::dispatch;
use crate::{Error, Result, Tensor};

/// Some of an argument's rows.
#[derive(Clone, Copy)]
pub(super) enum Rows {
    /// Consecutive rows of the tensor with this number.
    Held {
        value: usize,
        start: usize,
        count: usize,
    },
    Int(i64),
}

/// The tensors given as arguments, and the outputs of each batch.
#[derive(Default)]
pub(super) struct Values {
    pub tensors: Vec<Tensor>,
    /// The number of each argument, by its identity. Holding the tensor keeps that from being reused.
    given: FxHashMap<(usize, Option<(usize, usize)>), usize>,
}

impl Values {
    /// The number of `tensor`, which is that of all its clones.
    pub fn intern(&mut self, tensor: Tensor) -> usize {
        let identity = (Arc::as_ptr(&tensor.data) as usize, tensor.edge.as_ref().map(|edge| edge.identity()));
        *self.given.entry(identity).or_insert_with(|| {
            self.tensors.push(tensor);
            self.tensors.len() - 1
        })
    }

    /// `parts` one below the other, in at most one copy. There is at least one.
    pub fn gather(&self, parts: &[Rows]) -> Result<Tensor> {
        if let Some((value, start, count)) = one_run(parts) {
            return self.tensors[value].sliced("gather", 0, Span { start, step: 1 }, count);
        }
        let ints: Vec<i64> = parts
            .iter()
            .filter_map(|part| if let Rows::Int(int) = *part { Some(int) } else { None })
            .collect();
        let ints = Tensor::from_vec([ints.len()], ints)?;
        if ints.numel() == parts.len() {
            return Ok(ints);
        }
        let mut held = parts.iter().filter_map(|part| match *part {
            Rows::Held { value, .. } => Some(self.tensors[value].device()),
            Rows::Int(_) => None,
        });
        let ints = ints.to(held.next().unwrap_or_default())?;
        let (mut sources, mut inputs) = (Vec::new(), FxHashMap::default());
        let (mut moves, mut ints_used) = (Vec::with_capacity(parts.len()), 0);
        for part in parts {
            let (value, start, count) = match *part {
                Rows::Held { value, start, count } => (Some(value), start, count),
                Rows::Int(_) => (None, ints_used, 1),
            };
            ints_used += usize::from(value.is_none());
            let input = *inputs.entry(value).or_insert_with(|| {
                sources.push(value.map_or(&ints, |value| &self.tensors[value]));
                sources.len() as u32 - 1
            });
            if (start + count).max(moves.len() + count) > u32::MAX as usize
                || moves.try_reserve(count).is_err()
            {
                return Err(Error::shape(
                    "gather",
                    format!("there are too many rows; the limit is {}", u32::MAX),
                ));
            }
            let first = moves.len();
            moves.extend((0..count).map(|row| Move {
                input,
                from: (start + row) as u32,
                to: (first + row) as u32,
            }));
        }
        dispatch("gather", Op::Route { rows: moves.len(), moves: moves.into() }, &sources)
    }
}

/// Rows of `tensors`, one below the other, in at most one copy. Each part is a tensor's place, a first row and a count.
pub fn gather_rows(tensors: Vec<Tensor>, parts: &[(usize, usize, usize)]) -> Result<Tensor> {
    let held = |&(value, start, count): &(usize, usize, usize)| Rows::Held { value, start, count };
    Values { tensors, ..Values::default() }.gather(&parts.iter().map(held).collect::<Vec<_>>())
}

/// The tensor, start and length of `parts`, if each follows the one before it in one tensor.
fn one_run(parts: &[Rows]) -> Option<(usize, usize, usize)> {
    let Rows::Held { value, start, .. } = parts[0] else { return None };
    let end = parts.iter().try_fold(start, |end, part| match *part {
        Rows::Held { value: next, start, count } if (next, start) == (value, end) => Some(end + count),
        _ => None,
    })?;
    Some((value, start, end - start))
}
