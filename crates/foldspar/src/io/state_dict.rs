//! Tensors by name, and what happens when they do not fit a model.

use std::collections::BTreeMap;
use std::fmt;

use foldspar_core::Layout;
use indexmap::IndexMap;

use super::bytes::Bytes;
use super::elements::Encoding;
use super::{concerning, quoted};
use crate::{Error, Result, Tensor};

/// Tensors by name, in the order that they were added, and text by name beside them.
///
/// ```
/// use foldspar::io::StateDict;
/// use foldspar::prelude::*;
///
/// let mut state = StateDict::from_iter([("encoder.bias", Tensor::ones([2])?)]);
/// state.insert("decoder.bias", Tensor::zeros([2])?);
/// assert_eq!(state.child("encoder").get("bias")?, [1., 1.]);
/// assert!(state.get("bias").is_err());
/// # Ok::<(), foldspar::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct StateDict {
    entries: IndexMap<String, Entry>,
    metadata: BTreeMap<String, String>,
}

#[derive(Clone)]
enum Entry {
    Ready(Tensor),
    /// Bytes of a mapped file that a tensor cannot point into. They are copied when asked for, not at opening.
    Stored(Bytes, Encoding, Layout),
}

impl StateDict {
    /// An empty one.
    pub fn new() -> StateDict {
        StateDict::default()
    }

    /// The number of tensors.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no tensors.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether a tensor has this name.
    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    /// The names of the tensors.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The tensor of this name. Bools, unsigned integers and unaligned numbers in a mapped file are copied by
    /// each call.
    pub fn get(&self, name: &str) -> Result<Tensor> {
        match self.entries.get(name) {
            Some(Entry::Ready(tensor)) => Ok(tensor.clone()),
            Some(Entry::Stored(bytes, encoding, layout)) => encoding
                .tensor(bytes, layout.clone())
                .map_err(|error| concerning(format!("tensor {}", quoted(name)), error).within("get")),
            None => {
                let some: Vec<String> = self.names().take(8).map(quoted).collect();
                let (count, more) = (self.len(), if self.len() > some.len() { ", ..." } else { "" });
                Err(Error::value(
                    "get",
                    format!("{name:?} is not among the {count} names [{}{more}]", some.join(", ")),
                ))
            }
        }
    }

    /// Each name, with what [`StateDict::get`] gives for it.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Result<(&str, Tensor)>> {
        self.names().map(|name| Ok((name, self.get(name)?)))
    }

    /// Adds the values of `tensor`, in place of any that have this name.
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) {
        self.entries.insert(name.into(), Entry::Ready(tensor.detach()));
    }

    /// Removes the tensor of this name, and tells whether there was one.
    pub fn remove(&mut self, name: &str) -> bool {
        self.entries.shift_remove(name).is_some()
    }

    /// The tensors and metadata whose names start with `name` and a dot, without that start.
    #[must_use]
    pub fn child(&self, name: &str) -> StateDict {
        let inner = |key: &String| Some(key.strip_prefix(name)?.strip_prefix('.')?.to_owned());
        StateDict {
            entries: self
                .entries
                .iter()
                .filter_map(|(key, entry)| Some((inner(key)?, entry.clone())))
                .collect(),
            metadata: self
                .metadata
                .iter()
                .filter_map(|(key, text)| Some((inner(key)?, text.clone())))
                .collect(),
        }
    }

    /// Adds the tensors and metadata of `child`, with `name` and a dot before their names.
    pub fn insert_child(&mut self, name: &str, child: StateDict) {
        self.entries.extend(child.entries.into_iter().map(|(key, entry)| (format!("{name}.{key}"), entry)));
        self.metadata.extend(child.metadata.into_iter().map(|(key, text)| (format!("{name}.{key}"), text)));
    }

    /// The metadata of a safetensors file, or the values of a `.pt` file that are not tensors. There a string is
    /// itself, and a number, bool, `None` or list of such is written as in JSON.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The metadata, to change.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// Adds the tensor that fills `bytes`, without reading a mapped file.
    pub(super) fn insert_stored(
        &mut self,
        name: &str,
        bytes: Bytes,
        encoding: Encoding,
        layout: Layout,
    ) -> Result<()> {
        let entry = if bytes.lends() && !encoding.can_borrow(&bytes) {
            Entry::Stored(bytes, encoding, layout)
        } else {
            Entry::Ready(encoding.tensor(&bytes, layout)?)
        };
        self.entries.insert(name.to_owned(), entry);
        Ok(())
    }

    /// Moves a tensor to `other` without reading it, and tells whether it was here. The rest lose their order.
    pub(super) fn move_to(&mut self, name: &str, other: &mut StateDict) -> bool {
        self.entries.swap_remove_entry(name).map(|(name, entry)| other.entries.insert(name, entry)).is_some()
    }

    /// The tensors for `slots`, each with the type and memory format of the tensor beside its name, or `None` where
    /// one is missing. A wrong shape is an error. If `strict`, so is a missing or extra name.
    pub(crate) fn fit(
        &self,
        slots: &[(String, Tensor)],
        strict: bool,
    ) -> Result<(Vec<Option<Tensor>>, IncompatibleKeys)> {
        let wanted: std::collections::HashSet<&str> = slots.iter().map(|(name, _)| name.as_str()).collect();
        let unexpected_keys = self.names().filter(|name| !wanted.contains(name)).map(String::from).collect();
        let (mut misfit, mut misshapen) =
            (IncompatibleKeys { missing_keys: Vec::new(), unexpected_keys }, Vec::new());
        for (name, slot) in slots {
            let shape = self.entries.get(name).map(|entry| &entry.layout().shape);
            match shape {
                None => misfit.missing_keys.push(name.clone()),
                Some(shape) if shape != slot.shape() => {
                    misshapen.push(format!("{name} is {shape}, not {}", slot.shape()))
                }
                Some(_) => {}
            }
        }
        if !misshapen.is_empty() || strict && misfit != IncompatibleKeys::default() {
            return Err(misfit.error(&misshapen));
        }
        let converted = |(name, slot): &(String, Tensor)| {
            self.contains(name).then(|| self.get(name)?.like(slot)).transpose()
        };
        Ok((slots.iter().map(converted).collect::<Result<_>>()?, misfit))
    }
}

impl Entry {
    fn layout(&self) -> &Layout {
        match self {
            Entry::Ready(tensor) => &tensor.data.layout,
            Entry::Stored(.., layout) => layout,
        }
    }
}

impl Tensor {
    /// These values with the type, device and memory format of `other`, in memory that no outsider can change.
    fn like(&self, other: &Tensor) -> Result<Tensor> {
        let options = crate::TensorOptions::from(other).memory_format(other.memory_format());
        self.to(options.copy(self.is_exposed() || self.is_conj()))
    }
}

impl<N: Into<String>> Extend<(N, Tensor)> for StateDict {
    fn extend<I: IntoIterator<Item = (N, Tensor)>>(&mut self, tensors: I) {
        tensors.into_iter().for_each(|(name, tensor)| self.insert(name, tensor));
    }
}

impl<N: Into<String>> FromIterator<(N, Tensor)> for StateDict {
    fn from_iter<I: IntoIterator<Item = (N, Tensor)>>(tensors: I) -> StateDict {
        let mut state = StateDict::new();
        state.extend(tensors);
        state
    }
}

/// Shows the names, types and shapes, and reads no elements.
impl fmt::Debug for StateDict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut map = f.debug_map();
        for (name, entry) in &self.entries {
            let dtype = match entry {
                Entry::Ready(tensor) => tensor.dtype(),
                Entry::Stored(_, encoding, _) => encoding.dtype,
            };
            map.entry(name, &format_args!("{dtype} {}", entry.layout().shape));
        }
        map.entries(&self.metadata).finish()
    }
}

/// The names that a model and a [`StateDict`] do not share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IncompatibleKeys {
    /// Those that only the model has.
    pub missing_keys: Vec<String>,
    /// Those that only the state dict has.
    pub unexpected_keys: Vec<String>,
}

impl IncompatibleKeys {
    fn error(&self, misshapen: &[String]) -> Error {
        let mut message = String::from("the state dict does not fit, and nothing was changed");
        for (fault, names, separator) in [
            ("missing", &*self.missing_keys, ", "),
            ("extra", &self.unexpected_keys, ", "),
            ("misshapen", misshapen, "; "),
        ] {
            if !names.is_empty() {
                message += &format!("\n  {fault}: {}", names.join(separator));
            }
        }
        // The usual cause: a whole checkpoint, or a model that was saved inside a wrapper.
        let parent = self.missing_keys.first().and_then(|name| {
            self.unexpected_keys.iter().find_map(|extra| extra.strip_suffix(name.as_str())?.strip_suffix('.'))
        });
        if let Some(parent) = parent {
            message += &format!("\n  the names may be under {parent:?}; try `child({parent:?})`");
        }
        Error::shape("load_state_dict", message)
    }
}
