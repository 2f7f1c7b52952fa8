//! The cells that hold a model's state.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::autograd::{Edge, no_grad};
use crate::compile::trace;
use crate::threads::lock;
use crate::{Result, Tensor};

/// A tensor that is trained: a cell that a module and an optimiser both hold. A clone is the same cell, so
/// putting one in two layers ties their weights.
#[derive(Clone)]
pub struct Param {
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
        let values = self.lock().clone();
        if trace::is_tracing() { trace::read(self, values) } else { values }
    }

    /// Replaces the values. If the shape, type and device stay the same, so does the gradient collected so far.
    pub fn set(&self, values: Tensor) {
        let mut tensor = self.lock();
        if trace::is_tracing() && trace::write(self, &tensor, &values) {
            return;
        }
        values.data.storage.mark_as_weight();
        let is_alike = (tensor.shape(), tensor.dtype(), tensor.device())
            == (values.shape(), values.dtype(), values.device());
        if !is_alike {
            tensor.edge = tensor.edge.as_ref().map(Edge::renewed);
        }
        tensor.data = values.data;
    }

    /// Writes to the values in place, without recording. `write` must not use this parameter in any other way.
    pub fn update(&self, write: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<()> {
        if trace::is_tracing() {
            let mut values = self.get().detach();
            return no_grad(|| write(&mut values)).map(|()| self.set(values));
        }
        let mut tensor = self.lock();
        let trained = tensor.requires_grad();
        let written = no_grad(|| write(&mut tensor));
        // `write` may have put a new tensor there.
        tensor.set_requires_grad(trained);
        tensor.data.storage.mark_as_weight();
        written
    }

    /// The gradient collected so far. It is an error if there is none.
    pub fn grad(&self) -> Result<Tensor> {
        self.get().grad()
    }

    /// Forgets the gradient collected so far.
    pub fn zero_grad(&self) {
        self.lock().zero_grad();
    }

    /// Freezes this parameter, or lets it train again.
    pub fn set_requires_grad(&self, requires_grad: bool) {
        self.lock().set_requires_grad(requires_grad);
    }

    /// The same for all clones of this cell, and for no other.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.cell) as usize
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Tensor> {
        lock(&self.cell)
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
