//! Writes through a handle.

use std::sync::Arc;

use foldspar_core::Access;

use super::{Base, Handle, Step, follow, laid_out_like};
use crate::autograd::{is_grad_enabled, is_recorded, no_grad};
use crate::compile::trace::is_tracing;
use crate::tensor::Data;
use crate::threads::lock;
use crate::{Error, Result, Tensor, device};

impl Handle {
    /// Overwrites the values, for this tensor and all that alias it.
    ///
    /// # Errors
    /// If `values` has another shape, dtype or device, if several elements of this view are one element of its base, or
    /// if gradients are on and the base is a leaf that requires one.
    pub fn set(&self, values: &Tensor) -> Result<()> {
        // Dropped after the locks: a foreign deleter may wait for a thread that wants them.
        let _left_behind;
        let view = lock(&self.0);
        let mut base = lock(&view.base);
        _left_behind = (base.tensor.data.storage.access() == Access::ReadOnly).then(|| base.tensor.detach());
        let Some(last) = view.steps.iter().rposition(|step| !step.has_grad).filter(|_| is_grad_enabled())
        else {
            return base.write(&view.steps, values);
        };
        let (inner, outer) = view.steps.split_at(last + 1);
        if lock(&inner[last].history).is_none() && !values.requires_grad() {
            return no_grad(|| base.write(&view.steps, values));
        }
        // The history goes as far as the detached view, and the values alone go on to the base.
        let detached = written(check_not_leaf(&follow(inner, base.tensor.clone())?)?, outer, values)?;
        no_grad(|| base.write(inner, &detached))?;
        *lock(&inner[last].history) = detached.edge;
        Ok(())
    }
}

impl Base {
    fn write(&mut self, steps: &[Arc<Step>], values: &Tensor) -> Result<()> {
        check_not_leaf(&self.tensor)?;
        if !self.write_in_place(steps, values)? {
            let written = written(&self.tensor, steps, values)?;
            let edge = written.edge.clone();
            if self.tensor.is_exposed() {
                no_grad(|| self.tensor.copy_(&written))?;
            } else {
                self.tensor.data = laid_out_like(written.detach(), &self.tensor.data.layout)?.data;
            }
            if is_grad_enabled() {
                self.tensor.edge = edge;
            }
        }
        self.writes += 1;
        Ok(())
    }

    /// Touches only the elements of the view, if nothing is recorded and no other tensor could tell. False if not.
    fn write_in_place(&mut self, steps: &[Arc<Step>], values: &Tensor) -> Result<bool> {
        let is_ours = self.tensor.data.storage.access() == Access::Private && self.tensor.is_sole_user();
        // A whole base that is ours simply becomes `values`, unless it would then not be pinned.
        let is_open = self.tensor.is_exposed() || is_ours && (!steps.is_empty() || self.tensor.is_pinned());
        if !is_open || is_tracing() || is_recorded(&[&self.tensor, values]) {
            return Ok(false);
        }
        let target = steps.iter().try_fold(self.tensor.detach(), |parent, step| (step.read)(&parent))?;
        let is_window = Arc::ptr_eq(&target.data.storage, &self.tensor.data.storage);
        if !is_window || target.is_conj() || target.data.layout.may_overlap() {
            return Ok(false);
        }
        check_fit(&target, values)?;
        // The view takes the place of the base, and so is the memory's only user if the base was.
        let Data { layout, dtype, conj, storage } =
            Arc::unwrap_or_clone(std::mem::replace(&mut self.tensor.data, target.data));
        drop(storage);
        let outcome = no_grad(|| self.tensor.copy_(values));
        self.tensor.data = Arc::new(Data { storage: self.tensor.data.storage.clone(), layout, dtype, conj });
        outcome.map(|()| true)
    }
}

fn check_not_leaf(target: &Tensor) -> Result<&Tensor> {
    if is_grad_enabled() && target.requires_grad() && target.is_leaf() {
        let cause = "the target is a leaf that requires a gradient, or a view of one";
        return Err(Error::gradient("set", format!("{cause}; write to it inside `no_grad`")));
    }
    Ok(target)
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
        let positions =
            take(Tensor::arange_with(0, parent.numel(), 1, parent.device())?.reshape(parent.shape())?)?;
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
    if values.device() != target.device() {
        return Err(device::mixed("set", target.device(), values.device()));
    }
    if target.numel() > 0 && shape.iter().zip(target.strides()).any(|(&size, &by)| size > 1 && by == 0) {
        let cause = "several elements of the target share one address";
        return Err(Error::value("set", format!("{cause}; write to a clone of it")));
    }
    Ok(())
}
