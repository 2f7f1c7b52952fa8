//! Runs the calls that a fold has recorded.

use super::scheduler::Graph;
use super::values::Rows;
use std::fmt;

use super::{Batch, Fold, Node, Schedule, Source};
use crate::{Error, Result, Tensor};

impl Fold<'_> {
    /// Runs every call that has not run yet, and returns the rows of `nodes` one below the other.
    ///
    /// Call it again for other nodes: nothing is computed twice. More calls can be added in between.
    pub fn run(&mut self, nodes: &[Node]) -> Result<Tensor> {
        if nodes.is_empty() {
            return Err(Error::value("Fold::run", "got no nodes; ask for one or more"));
        }
        let sources = nodes.iter().map(|&node| self.source(node)).collect::<Result<Vec<_>>>()?;
        self.pending_batches().iter().try_for_each(|batch| self.run_batch(batch))?;
        self.first_pending = self.calls.len();
        self.gather(sources.into_iter()).map_err(|error| error.within("Fold::run"))
    }

    /// The batches that have run, and then those that [`Fold::run`] would run now.
    pub fn schedule(&self) -> Schedule {
        let pending = self.pending_batches().into_iter().map(|batch| (self.calls[batch[0]].op, batch.len()));
        let all = self.history.iter().copied().chain(pending);
        Schedule(all.map(|(op, calls)| Batch { op: self.ops[op].name.clone(), calls }).collect())
    }

    fn pending_batches(&self) -> Vec<Vec<usize>> {
        let first = self.first_pending;
        let (mut graph, mut pending, mut numbers) = (Graph::default(), Vec::new(), Vec::new());
        for (at, call) in self.calls.iter().enumerate().skip(first) {
            numbers.push(call.place.is_none().then_some(pending.len()));
            if call.place.is_none() {
                let needs = call.inputs.iter().filter_map(|input| match input.source {
                    Source::Node { call, .. } => numbers[call.checked_sub(first)?],
                    Source::Int(_) | Source::Tensor(_) => None,
                });
                graph.add(call.op, call.group, needs);
                pending.push(at);
            }
        }
        let mut batches = graph.batches();
        batches.iter_mut().flatten().for_each(|call| *call = pending[*call]);
        batches
    }

    /// Runs calls of one group, whose arguments have all been computed.
    pub(super) fn run_batch(&mut self, batch: &[usize]) -> Result<()> {
        let first = &self.calls[batch[0]];
        let op = first.op;
        let argument = |at: usize| match (first.inputs[at].shared, first.inputs[at].source) {
            (false, _) => self.gather(batch.iter().map(|&call| self.calls[call].inputs[at].source)),
            (true, Source::Int(int)) => Tensor::full([], int),
            (true, Source::Tensor(value)) => Ok(self.values.tensors[value].clone()),
            (true, node) => self.gather([node].into_iter()),
        };
        let arguments =
            (0..first.inputs.len()).map(|at| argument(at).map_err(|error| self.in_argument(op, at, error)));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let outputs = (self.ops[op].body)(&arguments).map_err(|error| error.context(&self.title(op)))?;
        self.check_outputs(op, batch, &outputs)?;
        let (value, mut start) = (self.values.tensors.len(), 0);
        for &call in batch {
            self.calls[call].place = Some((value, start));
            start += self.calls[call].rows;
        }
        self.values.tensors.extend(outputs);
        self.history.push((op, batch.len()));
        Ok(())
    }

    fn check_outputs(&self, op: usize, batch: &[usize], outputs: &[Tensor]) -> Result<()> {
        let (got, wanted) = (outputs.len(), self.ops[op].outputs);
        if got != wanted {
            return Err(Error::shape(
                &self.title(op),
                format!("it returned {got} outputs; its calls take {wanted}"),
            ));
        }
        let rows = batch.iter().fold(0usize, |rows, &call| rows.saturating_add(self.calls[call].rows));
        let Some(at) = outputs.iter().position(|output| output.shape().first() != Some(&rows)) else {
            return Ok(());
        };
        let (shape, calls) = (outputs[at].shape(), batch.len());
        let cure = "if the op changes the number of rows per call, say so with `OpOptions::rows`";
        Err(Error::shape(
            &self.title(op),
            format!("output {at} has shape {shape}, but its {calls} calls need {rows} rows; {cure}"),
        ))
    }

    fn gather(&self, sources: impl Iterator<Item = Source>) -> Result<Tensor> {
        let rows = |source| match source {
            Source::Int(int) => Rows::Int(int),
            Source::Tensor(value) => Rows::Held { value, start: 0, count: self.row_count(source) },
            Source::Node { call, output } => {
                let (first, start) = self.calls[call].place.expect("a call runs before those that need it");
                Rows::Held { value: first + output, start, count: self.calls[call].rows }
            }
        };
        self.values.gather(&sources.map(rows).collect::<Vec<_>>())
    }
}

impl fmt::Debug for Fold<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fold")
            .field("ops", &self.ops.len())
            .field("calls", &self.calls.len())
            .finish_non_exhaustive()
    }
}
