//! Finds devices, and waits for them.

use foldspar::{Device, memory};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::operator::class_name;
use crate::run::compute;
use crate::types;

/// An argument that names a device which this machine has.
pub struct Present(pub Device);

impl FromPyObject<'_, '_> for Present {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Present> {
        let Some(device) = types::device(&object)? else {
            let rule = "it must be a device, or a name such as \"cpu\" or \"gpu:0\"";
            return Err(PyTypeError::new_err(format!("device: got {}; {rule}", class_name(&object))));
        };
        compute(object.py(), || foldspar::find_device(&device.to_string())).map(Present)
    }
}

#[pyfunction]
pub fn device_names(py: Python<'_>) -> Vec<String> {
    py.detach(foldspar::devices).iter().map(Device::to_string).collect()
}

/// The full name of `device`.
#[pyfunction]
pub fn find_device(device: Present) -> String {
    device.0.to_string()
}

/// Waits for `device`, or for each that has been used.
#[pyfunction]
pub fn synchronize(py: Python<'_>, device: Option<Present>) -> PyResult<()> {
    let is_used = |device: &Device| memory::stats(*device).allocations > 0;
    compute(py, || match device {
        Some(Present(device)) => foldspar::synchronize(device),
        None => foldspar::devices().into_iter().filter(is_used).try_for_each(foldspar::synchronize),
    })
}
