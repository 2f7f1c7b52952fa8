//! Watches and changes the gradients that pass through a graph.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use super::graph::Node;
use super::{Edge, Sum};
use crate::compile::trace;
use crate::threads::lock;
use crate::{Error, Result, Tensor};

type Hook = Arc<dyn Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync>;

/// What has been asked of the gradients of one node's outputs.
#[derive(Default)]
pub(super) struct Watchers {
    /// Each hook and its output, by order of registration.
    hooks: BTreeMap<u64, (usize, Hook)>,
    registered: u64,
    /// The gradient collected so far, for each output that retains it.
    pub retained: BTreeMap<usize, Option<Sum>>,
}

/// Removes a hook that [`Tensor::register_hook`] added. Dropping it leaves the hook in place.
#[derive(Clone)]
pub struct RemovableHandle {
    watchers: Weak<Mutex<Watchers>>,
    number: u64,
}

impl RemovableHandle {
    /// Removes the hook, if it is still there.
    pub fn remove(&self) {
        // The hook is dropped after the lock is let go, since what it captured may run any code.
        drop(self.watchers.upgrade().and_then(|watchers| lock(&watchers).hooks.remove(&self.number)));
    }
}

impl fmt::Debug for RemovableHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemovableHandle").finish_non_exhaustive()
    }
}

impl Tensor {
    /// Calls `hook` with this tensor's whole gradient in each backward pass that reaches it. If the hook returns
    /// a tensor, of the same shape, type and device, that is the gradient from then on. Its error ends the pass.
    ///
    /// Hooks run in the order of their registration, and clones of this tensor share them. A hook that captures
    /// this tensor keeps its graph alive until it is removed. A parameter keeps its hooks when it moves to another
    /// type or device, and while it is frozen.
    pub fn register_hook(
        &self,
        hook: impl Fn(&Tensor) -> Result<Option<Tensor>> + Send + Sync + 'static,
    ) -> Result<RemovableHandle> {
        let edge = self.watchable("register_hook")?;
        let shared = edge.node.watchers.get_or_init(Arc::default);
        let mut watchers = lock(shared);
        let number = watchers.registered;
        watchers.registered += 1;
        watchers.hooks.insert(number, (edge.output, Arc::new(hook)));
        Ok(RemovableHandle { watchers: Arc::downgrade(shared), number })
    }

    /// Makes this tensor collect a [`Tensor::grad`], though it is not a leaf, in each pass that reaches it: those of
    /// [`grad`](super::grad) too. What it collects has no history. A write to the tensor ends that.
    pub fn retain_grad(&self) -> Result<()> {
        let edge = self.watchable("retain_grad")?;
        if !self.is_leaf() {
            lock(edge.node.watchers.get_or_init(Arc::default)).retained.entry(edge.output).or_default();
        }
        Ok(())
    }

    /// Whether this tensor is not a leaf, and collects a gradient because of [`Tensor::retain_grad`].
    pub fn retains_grad(&self) -> bool {
        self.edge.as_ref().is_some_and(|edge| edge.node.retains(edge.output))
    }

    fn watchable(&self, name: &'static str) -> Result<&Edge> {
        trace::refuse(name, "call it on an argument or a result, outside the function")?;
        self.edge.as_ref().ok_or_else(|| {
            Error::gradient(name, "the tensor does not require a gradient; call `set_requires_grad` first")
        })
    }
}

impl Node {
    /// Whether a pass must show the gradients of this node's outputs to anyone.
    pub fn is_watched(&self) -> bool {
        self.watchers
            .get()
            .map(|watchers| lock(watchers))
            .is_some_and(|watchers| !watchers.hooks.is_empty() || !watchers.retained.is_empty())
    }

    pub fn retains(&self, output: usize) -> bool {
        self.watchers.get().is_some_and(|watchers| lock(watchers).retained.contains_key(&output))
    }

    /// What the hooks of `output` make of its gradient.
    pub fn hooked(&self, output: usize, grad: Tensor) -> Result<Tensor> {
        let Some(watchers) = self.watchers.get() else { return Ok(grad) };
        // They run outside the lock, so that one may add or remove hooks, or start another pass.
        let hooks: Vec<Hook> = lock(watchers)
            .hooks
            .values()
            .filter(|(at, _)| *at == output)
            .map(|(_, hook)| hook.clone())
            .collect();
        hooks.iter().try_fold(grad, |grad, hook| call(hook, grad).map_err(|error| error.context("backward")))
    }
}

fn call(hook: &Hook, grad: Tensor) -> Result<Tensor> {
    let Some(new) = hook(&grad)? else { return Ok(grad) };
    if (new.shape(), new.dtype(), new.device()) != (grad.shape(), grad.dtype(), grad.device()) {
        let [got, wanted] = [&new, &grad].map(|x| format!("{} {} on {}", x.dtype(), x.shape(), x.device()));
        return Err(Error::gradient(
            "register_hook",
            format!("a hook returned {got} for a gradient of {wanted}"),
        ));
    }
    // As for a seed: the pass may keep it uncopied, and records only under `create_graph`.
    if super::is_grad_enabled() { new.unaliased() } else { new.snapshot() }
}
