//! The type that a real number gets when nothing names one.
//!
//! To users of this crate it is always f32. Python has `set_default_dtype`, and sets it around each call.

use std::cell::Cell;

use foldspar_core::Kind;

use crate::threads::with_setting;
use crate::{DType, Device, device};

thread_local! {
    static FLOAT: Cell<DType> = const { Cell::new(DType::F32) };
}

#[inline]
pub(crate) fn default_float() -> DType {
    FLOAT.get()
}

/// The type of a plain number of the family `kind`.
#[inline]
pub(crate) fn default_dtype(kind: Kind) -> DType {
    match kind {
        Kind::Float => default_float(),
        Kind::Complex => default_float().promote(DType::C64),
        _ => kind.default_dtype(),
    }
}

/// Runs `work` with `float` as the default type, and `device` as that of tensors which are made from no other.
pub fn with_defaults<T>(float: DType, device: Device, work: impl FnOnce() -> T) -> T {
    with_setting(&FLOAT, float, || device::with_ambient(device, work))
}
