//! Whether this thread records operations.

use std::cell::Cell;

use crate::threads::with_setting;

thread_local! {
    static ENABLED: Cell<bool> = const { Cell::new(true) };
}

/// Whether operations on this thread are recorded for the backward pass.
#[inline]
pub fn is_grad_enabled() -> bool {
    ENABLED.get()
}

/// Turns recording on or off on this thread, for a language whose scopes are not closures.
pub fn set_grad_enabled(enabled: bool) {
    ENABLED.set(enabled);
}

/// Runs `work` with recording off on this thread, so that its results require no gradient.
pub fn no_grad<T>(work: impl FnOnce() -> T) -> T {
    with_grad_enabled(false, work)
}

/// Runs `work` with recording on or off on this thread.
pub fn with_grad_enabled<T>(enabled: bool, work: impl FnOnce() -> T) -> T {
    with_setting(&ENABLED, enabled, work)
}
