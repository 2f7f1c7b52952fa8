//! The graphs of `torch.compile`. PyTorch's tensors come and go as DLPack capsules.

use std::hash::Hasher;
use std::sync::{Mutex, PoisonError};

use foldspar::Device;
use foldspar::aten::Value;
use foldspar::bindings::{self, Fragment};
use foldspar::dlpack::ImportOptions;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use rustc_hash::FxHasher;

use crate::device::Present;
use crate::run::{compute, compute_long};
use crate::{dlpack, types};

/// A parameter, borrowed as read-only so that work on it is kept. It must be dropped once the parameter changes.
#[pyclass(frozen, module = "foldspar._native")]
pub struct Weight {
    borrowed: foldspar::Tensor,
    fingerprint: u64,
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
        let fingerprint = capsule.py().detach(|| fingerprint(&borrowed));
        Ok(Weight { borrowed, fingerprint, copies: Mutex::default() })
    }

    /// Reads all the values to find out.
    fn is_unchanged(&self, py: Python<'_>) -> bool {
        py.detach(|| fingerprint(&self.borrowed)) == self.fingerprint
    }
}

impl Weight {
    fn on(&self, device: Device) -> foldspar::Result<foldspar::Tensor> {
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

/// A hash of the memory of a weight.
fn fingerprint(tensor: &foldspar::Tensor) -> u64 {
    if tensor.numel() == 0 {
        return 0;
    }
    let last: usize =
        tensor.shape().iter().zip(tensor.strides()).map(|(size, &by)| (size - 1) * by as usize).sum();
    // SAFETY: a weight is on the host and has no negative stride, so its storage holds all from its first element to
    // its last.
    let bytes = unsafe { std::slice::from_raw_parts(tensor.data_ptr(), (last + 1) * tensor.element_size()) };
    let mut hasher = FxHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

#[pyclass(frozen, module = "foldspar._native")]
pub struct Graph {
    fragment: Fragment,
    device: Device,
}

#[pymethods]
impl Graph {
    #[new]
    fn new(py: Python<'_>, json: &str, weights: usize, device: Present) -> PyResult<Graph> {
        Ok(Graph { fragment: compute(py, || Fragment::parse(json, weights))?, device: device.0 })
    }

    /// Each input is a capsule or a number, and each output a capsule. All are on the CPU, wherever the graph runs.
    fn run<'py>(
        &self,
        py: Python<'py>,
        weights: Vec<Py<Weight>>,
        inputs: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let value = |input| match types::number(input)? {
            Some(number) => Ok(number),
            None => dlpack::import(input, ImportOptions::new()).map(Value::from),
        };
        let inputs = inputs.iter().map(value).collect::<PyResult<_>>()?;
        let outputs = compute_long(py, || self.outputs(&weights, inputs))?;
        outputs.into_iter().map(|output| dlpack::give(py, output)).collect()
    }
}

impl Graph {
    fn outputs(&self, weights: &[Py<Weight>], inputs: Vec<Value>) -> foldspar::Result<Vec<foldspar::Tensor>> {
        let placed = |input| match input {
            Value::Tensor(handle) => handle.get()?.to(self.device).map(Value::from),
            number => Ok(number),
        };
        let weights =
            weights.iter().map(|weight| weight.get().on(self.device)).collect::<foldspar::Result<_>>()?;
        let inputs = inputs.into_iter().map(placed).collect::<foldspar::Result<_>>()?;
        let outputs = self.fragment.run(self.device, weights, inputs)?;
        outputs.into_iter().map(|output| bindings::owned(output.to_cpu()?)).collect()
    }
}
