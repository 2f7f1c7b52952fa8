//! One run of a fold: which calls go next, and which rows make up each of their arguments.
//!
//! A *value* is a tensor that was given to the fold or returned by a batch. Values with the same type and trailing
//! sizes are of one *pool*, a buffer into which each is copied when some of its rows are first needed.

use std::collections::VecDeque;
use std::ops::Range;

use foldspar::bindings;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Source, Sources};
use crate::dlpack;
use crate::run::{compute, exception};
use crate::tensor::Tensor;

struct Value {
    pool: usize,
    rows: usize,
    /// Its first row in the pool, once it is there.
    start: Option<usize>,
}

/// A batch that has run.
struct Done {
    op: usize,
    calls: usize,
    values: Range<usize>,
    is_tuple: bool,
}

/// Some rows of a value.
struct Span {
    value: usize,
    rows: Range<usize>,
}

/// What the calls of a batch must have in common, for each argument.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Int,
    Rows {
        pool: usize,
        count: usize,
    },
    Shared(Source),
    /// The call runs alone.
    Call(usize),
}

/// The place of a tensor in a list, a first row and a count.
type Part = (usize, usize, usize);

/// How to make one argument.
#[derive(IntoPyObject)]
enum Argument<'py> {
    /// A capsule with the integers.
    #[pyo3(transparent)]
    Ints(Bound<'py, PyAny>),
    /// Whole values, one below the other.
    #[pyo3(transparent)]
    Whole(Vec<usize>),
    /// A pool, a capsule with its rows, and each value that they come from with its first row there.
    Rows(usize, Bound<'py, PyAny>, Vec<(usize, usize)>),
    /// Without pools, the arguments of [`gather_rows`]: the numbers of some values, and parts of those.
    Parts(Vec<usize>, Vec<Part>),
}

#[pyclass(module = "foldspar._native")]
pub struct Run {
    ops: Vec<Py<PyString>>,
    calls: Vec<(usize, Sources)>,
    wanted: Vec<Sources>,
    waiting: VecDeque<Vec<usize>>,
    /// The calls whose result is passed whole, which need not be a row of anything.
    is_alone: Vec<bool>,
    current: Vec<usize>,
    /// For each call that has run, its batch and its place in that.
    places: Vec<(usize, usize)>,
    done: Vec<Done>,
    values: Vec<Value>,
    /// The rows in use in each, if there are pools.
    pools: Option<FxHashMap<usize, usize>>,
}

impl Run {
    pub(super) fn new(
        ops: Vec<Py<PyString>>,
        batches: Vec<Vec<usize>>,
        calls: Vec<(usize, Sources)>,
        wanted: Vec<Sources>,
        has_pools: bool,
    ) -> Run {
        let mut is_alone = vec![false; calls.len()];
        for source in calls.iter().map(|(_, sources)| sources).chain(&wanted).flatten() {
            if let Source::Result { call, is_shared: true, .. } = *source {
                is_alone[call] = true;
            }
        }
        let (places, waiting) = (vec![(0, 0); calls.len()], batches.into());
        let ((current, done, values), pools) = (Default::default(), has_pools.then(FxHashMap::default));
        Run { ops, calls, wanted, waiting, is_alone, current, places, done, values, pools }
    }

    fn span(&self, source: Source) -> PyResult<Span> {
        let (call, part) = match source {
            Source::Int(_) => return Err(PyValueError::new_err("Fold: a list mixes integers with tensors")),
            Source::Tensor(value) => return Ok(Span { value, rows: 0..self.values[value].rows }),
            Source::Result { call, part, .. } => (call, part),
        };
        let (batch, place) = self.places[call];
        let Done { op, calls, ref values, is_tuple } = self.done[batch];
        let (op, count) = (&self.ops[op], values.len());
        let value = values.clone().nth(part.unwrap_or(0)).filter(|_| part.is_some() == is_tuple);
        let value = value.ok_or_else(|| {
            let got = if is_tuple { format!("{count} tensors") } else { "a tensor alone".into() };
            PyValueError::new_err(format!(
                "Fold: `{op}` returned {got}; `split` its node into as many, if several"
            ))
        })?;
        let rows = self.values[value].rows;
        if !rows.is_multiple_of(calls) {
            let message = format!("Fold: `{op}` returned {rows} rows for {calls} calls; each needs as many");
            return Err(PyRuntimeError::new_err(message));
        }
        Ok(Span { value, rows: place * (rows / calls)..(place + 1) * (rows / calls) })
    }

    /// Splits `batch` into those whose arguments can be joined.
    fn divide(&self, batch: Vec<usize>) -> PyResult<Vec<Vec<usize>>> {
        let likeness = |source: &Source| match *source {
            Source::Int(_) => Ok(Likeness::Int),
            Source::Result { is_shared: true, .. } => Ok(Likeness::Shared(*source)),
            _ => self
                .span(*source)
                .map(|span| Likeness::Rows { pool: self.values[span.value].pool, count: span.rows.len() }),
        };
        let (mut parts, mut numbers) = (Vec::<Vec<usize>>::new(), FxHashMap::default());
        for call in batch {
            let alone = self.is_alone[call].then_some(Ok(Likeness::Call(call)));
            let key: SmallVec<[_; 4]> =
                self.calls[call].1.iter().map(likeness).chain(alone).collect::<PyResult<_>>()?;
            let number = *numbers.entry(key).or_insert(parts.len());
            parts.resize_with(parts.len().max(number + 1), Vec::new);
            parts[number].push(call);
        }
        Ok(parts)
    }

    fn argument<'py>(&mut self, py: Python<'py>, mut sources: &[Source]) -> PyResult<Argument<'py>> {
        let int = |source: &Source| if let Source::Int(int) = source { Some(*int) } else { None };
        if let Some(ints) = sources.iter().map(int).collect() {
            return capsule(py, ints).map(Argument::Ints);
        }
        if matches!(sources[0], Source::Result { is_shared: true, .. })
            && sources.iter().all(|s| *s == sources[0])
        {
            sources = &sources[..1];
        }
        let mut spans = Vec::<Span>::new();
        for &source in sources {
            match (self.span(source)?, spans.last_mut()) {
                (next, Some(last)) if (next.value, next.rows.start) == (last.value, last.rows.end) => {
                    last.rows.end = next.rows.end;
                }
                (next, _) => spans.push(next),
            }
        }
        if spans.iter().all(|span| span.rows.len() == self.values[span.value].rows) {
            return Ok(Argument::Whole(spans.iter().map(|span| span.value).collect()));
        }
        self.gather(py, &spans)
    }

    fn gather<'py>(&mut self, py: Python<'py>, spans: &[Span]) -> PyResult<Argument<'py>> {
        let pool = self.values[spans[0].value].pool;
        if spans.iter().any(|span| self.values[span.value].pool != pool) {
            let message = "Fold: the nodes of a list differ in dtype, device, or a size other than the first";
            return Err(PyRuntimeError::new_err(message));
        }
        let Some(pools) = &mut self.pools else { return Ok(parts(spans)) };
        let (used, mut rows, mut starts) = (pools.entry(pool).or_default(), Vec::new(), Vec::new());
        for span in spans {
            let value = &mut self.values[span.value];
            let start = *value.start.get_or_insert_with(|| std::mem::replace(used, *used + value.rows));
            rows.extend(span.rows.clone().map(|row| (start + row) as i64));
            starts.push((span.value, start));
        }
        starts.sort_unstable();
        starts.dedup();
        Ok(Argument::Rows(pool, capsule(py, rows)?, starts))
    }
}

fn parts<'py>(spans: &[Span]) -> Argument<'py> {
    let mut values: Vec<usize> = spans.iter().map(|span| span.value).collect();
    values.sort_unstable();
    values.dedup();
    let part =
        |span: &Span| (values.partition_point(|&value| value < span.value), span.rows.start, span.rows.len());
    let parts = spans.iter().map(part).collect();
    Argument::Parts(values, parts)
}

/// The `parts` of `tensors`, one below the other.
#[pyfunction]
pub fn gather_rows(py: Python<'_>, tensors: Vec<Py<Tensor>>, parts: Vec<Part>) -> PyResult<Tensor> {
    let tensors = tensors.iter().map(|tensor| tensor.get().now()).collect::<PyResult<_>>()?;
    compute(py, || bindings::gather_rows(tensors, &parts)).map(Tensor::from)
}

fn capsule(py: Python<'_>, ints: Vec<i64>) -> PyResult<Bound<'_, PyAny>> {
    dlpack::give(py, foldspar::Tensor::from_vec([ints.len()], ints).map_err(exception)?)
}

#[pymethods]
impl Run {
    /// Numbers more values, each given as its pool and its rows.
    fn declare(&mut self, values: Vec<(usize, usize)>) {
        self.values.extend(values.into_iter().map(|(pool, rows)| Value { pool, rows, start: None }));
    }

    /// The op and the arguments of the next batch. [`Run::finish`] must follow.
    fn advance<'py>(&mut self, py: Python<'py>) -> PyResult<Option<(Py<PyString>, Vec<Argument<'py>>)>> {
        let Some(batch) = self.waiting.pop_front() else { return Ok(None) };
        let mut parts = self.divide(batch)?;
        parts.drain(1..).rev().for_each(|later| self.waiting.push_front(later));
        self.current = parts.swap_remove(0);
        let (op, arity) = (self.calls[self.current[0]].0, self.calls[self.current[0]].1.len());
        let argument = |at: usize| {
            let sources: Vec<Source> = self.current.iter().map(|&call| self.calls[call].1[at]).collect();
            self.argument(py, &sources)
        };
        let arguments = (0..arity).map(argument).collect::<PyResult<_>>()?;
        Ok(Some((self.ops[op].clone_ref(py), arguments)))
    }

    /// Declares what the batch returned.
    fn finish(&mut self, values: Vec<(usize, usize)>, is_tuple: bool) {
        let first = self.values.len();
        self.declare(values);
        for (place, &call) in self.current.iter().enumerate() {
            self.places[call] = (self.done.len(), place);
        }
        let (op, calls) = (self.calls[self.current[0]].0, self.current.len());
        self.done.push(Done { op, calls, values: first..self.values.len(), is_tuple });
    }

    /// How to make the tensors that the run ends with.
    fn results<'py>(&mut self, py: Python<'py>) -> PyResult<Vec<Argument<'py>>> {
        std::mem::take(&mut self.wanted).iter().map(|sources| self.argument(py, sources)).collect()
    }
}
