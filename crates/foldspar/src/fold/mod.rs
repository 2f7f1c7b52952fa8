//! Dynamic batching: write a model for one example, of any shape, and run it on whole batches.
//!
//! A [`Fold`] records calls to your functions, then runs each function on as many calls at once as it can.
//! Results and gradients are those of running the calls one by one.
//!
//! ```
//! use foldspar::fold::Fold;
//! use foldspar::prelude::*;
//!
//! let mut fold = Fold::new();
//! let leaf = fold.op("leaf", |[number]| number.to(DType::F32));
//! let sum = fold.op("sum", |[left, right]| left.add(right));
//!
//! let mut roots = Vec::new();
//! for numbers in [vec![1, 2, 3], vec![10, 20]] {
//!     let [mut total] = fold.add(leaf, [numbers[0].into()])?;
//!     for &number in &numbers[1..] {
//!         let [next] = fold.add(leaf, [number.into()])?;
//!         [total] = fold.add(sum, [total.into(), next.into()])?;
//!     }
//!     roots.push(total);
//! }
//! assert_eq!(fold.run(&roots)?, [6., 30.]);
//! let calls: Vec<usize> = fold.schedule().batches().iter().map(|batch| batch.calls).collect();
//! assert_eq!(calls, [5, 2, 1]);
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! # Rows
//! A function gets each argument with the rows of all its calls one below the other, and must treat the calls
//! apart from each other. A call may have several rows, and calls with different numbers of them still run
//! together, provided that the arguments of each have equally many. If they do not, or if [`OpOptions::rows`] is
//! set, a batch holds only calls with the same numbers of rows, so that the function can reshape by them.
//! A call with no batched argument runs alone.

mod arg;
mod run;
mod schedule;
pub(crate) mod scheduler;
pub(crate) mod values;

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};

use arg::Given;
pub use arg::{Arg, Node, Op, OpOptions, Outputs};
use rustc_hash::{FxBuildHasher, FxHashMap};
pub use schedule::{Batch, Schedule};
use smallvec::SmallVec;
use values::Values;

use crate::{Error, Result, Tensor};

/// Records calls one example at a time, and runs them in batches. See the [module](self) for an example.
///
/// Make one for each batch of examples: it holds every result until it is dropped.
pub struct Fold<'a> {
    id: u64,
    batched: bool,
    ops: Vec<Function<'a>>,
    calls: Vec<Call>,
    /// Every call before this one has run.
    first_pending: usize,
    /// The first call with each hash of an op and its inputs.
    merged: FxHashMap<u64, usize>,
    groups: FxHashMap<Group, usize>,
    values: Values,
    /// The op and the number of calls of each batch that has run.
    history: Vec<(usize, usize)>,
}

type Body<'a> = Box<dyn FnMut(&[Tensor]) -> Result<Vec<Tensor>> + 'a>;

struct Function<'a> {
    name: String,
    outputs: usize,
    options: OpOptions,
    body: Body<'a>,
}

/// An argument, with its tensor replaced by a number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Node { call: usize, output: usize },
    Int(i64),
    Tensor(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Input {
    source: Source,
    shared: bool,
}

type Inputs = SmallVec<[Input; 4]>;

/// What calls must have in common to run together.
#[derive(PartialEq, Eq, Hash)]
struct Group {
    op: usize,
    /// The position and value of each shared argument.
    shared: Vec<(usize, Source)>,
    /// The rows of each batched argument; nothing if they may differ from call to call.
    rows: SmallVec<[usize; 4]>,
    /// The call's own number, if it has no batched argument.
    alone: Option<usize>,
}

struct Call {
    op: usize,
    group: usize,
    inputs: Inputs,
    /// The rows of each of its outputs.
    rows: usize,
    /// Once it has run: the number of its batch's first output, and its first row there.
    place: Option<(usize, usize)>,
}

impl Default for Fold<'_> {
    fn default() -> Self {
        Fold::new()
    }
}

impl<'a> Fold<'a> {
    /// An empty fold.
    pub fn new() -> Fold<'a> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (ops, calls, merged, groups, values, history) = Default::default();
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Fold { id, batched: true, ops, calls, first_pending: 0, merged, groups, values, history }
    }

    /// A fold for debugging: [`Fold::add`] runs each call at once and alone, so an error points to its example.
    pub fn unbatched() -> Fold<'a> {
        Fold { batched: false, ..Fold::new() }
    }

    /// Makes `function` known under `name`, which errors and the schedule show.
    pub fn op<const I: usize, const O: usize, R: Outputs<O>>(
        &mut self,
        name: &str,
        function: impl FnMut([&Tensor; I]) -> Result<R> + 'a,
    ) -> Op<I, O> {
        self.op_with(name, OpOptions::new(), function)
    }

    /// [`Fold::op`], with options.
    pub fn op_with<const I: usize, const O: usize, R: Outputs<O>>(
        &mut self,
        name: &str,
        options: OpOptions,
        mut function: impl FnMut([&Tensor; I]) -> Result<R> + 'a,
    ) -> Op<I, O> {
        let body =
            move |inputs: &[Tensor]| Ok(function(std::array::from_fn(|at| &inputs[at]))?.into_tensors());
        self.ops.push(Function { name: name.into(), outputs: O, options, body: Box::new(body) });
        Op { fold: self.id, index: self.ops.len() - 1 }
    }

    /// Records a call of `op` for one example, and returns a node for each of its outputs.
    pub fn add<const I: usize, const O: usize>(&mut self, op: Op<I, O>, args: [Arg; I]) -> Result<[Node; O]> {
        if op.fold != self.id {
            return Err(Error::value(
                "Fold::add",
                "the op is from another fold; make it with this fold's `op`",
            ));
        }
        let mut inputs = Inputs::new();
        for (at, arg) in args.into_iter().enumerate() {
            inputs.push(self.input(arg).map_err(|error| self.in_argument(op.index, at, error))?);
        }
        let call = self.call(op.index, inputs)?;
        Ok(std::array::from_fn(|output| Node { fold: self.id, call, output }))
    }

    fn input(&mut self, Arg { given, shared }: Arg) -> Result<Input> {
        let source = match given {
            Given::Node(node) => self.source(node)?,
            Given::Int(int) => Source::Int(
                int.try_into().map_err(|_| Error::value("", format!("{int} does not fit in int64")))?,
            ),
            Given::Tensor(tensor) if tensor.dim() == 0 && !shared => {
                return Err(Error::shape(
                    "",
                    "a 0-dim tensor has no rows; use `unsqueeze(0)`, or `Arg::shared`",
                ));
            }
            // The owner of exposed memory may put the next example there before this one is computed.
            Given::Tensor(tensor) if !shared => Source::Tensor(self.values.intern(tensor.unaliased()?)),
            Given::Tensor(tensor) => Source::Tensor(self.values.intern(tensor)),
        };
        Ok(Input { source, shared })
    }

    fn source(&self, node: Node) -> Result<Source> {
        if node.fold != self.id {
            return Err(Error::value(
                "Fold::run",
                "the node is from another fold; `run` that one, and use the tensor",
            ));
        }
        Ok(Source::Node { call: node.call, output: node.output })
    }

    /// The number of a call of `op` on `inputs`: an equal one's, or else a new one's.
    fn call(&mut self, op: usize, inputs: Inputs) -> Result<usize> {
        let (call, options) = (self.calls.len(), &self.ops[op].options);
        if self.batched && options.merge {
            let known = *self.merged.entry(FxBuildHasher.hash_one((op, &inputs))).or_insert(call);
            if self.calls.get(known).is_some_and(|known| known.op == op && known.inputs == inputs) {
                return Ok(known);
            }
        }
        let batched = inputs.iter().filter(|input| !input.shared);
        let counts: SmallVec<[usize; 4]> = batched.map(|input| self.row_count(input.source)).collect();
        let rows = options.rows.or(counts.iter().copied().max()).unwrap_or(1);
        let row_by_row = options.rows.is_none() && counts.iter().all(|&count| count == rows);
        let group = Group {
            op,
            shared: (0..inputs.len())
                .filter(|&at| inputs[at].shared)
                .map(|at| (at, inputs[at].source))
                .collect(),
            alone: counts.is_empty().then_some(call),
            rows: if row_by_row { SmallVec::new() } else { counts },
        };
        let new_group = self.groups.len();
        let group = *self.groups.entry(group).or_insert(new_group);
        self.calls.push(Call { op, group, inputs, rows, place: None });
        if !self.batched {
            self.run_batch(&[call]).inspect_err(|_| drop(self.calls.pop()))?;
        }
        Ok(call)
    }

    fn row_count(&self, source: Source) -> usize {
        match source {
            Source::Node { call, .. } => self.calls[call].rows,
            Source::Int(_) => 1,
            Source::Tensor(value) => self.values.tensors[value].shape()[0],
        }
    }

    /// How errors name `op`.
    fn title(&self, op: usize) -> String {
        format!("fold op {:?}", self.ops[op].name)
    }

    fn in_argument(&self, op: usize, at: usize, error: Error) -> Error {
        error.within(&format!("argument {at}")).context(&self.title(op))
    }
}
