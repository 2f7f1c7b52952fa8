//! Tensors that alias as PyTorch's do, built from ones that never do.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldspar_core::Layout;

use crate::autograd::{Edge, is_grad_enabled, no_grad, with_grad_enabled};
use crate::{Error, Result, Tensor};

/// A tensor with PyTorch's aliasing: a write through it shows through every view of the same base.
///
/// Clones are the same tensor. A write computes a new base from the old one, so it can be compiled and
/// differentiated, and a [`Tensor`] that was read before it keeps its values.
#[derive(Clone)]
pub struct Handle(Arc<Mutex<View>>);

#[derive(Clone)]
struct View {
    base: Arc<Mutex<Base>>,
    steps: Vec<Arc<Step>>,
    /// What the steps gave after that many writes. A base keeps none, so its old values are freed by a write.
    seen: Option<(u64, Tensor)>,
}

#[derive(Clone)]
struct Base {
    tensor: Tensor,
    writes: u64,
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
    fn of(&self, parent: &Tensor) -> Result<Tensor> {
        if self.has_grad {
            return with_grad_enabled(true, || (self.read)(parent));
        }
        Ok(Tensor { edge: lock(&self.history).clone(), ..(self.read)(&parent.detach())? })
    }
}

fn follow(steps: &[Arc<Step>], base: Tensor) -> Result<Tensor> {
    steps.iter().try_fold(base, |parent, step| step.of(&parent))
}

fn lock<T>(cell: &Mutex<T>) -> MutexGuard<'_, T> {
    cell.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Handle {
    /// A tensor that aliases no other.
    pub fn new(tensor: Tensor) -> Handle {
        let base = Arc::new(Mutex::new(Base { tensor, writes: 0 }));
        Handle::from_view(View { base, steps: Vec::new(), seen: None })
    }

    fn from_view(view: View) -> Handle {
        Handle(Arc::new(Mutex::new(view)))
    }

    /// The values now.
    pub fn get(&self) -> Result<Tensor> {
        lock(&self.0).read().map(|(_, tensor)| tensor)
    }

    /// Overwrites the values, for this tensor and all that alias it.
    ///
    /// # Errors
    /// If `values` has another shape or dtype, if several elements of this view are one element of its base, or
    /// if gradients are on and the base is a leaf that requires one.
    pub fn set(&self, values: &Tensor) -> Result<()> {
        let view = lock(&self.0);
        let mut base = lock(&view.base);
        let Some(last) = view.steps.iter().rposition(|step| !step.has_grad).filter(|_| is_grad_enabled())
        else {
            return base.write(&view.steps, values);
        };
        // The history goes as far as the detached view, and the values alone go on to the base.
        let (inner, outer) = view.steps.split_at(last + 1);
        let detached = written(&follow(inner, base.tensor.clone())?, outer, values)?;
        no_grad(|| base.write(inner, &detached))?;
        *lock(&inner[last].history) = detached.edge;
        Ok(())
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
        self.then(Box::new(read), Some(Box::new(write_back)))
    }

    /// The view that `read` takes, which may be any choice of elements, with repeats too.
    pub(super) fn pick(&self, read: impl Read) -> Result<Handle> {
        self.then(Box::new(read), None)
    }

    fn then(&self, read: Box<dyn Read>, write_back: Option<Box<WriteBack>>) -> Result<Handle> {
        let step = Step { read, write_back, has_grad: is_grad_enabled(), history: Mutex::default() };
        let mut parent = lock(&self.0);
        let (writes, tensor) = parent.read()?;
        let seen = Some((writes, step.of(&tensor)?));
        let steps = parent.steps.iter().cloned().chain([Arc::new(step)]).collect();
        Ok(Handle::from_view(View { base: parent.base.clone(), steps, seen }))
    }

    /// The tensor that this is a view of.
    pub(super) fn base(&self) -> Handle {
        Handle::from_view(View { base: lock(&self.0).base.clone(), steps: Vec::new(), seen: None })
    }

    /// Whether gradients pass from this view to its base.
    pub(super) fn reaches_base(&self) -> bool {
        lock(&self.0).steps.iter().all(|step| step.has_grad)
    }

    /// The same view of another base of the same shape.
    pub(super) fn replay(&self, base: Tensor) -> Result<Tensor> {
        follow(&lock(&self.0).steps, base)
    }

    pub(super) fn aliases(&self, other: &Handle) -> bool {
        let base = lock(&self.0).base.clone();
        Arc::ptr_eq(&base, &lock(&other.0).base)
    }

    /// Turns this tensor into the view `other`, as `transpose_` does.
    pub(super) fn rebind(&self, other: &Handle) {
        let view = lock(&other.0).clone();
        *lock(&self.0) = view;
    }
}

impl View {
    fn read(&mut self) -> Result<(u64, Tensor)> {
        let Base { tensor, writes } = lock(&self.base).clone();
        if let Some(seen) = self.seen.as_ref().filter(|seen| seen.0 == writes) {
            return Ok(seen.clone());
        }
        let tensor = follow(&self.steps, tensor)?;
        self.seen = (!self.steps.is_empty()).then(|| (writes, tensor.clone()));
        Ok((writes, tensor))
    }
}

impl Base {
    fn write(&mut self, steps: &[Arc<Step>], values: &Tensor) -> Result<()> {
        if is_grad_enabled() && self.tensor.requires_grad() && self.tensor.is_leaf() {
            let cause = "the target is a leaf that requires a gradient, or a view of one";
            return Err(Error::gradient("set", format!("{cause}; write to it inside `no_grad`")));
        }
        let written = written(&self.tensor, steps, values)?;
        if self.tensor.is_exposed() {
            self.tensor.copy_(&written)?;
        } else {
            let Tensor { data, edge } = laid_out_like(written, &self.tensor.data.layout)?;
            self.tensor.data = data;
            if is_grad_enabled() {
                self.tensor.edge = edge;
            }
        }
        self.writes += 1;
        Ok(())
    }
}

/// What `base` becomes when the view that `steps` take of it gets `values`.
fn written(base: &Tensor, steps: &[Arc<Step>], values: &Tensor) -> Result<Tensor> {
    let (mut path, mut parent) = (Vec::new(), base.clone());
    for (step, write_back) in steps.iter().map_while(|step| Some((step, step.write_back.as_ref()?))) {
        let view = (step.read)(&parent)?;
        path.push((write_back, std::mem::replace(&mut parent, view)));
    }
    let rest = &steps[path.len()..];
    let take = |start: Tensor| rest.iter().try_fold(start, |parent, step| (step.read)(&parent));
    let target = take(parent.clone())?;
    check_fit(&target, values)?;
    let mut new = values.clone();
    if !rest.is_empty() {
        // All the later steps are taken at once: a view on the way may repeat an element that the last does not.
        let positions = take(Tensor::arange(0, parent.numel(), 1)?.reshape(parent.shape())?)?;
        let values = if target.is_conj() == parent.is_conj() { new } else { new.conj()? };
        let flat = parent.reshape([-1])?.index_copy(0, &positions.reshape([-1])?, values.reshape([-1]))?;
        new = flat.reshape(parent.shape())?;
    }
    path.iter().rev().try_fold(new, |new, (write_back, parent)| write_back(parent, &new))
}

fn check_fit(target: &Tensor, values: &Tensor) -> Result<()> {
    let (shape, dtype) = (target.shape(), target.dtype());
    if values.shape() != shape {
        let got = values.shape();
        return Err(Error::shape(
            "set",
            format!("the result has shape {got}; it must have the target's {shape}"),
        ));
    }
    if values.dtype() != dtype {
        return Err(Error::dtype("set", format!("got {} values; the target takes {dtype}", values.dtype())));
    }
    if target.numel() > 0 && shape.iter().zip(target.strides()).any(|(&size, &by)| size > 1 && by == 0) {
        let cause = "several elements of the target share one address";
        return Err(Error::value("set", format!("{cause}; write to a clone of it")));
    }
    Ok(())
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
