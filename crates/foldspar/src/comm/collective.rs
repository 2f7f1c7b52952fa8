//! Calls that all members make together.

use std::sync::atomic::Ordering::Relaxed;

use super::engine::Native;
use super::label::{self, Label};
use super::request::Pending;
use super::{Group, check_rank};
use crate::autograd::no_grad;
use crate::ops::named;
use crate::{DType, Error, ErrorKind, Result, Tensor};

/// The tag of their messages, which no user's can equal.
const TAG: u64 = 1 << u32::BITS;

/// How [`Group::all_reduce`] combines the members' values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// The sum. Half types are added in f32.
    Sum,
    /// The mean, of floating-point or complex numbers.
    Avg,
    /// The product.
    Product,
    /// The least, or NaN if any is.
    Min,
    /// The greatest, or NaN if any is.
    Max,
}

/// All members must make the same collective calls in the same order. Each call first checks that, so a mismatch of
/// call, shape, dtype or root is an error on every member. A target changes only if the call succeeds. Once one has
/// timed out or lost a peer, all later ones fail.
impl Group {
    /// Returns when every member has called it.
    pub fn barrier(&self) -> Result<()> {
        self.together("barrier", String::new(), || Ok(()))
    }

    /// Overwrites `tensor` with that of rank `src`.
    pub fn broadcast(&self, tensor: &mut Tensor, src: usize) -> Result<()> {
        let call = format!(" of {} {} from rank {src}", tensor.dtype(), tensor.shape());
        self.together("broadcast", call, || {
            check_rank(src, self.size())?;
            let values = self.spread(tensor, src)?;
            if self.rank() == src { Ok(()) } else { no_grad(|| tensor.copy_(&values)) }
        })
    }

    /// Overwrites `tensor` with the members' tensors, combined element by element.
    pub fn all_reduce(&self, tensor: &mut Tensor, op: ReduceOp) -> Result<()> {
        let call = format!(" of {} {} by {op:?}", tensor.dtype(), tensor.shape());
        self.together("all_reduce", call, || {
            let values = self.reduce(tensor, op)?;
            no_grad(|| tensor.copy_(&values))
        })
    }

    /// Every member's `tensor`, on the CPU, in the order of their ranks. The shapes and dtypes may differ.
    pub fn all_gather(&self, tensor: &Tensor) -> Result<Vec<Tensor>> {
        self.together("all_gather", String::new(), || self.gather(tensor))
    }

    /// Runs `work` if every member is making the call `name` with the same `details`.
    pub(super) fn together<T>(
        &self,
        name: &str,
        details: String,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let is_out_of_step = &self.engine.is_out_of_step;
        named(name, || {
            if is_out_of_step.load(Relaxed) {
                return Err(Error::io(
                    "",
                    "an earlier collective call broke off, so the members are out of step",
                ));
            }
            self.agree(&format!("{name}{details}")).and_then(|()| work()).inspect_err(|error| {
                // The other kinds come from checks, which every member makes alike.
                if matches!(error.kind(), ErrorKind::Io | ErrorKind::Memory | ErrorKind::Device) {
                    is_out_of_step.store(true, Relaxed);
                }
            })
        })
    }

    fn agree(&self, call: &str) -> Result<()> {
        let calls = self.gather(&Tensor::from_slice([call.len()], call.as_bytes())?)?;
        for (rank, theirs) in calls.iter().enumerate() {
            let theirs = theirs.to_vec::<u8>()?;
            if theirs != call.as_bytes() {
                let (theirs, rule) = (String::from_utf8_lossy(&theirs), "all must make the same call");
                let ours = format!("rank {} called {call}", self.rank());
                return Err(Error::value("", format!("{ours}, but rank {rank} called {theirs}; {rule}")));
            }
        }
        Ok(())
    }

    pub(super) fn gather(&self, tensor: &Tensor) -> Result<Vec<Tensor>> {
        let values = outgoing(tensor)?;
        let sends = self.send_to_all(&values)?;
        let part = |rank| {
            if rank == self.rank() {
                Ok(values.clone())
            } else {
                Pending::recv(self, rank, TAG, None)?.receive()
            }
        };
        let parts = (0..self.size()).map(part).collect::<Result<_>>()?;
        sends.into_iter().try_for_each(|send| send.wait().map(drop)).map(|()| parts)
    }

    fn send_to_all(&self, values: &Tensor) -> Result<Vec<Pending>> {
        let peers = (0..self.size()).filter(|&rank| rank != self.rank());
        peers.map(|peer| Pending::send(self, values, peer, TAG)).collect()
    }

    /// The result of the transport's own form of `collective`, if it has one.
    fn native(&self, collective: Native<'_>) -> Result<Option<Tensor>> {
        match self.engine.with(|state| state.transport.start(collective))? {
            Some(ticket) => self.finish(&ticket, || "the other ranks".into())?,
            None => Ok(None),
        }
    }

    fn spread(&self, tensor: &Tensor, root: usize) -> Result<Tensor> {
        let label = Label { tag: TAG, dtype: tensor.dtype(), shape: tensor.shape().clone() };
        let values = if self.rank() == root { outgoing(tensor)? } else { label.blank()? };
        if let Some(values) = self.native(Native::Broadcast { values: &values, root })? {
            return Ok(values);
        }
        if self.rank() != root {
            return Pending::recv(self, root, TAG, None)?.receive();
        }
        self.send_to_all(&values)?.into_iter().try_for_each(|send| send.wait().map(drop)).map(|()| values)
    }

    /// The combined values, on the CPU.
    pub(super) fn reduce(&self, tensor: &Tensor, op: ReduceOp) -> Result<Tensor> {
        let dtype = tensor.dtype();
        if op == ReduceOp::Avg && !(dtype.is_floating_point() || dtype.is_complex()) {
            return Err(Error::dtype("", format!("got {dtype}; Avg takes a floating-point or complex type")));
        }
        let wide = if dtype.is_floating_point() { dtype.promote(DType::F32) } else { dtype };
        let values = outgoing(tensor)?.to(wide)?;
        let combined = |combine: fn(&Tensor, &Tensor) -> Result<Tensor>| {
            let parts = self.gather(&values)?;
            parts[1..].iter().try_fold(parts[0].clone(), |total, part| combine(&total, part))
        };
        let sum = || self.native(Native::Sum(&values))?.map_or_else(|| combined(|a, b| a.add(b)), Ok);
        match op {
            ReduceOp::Sum => sum(),
            ReduceOp::Avg => sum()?.div(self.size()),
            ReduceOp::Product => combined(|a, b| a.mul(b)),
            ReduceOp::Min => combined(|a, b| a.minimum(b)),
            ReduceOp::Max => combined(|a, b| a.maximum(b)),
        }?
        .to(dtype)
    }
}

/// A payload that no later write can reach, not even one to shared memory.
fn outgoing(tensor: &Tensor) -> Result<Tensor> {
    crate::bindings::owned(label::payload(tensor)?)
}
