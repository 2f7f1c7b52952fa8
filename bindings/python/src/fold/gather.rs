//! Plans the copying of rows into arguments.
//!
//! A *value* is a tensor that was given to the fold or returned by a batch. Values with the same type, device and
//! trailing sizes are of one *kind*. Foldspar gathers from many tensors at once. PyTorch cannot, so for it each kind has
//! a *pool*, a buffer into which a value is copied when some of its rows are first needed.

use std::ops::Range;

use foldspar::bindings;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rustc_hash::FxHashMap;

use crate::dlpack;
use crate::run::{compute, exception};
use crate::tensor::Tensor;

#[derive(Clone, Copy)]
pub struct Value {
    pub kind: usize,
    pub rows: usize,
    pub requires_grad: bool,
}

/// Some rows of a value.
pub struct Span {
    pub value: usize,
    pub rows: Range<usize>,
}

/// The place of a tensor in a list, a first row and a count.
type Part = (usize, usize, usize);

/// Makes the arguments at some `places`.
#[derive(IntoPyObject)]
pub enum Gather<'py> {
    /// What [`gather_rows`] takes, with the tensors by number.
    Direct { places: [usize; 1], values: Vec<usize>, parts: Vec<Part> },
    Pooled {
        places: Vec<usize>,
        kind: usize,
        /// The values to append to the pool first.
        new: Vec<usize>,
        /// The earlier pooled gathers, by number, that appended the other values which require a gradient.
        earlier: Vec<usize>,
        is_tracked: bool,
        /// A capsule with the rows of the pool for one argument after another.
        rows: Bound<'py, PyAny>,
        sizes: Vec<usize>,
    },
}

#[derive(Default)]
pub struct Pools {
    /// The rows in use, by kind.
    used: FxHashMap<usize, usize>,
    /// For each value in a pool, its first row and the gather that appended it.
    stored: FxHashMap<usize, (usize, usize)>,
    gathers: usize,
}

/// The gathers that make `arguments`, each of which is a place and its rows.
pub fn plan<'py>(
    py: Python<'py>,
    values: &[Value],
    pools: Option<&mut Pools>,
    arguments: &[(usize, Vec<Span>)],
) -> PyResult<Vec<Gather<'py>>> {
    let kind = |span: &Span| values[span.value].kind;
    if arguments.iter().any(|(_, spans)| spans.iter().any(|span| kind(span) != kind(&spans[0]))) {
        let message = "Fold: the nodes of a list differ in dtype, device, or a size other than the first";
        return Err(PyRuntimeError::new_err(message));
    }
    let Some(pools) = pools else {
        return Ok(arguments.iter().map(|(place, spans)| direct(*place, spans)).collect());
    };
    // PyTorch's cost is mostly per call, so arguments that are alike share one gather.
    let likeness =
        |spans: &[Span]| (kind(&spans[0]), spans.iter().any(|span| values[span.value].requires_grad));
    let mut sorted: Vec<_> =
        arguments.iter().map(|(place, spans)| (likeness(spans), *place, &spans[..])).collect();
    sorted.sort_by_key(|&(likeness, ..)| likeness);
    sorted.chunk_by(|a, b| a.0 == b.0).map(|alike| pools.gather(py, values, alike)).collect()
}

fn direct<'py>(place: usize, spans: &[Span]) -> Gather<'py> {
    let values = distinct(spans.iter().map(|span| span.value).collect());
    let part =
        |span: &Span| (values.partition_point(|&value| value < span.value), span.rows.start, span.rows.len());
    Gather::Direct { places: [place], parts: spans.iter().map(part).collect(), values }
}

impl Pools {
    fn gather<'py>(
        &mut self,
        py: Python<'py>,
        values: &[Value],
        alike: &[((usize, bool), usize, &[Span])],
    ) -> PyResult<Gather<'py>> {
        let ((kind, is_tracked), number) = (alike[0].0, self.gathers);
        self.gathers += 1;
        let used = self.used.entry(kind).or_default();
        let (mut new, mut earlier, mut rows) = (Vec::new(), Vec::new(), Vec::new());
        for span in alike.iter().flat_map(|&(.., spans)| spans) {
            let Value { rows: count, requires_grad, .. } = values[span.value];
            let (start, gather) = *self.stored.entry(span.value).or_insert_with(|| {
                new.push(span.value);
                (std::mem::replace(used, *used + count), number)
            });
            earlier.extend((requires_grad && gather != number).then_some(gather));
            rows.extend(span.rows.clone().map(|row| (start + row) as i64));
        }
        let places = alike.iter().map(|&(_, place, _)| place).collect();
        let sizes = alike.iter().map(|(.., spans)| spans.iter().map(|span| span.rows.len()).sum()).collect();
        Ok(Gather::Pooled {
            places,
            kind,
            new,
            earlier: distinct(earlier),
            is_tracked,
            rows: capsule(py, rows)?,
            sizes,
        })
    }
}

fn distinct(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers.dedup();
    numbers
}

pub fn capsule(py: Python<'_>, ints: Vec<i64>) -> PyResult<Bound<'_, PyAny>> {
    dlpack::give(py, foldspar::Tensor::from_vec([ints.len()], ints).map_err(exception)?)
}

/// The `parts` of `tensors`, one below the other.
#[pyfunction]
pub fn gather_rows(py: Python<'_>, tensors: Vec<Py<Tensor>>, parts: Vec<Part>) -> PyResult<Tensor> {
    let tensors = tensors.iter().map(|tensor| tensor.get().now()).collect::<PyResult<_>>()?;
    compute(py, || bindings::gather_rows(tensors, &parts)).map(Tensor::from)
}
