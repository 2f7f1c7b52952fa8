//! Keeps memory usable in the child of a `fork`.
//!
//! The child has only the thread that forked, so a lock that another held would stay locked for ever. The
//! forking thread therefore takes them all first, and lets them go on both sides.

use std::any::Any;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{current, host, recording, threads};

thread_local! {
    static GUARDS: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

/// Registers the handlers on the first call.
#[inline]
pub fn prepare() {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    if !IS_REGISTERED.load(Ordering::Relaxed) && !IS_REGISTERED.swap(true, Ordering::Relaxed) {
        // SAFETY: the handlers only take and release locks.
        unsafe { libc::pthread_atfork(Some(lock_all), Some(unlock_all), Some(unlock_all)) };
    }
}

extern "C" fn lock_all() {
    let outer = (current::process_wide(crate::Device::Cpu), recording::logs(), host::heap());
    let registry = threads::registry();
    let caches: Vec<_> = registry.all.iter().map(|&thread| thread.cache.lock()).collect();
    let _ = GUARDS.try_with(|guards| guards.replace(Some(Box::new((caches, registry, outer)))));
}

extern "C" fn unlock_all() {
    let _ = GUARDS.try_with(RefCell::take);
}
