//! The device of new tensors whose options name none.
//!
//! To users it is always the CPU. An ATen operator sets it to the device of its arguments, and an exported model to
//! that of its weights, so that the tensors that they make along the way land there.

use std::cell::Cell;

use crate::Device;
use crate::threads::with_setting;

thread_local! {
    static AMBIENT: Cell<Device> = const { Cell::new(Device::Cpu) };
}

#[inline]
pub(crate) fn ambient() -> Device {
    AMBIENT.get()
}

/// Runs `work` with `device` as this thread's ambient one.
pub(crate) fn with_ambient<T>(device: Device, work: impl FnOnce() -> T) -> T {
    with_setting(&AMBIENT, device, work)
}
