//! PyTorch's parameters, and whether their values have changed.

use std::hash::Hasher;
use std::sync::{Mutex, OnceLock, PoisonError};

use foldspar::dlpack::ImportOptions;
use foldspar::{DType, Device};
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
    /// A copy, if the parameter's elements are not aligned, as in many safetensors files.
    values: foldspar::Tensor,
    /// The parameter's own memory in any case.
    memory: foldspar::Tensor,
    fingerprint: u64,
    is_private_file: OnceLock<bool>,
    /// Its copies on the other devices that have used it.
    copies: Mutex<Vec<foldspar::Tensor>>,
}

#[pymethods]
impl Weight {
    #[new]
    fn new(values: &Bound<'_, PyAny>, memory: &Bound<'_, PyAny>) -> PyResult<Weight> {
        let (py, borrow) =
            (values.py(), |capsule| dlpack::import(capsule, ImportOptions::new().read_only(true)));
        let (values, memory) = (borrow(values)?, borrow(memory)?);
        if !memory.device().is_cpu() || !memory.is_contiguous() || memory.dtype() != DType::U8 {
            return Err(PyBufferError::new_err("a weight's memory must be contiguous bytes on the CPU"));
        }
        let mut weight = Weight {
            values,
            memory,
            fingerprint: 0,
            is_private_file: OnceLock::new(),
            copies: Mutex::default(),
        };
        weight.fingerprint = py.detach(|| fingerprint(weight.bytes()));
        Ok(weight)
    }
}

/// Whether all `weights` have the values that they were borrowed with.
#[pyfunction]
pub fn are_unchanged(py: Python<'_>, weights: Vec<Py<Weight>>) -> bool {
    let mut table = PageTable::default();
    py.detach(|| weights.iter().all(|weight| weight.get().is_unchanged(&mut table)))
}

impl Weight {
    fn bytes(&self) -> &[u8] {
        match self.memory.numel() {
            0 => &[],
            // SAFETY: `new` checked that these are contiguous bytes on the host.
            count => unsafe { std::slice::from_raw_parts(self.memory.data_ptr(), count) },
        }
    }

    /// Reads all the values, unless they are still those of the file that they are mapped from.
    fn is_unchanged(&self, table: &mut PageTable) -> bool {
        let bytes = self.bytes();
        let is_mapped =
            bytes.len() >= MANY_BYTES && *self.is_private_file.get_or_init(|| pages::is_private_file(bytes));
        is_mapped && table.shows_no_write(bytes) || fingerprint(bytes) == self.fingerprint
    }

    pub(super) fn on(&self, device: Device) -> foldspar::Result<foldspar::Tensor> {
        if device.is_cpu() {
            return Ok(self.values.clone());
        }
        let copies = || self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(copy) = copies().iter().find(|copy| copy.device() == device) {
            return Ok(copy.clone());
        }
        let copy = self.values.to(device)?;
        copies().push(copy.clone());
        Ok(copy)
    }
}

fn fingerprint(bytes: &[u8]) -> u64 {
    let mut hasher = FxHasher::default();
    hasher.write(bytes);
    hasher.finish()
}
