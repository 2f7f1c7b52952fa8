//! Finds devices and their back ends.

mod ambient;
mod fallback;
mod mixing;
pub(crate) mod transfer;

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub(crate) use ambient::{ambient, with_ambient};
use foldspar_core::View;
use foldspar_core::memory::Arrival;
use foldspar_core::op::Op;
pub(crate) use mixing::{brought_together, is_mixed, mixed};
pub(crate) use transfer::moved;

use crate::{Device, Error, Result, cuda, gpu, profile};

/// A device other than the CPU. Its work is queued, and is done in the order of the calls.
pub(crate) trait Accelerator: Sync {
    /// Queues `op`, which is part of the operation `name`. False if the device lacks it and the CPU should stand in;
    /// the inputs are then unchanged.
    ///
    /// # Safety
    /// That of [`Backend::run`](foldspar_core::Backend::run).
    unsafe fn run(
        &self,
        name: &'static str,
        op: &Op,
        inputs: &[View<'_>],
        outputs: &[View<'_>],
    ) -> Result<bool>;

    /// Queues a copy of the host's `from`, which may change as soon as this returns, to `to`.
    ///
    /// # Safety
    /// Both lie within their storages, alike, with no gaps, and are not empty. `to` is the whole of its storage.
    unsafe fn upload(&self, from: View<'_>, to: View<'_>) -> Result<()>;

    /// Queues a copy of `from` to the host.
    ///
    /// # Safety
    /// It lies within its storage with no gaps, and is not empty. The memory that the result fills has its size.
    unsafe fn download(&self, from: View<'_>) -> Result<Box<dyn Arrival>>;

    /// Waits for all that is queued.
    fn synchronize(&self) -> Result<()>;

    /// How long the device takes over what `work` queues.
    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        time_by_host(self, work)
    }
}

/// [`Accelerator::time`] for a device that has no clock of its own.
pub(crate) fn time_by_host(
    accelerator: &(impl Accelerator + ?Sized),
    work: &mut dyn FnMut() -> Result<()>,
) -> Result<Duration> {
    accelerator.synchronize()?;
    let start = Instant::now();
    work().and_then(|()| accelerator.synchronize()).map(|()| start.elapsed())
}

static IS_ANY_OPEN: AtomicBool = AtomicBool::new(false);

/// False while every tensor is surely on the CPU.
#[inline]
pub(crate) fn is_any_open() -> bool {
    IS_ANY_OPEN.load(Ordering::Relaxed)
}

/// The back end of `device`, which is not the CPU.
pub(crate) fn open(device: Device) -> Result<&'static dyn Accelerator> {
    let found = match device {
        Device::Gpu(index) => gpu::open(index)?,
        Device::Cuda(index) => cuda::open(index)?,
        _ => None,
    };
    let accelerator = found.ok_or_else(|| absent(device))?;
    if !is_any_open() {
        IS_ANY_OPEN.store(true, Ordering::Relaxed);
    }
    Ok(accelerator)
}

fn absent(name: impl Display) -> Error {
    let present: Vec<String> = devices().iter().map(Device::to_string).collect();
    Error::device("device", format!("there is no device {name}; the devices are: {}", present.join(", ")))
}

/// The devices that this machine has, the CPU first.
pub fn devices() -> Vec<Device> {
    let gpus = gpu::adapters().into_iter().map(|adapter| adapter.device);
    [Device::Cpu].into_iter().chain(gpus).chain((0..cuda::device_count()).map(Device::Cuda)).collect()
}

/// The [`Device`] called `name`, ready for use. `auto` is the best GPU, or the CPU if no GPU is real hardware.
///
/// # Errors
/// If the machine has no such device. The message lists those that it has.
pub fn find_device(name: &str) -> Result<Device> {
    if name == "auto" {
        let mut real = gpu::adapters().into_iter().filter(|adapter| !adapter.is_software);
        return Ok(real.find(|adapter| open(adapter.device).is_ok()).map_or(Device::Cpu, |best| best.device));
    }
    let device: Device = name.parse().map_err(|_| absent(format_args!("{name:?}")))?;
    if device.is_cpu() { Ok(device) } else { open(device).map(|_| device) }
}

/// Waits until `device` has done all the work that is queued on it. Reading a tensor waits by itself, so this is for
/// timing.
///
/// # Errors
/// If that work has failed.
pub fn synchronize(device: Device) -> Result<()> {
    if device.is_cpu() {
        return Ok(());
    }
    open(device)?.synchronize().map_err(|error| error.context("synchronize"))
}

/// Runs `op`, which has an operand that is not on the CPU.
///
/// # Safety
/// That of [`Backend::run`](foldspar_core::Backend::run).
#[inline(never)]
pub(crate) unsafe fn run(
    name: &'static str,
    op: &Op,
    inputs: &[View<'_>],
    outputs: &[View<'_>],
) -> Result<()> {
    let device =
        Some(outputs[0].device()).filter(|device| !device.is_cpu()).unwrap_or_else(|| inputs[0].device());
    let (accelerator, mut is_fallback) = (open(device)?, false);
    // SAFETY: the caller's promise.
    let mut work = || unsafe {
        if let Op::Transfer { .. } = op {
            return transfer::run(inputs[0], outputs[0]);
        }
        is_fallback = !accelerator.run(name, op, inputs, outputs)?;
        if is_fallback { fallback::run(op, inputs, outputs) } else { Ok(()) }
    };
    let Some(began) = profile::begin() else { return work() };
    let on_device = accelerator.time(&mut work)?;
    let duration = if is_fallback { began.elapsed() } else { on_device };
    profile::add(profile::Event { duration, device, is_fallback, ..profile::event(began, name, inputs) });
    Ok(())
}
