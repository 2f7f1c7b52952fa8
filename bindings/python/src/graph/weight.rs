//! PyTorch's parameters, and whether their values have changed.

use std::hash::Hasher;
use std::sync::{Mutex, OnceLock, PoisonError};

use foldspar::Device;
use foldspar::dlpack::ImportOptions;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use rustc_hash::FxHasher;

use super::pages::{self, PageTable};
use crate::dlpack;

/// Fewer bytes are quicker to read than to ask the system about.
const MANY_BYTES: usize = 64 << 10;

/// A parameter, borrowed as read-only so that work on it is kept. It must be dropped once the parameter changes.
#[pyclass(frozen, module = "foldspar._native")]
pub struct Weight {
    borrowed: foldspar::Tensor,
    fingerprint: u64,
    is_private_file: OnceLock<bool>,
    /// Its copies on the other devices that have used it.
    copies: Mutex<Vec<foldspar::Tensor>>,
}

#[pymethods]
impl Weight {
    #[new]
    fn new(capsule: &Bound<'_, PyAny>) -> PyResult<Weight> {
        let borrowed = dlpack::import(capsule, ImportOptions::new().read_only(true))?;
        if !borrowed.device().is_cpu() || borrowed.strides().iter().any(|&stride| stride < 0) {
            return Err(PyBufferError::new_err("a weight must be on the CPU, with no negative stride"));
        }
        let fingerprint = capsule.py().detach(|| fingerprint(bytes(&borrowed)));
        Ok(Weight { borrowed, fingerprint, is_private_file: OnceLock::new(), copies: Mutex::default() })
    }
}

/// Whether all `weights` have the values that they were borrowed with.
#[pyfunction]
pub fn are_unchanged(py: Python<'_>, weights: Vec<Py<Weight>>) -> bool {
    let mut table = PageTable::default();
    py.detach(|| weights.iter().all(|weight| weight.get().is_unchanged(&mut table)))
}

impl Weight {
    /// Reads all the values, unless they are still those of the file that they are mapped from.
    fn is_unchanged(&self, table: &mut PageTable) -> bool {
        let bytes = bytes(&self.borrowed);
        let is_mapped =
            bytes.len() >= MANY_BYTES && *self.is_private_file.get_or_init(|| pages::is_private_file(bytes));
        is_mapped && table.shows_no_write(bytes) || fingerprint(bytes) == self.fingerprint
    }

    pub(super) fn on(&self, device: Device) -> foldspar::Result<foldspar::Tensor> {
        if device.is_cpu() {
            return Ok(self.borrowed.clone());
        }
        let copies = || self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(copy) = copies().iter().find(|copy| copy.device() == device) {
            return Ok(copy.clone());
        }
        let copy = self.borrowed.to(device)?;
        copies().push(copy.clone());
        Ok(copy)
    }
}

/// The memory of a weight.
fn bytes(tensor: &foldspar::Tensor) -> &[u8] {
    if tensor.numel() == 0 {
        return &[];
    }
    let last: usize =
        tensor.shape().iter().zip(tensor.strides()).map(|(size, &by)| (size - 1) * by as usize).sum();
    // SAFETY: a weight is on the host and has no negative stride, so its storage holds all from its first element to
    // its last.
    unsafe { std::slice::from_raw_parts(tensor.data_ptr(), (last + 1) * tensor.element_size()) }
}

fn fingerprint(bytes: &[u8]) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
