//! Changes what a handle is, without writing to its values.

use std::sync::Arc;

use super::{Handle, Step};
use crate::autograd::Edge;
use crate::threads::lock;
use crate::{Error, Result, Tensor};

impl Handle {
    /// Makes this tensor a leaf that collects a gradient, or cuts it from its history. It still aliases its base.
    /// A leaf that stops and starts again has kept its hooks and its gradient.
    pub fn set_requires_grad(&self, requires_grad: bool) -> Result<()> {
        let mut tensor = self.get()?;
        if tensor.requires_grad() == requires_grad {
            return Ok(());
        }
        let mut view = lock(&self.0);
        if tensor.is_leaf() {
            std::mem::swap(&mut tensor.edge, &mut view.frozen);
        }
        tensor.set_requires_grad(requires_grad);
        if view.steps.is_empty() {
            let mut base = lock(&view.base);
            (base.tensor.edge, base.writes) = (tensor.edge, base.writes + 1);
            return Ok(());
        }
        drop(view);
        self.become_view_of(self, tensor.edge)
    }

    /// Points this tensor at the values of `source`, as `x.data = source` does. It keeps its history and its
    /// gradient, unless the shape, dtype or device changes.
    #[doc(hidden)]
    pub fn set_data(&self, source: &Handle) -> Result<()> {
        let (mut old, new) = (self.get()?, source.get()?);
        let fits = (old.shape(), old.dtype(), old.device()) == (new.shape(), new.dtype(), new.device());
        // `x.data -= y` assigns the tensor to itself, and must not lengthen its chain of views each time.
        let is_same = Arc::ptr_eq(&old.data.storage, &new.data.storage)
            && (&old.data.layout, old.is_conj()) == (&new.data.layout, new.is_conj());
        if fits && is_same && self.aliases(source) {
            return Ok(());
        }
        if !fits {
            old.edge = old.edge.as_ref().map(Edge::renewed);
            self.renew_frozen();
        }
        self.become_view_of(source, old.edge)
    }

    /// Opens the memory to outsiders, and gives a tensor over it. From then on every write goes in place, so its
    /// address stays the same.
    ///
    /// # Errors
    /// If no memory holds the values, as for a conjugate view, or a reshaping that strides cannot express.
    #[doc(hidden)]
    pub fn expose(&self) -> Result<Tensor> {
        let mut view = lock(&self.0);
        let mut base = lock(&view.base);
        base.tensor.readable("expose")?;
        if !base.tensor.is_exposed() {
            let form = |tensor: &Tensor| (tensor.data.layout.clone(), tensor.is_conj());
            let before = form(&base.tensor);
            base.tensor.expose()?;
            // Views remember where in the storage they lie.
            base.writes += u64::from(form(&base.tensor) != before);
        }
        drop(base);
        let tensor = view.read()?;
        if tensor.is_conj() || !tensor.is_exposed() {
            return Err(Error::value("expose", "no memory holds the values of this view; clone it first"));
        }
        Ok(tensor)
    }

    /// For a change of form, which no gradient of the old one fits.
    pub(super) fn renew_frozen(&self) {
        let mut view = lock(&self.0);
        view.frozen = view.frozen.as_ref().map(Edge::renewed);
    }

    fn become_view_of(&self, source: &Handle, history: Option<Edge>) -> Result<()> {
        let write_back = Box::new(|_: &Tensor, new: &Tensor| Ok(new.clone()));
        let step = Step::new(Box::new(|x: &Tensor| Ok(x.clone())), Some(write_back), false);
        let view = lock(&source.0).then(Step { history: history.into(), ..step })?;
        self.replace(view);
        Ok(())
    }
}
