//! `x[...]`, as PyTorch spells it in operators: views for the plain entries, then one call for the tensors.

use foldspar::aten::{Handle, Value};
use foldspar::{DType, Error, Result};
use pyo3::exceptions::{PyIndexError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyEllipsis, PyInt, PyList, PyRange, PySlice, PyTuple};
use smallvec::{SmallVec, smallvec};

use super::{Tensor, aten, handle, lists};
use crate::arguments::{is_sequence, operand};
use crate::operator::class_name;
use crate::run::{compute, compute_unless, exception};

enum Entry {
    Int(i64),
    Slice {
        start: i64,
        end: i64,
        step: i64,
    },
    NewAxis,
    Ellipsis,
    /// A new dimension, of size 1 if it is true and 0 if not.
    Flag(bool),
    /// An index or a mask, and how many dimensions it covers.
    Tensor(Handle, usize),
}

impl Entry {
    fn read(object: &Bound<'_, PyAny>) -> PyResult<Entry> {
        if object.is_exact_instance_of::<PyInt>()
            && let Ok(at) = object.extract()
        {
            return Ok(Entry::Int(at));
        }
        if let Ok(slice) = object.cast::<PySlice>() {
            return Entry::slice(slice);
        }
        if object.is_none() {
            return Ok(Entry::NewAxis);
        }
        if object.is_exact_instance_of::<PyEllipsis>() {
            return Ok(Entry::Ellipsis);
        }
        if is_sequence(object) || object.is_instance_of::<PyRange>() {
            let list = lists::read(object, None)?;
            let list = if list.numel() == 0 { list.to(DType::I64).map_err(exception)? } else { list };
            return Entry::tensor(Handle::new(list)).map_err(exception);
        }
        match operand(object)? {
            Some(Value::Int(at)) => Ok(Entry::Int(at)),
            Some(Value::Bool(flag)) => Ok(Entry::Flag(flag)),
            Some(Value::Tensor(index)) => Entry::tensor(index).map_err(exception),
            _ => {
                let rule = "an index is an integer, a slice, `...`, None, a list or a tensor";
                Err(PyIndexError::new_err(format!("index: got {}; {rule}", class_name(object))))
            }
        }
    }

    fn slice(slice: &Bound<'_, PySlice>) -> PyResult<Entry> {
        let bound = |name, default: i64| {
            let bound = slice.getattr(name)?;
            if bound.is_none() {
                return Ok(default);
            }
            // As for a list, a bound past every size is just a large one.
            // SAFETY: the object is alive, and this thread is attached.
            let value = unsafe { pyo3::ffi::PyNumber_AsSsize_t(bound.as_ptr(), std::ptr::null_mut()) };
            PyErr::take(slice.py()).map_or(Ok(value as i64), Err)
        };
        let py = slice.py();
        let step = bound(intern!(py, "step"), 1)?;
        if step <= 0 {
            return Err(PyValueError::new_err(format!("index: got a step of {step}; it must be 1 or more")));
        }
        Ok(Entry::Slice {
            start: bound(intern!(py, "start"), 0)?,
            end: bound(intern!(py, "stop"), i64::MAX)?,
            step,
        })
    }

    fn tensor(index: Handle) -> Result<Entry> {
        let tensor = index.get()?;
        match (tensor.dtype(), tensor.dim()) {
            (DType::Bool | DType::U8, 0) => tensor.is_nonzero().map(Entry::Flag),
            (DType::Bool | DType::U8, dims) => Ok(Entry::Tensor(Handle::new(tensor.to(DType::Bool)?), dims)),
            (dtype, 0) if dtype.is_integer() => tensor.item().map(Entry::Int),
            (dtype, _) if dtype.is_integer() => Ok(Entry::Tensor(index, 1)),
            (dtype, _) => {
                Err(Error::index("index", format!("got {dtype}; an index holds integers or bools")))
            }
        }
    }

    /// How many of the tensor's dimensions it stands for.
    fn covers(&self) -> usize {
        match self {
            Entry::Int(_) | Entry::Slice { .. } => 1,
            Entry::NewAxis | Entry::Ellipsis | Entry::Flag(_) => 0,
            Entry::Tensor(_, dims) => *dims,
        }
    }
}

fn entries(key: &Bound<'_, PyAny>) -> PyResult<SmallVec<[Entry; 4]>> {
    match (key.cast::<PyTuple>(), key.cast::<PyList>()) {
        (Ok(tuple), _) => tuple.iter().map(|item| Entry::read(&item)).collect(),
        (_, Ok(list)) if stands_for_tuple(list) => list.iter().map(|item| Entry::read(&item)).collect(),
        _ => Ok(smallvec![Entry::read(key)?]),
    }
}

/// PyTorch takes a short list for a tuple if it holds more than numbers.
fn stands_for_tuple(list: &Bound<'_, PyList>) -> bool {
    let is_entry = |item: Bound<'_, PyAny>| {
        item.is_none()
            || item.is_instance_of::<PySlice>()
            || item.is_exact_instance_of::<PyEllipsis>()
            || item.hasattr(intern!(list.py(), "__len__")).unwrap_or(false)
    };
    list.len() < 32 && list.iter().any(is_entry)
}

/// The view that the plain entries take, and the `indices` argument that the others make for it.
fn select(source: &Handle, entries: &[Entry]) -> Result<(Handle, Vec<Value>)> {
    let (rank, covered) = (source.get()?.dim(), entries.iter().map(Entry::covers).sum::<usize>());
    let mut spare = rank.checked_sub(covered).ok_or_else(|| {
        Error::index("", format!("got indices for {covered} dimensions; the tensor has {rank}"))
    })?;
    let (mut view, mut indices, mut dim, mut indexed_dims) = (source.clone(), Vec::new(), 0, 0);
    for entry in entries {
        if let Entry::Slice { start: 0, end: i64::MAX, step: 1 } = entry {
            dim += 1;
            continue;
        }
        let (this, at) = (("self", Value::Tensor(view.clone())), ("dim", Value::Int(dim as i64)));
        let (index, width) = match *entry {
            Entry::Int(index) => {
                view = handle(aten!("select.int").call(&[this, at, ("index", index.into())]))?;
                (None, 0)
            }
            Entry::Slice { start, end, step } => {
                let args = [this, at, ("start", start.into()), ("end", end.into()), ("step", step.into())];
                view = handle(aten!("slice.Tensor").call(&args))?;
                (None, 1)
            }
            Entry::NewAxis => {
                view = handle(aten!("unsqueeze").call(&[this, at]))?;
                (None, 1)
            }
            Entry::Ellipsis => (None, std::mem::take(&mut spare)),
            Entry::Flag(flag) => {
                view = handle(aten!("unsqueeze").call(&[this, at]))?;
                (Some(foldspar::Tensor::zeros_with([usize::from(flag)], DType::I64)?.into()), 1)
            }
            Entry::Tensor(ref index, dims) => (Some(Value::Tensor(index.clone())), dims),
        };
        if let Some(index) = index {
            indices.extend(std::iter::repeat_n(Value::None, dim - indexed_dims).chain([index]));
            indexed_dims = dim + width;
        }
        dim += width;
    }
    Ok((view, indices))
}

fn get(source: &Handle, entries: &[Entry]) -> Result<Handle> {
    let (view, indices) = select(source, entries)?;
    if !indices.is_empty() {
        return handle(
            aten!("index.Tensor").call(&[("self", view.into()), ("indices", Value::List(indices))]),
        );
    }
    if view.is(source) { handle(aten!("alias").call(&[("self", view.into())])) } else { Ok(view) }
}

fn put(target: &Handle, entries: &[Entry], mut value: Value) -> Result<()> {
    let (view, indices) = select(target, entries)?;
    let rank = view.get()?.dim();
    if let Value::Tensor(source) = &value {
        // Leading dimensions of size 1 need no counterpart in the target.
        let source = source.get()?;
        let extra =
            source.shape().iter().take(source.dim().saturating_sub(rank)).take_while(|&&size| size == 1);
        if let extra @ 1.. = extra.count()
            && indices.is_empty()
        {
            value = source.reshape(&source.shape()[extra..])?.into();
        }
    } else if !indices.is_empty() {
        let (dtype, device) = (view.get()?.dtype().into(), Value::Device(view.device()));
        value = aten!("scalar_tensor").call(&[("s", value), ("dtype", dtype), ("device", device)])?;
    }
    let this = ("self", view.into());
    if indices.is_empty() {
        return aten!("copy_").call(&[this, ("src", value)]).map(drop);
    }
    aten!("index_put_").call(&[this, ("indices", Value::List(indices)), ("values", value)]).map(drop)
}

#[pymethods]
impl Tensor {
    fn __getitem__(&self, key: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        let entries = entries(key)?;
        let is_view = !entries.iter().any(|entry| matches!(entry, Entry::Flag(_) | Entry::Tensor(..)));
        let work = || get(&self.handle, &entries).map_err(|error| error.within("index"));
        compute_unless(is_view, key.py(), work).map(Tensor::from)
    }

    fn __setitem__(&self, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let refuse = || {
            PyTypeError::new_err(format!(
                "index: cannot assign {}; give a tensor or a number",
                class_name(value)
            ))
        };
        let (entries, value) = (entries(key)?, operand(value)?.ok_or_else(refuse)?);
        compute(key.py(), || put(&self.handle, &entries, value).map_err(|error| error.within("index")))
    }

    fn __delitem__(&self, _key: &Bound<'_, PyAny>) -> PyResult<()> {
        Err(PyTypeError::new_err("index: a tensor's elements cannot be deleted"))
    }
}
