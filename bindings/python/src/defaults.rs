//! The default dtype and device, which hold for the whole process.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock};

use foldspar::{DType, Device, bindings};
use pyo3::prelude::*;

use crate::device::Present;
use crate::types::{self, Float};

const USUAL: (DType, Device) = (DType::F32, Device::Cpu);

static DEFAULTS: RwLock<(DType, Device)> = RwLock::new(USUAL);
/// It spares most programs the lock.
static WERE_SET: AtomicBool = AtomicBool::new(false);

#[inline]
fn get() -> (DType, Device) {
    if WERE_SET.load(Ordering::Acquire) {
        *DEFAULTS.read().unwrap_or_else(PoisonError::into_inner)
    } else {
        USUAL
    }
}

fn change(change: impl FnOnce(&mut (DType, Device))) {
    change(&mut DEFAULTS.write().unwrap_or_else(PoisonError::into_inner));
    WERE_SET.store(true, Ordering::Release);
}

pub fn float() -> DType {
    get().0
}

/// Runs `work` under the defaults.
#[inline]
pub fn applied<T>(work: impl FnOnce() -> T) -> T {
    match get() {
        USUAL => work(),
        (float, device) => bindings::with_defaults(float, device, work),
    }
}

/// The dtype of a Python `float`, and of what `zeros`, `rand` and the like make.
#[pyfunction]
pub fn get_default_dtype(py: Python<'_>) -> PyResult<Py<PyAny>> {
    types::dtype_object(py, float())
}

/// Sets what `get_default_dtype` gives. Exported models are not affected.
#[pyfunction]
#[pyo3(signature = (dtype, /))]
pub fn set_default_dtype(dtype: Float) {
    change(|defaults| defaults.0 = dtype.0);
}

#[pyfunction]
pub fn default_device_name() -> String {
    get().1.to_string()
}

#[pyfunction]
pub fn set_default_device(device: Present) {
    change(|defaults| defaults.1 = device.0);
}
