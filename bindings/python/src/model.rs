//! An exported program, for `foldspar.load`.

use std::path::PathBuf;

use foldspar::nn::Module;
use foldspar::pt2::{self, LoadOptions};
use foldspar::{Device, bindings};
use pyo3::prelude::*;

use crate::device::Present;
use crate::run::{compute, compute_long};
use crate::tensor::Tensor;

#[pyclass(frozen, module = "foldspar._native")]
pub struct Model {
    model: pt2::Model,
    device: Device,
}

#[pymethods]
impl Model {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        program: Option<String>,
        mmap: bool,
        device: Present,
    ) -> PyResult<Model> {
        let (mut options, Present(device)) = (LoadOptions::new().mmap(mmap), device);
        options.program = program;
        compute(py, || {
            let model = pt2::Model::load_with(path, options)?;
            if !device.is_cpu() {
                model.to(device).map_err(|error| error.within("load"))?;
            }
            Ok(Model { model, device })
        })
    }

    fn input_names(&self) -> Vec<&str> {
        self.model.summary().inputs.iter().map(|port| port.name.as_str()).collect()
    }

    fn summary(&self) -> String {
        self.model.summary().to_string()
    }

    /// Inputs on the CPU are copied to the model's device, and if all are there, so are the outputs.
    fn run(&self, py: Python<'_>, inputs: Vec<(String, Py<Tensor>)>) -> PyResult<Vec<Tensor>> {
        let mut tensors = inputs.iter().map(|(_, input)| input.get().now()).collect::<PyResult<Vec<_>>>()?;
        let home = if tensors.iter().all(|input| input.device().is_cpu()) { Some(Device::Cpu) } else { None };
        // An output may be an input or a weight itself, and the caller may write to it.
        let answer = |output: foldspar::Tensor| {
            bindings::owned(output.to(home.unwrap_or(output.device()))?).map(Tensor::from)
        };
        compute_long(py, || {
            for input in tensors.iter_mut().filter(|input| input.device().is_cpu()) {
                *input = input.detach().to(self.device)?;
            }
            let named: Vec<_> = inputs.iter().map(|(name, _)| name.as_str()).zip(&tensors).collect();
            self.model.run_named(&named)?.into_iter().map(answer).collect()
        })
    }
}
