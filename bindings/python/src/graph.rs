//! The graphs of `torch.compile`. PyTorch's tensors come and go as DLPack capsules.

use std::hash::Hasher;

use foldspar::aten::Value;
use foldspar::bindings::{self, Fragment};
use foldspar::dlpack::ImportOptions;
use pyo3::prelude::*;
use rustc_hash::FxHasher;

use crate::run::{compute, compute_long};
use crate::{dlpack, types};

/// A weight of up to this many bytes is compared in full before each call.
const SMALL: usize = 16 << 10;
/// Of a larger one, this many pieces of so many bytes are. Reading it all would take as long as the call.
const SAMPLES: usize = 64;
const SAMPLE_BYTES: usize = 64;

/// A parameter, borrowed as read-only so that work on it is kept. It must be dropped once the parameter changes.
#[pyclass(frozen, module = "foldspar._native")]
pub struct Weight {
    tensor: foldspar::Tensor,
    fingerprint: u64,
}

#[pymethods]
impl Weight {
    #[new]
    fn new(capsule: &Bound<'_, PyAny>) -> PyResult<Weight> {
        let tensor = dlpack::import(capsule, ImportOptions::new().read_only(true))?;
        Ok(Weight { fingerprint: fingerprint(&tensor), tensor })
    }

    /// Looks for the writes that PyTorch does not count, such as those through `.data`.
    fn looks_unchanged(&self) -> bool {
        fingerprint(&self.tensor) == self.fingerprint
    }
}

fn fingerprint(tensor: &foldspar::Tensor) -> u64 {
    if tensor.numel() == 0 || tensor.strides().iter().any(|&stride| stride < 0) {
        return 0;
    }
    let last: usize =
        tensor.shape().iter().zip(tensor.strides()).map(|(size, &by)| (size - 1) * by as usize).sum();
    // SAFETY: with no negative stride, the tensor's storage holds all from its first element to its last.
    let bytes = unsafe { std::slice::from_raw_parts(tensor.data_ptr(), (last + 1) * tensor.element_size()) };
    let mut hasher = FxHasher::default();
    if bytes.len() <= SMALL {
        hasher.write(bytes);
    } else {
        let starts = (0..SAMPLES).map(|at| (bytes.len() - SAMPLE_BYTES) / (SAMPLES - 1) * at);
        starts.for_each(|start| hasher.write(&bytes[start..][..SAMPLE_BYTES]));
    }
    hasher.finish()
}

#[pyclass(frozen, module = "foldspar._native")]
pub struct Graph(Fragment);

#[pymethods]
impl Graph {
    #[new]
    fn new(py: Python<'_>, json: &str, weights: usize) -> PyResult<Graph> {
        compute(py, || Fragment::parse(json, weights)).map(Graph)
    }

    /// Each input is a capsule or a number, and each output a capsule.
    fn run<'py>(
        &self,
        py: Python<'py>,
        weights: Vec<Bound<'py, Weight>>,
        inputs: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let weights = weights.iter().map(|weight| weight.get().tensor.clone()).collect();
        let value = |input| match types::number(input)? {
            Some(number) => Ok(number),
            None => dlpack::import(input, ImportOptions::new()).map(Value::from),
        };
        let inputs = inputs.iter().map(value).collect::<PyResult<_>>()?;
        let outputs: Vec<_> =
            compute_long(py, || self.0.run(weights, inputs)?.into_iter().map(bindings::owned).collect())?;
        outputs.into_iter().map(|output| dlpack::give(py, output)).collect()
    }
}
