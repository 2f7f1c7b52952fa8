//! Which allocator serves a request: that of the thread's innermost scope, or else the process's.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{iter, ptr};

use super::{Allocator, CachingAllocator, lock};
use crate::Device;

/// A link in a list that lives on the stack of [`with_allocator`].
struct Scope {
    device: Device,
    allocator: Arc<dyn Allocator>,
    outer: *const Scope,
}

impl Drop for Scope {
    fn drop(&mut self) {
        INNERMOST.set(self.outer);
    }
}

thread_local! {
    static INNERMOST: Cell<*const Scope> = const { Cell::new(ptr::null()) };
}

struct Setting {
    allocator: Mutex<Option<Arc<dyn Allocator>>>,
    /// Whether `allocator` is other than the default, known without the lock.
    is_custom: AtomicBool,
}

#[inline]
fn setting(device: Device) -> &'static Setting {
    static SETTINGS: [Setting; Device::SLOTS] =
        [const { Setting { allocator: Mutex::new(None), is_custom: AtomicBool::new(false) } }; Device::SLOTS];
    &SETTINGS[device.slot()]
}

pub(super) fn process_wide(device: Device) -> MutexGuard<'static, Option<Arc<dyn Allocator>>> {
    lock(&setting(device).allocator)
}

/// Makes `allocator` serve `device` on all threads, and returns the one that did until now.
///
/// Existing tensors keep their memory, which goes back to the allocator that made it.
pub fn set_allocator(device: Device, allocator: Arc<dyn Allocator>) -> Arc<dyn Allocator> {
    let mut slot = process_wide(device);
    setting(device).is_custom.store(!is_caching(&allocator), Ordering::Relaxed);
    slot.replace(allocator).unwrap_or_else(|| Arc::new(CachingAllocator))
}

/// Runs `f` with `allocator` serving this thread's requests for `device`. Scopes nest.
///
/// Tensors may outlive the scope and the thread. Their memory still goes back to `allocator`.
pub fn with_allocator<T>(device: Device, allocator: Arc<dyn Allocator>, f: impl FnOnce() -> T) -> T {
    let scope = Scope { device, allocator, outer: INNERMOST.get() };
    INNERMOST.set(&scope);
    f()
}

/// True if the default allocator surely serves this thread.
#[inline]
pub(super) fn is_default(device: Device) -> bool {
    INNERMOST.get().is_null() && !setting(device).is_custom.load(Ordering::Relaxed)
}

/// The allocator that serves this thread, unless it is the default.
pub(super) fn custom(device: Device) -> Option<Arc<dyn Allocator>> {
    with_chain(device, |chain| chain.next()).filter(|allocator| !is_caching(allocator))
}

/// The allocators of this thread's scopes, innermost first, and then the process's if it is not the default.
pub(super) fn all(device: Device) -> Vec<Arc<dyn Allocator>> {
    with_chain(device, |chain| chain.collect())
}

fn with_chain<T>(device: Device, f: impl FnOnce(&mut dyn Iterator<Item = Arc<dyn Allocator>>) -> T) -> T {
    // SAFETY: a scope is in the list only while its `with_allocator` runs, further up this thread's stack.
    let scopes = unsafe { iter::successors(INNERMOST.get().as_ref(), |scope| scope.outer.as_ref()) };
    let scoped = scopes.filter(|scope| scope.device == device).map(|scope| scope.allocator.clone());
    let is_custom = setting(device).is_custom.load(Ordering::Relaxed);
    f(&mut scoped
        .chain(is_custom.then_some(device).into_iter().filter_map(|device| process_wide(device).clone())))
}

fn is_caching(allocator: &Arc<dyn Allocator>) -> bool {
    (&**allocator as &dyn Any).is::<CachingAllocator>()
}
