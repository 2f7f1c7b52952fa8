//! Rebuilds the tensors and NumPy arrays that a pickle describes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use foldspar_core::{Layout, MAX_RANK, Storage};
use indexmap::IndexMap;

use super::names::{Meaning, meaning};
use super::pickle::{Id, Object, Pickle, Value};
use crate::io::bytes::Bytes;
use crate::io::elements::Encoding;
use crate::io::{malformed, npy, quoted};
use crate::{DType, Error, Result, Shape, Tensor};

/// What a pickle says of a storage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Declared {
    pub encoding: Encoding,
    count: usize,
}

impl Declared {
    pub fn check(&self, len: usize) -> Result<()> {
        self.encoding.check(&[self.count].into(), len)
    }
}

/// `("storage", class, key, device, count)`. The legacy format adds `None`, or `(key, offset, count)` for a part.
struct Reference<'a> {
    key: &'a str,
    declared: Declared,
    offset: usize,
}

impl<'a> Reference<'a> {
    fn parse(pickle: &Pickle<'a>, id: Id) -> Option<Reference<'a>> {
        let [tag, class, key, _device, count, rest @ ..] = pickle.list(id)? else { return None };
        let Meaning::Storage(encoding) = meaning(pickle.global(*class)?)? else { return None };
        let offset = match rest.first().and_then(|&part| pickle.list(part)) {
            Some(part) => pickle.size(*part.get(1)?)?,
            None => 0,
        };
        let declared = Declared { encoding, count: pickle.size(*count)? };
        (pickle.text(*tag)? == "storage").then_some(Reference { key: pickle.text(*key)?, declared, offset })
    }
}

fn invalid(what: &str) -> Error {
    malformed!("corrupt: the description of {what} is not valid")
}

/// Every storage that `pickle` refers to, by its key.
pub(super) fn declared<'a>(pickle: &Pickle<'a>) -> Result<IndexMap<&'a str, Declared>> {
    let mut storages = IndexMap::new();
    for value in pickle.values() {
        let Value::Persistent(id) = *value else { continue };
        let reference = Reference::parse(pickle, id).filter(|reference| reference.key.len() <= 256);
        let Reference { key, declared, .. } = reference.ok_or_else(|| invalid("a storage"))?;
        let first = *storages.entry(key).or_insert(declared);
        // Empty storages of different types can share a key.
        if first != declared && (first.count, declared.count) != (0, 0) {
            return Err(malformed!("corrupt: storage {} is given two types or sizes", quoted(key)));
        }
    }
    Ok(storages)
}

/// The storages of a file. Each is decoded once, so tied tensors share it.
pub(super) struct Storages<'a> {
    bytes: HashMap<&'a str, Bytes>,
    decoded: HashMap<&'a str, (Encoding, Arc<Storage>)>,
    negated: HashMap<&'a str, Arc<Storage>>,
    big_endian: bool,
}

impl<'a> Storages<'a> {
    pub fn new(bytes: HashMap<&'a str, Bytes>, big_endian: bool) -> Storages<'a> {
        Storages { bytes, decoded: HashMap::new(), negated: HashMap::new(), big_endian }
    }

    /// The tensor of `(storage, offset, shape, strides, requires_grad, hooks, [dtype], [flags])`.
    pub fn tensor(&mut self, pickle: &Pickle<'a>, args: &[Id], is_typed: bool) -> Result<Tensor> {
        let (key, encoding, layout) = view(pickle, args, is_typed).ok_or_else(|| invalid("a tensor"))?;
        let flags = args.get(6 + usize::from(is_typed));
        let has =
            |flag| matches!(flags.and_then(|&flags| pickle.member(flags, flag)), Some(Value::Bool(true)));
        let mut storage = self.storage(key, encoding.big_endian(self.big_endian))?;
        if has("neg") {
            storage = self.negated(key, storage, encoding.dtype)?;
        }
        let tensor = Tensor::within(storage, layout, encoding.dtype)
            .map_err(|error| malformed!("corrupt: {}", error.message()))?;
        if has("conj") { tensor.conj() } else { Ok(tensor) }
    }

    /// foldspar has no negated views. One copy of the storage serves them all, however many the file lists.
    fn negated(&mut self, key: &'a str, storage: Arc<Storage>, dtype: DType) -> Result<Arc<Storage>> {
        if dtype == DType::Bool {
            return Err(invalid("a negated tensor"));
        }
        if !self.negated.contains_key(key) {
            let layout = Layout::contiguous([storage.memory().size() / dtype.element_size()].into());
            self.negated
                .insert(key, Tensor::from_storage(storage, layout, dtype).neg()?.data.storage.clone());
        }
        Ok(self.negated[key].clone())
    }

    fn storage(&mut self, key: &'a str, encoding: Encoding) -> Result<Arc<Storage>> {
        match (self.decoded.get(key), self.bytes.get(key)) {
            (Some((known, storage)), _) if *known == encoding || storage.memory().size() == 0 => {
                Ok(storage.clone())
            }
            (None, Some(bytes)) if bytes.len().is_multiple_of(encoding.size) => {
                let storage = encoding.storage(bytes)?;
                self.decoded.insert(key, (encoding, storage.clone()));
                Ok(storage)
            }
            _ => Err(malformed!("corrupt: storage {} does not hold {}", quoted(key), encoding.dtype)),
        }
    }
}

fn view<'a>(pickle: &Pickle<'a>, args: &[Id], is_typed: bool) -> Option<(&'a str, Encoding, Layout)> {
    let &[storage, offset, shape, strides, ..] = args else { return None };
    let Value::Persistent(reference) = *pickle.get(storage) else { return None };
    let reference = Reference::parse(pickle, reference)?;
    let encoding = match is_typed.then(|| meaning(pickle.global(*args.get(6)?)?)) {
        None => reference.declared.encoding,
        Some(Some(Meaning::DType(encoding))) => encoding,
        Some(_) => return None,
    };
    let strides =
        sizes(pickle, strides)?.iter().map(|&stride| stride.try_into().ok()).collect::<Option<_>>()?;
    let offset = pickle.size(offset)?.checked_add(reference.offset)?;
    Some((reference.key, encoding, Layout { shape: sizes(pickle, shape)?, strides, offset }))
}

/// One more than the limit is kept, so that the limit is what the error names.
fn sizes(pickle: &Pickle<'_>, id: Id) -> Option<Shape> {
    pickle.list(id)?.iter().take(MAX_RANK + 1).map(|&size| pickle.size(size)).collect()
}

/// The NumPy array or scalar that `object` describes, or `None` if it is not made of numbers.
pub(super) fn array(pickle: &Pickle<'_>, kind: Meaning, object: &Object) -> Result<Option<Tensor>> {
    let parts = if kind == Meaning::NumpyArray { object.state } else { Some(object.args) };
    let (dtype, data, shape, is_fortran) = match (kind, parts.and_then(|parts| pickle.list(parts))) {
        (Meaning::NumpyScalar, Some(&[dtype, data])) => (dtype, data, Some(Shape::default()), false),
        (Meaning::NumpyArray, Some(&[_, shape, dtype, order, data])) => {
            (dtype, data, sizes(pickle, shape), matches!(pickle.get(order), Value::Bool(true)))
        }
        (Meaning::NumpyBuffer, Some(&[data, dtype, shape, order])) => {
            (dtype, data, sizes(pickle, shape), pickle.text(order) == Some("F"))
        }
        _ => return Err(invalid("a NumPy array")),
    };
    let Some(encoding) = numpy_encoding(pickle, dtype) else { return Ok(None) };
    let (shape, data) = shape.zip(binary(pickle, data)).ok_or_else(|| invalid("a NumPy array"))?;
    encoding.tensor(&Bytes::copy_of(&data)?.lending(false), npy::layout(shape, is_fortran)).map(Some)
}

/// A dtype is `dtype(code, ...)` with the state `(version, byte order, ...)`.
fn numpy_encoding(pickle: &Pickle<'_>, id: Id) -> Option<Encoding> {
    let Value::Object(dtype) = pickle.get(id) else { return None };
    let code = pickle.text(*pickle.list(dtype.args)?.first()?)?;
    let order = pickle.text(*pickle.list(dtype.state?)?.get(1)?)?;
    Some(npy::encoding(code).ok()?.big_endian(order == ">"))
}

/// Protocol 2 has no instruction for bytes, and writes a call that encodes text.
fn binary<'a>(pickle: &Pickle<'a>, id: Id) -> Option<Cow<'a, [u8]>> {
    match pickle.get(id) {
        Value::Bytes(bytes) => Some(Cow::Borrowed(bytes)),
        Value::Text(text) => Some(Cow::Borrowed(text.as_bytes())),
        Value::Object(call) => match (meaning(pickle.global(call.callee)?)?, pickle.list(call.args)?) {
            (Meaning::Latin1, &[text, _]) => pickle
                .text(text)?
                .chars()
                .map(|letter| letter.try_into().ok())
                .collect::<Option<Vec<u8>>>()
                .map(Cow::Owned),
            (Meaning::Wrapper, []) => Some(Cow::Borrowed(&[])),
            _ => None,
        },
        _ => None,
    }
}
