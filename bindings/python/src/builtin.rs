//! Operators as built-in functions and methods, as PyTorch's are.
//!
//! Python calls these with its own array of arguments. For an object with `__call__` it makes a tuple and a bound
//! method each time, which was a quarter of a small operation.

use std::ffi::CString;
use std::sync::OnceLock;
use std::{ptr, slice};

use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, Py_ssize_t, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use smallvec::SmallVec;

use crate::operator::{Operator, Style};
use crate::run::caught;
use crate::tensor::Tensor;

type Entry =
    unsafe extern "C" fn(*mut PyObject, *const *mut PyObject, Py_ssize_t, *mut PyObject) -> *mut PyObject;

/// A built-in method is given nothing that says which one it is, so each needs a C function of its own. These are the
/// operators of a square table of them.
static METHODS: [OnceLock<Operator>; SIDE * SIDE] = [const { OnceLock::new() }; SIDE * SIDE];
static METHOD_ENTRIES: [[Entry; SIDE]; SIDE] =
    square!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27);
const SIDE: usize = 28;

macro_rules! square {
    ($($at:literal)*) => { square!(@rows [$($at)*] $($at)*) };
    (@rows $columns:tt $($row:literal)*) => { [$(square!(@row $row $columns)),*] };
    (@row $row:literal [$($column:literal)*]) => { [$(method_entry::<{ $row * SIDE + $column }>),*] };
}
use square;

/// The operator `name` as a function.
#[pyfunction]
pub fn function<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    let operator = Bound::new(py, Operator::find(name, Style::Function, None)?)?;
    let (definition, module) = (definition(operator.get(), function_entry)?, PyString::new(py, "foldspar"));
    // SAFETY: the definition lives for ever, and its entry takes an `Operator` first.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCFunction_NewEx(definition, operator.as_ptr(), module.as_ptr()),
        )
    }
}

/// The operator `name` as a method of `Tensor`.
#[pyfunction]
pub fn method<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    let operator = Operator::find(name, Style::Method, None)?;
    let at = METHODS.iter().position(|slot| slot.get().is_none_or(|known| known.name == name));
    let at = at.ok_or_else(|| PyRuntimeError::new_err("a bug in foldspar: the table of methods is full"))?;
    let definition = definition(METHODS[at].get_or_init(|| operator), METHOD_ENTRIES.as_flattened()[at])?;
    // SAFETY: the definition lives for ever.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyDescr_NewMethod(py.get_type::<Tensor>().as_type_ptr(), definition),
        )
    }
}

/// It is never freed, since Python keeps a pointer to it.
fn definition(operator: &Operator, entry: Entry) -> PyResult<*mut ffi::PyMethodDef> {
    Ok(Box::into_raw(Box::new(ffi::PyMethodDef {
        ml_name: CString::new(operator.name)?.into_raw(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: entry },
        ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
        ml_doc: CString::new(operator.signatures().join("\n"))?.into_raw(),
    })))
}

unsafe extern "C" fn function_entry(
    operator: *mut PyObject,
    args: *const *mut PyObject,
    count: Py_ssize_t,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: Python calls this, on an attached thread, with the object that `function` gave it.
    unsafe {
        let operator = Borrowed::from_ptr(Python::assume_attached(), operator).cast_unchecked::<Operator>();
        enter(ptr::null_mut(), args, count, keywords, operator.get())
    }
}

unsafe extern "C" fn method_entry<const AT: usize>(
    this: *mut PyObject,
    args: *const *mut PyObject,
    count: Py_ssize_t,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: Python calls this, and `method` filled the slot before it gave out this entry.
    unsafe { enter(this, args, count, keywords, METHODS[AT].get().unwrap_unchecked()) }
}

/// # Safety
/// The thread is attached, and the arguments are those of a fast call. `this` may be null.
#[inline(never)]
unsafe fn enter(
    this: *mut PyObject,
    args: *const *mut PyObject,
    count: Py_ssize_t,
    keywords: *mut PyObject,
    operator: &Operator,
) -> *mut PyObject {
    let call = |py: Python<'_>| {
        // SAFETY: `keywords` is null or a tuple, and `args` holds `count` objects and then one for each keyword.
        let (mut positional, names, mut values) = unsafe {
            let names = Bound::from_borrowed_ptr_or_opt(py, keywords)
                .map(|names| names.cast_into_unchecked::<PyTuple>());
            let total = count as usize + names.as_ref().map_or(0, |names| names.len());
            let args = if total == 0 { &[] } else { slice::from_raw_parts(args, total) };
            let this = Bound::from_borrowed_ptr_or_opt(py, this);
            (
                SmallVec::<[_; 4]>::from_iter(this),
                names,
                args.iter().map(|&arg| Bound::from_borrowed_ptr(py, arg)),
            )
        };
        positional.extend(values.by_ref().take(count as usize));
        match names {
            None => operator.call_plain(py, &positional),
            Some(names) => operator.call_with(py, &positional, names.iter().zip(values)),
        }
        .map(Bound::into_ptr)
    };
    let answer = |py: Python<'_>| {
        caught(|| call(py)).flatten().unwrap_or_else(|error| {
            error.restore(py);
            ptr::null_mut()
        })
    };
    // SAFETY: the caller's promise. This only tells PyO3 so, and unlike `attach` it works while Python exits.
    unsafe { Python::attach_unchecked(answer) }
}
