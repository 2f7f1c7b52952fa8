//! Copies between devices.

use std::sync::Arc;

use foldspar_core::memory::Memory;
use foldspar_core::op::{Map, Op, Spec};
use foldspar_core::{Access, Backend, Layout, Storage, View};
use foldspar_cpu::Cpu;

use super::open;
use crate::dispatch::dispatch_on;
use crate::ops::identity;
use crate::{Device, Error, Result, Tensor, autograd, cuda};

/// A copy of `tensor` on `to`, which is not its device. With `non_blocking`, one on the CPU is returned before its
/// values have arrived, and their first use waits.
pub(crate) fn moved(tensor: &Tensor, to: Device, non_blocking: bool) -> Result<Tensor> {
    if tensor.is_conj() && matches!(tensor.device(), Device::Cuda(_)) {
        // No kernel there can conjugate.
        return moved(&tensor.conj()?, to, non_blocking)?.conj();
    }
    let is_plain = !(tensor.is_placeholder() || tensor.is_conj() || autograd::is_recorded(&[tensor]));
    if non_blocking && is_plain && cuda::copy::links(tensor.device(), to) {
        return cuda::copy::moved(tensor, to);
    }
    if !(non_blocking && to.is_cpu() && is_plain && tensor.numel() > 0) {
        return dispatch_on("to", Op::Transfer { from: tensor.device(), to }, &[tensor], to);
    }
    let memory = Memory::allocate(to, tensor.raw().bytes())?;
    let layout = Layout::ordered(tensor.shape().clone(), tensor.data.layout.order().into_iter());
    // SAFETY: a tensor lies within its storage. What `arranged` lends has no gaps, and the size of the memory.
    let arrival = unsafe { arranged(tensor.raw(), &layout, |from| open(from.device())?.download(from))? };
    let storage = Storage::new(memory.arriving(arrival), Access::Private);
    Ok(Tensor::from_storage(Arc::new(storage), layout, tensor.dtype()))
}

/// Copies `from` to `to`, which is on another device.
///
/// # Safety
/// They have one shape and type, and lie within their storages. Nothing else uses `to`, whose elements do not overlap.
pub(crate) unsafe fn run(from: View<'_>, to: View<'_>) -> Result<()> {
    if to.bytes() == 0 {
        return Ok(());
    }
    if cuda::copy::links(from.device(), to.device()) {
        // SAFETY: the caller's promise.
        return unsafe { cuda::copy::run(from, to, false) };
    }
    let is_whole = to.layout.is_dense() && to.bytes() == to.storage.memory().size();
    // SAFETY: the caller's promise. Each stop on the way is new, and has that shape and type too.
    unsafe {
        if !is_whole {
            let stop = blank(to, to.device())?;
            return run(from, stop.raw()).and_then(|()| copy(stop.raw(), to));
        }
        if !from.device().is_cpu() && !to.device().is_cpu() {
            let stop = blank(to, Device::Cpu)?;
            return run(from, stop.raw()).and_then(|()| run(stop.raw(), to));
        }
        from.storage.memory().wait()?;
        arranged(from, to.layout, |from| match from.device() {
            Device::Cpu => open(to.device())?.upload(from, to),
            source => open(source)?.download(from)?.wait(to.storage.memory()),
        })
    }
}

/// A tensor on `device` with no gaps and unspecified values, that nests its dimensions as `like` does.
pub(crate) fn blank(like: View<'_>, device: Device) -> Result<Tensor> {
    let layout = Layout::ordered(like.shape().clone(), like.layout.order().into_iter());
    Tensor::allocate("to", Spec { layout, dtype: like.dtype }, device)
}

/// Lends `work` the elements of `from` with the strides of `layout`, which has no gaps.
///
/// # Safety
/// `from` lies within its storage, and has the shape of `layout`.
pub(crate) unsafe fn arranged<T>(
    from: View<'_>,
    layout: &Layout,
    work: impl FnOnce(View<'_>) -> Result<T>,
) -> Result<T> {
    let wanted = View { layout, ..from };
    if from.lies_like(wanted) {
        return work(from);
    }
    let stop = blank(wanted, from.device())?;
    // SAFETY: the stop is new, and has the shape and type of `from`.
    unsafe { copy(from, stop.raw())? };
    work(stop.raw())
}

/// # Safety
/// As for [`run`], but both are on one device.
pub(crate) unsafe fn copy(from: View<'_>, to: View<'_>) -> Result<()> {
    let op = Op::Map(Map {
        program: identity(),
        compute: to.dtype,
        output: to.dtype,
        scalars: Default::default(),
    });
    // SAFETY: a map may write any strides that do not overlap.
    unsafe {
        match to.device() {
            Device::Cpu => Cpu.run(&op, &[from], &[to]),
            device if open(device)?.run("to", &op, &[from], &[to])? => Ok(()),
            device => {
                let (shape, cure) = (from.shape(), "move it in parts, or without gaps");
                Err(Error::device(
                    "to",
                    format!("a view of {shape} is too large to rearrange on {device}; {cure}"),
                ))
            }
        }
    }
}
