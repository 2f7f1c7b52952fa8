//! The gradient engine's entry points. `foldspar.autograd` keeps each leaf's `.grad`.

use std::sync::{Mutex, PoisonError};

use foldspar::autograd::{self, Function, GradOptions};
use foldspar::bindings;
use pyo3::prelude::*;
use rustc_hash::FxHashSet;

use crate::run::{call_back, compute, compute_long, exception};
use crate::tensor::Tensor;

fn values(tensors: &[Bound<'_, Tensor>]) -> PyResult<Vec<foldspar::Tensor>> {
    tensors.iter().map(|tensor| tensor.get().now()).collect()
}

/// Whether operations on this thread are recorded for the backward pass.
#[pyfunction]
pub fn is_grad_enabled() -> bool {
    autograd::is_grad_enabled()
}

#[pyfunction]
pub fn set_grad_enabled(enabled: bool) {
    bindings::set_grad_enabled(enabled);
}

/// The gradient of `output` for each of `inputs` that it depends on.
#[pyfunction]
pub fn gradients(
    py: Python<'_>,
    output: &Tensor,
    seed: &Tensor,
    inputs: Vec<Bound<'_, Tensor>>,
    retain_graph: bool,
    create_graph: bool,
) -> PyResult<Vec<Option<Tensor>>> {
    let options =
        GradOptions::new().gradient(seed.now()?).retain_graph(retain_graph).create_graph(create_graph);
    let (output, inputs) = (output.now()?, values(&inputs)?);
    compute_long(py, || {
        let found = bindings::grad_if_used(&output, &inputs.iter().collect::<Vec<_>>(), options)?;
        // A gradient may repeat one element, and its owner may write to it.
        found
            .into_iter()
            .map(|grad| grad.map(|grad| grad.contiguous().map(Tensor::from)).transpose())
            .collect()
    })
}

/// Removes a hook: by `remove`, or at the end of a `with` block.
#[pyclass(frozen, module = "foldspar._native")]
pub struct RemovableHandle(autograd::RemovableHandle);

#[pymethods]
impl RemovableHandle {
    /// Removes the hook, if it is still there.
    fn remove(&self) {
        self.0.remove();
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(&self, _class: &Bound<'_, PyAny>, _error: &Bound<'_, PyAny>, _trace: &Bound<'_, PyAny>) {
        self.remove();
    }
}

#[pymethods]
impl Tensor {
    fn _register_hook(&self, hook: Py<PyAny>) -> PyResult<RemovableHandle> {
        let call = move |grad: &foldspar::Tensor| {
            call_back(|py| {
                let new: Option<Bound<'_, Tensor>> =
                    hook.bind(py).call1((Tensor::from(grad.clone()),))?.extract()?;
                new.map(|new| new.get().now()).transpose()
            })
        };
        self.now()?.register_hook(call).map(RemovableHandle).map_err(exception)
    }
}

/// A user's function, whose forward pass Python has already run.
struct Finished {
    name: &'static str,
    outputs: Vec<foldspar::Tensor>,
    backward: Py<PyAny>,
}

impl Function for Finished {
    fn name(&self) -> &'static str {
        self.name
    }

    fn forward(&self, _: &[foldspar::Tensor]) -> foldspar::Result<Vec<foldspar::Tensor>> {
        Ok(self.outputs.clone())
    }

    fn backward(
        &self,
        _: &[foldspar::Tensor],
        outputs: &[foldspar::Tensor],
        grads: &[foldspar::Tensor],
    ) -> foldspar::Result<Vec<Option<foldspar::Tensor>>> {
        call_back(|py| {
            let objects =
                |tensors: &[foldspar::Tensor]| tensors.iter().cloned().map(Tensor::from).collect::<Vec<_>>();
            let found: Vec<Option<Py<Tensor>>> =
                self.backward.call1(py, (objects(outputs), objects(grads)))?.extract(py)?;
            found.iter().map(|grad| grad.as_ref().map(|grad| grad.get().now()).transpose()).collect()
        })
    }
}

/// `outputs`, with a history in which `backward` takes them and their gradients to those of `inputs`.
#[pyfunction]
pub fn attach_function(
    name: &str,
    backward: Bound<'_, PyAny>,
    inputs: Vec<Bound<'_, Tensor>>,
    outputs: Vec<Bound<'_, Tensor>>,
) -> PyResult<Vec<Tensor>> {
    let (py, inputs) = (backward.py(), values(&inputs)?);
    let outputs = values(&outputs)?.iter().map(foldspar::Tensor::detach).collect();
    let function = Finished { name: interned(name), outputs, backward: backward.unbind() };
    let outputs = compute(py, || autograd::apply(function, &inputs.iter().collect::<Vec<_>>()))?;
    Ok(outputs.into_iter().map(Tensor::from).collect())
}

fn interned(name: &str) -> &'static str {
    static NAMES: Mutex<Option<FxHashSet<&str>>> = Mutex::new(None);
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let names = names.get_or_insert_default();
    let name = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
    names.insert(name);
    name
}
