//! The methods of `Tensor` that concern gradients.

use foldspar_macros::chain;

use super::{Edge, GradOptions, Pass, Piece, Rule, Sum, no_grad};
use crate::compile::trace;
use crate::{Error, Result, Tensor};

#[chain]
impl Tensor {
    /// Whether operations on this tensor are recorded.
    #[inline]
    pub fn requires_grad(&self) -> bool {
        self.edge.is_some()
    }

    /// Makes this tensor a leaf that collects a gradient, or cuts it from its history. Clones made afterwards
    /// share that gradient.
    pub fn set_requires_grad(&mut self, requires_grad: bool) {
        if requires_grad != self.requires_grad() {
            self.edge = requires_grad.then(Edge::leaf);
        }
    }

    /// This tensor, requiring a gradient.
    #[must_use]
    pub fn with_grad(mut self) -> Tensor {
        self.set_requires_grad(true);
        self
    }

    /// Whether this tensor is not the result of a recorded operation.
    pub fn is_leaf(&self) -> bool {
        self.edge.as_ref().is_none_or(|edge| matches!(edge.node.rule, Rule::Leaf(_)))
    }

    /// The same values, with no history.
    #[inline]
    #[must_use]
    pub fn detach(&self) -> Tensor {
        Tensor { data: self.data.clone(), edge: None }
    }

    /// Adds the gradient of this tensor's sum to each leaf that it depends on, and frees the values that the
    /// graph saved. If it fails, no leaf's gradient has changed.
    pub fn backward(&self) -> Result<()> {
        self.backward_with(GradOptions::new())
    }

    /// [`Tensor::backward`], with options. `create_graph` is for [`grad_with`](super::grad_with) alone: a leaf
    /// that held the graph of its own gradient could never be freed.
    pub fn backward_with(&self, options: GradOptions) -> Result<()> {
        if options.create_graph {
            let cure = "use `autograd::grad_with`, which returns the gradients";
            return Err(Error::value("backward", format!("`create_graph` would leak the graph; {cure}")));
        }
        trace::refuse("backward", "call it on the function's result, or use `autograd::grad`")?;
        let (root, seed) = options.start("backward", self)?;
        no_grad(|| Pass::into_leaves(root, seed, options.retain_graph))
    }

    /// The gradient that this leaf, or a tensor that [retains it](Tensor::retain_grad), has collected. It is
    /// an error if there is none.
    pub fn grad(&self) -> Result<Tensor> {
        let missing = |cause: &str| Error::gradient("grad", format!("the tensor has no gradient: {cause}"));
        let edge = self.edge.as_ref().ok_or_else(|| missing("call `set_requires_grad` before using it"))?;
        // A copy of the sum, so that looking at sparse rows does not make the optimiser's step dense.
        let sum = edge.with_kept(|kept| kept.clone()).ok_or_else(|| {
            missing("it is not a leaf, so call `retain_grad` on it, or ask `autograd::grad` for it")
        })?;
        no_grad(|| sum.ok_or_else(|| missing("no `backward` has reached it"))?.total())
    }

    /// Whether [`Tensor::grad`] has a gradient to give.
    pub fn has_grad(&self) -> bool {
        self.with_kept(|kept| kept.is_some()) == Some(true)
    }

    /// Forgets the gradient that this leaf has collected.
    pub fn zero_grad(&self) {
        self.with_kept(|kept| *kept = None);
    }

    /// Replaces the gradient that this leaf has collected.
    pub fn set_grad(&self, grad: &Tensor) -> Result<()> {
        if (grad.shape(), grad.dtype()) != (self.shape(), self.dtype()) {
            let [got, wanted] = [grad, self].map(|tensor| format!("{} {}", tensor.dtype(), tensor.shape()));
            return Err(Error::value("set_grad", format!("the gradient is {got}; the tensor is {wanted}")));
        }
        if grad.device() != self.device() {
            return Err(crate::device::mixed("set_grad", self.device(), grad.device()));
        }
        self.keep_grad(Piece::Dense(grad.detach()))
    }

    pub(crate) fn keep_grad(&self, piece: Piece) -> Result<()> {
        let mut sum = Sum::new(self.shape().clone(), self.dtype());
        sum.add(piece)?;
        self.with_kept(|kept| *kept = Some(sum))
            .ok_or_else(|| Error::gradient("set_grad", "the tensor is not a leaf that requires a gradient"))
    }

    pub(crate) fn with_kept<T>(&self, work: impl FnOnce(&mut Option<Sum>) -> T) -> Option<T> {
        self.edge.as_ref()?.with_kept(work)
    }
}
