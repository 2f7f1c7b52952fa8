//! Moves a model's parameters and buffers to and from a [`StateDict`].

use std::collections::HashSet;

use super::module::cells;
use super::{Module, Param};
use crate::io::{IncompatibleKeys, StateDict};
use crate::{Result, Tensor};

pub(super) fn state_dict<M: Module + ?Sized>(module: &M) -> Result<StateDict> {
    cells(module).into_iter().map(|(name, cell)| Ok((name, cell.get().snapshot()?))).collect()
}

/// New values for a model, all checked and converted before the first is put in place.
pub(crate) struct Loading {
    values: Vec<(Param, Option<Tensor>)>,
    misfit: IncompatibleKeys,
}

impl Loading {
    pub fn prepare<M: Module + ?Sized>(module: &M, state: &StateDict, strict: bool) -> Result<Loading> {
        let mut cells = cells(module);
        // Python's safetensors keeps a tied weight under one of its names only.
        let given: HashSet<usize> =
            cells.iter().filter(|(name, _)| state.contains(name)).map(|(_, cell)| cell.id()).collect();
        cells.retain(|(name, cell)| state.contains(name) || !given.contains(&cell.id()));
        let slots: Vec<(String, Tensor)> =
            cells.iter().map(|(name, cell)| (name.clone(), cell.get())).collect();
        let (values, misfit) = state.fit(&slots, strict)?;
        Ok(Loading { values: cells.into_iter().map(|(_, cell)| cell).zip(values).collect(), misfit })
    }

    pub fn apply(self) -> Result<IncompatibleKeys> {
        for (cell, values) in self.values {
            match values {
                // Whoever lent that memory expects to find the parameter there.
                Some(values) if cell.get().is_exposed() => cell.update(|old| old.copy_(&values))?,
                Some(values) => cell.set(values),
                None => {}
            }
        }
        Ok(self.misfit)
    }
}
