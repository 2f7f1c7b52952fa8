//! The buffer protocol.

use std::ffi::{CStr, c_int};
use std::ptr;

use foldspar::{DType, bindings};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

use super::Tensor;
use crate::dlpack::{buffer_error, check_detached};
use crate::run::compute;

/// What a buffer points to. It keeps the memory even if the tensor object is pointed elsewhere.
struct Held {
    _tensor: foldspar::Tensor,
    shape: Vec<isize>,
    strides: Vec<isize>,
}

fn format(dtype: DType) -> Option<&'static CStr> {
    Some(match dtype {
        DType::Bool => c"?",
        DType::U8 => c"B",
        DType::I8 => c"b",
        DType::I16 => c"h",
        DType::I32 => c"i",
        DType::I64 if size_of::<std::ffi::c_long>() == 8 => c"l",
        DType::I64 => c"q",
        DType::F16 => c"e",
        DType::F32 => c"f",
        DType::F64 => c"d",
        DType::C64 => c"Zf",
        DType::C128 => c"Zd",
        _ => return None,
    })
}

/// Whether `tensor` has the order that a request with `flags` needs.
fn has_order(tensor: &foldspar::Tensor, flags: c_int) -> bool {
    let reversed: Vec<isize> = (0..tensor.dim() as isize).rev().collect();
    let (rows, columns) = (tensor.is_contiguous(), tensor.permute(reversed).is_ok_and(|x| x.is_contiguous()));
    let asks = |flag| flags & flag == flag;
    (rows || asks(ffi::PyBUF_STRIDES) && !asks(ffi::PyBUF_C_CONTIGUOUS))
        && (columns || !asks(ffi::PyBUF_F_CONTIGUOUS))
        && (rows || columns || !asks(ffi::PyBUF_ANY_CONTIGUOUS))
}

#[pymethods]
impl Tensor {
    /// # Safety
    /// `view` is Python's, for this call to fill.
    unsafe fn __getbuffer__(
        this: Bound<'_, Tensor>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let (py, handle, asks) = (this.py(), &this.get().handle, |flag| flags & flag == flag);
        // SAFETY: the caller's promise. A failed request must leave no object there.
        let view = unsafe { view.as_mut() }.ok_or_else(|| PyBufferError::new_err("buffer: got no view"))?;
        view.obj = ptr::null_mut();
        let mut tensor = check_detached(this.get().now()?)?;
        if !tensor.device().is_cpu() {
            let message = format!("buffer: the tensor is on {}; copy it with `cpu()` first", tensor.device());
            return Err(PyBufferError::new_err(message));
        }
        let (dtype, read_only) = (tensor.dtype(), bindings::is_read_only(&tensor) && !tensor.is_conj());
        let format =
            format(dtype).ok_or_else(|| PyBufferError::new_err(format!("buffer: no format is {dtype}")))?;
        if read_only && asks(ffi::PyBUF_WRITABLE) {
            return Err(PyBufferError::new_err("buffer: the tensor is read-only; clone it first"));
        } else if !read_only {
            drop(tensor);
            tensor = compute(py, || handle.expose()).map_err(|error| buffer_error(py, error))?;
        }
        if !has_order(&tensor, flags) {
            return Err(PyBufferError::new_err("buffer: the tensor has another order; make it `contiguous`"));
        }
        let size = tensor.element_size() as isize;
        (view.buf, view.len) = (tensor.data_ptr().cast_mut().cast(), tensor.numel() as isize * size);
        (view.itemsize, view.readonly) = (size, read_only.into());
        view.ndim = if asks(ffi::PyBUF_ND) { tensor.dim() as c_int } else { 1 };
        let shape = tensor.shape().iter().map(|&size| size as isize).collect();
        let strides = tensor.strides().iter().map(|stride| stride * size).collect();
        let mut held = Box::new(Held { _tensor: tensor, shape, strides });
        view.format = if asks(ffi::PyBUF_FORMAT) { format.as_ptr().cast_mut() } else { ptr::null_mut() };
        view.shape = if asks(ffi::PyBUF_ND) { held.shape.as_mut_ptr() } else { ptr::null_mut() };
        view.strides = if asks(ffi::PyBUF_STRIDES) { held.strides.as_mut_ptr() } else { ptr::null_mut() };
        (view.suboffsets, view.internal) = (ptr::null_mut(), Box::into_raw(held).cast());
        view.obj = this.into_ptr();
        Ok(())
    }

    /// # Safety
    /// `__getbuffer__` filled `view`, which is released once.
    unsafe fn __releasebuffer__(&self, view: *mut ffi::Py_buffer) {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw((*view).internal.cast::<Held>()) });
    }
}
