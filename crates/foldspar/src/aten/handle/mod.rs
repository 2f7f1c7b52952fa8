//! Tensors that alias as PyTorch's do, built from ones that never do.

mod leaf;
mod write;

use std::fmt;
use std::sync::{Arc, Mutex};

use foldspar_core::Layout;

use crate::autograd::{Edge, is_grad_enabled, with_grad_enabled};
use crate::dispatch::{Alias, view};
use crate::tensor::Data;
use crate::threads::lock;
use crate::{DType, Result, Tensor};

/// A tensor with PyTorch's aliasing: a write through it shows through every view of the same base.
///
/// Clones are the same tensor. A write computes a new base from the old one, so it can be compiled and
/// differentiated, and a [`Tensor`] that was read before it keeps its values.
#[derive(Clone)]
pub struct Handle(Arc<Mutex<View>>);

struct View {
    base: Arc<Mutex<Base>>,
    steps: Vec<Arc<Step>>,
    /// What the steps gave after that many writes.
    seen: Option<Box<(u64, Seen)>>,
    /// The leaf that it was until it stopped requiring a gradient, with its hooks and the graphs that lead to it.
    frozen: Option<Edge>,
}

struct Base {
    tensor: Tensor,
    writes: u64,
    /// The views whose gradients reach it. Without any it drops its history, which a detached view must not keep.
    attached: usize,
}

enum Seen {
    /// A place in the base's storage. Holding that storage would make the next write copy it.
    Within { layout: Layout, dtype: DType, conj: bool, edge: Option<Edge> },
    /// One of the steps had to copy.
    Apart(Tensor),
}

/// Takes a view of a tensor.
pub(super) trait Read: Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static {}
impl<F: Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static> Read for F {}

type WriteBack = dyn Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync;

/// One view of a parent.
struct Step {
    read: Box<dyn Read>,
    /// What the parent becomes when the view takes new values. Without one, the write goes by position.
    write_back: Option<Box<WriteBack>>,
    /// Whether gradients pass, which the grad mode decided when the view was made.
    has_grad: bool,
    /// If they do not, the history that writes have given the view since.
    history: Mutex<Option<Edge>>,
}

impl Step {
    fn new(read: Box<dyn Read>, write_back: Option<Box<WriteBack>>, has_grad: bool) -> Step {
        Step { read, write_back, has_grad, history: Mutex::default() }
    }

    fn of(&self, parent: &Tensor) -> Result<Tensor> {
        if self.has_grad {
            return with_grad_enabled(true, || told_apart("view", (self.read)(parent)?, parent));
        }
        Ok(Tensor { edge: lock(&self.history).clone(), ..(self.read)(&parent.detach())? })
    }
}

/// `result`, with a history of its own if it is `source` itself, so that each can be asked for its gradient.
pub(super) fn told_apart(name: &'static str, result: Tensor, source: &Tensor) -> Result<Tensor> {
    let identity = |tensor: &Tensor| tensor.edge.as_ref().map(Edge::identity);
    if identity(&result).is_none() || identity(&result) != identity(source) {
        return Ok(result);
    }
    view(name, &result, Alias::Reshape, result.data.layout.clone())
}

fn follow(steps: &[Arc<Step>], base: Tensor) -> Result<Tensor> {
    steps.iter().try_fold(base, |parent, step| step.of(&parent))
}

impl Handle {
    /// A tensor that aliases no other.
    pub fn new(tensor: Tensor) -> Handle {
        let base = Arc::new(Mutex::new(Base { tensor, writes: 0, attached: 1 }));
        Handle::from_view(View { base, steps: Vec::new(), seen: None, frozen: None })
    }

    fn from_view(view: View) -> Handle {
        Handle(Arc::new(Mutex::new(view)))
    }

    /// The values now.
    pub fn get(&self) -> Result<Tensor> {
        lock(&self.0).read()
    }

    /// Where the values are.
    pub fn device(&self) -> crate::Device {
        lock(&lock(&self.0).base).tensor.device()
    }

    /// The number of elements, with an empty dimension counted as one, or `usize::MAX` if that would take work to tell.
    pub(super) fn extent(&self) -> usize {
        let of = |shape: &[usize]| {
            shape.iter().fold(1, |product: usize, &size| product.saturating_mul(size.max(1)))
        };
        let view = lock(&self.0);
        match view.seen.as_deref() {
            Some((_, Seen::Within { layout, .. })) => of(&layout.shape),
            None if view.steps.is_empty() => of(lock(&view.base).tensor.shape()),
            _ => usize::MAX,
        }
    }

    /// Whether anything has been written to this tensor or to one that aliases it.
    pub(crate) fn was_written(&self) -> bool {
        lock(&lock(&self.0).base).writes > 0
    }

    /// The view that `read` takes. `write_back` gets this tensor and the view's new values.
    pub(super) fn view(
        &self,
        read: impl Read,
        write_back: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Handle> {
        self.then(Step::new(Box::new(read), Some(Box::new(write_back)), is_grad_enabled()))
    }

    /// The view that `read` takes, which may be any choice of elements, with repeats too.
    pub(super) fn pick(&self, read: impl Read) -> Result<Handle> {
        self.then(Step::new(Box::new(read), None, is_grad_enabled()))
    }

    fn then(&self, step: Step) -> Result<Handle> {
        lock(&self.0).then(step).map(Handle::from_view)
    }

    /// The tensor that this is a view of.
    pub(super) fn base(&self) -> Handle {
        Handle::from_view(View::new(&lock(&self.0).base, Vec::new()))
    }

    /// Whether gradients pass from this view to its base.
    pub(super) fn reaches_base(&self) -> bool {
        lock(&self.0).reaches_base()
    }

    /// The same view of another base of the same shape.
    pub(super) fn replay(&self, base: Tensor) -> Result<Tensor> {
        follow(&lock(&self.0).steps, base)
    }

    /// Whether the two are clones of one handle, as Python's `is` tells.
    #[doc(hidden)]
    pub fn is(&self, other: &Handle) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether the two are views of one base.
    pub fn aliases(&self, other: &Handle) -> bool {
        let base = lock(&self.0).base.clone();
        Arc::ptr_eq(&base, &lock(&other.0).base)
    }

    /// Turns this tensor into the view `other`, as `transpose_` does.
    pub(super) fn rebind(&self, other: &Handle) {
        let other = lock(&other.0);
        let view = View::new(&other.base, other.steps.clone());
        drop(other);
        self.renew_frozen();
        self.replace(view);
    }

    fn replace(&self, mut view: View) {
        let mut own = lock(&self.0);
        view.frozen = own.frozen.take();
        let old = std::mem::replace(&mut *own, view);
        drop(own);
        // Not under the lock: a foreign deleter may wait for a thread that wants it.
        drop(old);
    }
}

impl View {
    fn new(base: &Arc<Mutex<Base>>, steps: Vec<Arc<Step>>) -> View {
        let view = View { base: base.clone(), steps, seen: None, frozen: None };
        lock(base).attached += usize::from(view.reaches_base());
        view
    }

    fn reaches_base(&self) -> bool {
        self.steps.iter().all(|step| step.has_grad)
    }

    fn base_now(&self) -> (u64, Tensor) {
        let base = lock(&self.base);
        (base.writes, base.tensor.clone())
    }

    fn read(&mut self) -> Result<Tensor> {
        let (writes, base) = self.base_now();
        self.read_from(writes, base)
    }

    fn read_from(&mut self, writes: u64, base: Tensor) -> Result<Tensor> {
        if self.steps.is_empty() {
            return Ok(base);
        }
        match self.seen.as_deref().filter(|seen| seen.0 == writes) {
            Some(&(_, Seen::Within { ref layout, dtype, conj, ref edge })) => {
                let data = Data { storage: base.data.storage.clone(), layout: layout.clone(), dtype, conj };
                Ok(Tensor { data: Arc::new(data), edge: edge.clone() })
            }
            // Writes to exposed memory are not all counted.
            Some((_, Seen::Apart(tensor))) if !base.is_exposed() => Ok(tensor.clone()),
            _ => {
                let tensor = follow(&self.steps, base.clone())?;
                self.remember(writes, &base, &tensor);
                Ok(tensor)
            }
        }
    }

    fn remember(&mut self, writes: u64, base: &Tensor, tensor: &Tensor) {
        let Data { ref storage, ref layout, dtype, conj } = *tensor.data;
        let seen = if Arc::ptr_eq(storage, &base.data.storage) {
            Seen::Within { layout: layout.clone(), dtype, conj, edge: tensor.edge.clone() }
        } else {
            Seen::Apart(tensor.clone())
        };
        self.seen = Some(Box::new((writes, seen)));
    }

    fn then(&mut self, step: Step) -> Result<View> {
        let (writes, base) = self.base_now();
        let tensor = step.of(&self.read_from(writes, base.clone())?)?;
        let mut view = View::new(&self.base, self.steps.iter().cloned().chain([Arc::new(step)]).collect());
        view.remember(writes, &base, &tensor);
        Ok(view)
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if Arc::strong_count(&self.base) > 1 && self.reaches_base() {
            let mut base = lock(&self.base);
            base.attached -= 1;
            let history = if base.attached == 0 { base.tensor.edge.take() } else { None };
            drop(base);
            drop(history);
        }
    }
}

/// `tensor` with its dimensions nested as in `model`. A write must keep a base's order, since what `reshape` and
/// `as_strided` do depends on it.
pub(super) fn laid_out_like(tensor: Tensor, model: &Layout) -> Result<Tensor> {
    let order = model.order();
    if tensor.data.layout.is_ordered(order.iter().copied()) {
        return Ok(tensor);
    }
    tensor.permuted("set", order.clone())?.contiguous()?.permuted("set", inverse(&order))
}

/// The permutation that undoes `order`.
pub(super) fn inverse(order: &[usize]) -> foldspar_core::Dims {
    let mut axes: foldspar_core::Dims = (0..order.len()).collect();
    axes.sort_by_key(|&axis| order[axis]);
    axes
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get() {
            Ok(tensor) => write!(f, "Handle({} {})", tensor.dtype(), tensor.shape()),
            Err(error) => write!(f, "Handle({error})"),
        }
    }
}
