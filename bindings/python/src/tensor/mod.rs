//! `foldspar.Tensor`. The package adds its named methods, from the operator table and from `_methods.py`.

mod arithmetic;
mod buffer;
mod indexing;
pub mod lists;

use std::sync::LazyLock;

use foldspar::Device;
use foldspar::aten::{Handle, Value};
use foldspar::bindings::{self, Operator};
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::run::{compute, exception};
use crate::{defaults, types};

/// An operator of the table, found at its first use.
macro_rules! aten {
    ($name:literal) => {{
        static OPERATOR: $crate::tensor::Found = $crate::tensor::Found::new(|| {
            foldspar::bindings::lookup(concat!("aten.", $name)).expect("the table has it")
        });
        &*OPERATOR
    }};
}
use aten;

type Found = LazyLock<Operator>;

/// An n-dimensional array with PyTorch's spelling, aliasing and gradients.
#[pyclass(frozen, weakref, module = "foldspar")]
pub struct Tensor {
    pub handle: Handle,
    /// Whether its memory is read-only by our choice, from an owner that lends it with no such flag.
    pub came_unflagged: bool,
}

impl From<Handle> for Tensor {
    fn from(handle: Handle) -> Tensor {
        Tensor { handle, came_unflagged: false }
    }
}

impl From<foldspar::Tensor> for Tensor {
    fn from(tensor: foldspar::Tensor) -> Tensor {
        Handle::new(tensor).into()
    }
}

impl Tensor {
    pub fn value(&self) -> Value {
        Value::Tensor(self.handle.clone())
    }

    /// The values now.
    pub fn now(&self) -> PyResult<foldspar::Tensor> {
        self.handle.get().map_err(exception)
    }
}

/// The result of an operator that gives one tensor.
fn handle(result: foldspar::Result<Value>) -> foldspar::Result<Handle> {
    match result? {
        Value::Tensor(handle) => Ok(handle),
        other => unreachable!("the operator gave {other:?}, not a tensor"),
    }
}

/// Refuses a `view` that would copy. The operator never does, since an exported graph's strides need not be ours.
pub fn check_viewable(py: Python<'_>, this: &Handle, size: &Value) -> PyResult<()> {
    let tensor = this.get().map_err(exception)?;
    if tensor.is_contiguous() {
        return Ok(());
    }
    compute(py, || {
        let reshaped = aten!("reshape").call(&[("self", this.clone().into()), ("shape", size.clone())]);
        let reshaped = handle(reshaped).map_err(|error| error.within("view"))?;
        if reshaped.aliases(this) {
            return Ok(());
        }
        let got = format!("shape {} with strides {:?}", tensor.shape(), tensor.strides());
        let message = format!("{got} has no view as {}; use `reshape`", reshaped.get()?.shape());
        Err(foldspar::Error::shape("view", message))
    })
}

#[pymethods]
impl Tensor {
    #[new]
    #[pyo3(signature = (*args))]
    fn new<'py>(args: &Bound<'py, PyTuple>) -> PyResult<Tensor> {
        let made = args.py().import("foldspar._creation")?.call_method1("untyped", args)?;
        Ok(made.cast::<Tensor>()?.get().handle.clone().into())
    }

    /// The size of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        types::size_object(py, self.now()?.shape())
    }

    /// The number of dimensions.
    #[getter]
    fn ndim(&self) -> PyResult<usize> {
        self.dim()
    }

    /// The type of the elements.
    #[getter]
    fn dtype(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        types::dtype_object(py, self.now()?.dtype())
    }

    /// Whether operations on it are recorded.
    #[getter]
    fn requires_grad(&self) -> PyResult<bool> {
        Ok(self.now()?.requires_grad())
    }

    #[setter]
    fn set_requires_grad(this: &Bound<'_, Tensor>, requires_grad: bool) -> PyResult<()> {
        this.call_method1("requires_grad_", (requires_grad,)).map(drop)
    }

    /// The same memory, with no history. Assigning to it points this tensor at other memory.
    #[getter]
    fn data(&self) -> PyResult<Tensor> {
        Ok(handle(aten!("detach").call(&[("self", self.value())])).map_err(exception)?.into())
    }

    #[setter]
    fn set_data(&self, source: &Tensor) -> PyResult<()> {
        let dtype = source.now()?.dtype();
        if self.requires_grad()? && !dtype.is_floating_point() && !dtype.is_complex() {
            let rule = "a tensor that requires a gradient must be floating-point or complex";
            return Err(PyRuntimeError::new_err(format!("data: got {dtype}; {rule}")));
        }
        self.handle.set_data(&source.handle).map_err(exception)
    }

    /// The number of dimensions.
    fn dim(&self) -> PyResult<usize> {
        Ok(self.now()?.dim())
    }

    /// The number of elements.
    fn numel(&self) -> PyResult<usize> {
        Ok(self.now()?.numel())
    }

    /// The shape, or the size of `dim`.
    #[pyo3(signature = (dim = None))]
    fn size<'py>(&self, py: Python<'py>, dim: Option<isize>) -> PyResult<Bound<'py, PyAny>> {
        let Some(dim) = dim else { return self.shape(py) };
        Ok(self.now()?.size(dim).map_err(exception)?.into_pyobject(py)?.into_any())
    }

    /// How many elements apart neighbours lie along each dimension, or along `dim`.
    #[pyo3(signature = (dim = None))]
    fn stride<'py>(&self, py: Python<'py>, dim: Option<isize>) -> PyResult<Bound<'py, PyAny>> {
        let tensor = self.now()?;
        let strides = PyTuple::new(py, tensor.strides())?.into_any();
        let Some(dim) = dim else { return Ok(strides) };
        tensor.size(dim).map_err(|error| exception(error.within("stride")))?;
        strides.get_item(dim)
    }

    /// Whether the elements lie without gaps in row-major order, or in that of `memory_format`.
    #[pyo3(signature = (memory_format = None))]
    fn is_contiguous(&self, memory_format: Option<&Bound<'_, PyAny>>) -> PyResult<bool> {
        let Some(object) = memory_format else { return Ok(self.now()?.is_contiguous()) };
        match types::memory_format(object)? {
            Some(Value::MemoryFormat(format)) => Ok(self.now()?.is_contiguous_in(format)),
            _ => {
                Err(PyTypeError::new_err(format!("is_contiguous: got {object}; it must be a memory format")))
            }
        }
    }

    /// Whether it is a view that conjugates its memory.
    fn is_conj(&self) -> PyResult<bool> {
        Ok(self.now()?.is_conj())
    }

    /// The address of the first element. From now on writes go in place, so that it stays valid.
    ///
    /// On a `gpu` device it only tells memories apart, and points to nothing.
    fn data_ptr(&self, py: Python<'_>) -> PyResult<usize> {
        let tensor = self.now()?;
        if bindings::is_read_only(&tensor) || matches!(tensor.device(), Device::Gpu(_)) {
            return Ok(tensor.data_ptr().addr());
        }
        drop(tensor);
        compute(py, || Ok(self.handle.expose().or_else(|_| self.handle.get())?.data_ptr().addr()))
    }

    /// This tensor on the best GPU. If the machine has none it stays on the CPU, and the first such call warns.
    fn to_gpu<'py>(this: Bound<'py, Tensor>) -> PyResult<Bound<'py, Tensor>> {
        let (py, tensor) = (this.py(), this.get().now()?);
        let moved = compute(py, || tensor.to_gpu())?;
        if moved.device() == tensor.device() { Ok(this) } else { Bound::new(py, Tensor::from(moved)) }
    }

    fn _device_name(&self) -> String {
        self.handle.device().to_string()
    }

    fn _aliases(&self, other: &Tensor) -> bool {
        self.handle.aliases(&other.handle)
    }

    fn _is_read_only(&self) -> PyResult<bool> {
        Ok(bindings::is_read_only(&self.now()?))
    }

    fn _grad_fn_name(&self) -> PyResult<Option<String>> {
        Ok(bindings::grad_fn(&self.now()?))
    }

    fn _record(&self, requires_grad: bool) -> PyResult<()> {
        self.handle.set_requires_grad(requires_grad).map_err(exception)
    }

    fn __len__(&self) -> PyResult<usize> {
        let first = self.now()?.shape().first().copied();
        first.ok_or_else(|| PyTypeError::new_err("len: a 0-dim tensor has no length"))
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        compute(py, || self.handle.get()?.is_nonzero())
    }

    fn __hash__(this: &Bound<'_, Tensor>) -> usize {
        this.as_ptr().addr() / 16
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        compute(py, || defaults::applied(|| Ok(self.handle.get()?.to_string())))
    }
}
