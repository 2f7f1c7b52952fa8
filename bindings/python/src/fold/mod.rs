//! The bookkeeping of `foldspar.fold`: it records calls, schedules them and numbers their rows. Every tensor stays
//! on the Python side.

mod gather;
mod run;

use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use foldspar::bindings::Scheduler;
pub use gather::gather_rows;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyString, PyTuple};
pub use run::Run;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::tensor::Tensor;

/// The result of a call, or one part of it.
#[pyclass(frozen, module = "foldspar.fold")]
pub struct Node {
    fold: u64,
    #[pyo3(get)]
    op: Py<PyString>,
    call: usize,
    part: Option<u16>,
    is_shared: AtomicBool,
}

impl Node {
    /// A node is in no cycle. If Python's garbage collector followed them, the thousands in each fold would set off
    /// collections of the whole heap, which took longer than the recording itself.
    fn into_object(self, py: Python<'_>) -> PyResult<Py<Node>> {
        let object = Py::new(py, self)?;
        // SAFETY: PyO3 gives every class the collector's flag, and an object may be untracked twice.
        unsafe { pyo3::ffi::PyObject_GC_UnTrack(object.as_ptr().cast()) };
        Ok(object)
    }
}

#[pymethods]
impl Node {
    /// A node for each of the `num` tensors that the call returns.
    fn split<'py>(&self, py: Python<'py>, num: u16) -> PyResult<Bound<'py, PyTuple>> {
        let part =
            |part| Node { op: self.op.clone_ref(py), part: Some(part), is_shared: false.into(), ..*self };
        PyTuple::new(py, (0..num).map(|at| part(at).into_object(py)).collect::<PyResult<SmallVec<[_; 4]>>>()?)
    }

    /// Makes calls get this value whole and once, not as a row of a batch.
    fn nobatch(this: Bound<'_, Node>) -> Bound<'_, Node> {
        this.get().is_shared.store(true, Relaxed);
        this
    }

    fn __repr__(&self) -> String {
        let part = self.part.map(|part| format!("[{part}]")).unwrap_or_default();
        format!("[{}]{}{part}", self.call, self.op)
    }
}

/// What an argument stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Int(i64),
    /// By its place among the fold's tensors.
    Tensor(usize),
    Result {
        call: usize,
        part: Option<u16>,
        is_shared: bool,
    },
}

type Sources = SmallVec<[Source; 4]>;

/// A batch's op, its number of calls, and the arguments of the first.
type Outline = (Py<PyString>, usize, Vec<Py<PyAny>>);

struct Call {
    op: usize,
    /// Kept as objects, since a node may be marked `nobatch` after it was used. Their tuple would be more work
    /// for Python's garbage collector.
    args: SmallVec<[Py<PyAny>; 4]>,
}

/// The calls of a fold.
#[pyclass(subclass, module = "foldspar._native")]
pub struct Calls {
    id: u64,
    /// How many calls were added, equal ones included.
    #[pyo3(get)]
    total_nodes: usize,
    ops: Vec<Py<PyString>>,
    op_numbers: FxHashMap<Box<str>, usize>,
    calls: Vec<Call>,
    known: FxHashMap<(usize, Sources), Py<Node>>,
    tensors: Vec<Py<PyAny>>,
    /// By address.
    tensor_numbers: FxHashMap<usize, usize>,
}

#[pymethods]
impl Calls {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Calls {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Calls {
            id: NEXT.fetch_add(1, Relaxed),
            total_nodes: 0,
            ops: Vec::new(),
            op_numbers: FxHashMap::default(),
            calls: Vec::new(),
            known: FxHashMap::default(),
            tensors: Vec::new(),
            tensor_numbers: FxHashMap::default(),
        }
    }

    /// Records a call of the module's method `op` on nodes, integers and tensors. Equal calls run once.
    #[pyo3(signature = (op, *args))]
    fn add(&mut self, op: &Bound<'_, PyString>, args: Bound<'_, PyTuple>) -> PyResult<Py<Node>> {
        let (py, number) = (op.py(), self.op_number(op)?);
        let key = (number, self.sources(&args)?);
        self.total_nodes += 1;
        let entry = match self.known.entry(key) {
            Entry::Occupied(known) => return Ok(known.get().clone_ref(py)),
            Entry::Vacant(entry) => entry,
        };
        let (op, call) = (op.clone().unbind(), self.calls.len());
        let node = Node { fold: self.id, op, call, part: None, is_shared: false.into() }.into_object(py)?;
        self.calls.push(Call { op: number, args: args.iter().map(Bound::unbind).collect() });
        Ok(entry.insert(node).clone_ref(py))
    }

    fn _schedule(&mut self, py: Python<'_>) -> PyResult<Vec<Outline>> {
        let describe = |calls: &Calls, batch: Vec<usize>| {
            let Call { op, args } = &calls.calls[batch[0]];
            (calls.ops[*op].clone_ref(py), batch.len(), args.iter().map(|arg| arg.clone_ref(py)).collect())
        };
        Ok(batches(&self.resolved(py)?).into_iter().map(|batch| describe(self, batch)).collect())
    }

    /// Plans a run that ends with a tensor for each list in `wanted`. PyTorch's tensors need pools, and ours do not.
    fn _start(&mut self, py: Python<'_>, wanted: Vec<Bound<'_, PyTuple>>, has_pools: bool) -> PyResult<Run> {
        let wanted = wanted.iter().map(|list| self.sources(list)).collect::<PyResult<_>>()?;
        let calls = self.resolved(py)?;
        let ops = self.ops.iter().map(|op| op.clone_ref(py)).collect();
        Ok(Run::new(ops, batches(&calls), calls, wanted, has_pools))
    }

    /// The tensors among the arguments. They are the first values of a run.
    fn _tensors(&self) -> &[Py<PyAny>] {
        &self.tensors
    }
}

impl Calls {
    fn op_number(&mut self, op: &Bound<'_, PyString>) -> PyResult<usize> {
        let name = op.to_str()?;
        if let Some(&number) = self.op_numbers.get(name) {
            return Ok(number);
        }
        self.op_numbers.insert(name.into(), self.ops.len());
        self.ops.push(op.clone().unbind());
        Ok(self.ops.len() - 1)
    }

    fn sources(&mut self, args: &Bound<'_, PyTuple>) -> PyResult<Sources> {
        let mut sources = Sources::new();
        for arg in args.iter_borrowed() {
            sources.push(self.source(&arg)?);
        }
        Ok(sources)
    }

    fn source(&mut self, arg: &Bound<'_, PyAny>) -> PyResult<Source> {
        if let Ok(node) = arg.cast_exact::<Node>() {
            let &Node { fold, call, part, ref is_shared, .. } = node.get();
            if fold != self.id {
                return Err(PyValueError::new_err(format!("Fold: the node {arg} belongs to another fold")));
            }
            return Ok(Source::Result { call, part, is_shared: is_shared.load(Relaxed) });
        }
        if !arg.is_instance_of::<PyInt>() && is_tensor(arg)? {
            let number = *self.tensor_numbers.entry(arg.as_ptr().addr()).or_insert(self.tensors.len());
            if number == self.tensors.len() {
                self.tensors.push(arg.clone().unbind());
            }
            return Ok(Source::Tensor(number));
        }
        let refuse =
            |_| PyValueError::new_err(format!("Fold: got {arg:?}; it must be a node, an int or a tensor"));
        arg.extract().map(Source::Int).map_err(refuse)
    }

    /// The op and the arguments of each call, as they stand now.
    fn resolved(&mut self, py: Python<'_>) -> PyResult<Vec<(usize, Sources)>> {
        let calls = std::mem::take(&mut self.calls);
        let resolve = |call: &Call| {
            Ok((call.op, call.args.iter().map(|arg| self.source(arg.bind(py))).collect::<PyResult<_>>()?))
        };
        let resolved = calls.iter().map(resolve).collect();
        self.calls = calls;
        resolved
    }
}

/// Whether `object` is foldspar's tensor or PyTorch's.
fn is_tensor(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(object.is_instance_of::<Tensor>() || object.hasattr(intern!(object.py(), "__torch_function__"))?)
}

fn batches(calls: &[(usize, Sources)]) -> Vec<Vec<usize>> {
    let mut scheduler = Scheduler::default();
    for (op, sources) in calls {
        let needs = sources.iter().filter_map(|source| match source {
            Source::Result { call, .. } => Some(*call),
            Source::Int(_) | Source::Tensor(_) => None,
        });
        scheduler.add(*op, *op, needs);
    }
    scheduler.batches()
}
