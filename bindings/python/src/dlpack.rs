//! DLPack's Python protocol: the capsule objects, and `__dlpack__`.

use std::ffi::CStr;
use std::ptr::NonNull;

use foldspar::dlpack::{Abi, Capsule, ExportOptions, ImportOptions};
use foldspar::{Device, bindings, cuda};
use pyo3::exceptions::{PyBufferError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::cuda::foreign_stream;
use crate::run::{compute, exception};
use crate::tensor::Tensor;

const CPU: (i32, i32) = (1, 0);
const CUDA: i32 = 2;

/// DLPack's type and number for `device`.
fn described(device: Device) -> (i32, i32) {
    match device {
        Device::Cuda(index) => (CUDA, index as i32),
        // `kDLWebGPU`
        Device::Gpu(index) => (15, index as i32),
        _ => CPU,
    }
}

/// The name of a capsule of each kind, and the name that marks it as consumed.
const NAMES: [(Abi, &CStr, &CStr); 2] = [
    (Abi::Versioned, c"dltensor_versioned", c"used_dltensor_versioned"),
    (Abi::Legacy, c"dltensor", c"used_dltensor"),
];

/// Consumes a capsule object, unless it is something else or has been consumed.
///
/// # Safety
/// `object` is valid, and this thread is attached.
unsafe fn consume(object: *mut ffi::PyObject) -> Option<Capsule> {
    // SAFETY: the caller's promise. By the protocol, a capsule of such a name owns such a struct, and the new name
    // passes that on.
    unsafe {
        let (abi, name, used) =
            NAMES.into_iter().find(|(_, name, _)| ffi::PyCapsule_IsValid(object, name.as_ptr()) == 1)?;
        let pointer = NonNull::new(ffi::PyCapsule_GetPointer(object, name.as_ptr()))?;
        ffi::PyCapsule_SetName(object, used.as_ptr());
        Some(Capsule::from_raw(pointer, abi))
    }
}

unsafe extern "C" fn drop_unconsumed(object: *mut ffi::PyObject) {
    // SAFETY: Python calls this with a capsule, on an attached thread.
    drop(unsafe { consume(object) });
}

pub fn capsule_object(py: Python<'_>, capsule: Capsule) -> PyResult<Bound<'_, PyAny>> {
    let abi = capsule.abi();
    let (name, pointer) = (NAMES[usize::from(abi == Abi::Legacy)].1, capsule.into_raw());
    // SAFETY: the name is static. The object takes over the pointer, unless it could not be made.
    unsafe {
        let object = ffi::PyCapsule_New(pointer.as_ptr(), name.as_ptr(), Some(drop_unconsumed));
        Bound::from_owned_ptr_or_err(py, object).inspect_err(|_| drop(Capsule::from_raw(pointer, abi)))
    }
}

/// Lends a tensor that nothing else will use.
pub fn give(py: Python<'_>, mut tensor: foldspar::Tensor) -> PyResult<Bound<'_, PyAny>> {
    capsule_object(py, tensor.to_dlpack().map_err(exception)?)
}

/// The tensor in a capsule object.
pub fn import(object: &Bound<'_, PyAny>, options: ImportOptions) -> PyResult<foldspar::Tensor> {
    let py = object.py();
    // SAFETY: a `Bound` is valid, and proves that this thread is attached.
    let capsule = unsafe { consume(object.as_ptr()) }.ok_or_else(|| {
        let rule = "it must have `__dlpack__`, or be a DLPack capsule that has not been consumed";
        PyRuntimeError::new_err(format!("from_dlpack: got {object:?}; {rule}"))
    })?;
    let copies = options.copy == Some(true);
    let import = || foldspar::Tensor::from_dlpack_with(capsule, options);
    if copies { compute(py, import) } else { import().map_err(exception) }
        .map_err(|error| buffer_error(py, error))
}

/// The tensor in `capsule`. An `immutable` owner's memory is never written, though the capsule does not say so.
#[pyfunction]
pub fn borrow(capsule: &Bound<'_, PyAny>, immutable: bool, copy: Option<bool>) -> PyResult<Tensor> {
    let mut options = ImportOptions::new().read_only(immutable);
    options.copy = copy;
    Ok(Tensor { came_unflagged: immutable, ..import(capsule, options)?.into() })
}

/// The protocols refuse with a `BufferError`.
pub fn buffer_error(py: Python<'_>, error: PyErr) -> PyErr {
    if error.is_instance_of::<PyMemoryError>(py) {
        error
    } else {
        PyBufferError::new_err(error.value(py).to_string())
    }
}

pub fn check_detached(tensor: foldspar::Tensor) -> PyResult<foldspar::Tensor> {
    if tensor.requires_grad() {
        return Err(PyBufferError::new_err("a tensor that requires a gradient cannot be lent; `detach` it"));
    }
    Ok(tensor)
}

impl Tensor {
    /// Lends the tensor's own memory.
    fn share(&self, options: ExportOptions) -> foldspar::Result<Capsule> {
        let mut tensor = self.handle.get()?;
        if !bindings::is_read_only(&tensor) || tensor.is_conj() {
            drop(tensor);
            return self.handle.expose()?.to_dlpack_with(options);
        }
        if options.abi == Abi::Legacy && !self.came_unflagged {
            let cause = "the tensor is read-only, which a capsule with no version cannot say";
            return Err(foldspar::Error::value("__dlpack__", format!("{cause}; allow a copy")));
        }
        tensor.to_dlpack_with(options.read_only(true))
    }

    /// The device that the borrower asks for by `dl_device`, if it can have the tensor there.
    fn lent_on(&self, wanted: Option<(i32, i32)>, copy: Option<bool>) -> PyResult<Device> {
        let own = self.handle.device();
        let device = match wanted {
            Some(CPU) => Some(Device::Cpu),
            Some((CUDA, index)) => {
                usize::try_from(index).ok().filter(|&index| index < cuda::device_count()).map(Device::Cuda)
            }
            Some(other) if other != described(own) => None,
            _ => Some(own),
        };
        let cause = match device {
            None => format!("got device {:?}, which is absent; the CPU is {CPU:?}", wanted.unwrap_or(CPU)),
            Some(Device::Gpu(_)) => {
                format!("no other library can address memory on {own}; copy the tensor with `cpu()` first")
            }
            Some(device) if device != own && copy == Some(false) => {
                format!("the tensor is on {own}; allow a copy")
            }
            Some(device) => return Ok(device),
        };
        Err(PyBufferError::new_err(format!("__dlpack__: {cause}")))
    }
}

/// The stream that must wait for a tensor on `device`, by the protocol's number for it. `None` is the default one.
fn waiting_stream(device: Device, stream: Option<i64>) -> PyResult<Option<cuda::Stream>> {
    let stream = match (device, stream) {
        (_, None) | (Device::Cpu, Some(-1)) => return Ok(None),
        // The borrower wants no wait, and a stream never has to wait for itself.
        (Device::Cuda(index), Some(-1)) => cuda::current_stream(index),
        // SAFETY: by the protocol it is a stream of that device, and it is used only within this call.
        (Device::Cuda(index), Some(handle @ 1..)) => unsafe { foreign_stream(index, handle as usize) },
        (_, Some(other)) => {
            let rule =
                if device.is_cpu() { "the CPU takes None" } else { "CUDA takes None, -1, 1, 2 or a handle" };
            return Err(PyValueError::new_err(format!("__dlpack__: got stream {other}; {rule}")));
        }
    };
    stream.map(Some).map_err(exception)
}

#[pymethods]
impl Tensor {
    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let device = self.lent_on(dl_device, copy)?;
        let copy = if device == self.handle.device() { copy } else { Some(true) };
        check_detached(self.now()?)?;
        let abi = if max_version.is_some_and(|(major, _)| major >= 1) { Abi::Versioned } else { Abi::Legacy };
        let mut options = ExportOptions::new().abi(abi);
        options.stream = waiting_stream(device, stream)?;
        let copied = || self.handle.get()?.to(device)?.to_dlpack_with(options.clone().copy(true));
        let capsule = compute(py, || match copy {
            Some(true) => copied(),
            Some(false) => self.share(options.clone()),
            None => self.share(options.clone()).or_else(|_| copied()),
        });
        capsule_object(py, capsule.map_err(|error| buffer_error(py, error))?)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        described(self.handle.device())
    }
}
