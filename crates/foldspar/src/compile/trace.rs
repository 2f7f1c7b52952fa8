//! Records what a function does to placeholders: tensors that have a layout and a type, but no memory.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldspar_core::memory::Memory;
use foldspar_core::op::{Op, Spec};
use foldspar_core::{Access, Layout, Storage};
use rustc_hash::FxHashMap;

use super::graph::{Buffer, Node, Value};
use crate::dispatch::Outputs;
use crate::nn::{Mode, Param};
use crate::{DType, Device, Error, Result, Tensor};

thread_local! {
    // Apart from the trace itself, because every op reads it and a `Cell<bool>` needs no destructor.
    static IS_TRACING: Cell<bool> = const { Cell::new(false) };
    static TRACE: RefCell<Trace> = RefCell::default();
}

/// A parameter or buffer that the function used.
pub(super) struct Used {
    pub cell: Param,
    /// The placeholder for its value before the call.
    pub before: Tensor,
    /// What the function has written to it.
    pub after: Option<Tensor>,
}

#[derive(Default)]
pub(super) struct Trace {
    pub buffers: Vec<Buffer>,
    pub nodes: Vec<Node>,
    pub cells: Vec<Used>,
    /// Each mode that the function looked at, and whether it was training.
    pub modes: Vec<(Mode, bool)>,
    /// The buffer of each storage, by address. Holding the storage keeps the address its own.
    known: FxHashMap<usize, (usize, Arc<Storage>)>,
    cell_places: FxHashMap<usize, usize>,
}

/// Whether this thread is tracing a function.
#[inline]
pub(crate) fn is_tracing() -> bool {
    IS_TRACING.get()
}

/// Refuses an operation that a plan could not repeat.
pub(crate) fn refuse(name: &str, cure: &str) -> Result<()> {
    if is_tracing() {
        return Err(Error::value(name, format!("it cannot be part of a compiled function; {cure}")));
    }
    Ok(())
}

/// Runs `work` with this thread tracing.
pub(super) fn scope<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Trace)> {
    struct End;

    impl Drop for End {
        fn drop(&mut self) {
            IS_TRACING.set(false);
            drop(TRACE.take());
        }
    }

    IS_TRACING.set(true);
    let _end = End;
    let result = work()?;
    Ok((result, Trace { known: FxHashMap::default(), ..TRACE.take() }))
}

pub(super) fn with<T>(work: impl FnOnce(&mut Trace) -> T) -> T {
    TRACE.with_borrow_mut(work)
}

/// `tensor` as a result of the trace.
pub(super) fn result(tensor: &Tensor) -> Result<Value> {
    let plain = tensor.detach().resolve_conj()?;
    with(|trace| trace.value("compile", &plain))
}

/// Whether `op` must go to [`record`], not to a kernel. Work on constants alone is simply done.
#[inline]
pub(crate) fn wants(op: &Op, inputs: &[&Tensor]) -> bool {
    inputs.iter().any(|input| input.is_placeholder())
        || is_tracing() && (matches!(op, Op::Random { .. }) || inputs.iter().any(|input| input.is_exposed()))
}

/// Adds `op` to the trace, and returns placeholders for its outputs.
#[cold]
pub(crate) fn record(
    name: &'static str,
    op: &Op,
    inputs: &[&Tensor],
    specs: impl IntoIterator<Item = Spec>,
    device: Device,
) -> Result<Outputs> {
    if !is_tracing() {
        return Err(escaped(name));
    }
    if !device.is_cpu() {
        // A transfer may be the first use of its device, which the plan's scratch memory then needs.
        crate::device::open(device).map_err(|error| error.within(name))?;
    }
    with(|trace| {
        let inputs = inputs.iter().map(|input| trace.value(name, input)).collect::<Result<_>>()?;
        let placeholder = |spec: Spec| {
            Layout::check(name, &spec.layout.shape)?;
            trace.placeholder(Buffer::Computed, spec.layout, (spec.dtype, device))
        };
        let tensors: Outputs = specs.into_iter().map(placeholder).collect::<Result<_>>()?;
        let outputs = tensors.iter().map(|output| trace.value(name, output)).collect::<Result<_>>()?;
        trace.nodes.push(Node { name, op: op.clone(), inputs, outputs });
        Ok(tensors)
    })
}

fn escaped(name: &str) -> Error {
    let cure = "use it in that call and on that thread only, or return it";
    Error::value(name, format!("a tensor comes from the trace of a compiled function; {cure}"))
}

/// What `cell` holds for the function being traced. `values` is what it really holds.
pub(crate) fn read(cell: &Param, values: Tensor) -> Tensor {
    with(|trace| match trace.used(cell, &values) {
        Some(used) => used.after.clone().unwrap_or_else(|| used.before.clone()),
        None => values,
    })
}

/// Notes that each call sets `cell`, which really holds `values`, to `new`. False if the function made the cell.
pub(crate) fn write(cell: &Param, values: &Tensor, new: &Tensor) -> bool {
    with(|trace| {
        let Some(used) = trace.used(cell, values) else { return false };
        used.after = Some(Tensor { edge: used.before.edge.clone(), ..new.detach() });
        true
    })
}

/// Notes that the plan holds only while `mode` stays as it is.
pub(crate) fn depend_on(mode: Mode, training: bool) {
    with(|trace| trace.modes.push((mode, training)));
}

impl Trace {
    /// A placeholder that stands for `like`, or for any tensor of its shape, strides, type and device.
    pub fn given(&mut self, like: &Tensor, is_weight: bool) -> Result<Tensor> {
        // The least offset that these strides allow, so that no tensor that comes later starts before it.
        let reach = if like.numel() == 0 { None } else { like.data.layout.reach() };
        let offset = reach.map_or(0, |(low, _)| low.unsigned_abs());
        let layout = Layout { offset, ..like.data.layout.clone() };
        let mut placeholder =
            self.placeholder(Buffer::Given { offset, is_weight }, layout, (like.dtype(), like.device()))?;
        placeholder.set_requires_grad(like.requires_grad());
        Ok(placeholder)
    }

    /// A placeholder for any contiguous tensor with the shape, type and device of `like`.
    pub fn blank(&mut self, like: &Tensor) -> Result<Tensor> {
        self.placeholder(
            Buffer::Given { offset: 0, is_weight: false },
            Layout::contiguous(like.shape().clone()),
            (like.dtype(), like.device()),
        )
    }

    /// `tensor` as an operand.
    pub fn value(&mut self, name: &str, tensor: &Tensor) -> Result<Value> {
        let storage = &tensor.data.storage;
        let buffer = match self.known.get(&(Arc::as_ptr(storage) as usize)) {
            Some(&(buffer, _)) => buffer,
            None if tensor.is_placeholder() => return Err(escaped(name)),
            None => {
                storage.mark_as_weight();
                self.add(Buffer::Constant(storage.clone()), storage)
            }
        };
        Ok(Value {
            buffer,
            layout: tensor.data.layout.clone(),
            dtype: tensor.dtype(),
            device: tensor.device(),
        })
    }

    fn placeholder(
        &mut self,
        buffer: Buffer,
        layout: Layout,
        (dtype, device): (DType, Device),
    ) -> Result<Tensor> {
        let storage = Arc::new(Storage::new(Memory::allocate(device, 0)?, Access::Placeholder));
        self.add(buffer, &storage);
        Ok(Tensor::from_storage(storage, layout, dtype))
    }

    fn add(&mut self, buffer: Buffer, storage: &Arc<Storage>) -> usize {
        self.known.insert(Arc::as_ptr(storage) as usize, (self.buffers.len(), storage.clone()));
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    /// The entry of `cell`, unless it already holds a placeholder.
    fn used(&mut self, cell: &Param, values: &Tensor) -> Option<&mut Used> {
        if values.is_placeholder() {
            return None;
        }
        if !self.cell_places.contains_key(&cell.id()) {
            let before = self.given(values, true).ok()?;
            self.cell_places.insert(cell.id(), self.cells.len());
            self.cells.push(Used { cell: cell.clone(), before, after: None });
        }
        self.cells.get_mut(self.cell_places[&cell.id()])
    }
}

impl Tensor {
    /// Whether this tensor belongs to a trace, and so has no values.
    #[inline]
    pub(crate) fn is_placeholder(&self) -> bool {
        self.data.storage.access() == Access::Placeholder
    }

    /// This tensor, if its values can be read.
    pub(crate) fn readable(&self, name: &str) -> Result<&Tensor> {
        if self.is_placeholder() {
            let cause = "it needs a tensor's values, which do not exist while `compile` traces a function";
            return Err(Error::value(name, format!("{cause}; return the tensor, and do this outside")));
        }
        Ok(self)
    }
}
