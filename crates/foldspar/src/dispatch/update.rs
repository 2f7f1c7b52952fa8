//! Writes to tensors: in place where no other tensor can see that, and otherwise to new memory.

use foldspar_core::op::{Op, Spec};
use foldspar_core::{Access, Layout};
use smallvec::SmallVec;

use super::{Outputs, dispatch, dispatch_all, run, views};
use crate::compile::trace;
use crate::{Error, Result, Tensor, autograd, device};

/// Replaces `targets` by the outputs of `op` on `targets` and then `others`. `op` is a `Map`, or updates a base.
///
/// A target is written in place if no other tensor can see that, or if its memory is exposed. Otherwise it gets
/// new memory, and those that shared the old keep their values.
pub(crate) fn update(
    name: &'static str,
    op: Op,
    targets: &mut [&mut Tensor],
    others: &[&Tensor],
) -> Result<()> {
    let device = targets[0].device();
    if targets
        .iter()
        .map(|target| &**target)
        .chain(others.iter().copied())
        .any(|operand| operand.device() != device)
    {
        return update_mixed(name, op, targets, others);
    }
    if let [target] = targets
        && (autograd::is_recorded(&[&**target]) || autograd::is_recorded(others))
    {
        return update_recorded(name, op, target, others);
    }
    if let [target] = targets
        && target.is_conj()
        && target.is_exposed()
    {
        return update_conjugate(name, op, target, others);
    }
    let in_place =
        targets.iter_mut().map(|target| target.is_writable(name)).collect::<Result<SmallVec<[_; 4]>>>()?;
    let exposed = targets.iter().any(|target| target.is_exposed());
    let mut inputs = Outputs::new();
    for target in targets.iter() {
        inputs.push(target.detach().resolve_conj()?);
    }
    for other in others {
        // Exposed memory is the only kind that an operand can share with a target that is written in place.
        let may_alias = exposed && other.is_exposed();
        inputs.push(if may_alias { other.detach().copy()? } else { other.detach().resolve_conj()? });
    }
    let operands: SmallVec<[&Tensor; 4]> = inputs.iter().collect();
    if trace::wants(&op, &operands) {
        return update_traced(name, op, targets, &operands);
    }
    let operands = views(inputs.iter());
    let mut outputs = Outputs::new();
    for ((spec, target), in_place) in op.outputs(name, &operands)?.into_iter().zip(&inputs).zip(in_place) {
        check_fit(name, &spec.layout, target)?;
        outputs.push(if in_place {
            target.data.storage.forget_packed();
            target.clone()
        } else {
            Tensor::allocate(name, Spec { dtype: target.dtype(), ..spec }, device)?
        });
    }
    // SAFETY: each output has the shape that the rule describes. It is new, or it is the very view of a target
    // whose elements do not overlap, and whose memory no other input shares.
    unsafe { run(name, &op, &operands, &views(outputs.iter()))? };
    for (target, output) in targets.iter_mut().zip(outputs) {
        if target.data.storage.is_weight() {
            output.data.storage.mark_as_weight();
        }
        target.data = output.data;
    }
    Ok(())
}

#[cold]
fn update_mixed(name: &'static str, op: Op, targets: &mut [&mut Tensor], others: &[&Tensor]) -> Result<()> {
    let operands: Vec<&Tensor> =
        targets.iter().map(|target| &**target).chain(others.iter().copied()).collect();
    // The copies of the targets must be gone by the write, which could otherwise not go in place.
    let others = device::brought_together(name, &op, &operands, targets.len())?.split_off(targets.len());
    update(name, op, targets, &others.iter().collect::<Vec<_>>())
}

/// In a trace, a write is the pure operation and a rebinding. The plan finds where that can be done in place.
fn update_traced(name: &'static str, op: Op, targets: &mut [&mut Tensor], inputs: &[&Tensor]) -> Result<()> {
    if targets.iter().any(|target| target.is_exposed()) {
        trace::refuse(name, "write to external memory outside")?;
    }
    for (target, output) in targets.iter_mut().zip(dispatch_all(name, op, inputs)?) {
        check_fit(name, &output.data.layout, target)?;
        target.data = output.data;
    }
    Ok(())
}

/// A write through a conjugate view must reach exposed memory too, which holds the conjugates.
fn update_conjugate(name: &'static str, op: Op, target: &Tensor, others: &[&Tensor]) -> Result<()> {
    let mut values = target.detach().resolve_conj()?;
    update(name, op, &mut [&mut values], others)?;
    target.detach().conj()?.copy_(values.conj()?).map_err(|error| error.within(name))
}

/// With gradients, a write is the pure operation and a rebinding.
fn update_recorded(name: &'static str, op: Op, target: &mut Tensor, others: &[&Tensor]) -> Result<()> {
    if target.requires_grad() && target.is_leaf() {
        let cure = "write to it inside `no_grad`, or use the method that returns a new tensor";
        return Err(Error::gradient(name, format!("the target is a leaf that requires a gradient; {cure}")));
    }
    let inputs: SmallVec<[&Tensor; 4]> = [&*target].into_iter().chain(others.iter().copied()).collect();
    let result = dispatch(name, op, &inputs)?;
    drop(inputs);
    check_fit(name, &result.data.layout, target)?;
    if target.is_exposed() {
        autograd::no_grad(|| target.copy_(&result))?;
        target.edge = result.edge;
    } else {
        *target = result;
    }
    Ok(())
}

fn check_fit(name: &str, result: &Layout, target: &Tensor) -> Result<()> {
    if result.shape == *target.shape() {
        return Ok(());
    }
    let (got, wanted) = (&result.shape, target.shape());
    Err(Error::shape(
        name,
        format!("the result has shape {got}; the operands must broadcast to the target's {wanted}"),
    ))
}

impl Tensor {
    /// Whether outsiders can write to this tensor's memory.
    #[inline]
    pub(crate) fn is_exposed(&self) -> bool {
        self.data.storage.access() == Access::Exposed
    }

    /// Makes the copy that a write would have to, so that the write itself needs no memory. Work that writes to
    /// several tensors does this for all of them first, and so cannot run out of memory half-way.
    pub(crate) fn make_writable(&mut self) -> Result<()> {
        if !self.is_writable("")? {
            let copy = self.detach().copy()?;
            if self.data.storage.is_weight() {
                copy.data.storage.mark_as_weight();
            }
            self.data = copy.data;
        }
        Ok(())
    }

    /// Whether a write to this tensor goes to the memory that it has now.
    pub(crate) fn is_writable(&mut self, name: &str) -> Result<bool> {
        let overlaps = self.data.layout.may_overlap();
        let allowed = match self.data.storage.access() {
            Access::Private => self.is_sole_user(),
            Access::ReadOnly | Access::Placeholder => false,
            Access::Exposed if overlaps => {
                let cause = "several elements of the target share one address in external memory";
                return Err(Error::value(name, format!("{cause}; write to a `copy` of it")));
            }
            Access::Exposed => true,
        };
        Ok(allowed && !overlaps && !self.is_conj())
    }
}
