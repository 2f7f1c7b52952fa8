//! A graph made ready to run: optimised, and with a place for every buffer.

use std::borrow::Cow;
use std::sync::Arc;

use foldspar_core::op::{Op, Spec};
use foldspar_core::{Layout, Storage, View};
use smallvec::{SmallVec, smallvec};

use super::graph::{Buffer, Graph, Node, Value};
use super::{memo, passes, scratch, state};
use crate::dispatch::{self, Outputs};
use crate::tensor::Data;
use crate::{Device, Result, RngState, Tensor};

/// For one call, a tensor over each buffer that is not in scratch memory, once it exists.
pub(super) type Bindings = Vec<Option<Arc<Data>>>;

#[derive(Clone)]
enum Home {
    /// The layouts of its values already count from the start of scratch memory.
    Scratch,
    Constant(Arc<Storage>),
    /// In the bindings. Its values' layouts assume that the tensor there starts at this offset.
    Bound(usize),
}

/// How a node gets its outputs.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Compute,
    /// It works on weights alone.
    Remember,
    /// It gives a parameter or a buffer with a small part changed.
    WriteState,
}

pub(super) struct Plan {
    steps: Vec<(Node, Way)>,
    homes: Vec<Home>,
    scratch_bytes: Vec<(Device, usize)>,
}

impl Plan {
    pub fn new(mut graph: Graph<'_>) -> Plan {
        let steady = passes::optimize(&mut graph);
        let mut is_scratch: Vec<bool> = steady.iter().map(|steady| !steady).collect();
        graph.kept.iter().for_each(|&buffer| is_scratch[buffer] = false);
        let (offsets, scratch_bytes) = scratch::place(&graph, &is_scratch);
        for value in graph.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs)) {
            let start = offsets[value.buffer].unwrap_or(0) / value.dtype.element_size();
            value.layout.offset = value.layout.offset.wrapping_add(start);
        }
        let readers = graph.readers();
        let home = |(at, (buffer, offset)): (usize, (&Buffer, Option<usize>))| match buffer {
            Buffer::Constant(_) if readers[at].is_empty() => Home::Bound(0),
            Buffer::Given { offset, .. } => Home::Bound(*offset),
            Buffer::Constant(storage) => Home::Constant(storage.clone()),
            Buffer::Computed => offset.map_or(Home::Bound(0), |_| Home::Scratch),
        };
        let step = |node: Node| {
            let way = match node.outputs[0].buffer {
                output if steady[output] => Way::Remember,
                output if !is_scratch[output] && state::is_small_write(&node, &graph.buffers) => {
                    Way::WriteState
                }
                _ => Way::Compute,
            };
            (node, way)
        };
        let homes = graph.buffers.iter().zip(offsets).enumerate().map(home).collect();
        Plan { steps: graph.nodes.into_iter().map(step).collect(), homes, scratch_bytes }
    }

    /// Whether the plan keeps the constant in `buffer` alive.
    pub fn holds(&self, buffer: usize) -> bool {
        matches!(self.homes[buffer], Home::Constant(_))
    }

    /// Bindings with nothing bound.
    pub fn bindings(&self) -> Bindings {
        vec![None; self.homes.len()]
    }

    /// Runs every step, and binds the kept buffers. Random numbers come from the streams after `random`.
    ///
    /// # Safety
    /// Each buffer that the graph reads but does not compute is bound to a tensor with the shape, strides and type
    /// that it had in the trace.
    pub unsafe fn run(&self, bindings: &mut Bindings, pool: &scratch::Pool, random: RngState) -> Result<()> {
        pool.lend(&self.scratch_bytes, |scratch| {
            for (node, way) in &self.steps {
                let operands: SmallVec<[_; 4]> =
                    node.inputs.iter().map(|input| self.find(input, bindings, scratch)).collect();
                let inputs: SmallVec<[View<'_>; 4]> = node
                    .inputs
                    .iter()
                    .zip(&operands)
                    .map(|(value, (storage, layout))| View { storage, layout, dtype: value.dtype })
                    .collect();
                // SAFETY: the inputs are laid out as in the trace, by the caller's promise.
                let compute = || unsafe { self.compute(node, &inputs, scratch, random) };
                let own = match way {
                    Way::Compute => compute()?,
                    Way::Remember => memo::remembered(node, &inputs, compute)?,
                    Way::WriteState => {
                        let (base, _) = self.find_outside(&node.inputs[0], bindings);
                        // SAFETY: as above.
                        smallvec![unsafe { state::write(node, base, &inputs)? }]
                    }
                };
                drop(inputs);
                drop(operands);
                for (output, tensor) in self.own_outputs(node).zip(own) {
                    bindings[output.buffer] = Some(tensor.data);
                }
            }
            Ok(())
        })
    }

    /// `value`, whose buffer the graph keeps, after a run.
    pub fn tensor(&self, value: &Value, bindings: &Bindings) -> Tensor {
        let (storage, layout) = self.find_outside(value, bindings);
        Tensor::from_storage(storage.clone(), layout.into_owned(), value.dtype)
    }

    /// The name of each step.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.steps.iter().filter(|(_, way)| *way != Way::Remember).map(|(node, _)| node.name)
    }

    fn find<'a>(
        &'a self,
        value: &'a Value,
        bindings: &'a Bindings,
        scratch: &'a [Storage],
    ) -> (&'a Storage, Cow<'a, Layout>) {
        if let Home::Scratch = self.homes[value.buffer] {
            return (block_for(value, scratch), Cow::Borrowed(&value.layout));
        }
        let (storage, layout) = self.find_outside(value, bindings);
        (storage, layout)
    }

    fn find_outside<'a>(
        &'a self,
        value: &'a Value,
        bindings: &'a Bindings,
    ) -> (&'a Arc<Storage>, Cow<'a, Layout>) {
        match (&self.homes[value.buffer], &bindings[value.buffer]) {
            (Home::Constant(storage), _) => (storage, Cow::Borrowed(&value.layout)),
            (&Home::Bound(traced), Some(data)) if data.layout.offset == traced => {
                (&data.storage, Cow::Borrowed(&value.layout))
            }
            (&Home::Bound(traced), Some(data)) => {
                let offset = value.layout.offset.wrapping_add(data.layout.offset).wrapping_sub(traced);
                (&data.storage, Cow::Owned(Layout { offset, ..value.layout.clone() }))
            }
            (Home::Scratch, _) | (Home::Bound(_), None) => {
                unreachable!("a buffer is bound before it is read")
            }
        }
    }

    /// The outputs of `node` that need memory of their own.
    fn own_outputs<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Value> {
        node.outputs.iter().filter(|output| !matches!(self.homes[output.buffer], Home::Scratch))
    }

    /// Runs one node, and returns its [`Plan::own_outputs`].
    ///
    /// # Safety
    /// `inputs` are the node's.
    unsafe fn compute(
        &self,
        node: &Node,
        inputs: &[View<'_>],
        scratch: &[Storage],
        random: RngState,
    ) -> Result<Outputs> {
        let allocate = |output: &Value| {
            Tensor::allocate(
                node.name,
                Spec { layout: output.layout.clone(), dtype: output.dtype },
                output.device,
            )
        };
        let own: Outputs = self.own_outputs(node).map(allocate).collect::<Result<_>>()?;
        let mut allocated = own.iter();
        let outputs: SmallVec<[View<'_>; 2]> = (node.outputs.iter())
            .map(|output| match self.homes[output.buffer] {
                Home::Scratch => {
                    View { storage: block_for(output, scratch), layout: &output.layout, dtype: output.dtype }
                }
                _ => allocated.next().expect("each own output was allocated").raw(),
            })
            .collect();
        let mut op = Cow::Borrowed(&node.op);
        if let Op::Random { .. } = node.op
            && let Op::Random { seed, stream, .. } = op.to_mut()
        {
            (*seed, *stream) = (random.seed, random.stream.wrapping_add(*stream));
        }
        // SAFETY: the shape rule passed these layouts in the trace. Scratch buffers that are alive together do not
        // overlap, but for an output placed on the very view of an input that its op may overwrite.
        unsafe { dispatch::run(node.name, &op, inputs, &outputs)? };
        drop(outputs);
        Ok(own)
    }
}

fn block_for<'a>(value: &Value, scratch: &'a [Storage]) -> &'a Storage {
    let found = scratch.iter().find(|block| block.memory().device() == value.device);
    found.expect("each device that has scratch buffers has a block")
}
