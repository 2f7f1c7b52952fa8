//! An exported program, for `foldspar.load`.

use std::path::PathBuf;

use foldspar::bindings;
use foldspar::pt2::{self, LoadOptions};
use pyo3::prelude::*;

use crate::run::{compute, compute_long};
use crate::tensor::Tensor;

#[pyclass(frozen, module = "foldspar._native")]
pub struct Model(pt2::Model);

#[pymethods]
impl Model {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, program: Option<String>, mmap: bool) -> PyResult<Model> {
        let mut options = LoadOptions::new().mmap(mmap);
        options.program = program;
        compute(py, || pt2::Model::load_with(path, options)).map(Model)
    }

    fn input_names(&self) -> Vec<&str> {
        self.0.summary().inputs.iter().map(|port| port.name.as_str()).collect()
    }

    fn summary(&self) -> String {
        self.0.summary().to_string()
    }

    fn run(&self, py: Python<'_>, inputs: Vec<(String, Py<Tensor>)>) -> PyResult<Vec<Tensor>> {
        let tensors = inputs.iter().map(|(_, input)| input.get().now()).collect::<PyResult<Vec<_>>>()?;
        let named: Vec<_> = inputs.iter().map(|(name, _)| name.as_str()).zip(&tensors).collect();
        // An output may be an input or a weight itself, and the caller may write to it.
        let own = |output| bindings::owned(output).map(Tensor::from);
        compute_long(py, || self.0.run_named(&named)?.into_iter().map(own).collect())
    }
}
