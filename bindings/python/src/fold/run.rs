//! One run of a fold: which calls go next, and which rows make up each of their arguments.

use std::collections::VecDeque;
use std::ops::Range;

use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyString;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::gather::{self, Gather, Pools, Span, Value, capsule};
use super::{Source, Sources};

/// The fields of a [`Value`].
type Description = (usize, usize, bool);

/// A batch that has run.
struct Done {
    op: usize,
    calls: usize,
    values: Range<usize>,
    is_tuple: bool,
}

/// What the calls of a batch must have in common, for each argument.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Int,
    Rows {
        kind: usize,
        count: usize,
    },
    Shared(Source),
    /// The call runs alone.
    Call(usize),
}

/// An argument that needs no gather.
#[derive(IntoPyObject)]
enum Whole<'py> {
    /// A capsule with integers.
    #[pyo3(transparent)]
    Ints(Bound<'py, PyAny>),
    /// Values, one below the other.
    #[pyo3(transparent)]
    Values(Vec<usize>),
}

/// How to make some arguments. The gathers make those that are `None`.
type Recipe<'py> = (Vec<Option<Whole<'py>>>, Vec<Gather<'py>>);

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
    pools: Option<Pools>,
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
        let ((current, done, values), pools) = (Default::default(), has_pools.then(Pools::default));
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
        let value = values.clone().nth(part.unwrap_or(0).into()).filter(|_| part.is_some() == is_tuple);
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
                .map(|span| Likeness::Rows { kind: self.values[span.value].kind, count: span.rows.len() }),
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

    fn recipe<'py>(&mut self, py: Python<'py>, arguments: &[Sources]) -> PyResult<Recipe<'py>> {
        let int = |source: &Source| if let Source::Int(int) = source { Some(*int) } else { None };
        let (mut wholes, mut gathered) = (Vec::new(), Vec::new());
        for (place, sources) in arguments.iter().enumerate() {
            if let Some(ints) = sources.iter().map(int).collect() {
                wholes.push(Some(Whole::Ints(capsule(py, ints)?)));
                continue;
            }
            let spans = self.spans(sources)?;
            let is_whole = spans.iter().all(|span| span.rows.len() == self.values[span.value].rows);
            wholes.push(is_whole.then(|| Whole::Values(spans.iter().map(|span| span.value).collect())));
            gathered.extend((!is_whole).then_some((place, spans)));
        }
        Ok((wholes, gather::plan(py, &self.values, self.pools.as_mut(), &gathered)?))
    }

    /// The rows of one argument, with neighbours joined.
    fn spans(&self, sources: &[Source]) -> PyResult<Vec<Span>> {
        let is_shared = matches!(sources[0], Source::Result { is_shared: true, .. })
            && sources.iter().all(|source| *source == sources[0]);
        let mut spans = Vec::<Span>::new();
        for &source in if is_shared { &sources[..1] } else { sources } {
            match (self.span(source)?, spans.last_mut()) {
                (next, Some(last)) if (next.value, next.rows.start) == (last.value, last.rows.end) => {
                    last.rows.end = next.rows.end;
                }
                (next, _) => spans.push(next),
            }
        }
        Ok(spans)
    }
}

#[pymethods]
impl Run {
    /// Numbers more values.
    fn declare(&mut self, values: Vec<Description>) {
        self.values.extend(values.into_iter().map(|(kind, rows, requires_grad)| Value {
            kind,
            rows,
            requires_grad,
        }));
    }

    /// The op and the arguments of the next batch. [`Run::finish`] must follow.
    fn advance<'py>(&mut self, py: Python<'py>) -> PyResult<Option<(Py<PyString>, Recipe<'py>)>> {
        let Some(batch) = self.waiting.pop_front() else { return Ok(None) };
        let mut parts = self.divide(batch)?;
        parts.drain(1..).rev().for_each(|later| self.waiting.push_front(later));
        self.current = parts.swap_remove(0);
        let (op, arity) = (self.calls[self.current[0]].0, self.calls[self.current[0]].1.len());
        let argument = |at: usize| self.current.iter().map(|&call| self.calls[call].1[at]).collect();
        let arguments: Vec<Sources> = (0..arity).map(argument).collect();
        Ok(Some((self.ops[op].clone_ref(py), self.recipe(py, &arguments)?)))
    }

    /// Declares what the batch returned.
    fn finish(&mut self, values: Vec<Description>, is_tuple: bool) {
        let first = self.values.len();
        self.declare(values);
        for (place, &call) in self.current.iter().enumerate() {
            self.places[call] = (self.done.len(), place);
        }
        let (op, calls) = (self.calls[self.current[0]].0, self.current.len());
        self.done.push(Done { op, calls, values: first..self.values.len(), is_tuple });
    }

    /// How to make the tensors that the run ends with.
    fn results<'py>(&mut self, py: Python<'py>) -> PyResult<Recipe<'py>> {
        let wanted = std::mem::take(&mut self.wanted);
        self.recipe(py, &wanted)
    }
}
