//! The cells that hold a model's state.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::autograd::{Edge, no_grad};
use crate::compile::trace;
use crate::threads::lock;
use crate::{DType, Device, Result, Shape, Tensor};

/// A tensor that is trained: a cell that a module and an optimiser both hold. A clone is the same cell, so
/// putting one in two layers ties their weights.
#[derive(Clone)]
pub struct Param {
    /// It always has an edge. While that is a frozen leaf, [`Param::get`] leaves it out.
    cell: Arc<Mutex<Tensor>>,
    sparse: bool,
}

impl Param {
    /// A parameter with these values, and no history.
    pub fn new(values: Tensor) -> Param {
        values.data.storage.mark_as_weight();
        Param { cell: Arc::new(Mutex::new(values.detach().with_grad())), sparse: false }
    }

    /// Lets optimisers leave the rows that have no gradient alone, even where a dense step would move them.
    pub(crate) fn sparse(self, sparse: bool) -> Param {
        Param { sparse, ..self }
    }

    pub(crate) fn is_sparse(&self) -> bool {
        self.sparse
    }

    /// The current values. Gradients of what is computed from them come to this parameter.
    pub fn get(&self) -> Tensor {
        let values = visible(&self.lock());
        if trace::is_tracing() { trace::read(self, values) } else { values }
    }

    /// The values with their gradient, even while frozen.
    pub(crate) fn leaf(&self) -> Tensor {
        if trace::is_tracing() { self.get() } else { self.lock().clone() }
    }

    /// Replaces the values. If the shape, type and device stay the same, so does the gradient collected so far.
    pub fn set(&self, values: Tensor) {
        let mut tensor = self.lock();
        if trace::is_tracing() && trace::write(self, &visible(&tensor), &values) {
            return;
        }
        let before = Before::of(&tensor);
        values.data.storage.mark_as_weight();
        tensor.data = values.data;
        before.restore(&mut tensor);
    }

    /// Writes to the values in place, without recording. `write` must not use this parameter in any other way.
    ///
    /// If `write` puts a tensor there that requires a gradient, and this parameter is not frozen, gradients go to that
    /// tensor from then on. So a layer can run on computed weights. [`Param::set`] takes the values alone.
    pub fn update(&self, write: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
        if trace::is_tracing() {
            let mut values = self.get().detach();
            return no_grad(|| write(&mut values)).map(|()| self.set(values));
        }
        let mut tensor = self.lock();
        let before = Before::of(&tensor);
        let written = no_grad(|| write(&mut tensor));
        // `write` may have put a new tensor there.
        if !before.gives_way_to(&tensor) {
            before.restore(&mut tensor);
        }
        tensor.data.storage.mark_as_weight();
        written
    }

    /// The gradient collected so far. It is an error if there is none.
    pub fn grad(&self) -> Result<Tensor> {
        self.leaf().grad()
    }

    /// Forgets the gradient collected so far.
    pub fn zero_grad(&self) {
        self.lock().zero_grad();
    }

    /// Freezes this parameter, or lets it train again. A frozen one collects no gradient. As in PyTorch, it keeps the
    /// one that it has, and an optimiser applies that until [`Param::zero_grad`].
    pub fn set_requires_grad(&self, requires_grad: bool) {
        let mut tensor = self.lock();
        if !requires_grad && !tensor.is_leaf() {
            *tensor = tensor.detach().with_grad();
        }
        tensor.edge.iter().for_each(|leaf| leaf.set_frozen(!requires_grad));
    }

    /// The same for all clones of this cell, and for no other.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.cell) as usize
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Tensor> {
        lock(&self.cell)
    }
}

/// The values in a cell, as operations see them.
fn visible(leaf: &Tensor) -> Tensor {
    if leaf.edge.as_ref().is_some_and(Edge::is_frozen) { leaf.detach() } else { leaf.clone() }
}

/// A cell's leaf, and the form that its gradient has. It holds no values, since a write would then copy them.
struct Before {
    leaf: Option<Edge>,
    form: (Shape, DType, Device),
}

impl Before {
    fn of(tensor: &Tensor) -> Before {
        Before { leaf: tensor.edge.clone(), form: (tensor.shape().clone(), tensor.dtype(), tensor.device()) }
    }

    /// Whether `tensor` brings a history of its own to a cell that is not frozen.
    fn gives_way_to(&self, tensor: &Tensor) -> bool {
        let edges = self.leaf.as_ref().zip(tensor.edge.as_ref());
        edges.is_some_and(|(old, new)| !old.is_frozen() && old.identity() != new.identity())
    }

    /// Makes the cell's new values that leaf, or one in its place if the gradient would not fit them.
    fn restore(self, tensor: &mut Tensor) {
        let fits = self.form == Before::of(tensor).form;
        tensor.edge = self.leaf.map(|leaf| if fits { leaf } else { leaf.renewed() });
    }
}

impl fmt::Debug for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tensor = self.get();
        write!(f, "Param({} {})", tensor.dtype(), tensor.shape())
    }
}

/// A tensor that is saved with a model but not trained, such as a running mean. A clone is the same cell.
#[derive(Clone)]
pub struct Buffer(pub(crate) Param);

impl Buffer {
    /// A buffer with these values, and no history.
    pub fn new(values: Tensor) -> Buffer {
        let cell = Param::new(values);
        cell.set_requires_grad(false);
        Buffer(cell)
    }

    /// The current values.
    pub fn get(&self) -> Tensor {
        self.0.get()
    }

    /// Replaces the values.
    pub fn set(&self, values: Tensor) {
        self.0.set(values);
    }

    /// Writes to the values in place, as [`Param::update`].
    pub fn update(&self, write: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
        self.0.update(write)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tensor = self.get();
        write!(f, "Buffer({} {})", tensor.dtype(), tensor.shape())
    }
}
