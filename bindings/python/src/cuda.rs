//! What `foldspar.cuda` needs, and the functions that PyTorch's pluggable allocator calls.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use foldspar::{Device, bindings, cuda, memory};
use pyo3::prelude::*;

use crate::memory::Figures;
use crate::run::{compute, exception};
use crate::tensor::Tensor;

#[pyfunction]
pub fn cuda_device_count(py: Python<'_>) -> usize {
    py.detach(cuda::device_count)
}

#[pyfunction]
pub fn cuda_device_name(py: Python<'_>, index: usize) -> Option<String> {
    py.detach(|| cuda::device_name(index))
}

/// The figures of a device that may be absent. It does not start the driver.
#[pyfunction]
pub fn cuda_stats(index: usize) -> Figures {
    memory::stats(Device::Cuda(index)).into()
}

/// The devices on which this process has allocated.
#[pyfunction]
pub fn cuda_devices_in_use() -> Vec<usize> {
    (0..Device::MAX_OF_KIND).filter(|&index| memory::stats(Device::Cuda(index)).allocations > 0).collect()
}

/// A point in the work of a stream.
#[pyclass(frozen, module = "foldspar.cuda")]
pub struct Event(cuda::Event);

#[pymethods]
impl Event {
    /// Whether the work before it has ended.
    fn query(&self) -> PyResult<bool> {
        self.0.query().map_err(exception)
    }

    /// Waits until it has.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        compute(py, || self.0.synchronize())
    }
}

#[pyclass(frozen, module = "foldspar._native")]
pub struct RawStream(cuda::Stream);

#[pymethods]
impl RawStream {
    #[staticmethod]
    fn create(py: Python<'_>, index: usize) -> PyResult<RawStream> {
        compute(py, || cuda::Stream::new(index)).map(RawStream)
    }

    #[staticmethod]
    fn current(py: Python<'_>, index: usize) -> PyResult<RawStream> {
        compute(py, || cuda::current_stream(index)).map(RawStream)
    }

    #[staticmethod]
    fn borrow(py: Python<'_>, index: usize, handle: usize) -> PyResult<RawStream> {
        // SAFETY: the package takes the handle from another library's stream, which it keeps alive.
        compute(py, || unsafe { foreign_stream(index, handle) }).map(RawStream)
    }

    fn handle(&self) -> usize {
        self.0.as_raw().addr()
    }

    fn record_event(&self) -> PyResult<Event> {
        self.0.record_event().map(Event).map_err(exception)
    }

    fn wait_event(&self, event: &Event) -> PyResult<()> {
        self.0.wait_event(&event.0).map_err(exception)
    }

    fn enter(&self) {
        bindings::enter_stream(&self.0);
    }

    fn leave(&self) {
        bindings::leave_stream(&self.0);
    }
}

/// # Safety
/// That of [`cuda::Stream::from_raw`].
pub unsafe fn foreign_stream(index: usize, handle: usize) -> foldspar::Result<cuda::Stream> {
    // SAFETY: the caller's promise.
    unsafe { cuda::Stream::from_raw(index, ptr::with_exposed_provenance_mut(handle)) }
}

#[pymethods]
impl Tensor {
    /// This CPU tensor in pinned memory, which GPUs copy at full speed while the host goes on.
    fn pin_memory(&self, py: Python<'_>) -> PyResult<Tensor> {
        if self.is_pinned()? {
            return Ok(self.handle.clone().into());
        }
        compute(py, || self.handle.get()?.pin_memory()).map(Tensor::from)
    }

    /// Whether this tensor is in memory that foldspar has pinned.
    fn is_pinned(&self) -> PyResult<bool> {
        Ok(self.now()?.is_pinned())
    }
}

/// `c10::detail::torchCheckFail`, which throws the C++ exception that PyTorch turns into a `RuntimeError`.
type Throw =
    unsafe extern "C-unwind" fn(function: *const c_char, file: *const c_char, line: u32, text: *const c_char);

static THROW: OnceLock<Throw> = OnceLock::new();

/// The interface has no way to refuse: PyTorch would use a null pointer.
#[pyfunction]
pub fn set_pytorch_thrower(address: usize) {
    // SAFETY: the package has looked this function up by its mangled name, which gives its type.
    THROW.get_or_init(|| unsafe {
        std::mem::transmute::<*const (), Throw>(ptr::with_exposed_provenance(address))
    });
}

/// # Safety
/// `stream` is a stream of `device`.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn foldspar_cuda_allocate(
    size: usize,
    device: c_int,
    stream: *mut c_void,
) -> *mut c_void {
    if size == 0 {
        return ptr::null_mut();
    }
    // SAFETY: the caller's promise.
    let stream = unsafe { cuda::Stream::from_raw(device as usize, stream) };
    let address = stream.and_then(|stream| bindings::cuda_allocate(size, &stream)).unwrap_or_else(|error| {
        // Training loops that shrink their batch look for these words.
        let cause =
            if error.kind() == foldspar::ErrorKind::Memory { "CUDA out of memory." } else { "CUDA error:" };
        let text = CString::new(format!("{cause} foldspar: {}", error.message())).unwrap_or_default();
        // SAFETY: it takes three C strings, and PyTorch expects its allocator to throw.
        THROW
            .get()
            .inspect(|throw| unsafe { throw(c"allocate".as_ptr(), c"foldspar".as_ptr(), 0, text.as_ptr()) });
        0
    });
    ptr::without_provenance_mut(address)
}

#[unsafe(no_mangle)]
extern "C" fn foldspar_cuda_free(address: *mut c_void, _size: usize, _device: c_int, _stream: *mut c_void) {
    bindings::cuda_free(address.addr());
}

/// # Safety
/// That of [`bindings::cuda_record_stream`].
#[unsafe(no_mangle)]
unsafe extern "C" fn foldspar_cuda_record_stream(address: *mut c_void, stream: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { bindings::cuda_record_stream(address.addr(), stream.expose_provenance()) }
}

#[unsafe(no_mangle)]
extern "C" fn foldspar_cuda_empty_cache() {
    cuda_devices_in_use().into_iter().for_each(|index| memory::empty_cache(Device::Cuda(index)));
}
