//! The graphs of `torch.compile`. PyTorch's tensors come and go as DLPack capsules.

mod pages;
mod weight;

use foldspar::aten::Value;
use foldspar::bindings::{self, Fragment};
use foldspar::dlpack::ImportOptions;
use foldspar::{DType, Device};
use pyo3::prelude::*;
pub use weight::{Weight, are_unchanged};

use crate::device::Present;
use crate::run::{compute, compute_long};
use crate::types::Float;
use crate::{dlpack, types};

#[pyclass(frozen, module = "foldspar._native")]
pub struct Graph {
    fragment: Fragment,
    device: Device,
    /// PyTorch's default dtype, which the graph leaves unsaid.
    float: DType,
}

#[pymethods]
impl Graph {
    #[new]
    fn new(py: Python<'_>, json: &str, weights: usize, device: Present, float: Float) -> PyResult<Graph> {
        Ok(Graph {
            fragment: compute(py, || Fragment::parse(json, weights))?,
            device: device.0,
            float: float.0,
        })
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
        let run = || self.fragment.run(self.device, weights, inputs);
        let outputs = bindings::with_defaults(self.float, self.device, run)?;
        outputs.into_iter().map(|output| bindings::owned(output.to_cpu()?)).collect()
    }
}
