//! The small types that `foldspar._types` defines, and the objects of PyTorch's that stand for the same.

use foldspar::aten::Value;
use foldspar::{Complex64, DType, Device, MemoryFormat, TensorLayout};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyString, PyTuple, PyType};

use crate::run::{compute, exception};

pyo3::import_exception!(foldspar._types, RangeError);

pub const MODULE: &str = "foldspar._types";

fn dtypes(py: Python<'_>) -> PyResult<impl Iterator<Item = (DType, &Py<PyAny>)>> {
    static OBJECTS: PyOnceLock<Vec<Py<PyAny>>> = PyOnceLock::new();
    let object =
        |dtype: &DType| Ok(py.import(MODULE)?.getattr("DTYPES")?.get_item(dtype.to_string())?.unbind());
    let objects = OBJECTS.get_or_try_init(py, || DType::ALL.iter().map(object).collect::<PyResult<_>>())?;
    Ok(DType::ALL.iter().copied().zip(objects))
}

pub fn dtype_object(py: Python<'_>, dtype: DType) -> PyResult<Py<PyAny>> {
    Ok(dtypes(py)?.find(|(known, _)| *known == dtype).expect("`ALL` has every dtype").1.clone_ref(py))
}

pub fn size_object<'py>(py: Python<'py>, sizes: &[usize]) -> PyResult<Bound<'py, PyAny>> {
    static SIZE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    SIZE.import(py, MODULE, "Size")?.call1((PyTuple::new(py, sizes)?,))
}

/// What follows `torch.` in the text of `object`, if it is of a class called `class`.
fn constant_name(object: &Bound<'_, PyAny>, class: &str) -> PyResult<Option<String>> {
    if object.get_type().name()? != class {
        return Ok(None);
    }
    Ok(object.str()?.to_str()?.strip_prefix("torch.").map(str::to_owned))
}

pub fn dtype(object: &Bound<'_, PyAny>) -> PyResult<Option<DType>> {
    let py = object.py();
    if let Some((dtype, _)) = dtypes(py)?.find(|(_, known)| object.is(*known)) {
        return Ok(Some(dtype));
    }
    let built_in = [
        (py.get_type::<PyBool>(), DType::Bool),
        (py.get_type::<PyInt>(), DType::I64),
        (py.get_type::<PyFloat>(), DType::F64),
        (py.get_type::<PyComplex>(), DType::C128),
    ];
    if let Some((_, dtype)) = built_in.iter().find(|(class, _)| object.is(class)) {
        return Ok(Some(*dtype));
    }
    let name = constant_name(object, "dtype")?;
    Ok(name.and_then(|name| DType::ALL.iter().copied().find(|dtype| dtype.to_string() == name)))
}

/// An argument that is a floating-point dtype.
pub struct Float(pub DType);

impl FromPyObject<'_, '_> for Float {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Float> {
        let refuse = || PyTypeError::new_err(format!("got {}; it must be a floating-point dtype", *object));
        dtype(&object)?.filter(|dtype| dtype.is_floating_point()).map(Float).ok_or_else(refuse)
    }
}

pub fn device(object: &Bound<'_, PyAny>) -> PyResult<Option<Device>> {
    if !object.is_instance_of::<PyString>() && object.get_type().name()? != "device" {
        return Ok(None);
    }
    let name = object.str()?;
    match name.to_str()? {
        "auto" => compute(object.py(), || foldspar::find_device("auto")).map(Some),
        name => name.parse().map(Some).map_err(exception),
    }
}

pub fn layout(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    let is_strided = constant_name(object, "layout")?.is_some_and(|name| name == "strided");
    Ok(is_strided.then_some(Value::Layout(TensorLayout::Strided)))
}

pub fn memory_format(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    Ok(match constant_name(object, "memory_format")?.as_deref() {
        Some("preserve_format") => Some(Value::None),
        Some("contiguous_format") => Some(Value::MemoryFormat(MemoryFormat::Contiguous)),
        Some("channels_last") => Some(Value::MemoryFormat(MemoryFormat::ChannelsLast)),
        Some("channels_last_3d") => Some(Value::MemoryFormat(MemoryFormat::ChannelsLast3d)),
        _ => None,
    })
}

/// A `bool`, `int`, `float` or `complex`.
pub fn number(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    Ok(Some(if let Ok(flag) = object.cast::<PyBool>() {
        Value::Bool(flag.is_true())
    } else if object.is_instance_of::<PyInt>() {
        Value::Int(
            object.extract().map_err(|_| RangeError::new_err(format!("{object} does not fit in 64 bits")))?,
        )
    } else if let Ok(real) = object.cast::<PyFloat>() {
        Value::Float(real.value())
    } else if let Ok(complex) = object.cast::<PyComplex>() {
        Value::Complex(Complex64::new(complex.real(), complex.imag()))
    } else {
        return Ok(None);
    }))
}

/// The number in a NumPy scalar or any library's 0-dim tensor, unless reading it would cut a gradient.
pub fn wrapped_number(object: &Bound<'_, PyAny>) -> PyResult<Option<Value>> {
    let is = |name: &str, value: i64| object.getattr_opt(name)?.map_or(Ok(false), |found| found.eq(value));
    if !is("ndim", 0)? || is("requires_grad", 1)? || !object.hasattr("item")? {
        return Ok(None);
    }
    number(&object.call_method0("item")?)
}
