//! Device memory.
//!
//! [`Memory`] is what a storage holds. It comes from the allocator that `current` picks, by default the
//! caching one, which is the device-neutral `policy` applied to the `host`'s pages. Other devices' back
//! ends apply it in a [`Pool`]. `threads` and `pool` count the allocated bytes, and `ledger` the reserved ones.

mod allocator;
mod current;
#[cfg(unix)]
mod fork;
mod host;
mod ledger;
mod policy;
mod pool;
mod recording;
mod size;
mod spin;
mod stats;
mod svg;
mod threads;

use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

pub use allocator::{Allocator, Block, CachingAllocator, PlainAllocator, Request};
pub use current::{set_allocator, with_allocator};
pub use host::capacity::total as host_memory;
use ledger::Ledger;
pub use ledger::check_available;
pub use policy::{Backing, Heap, LARGE_PAGE};
use pool::Record;
pub use pool::{Charged, Pool, Reuse, register};
pub use recording::{Allocation, Recording, Timeline};
use size::Size;
pub use stats::{
    Stats, allocated, empty_cache, max_allocated, max_reserved, reserved, reset_peak_stats, set_limit, stats,
};
use threads::Thread;

use crate::{Device, Error, Result};

/// The alignment, in bytes, of all memory that foldspar allocates.
pub const ALIGNMENT: usize = 64;

/// A range of bytes on a device, given back when dropped.
///
/// Only the CPU's may be read through its address. That of a [`Device::Gpu`] is a number that its back end made up.
pub struct Memory {
    pointer: NonNull<u8>,
    len: usize,
    /// `None` for the host's default allocator, which so needs no box and no shared reference count.
    owner: Option<Box<(Device, Owner)>>,
}

enum Owner {
    Allocator(Arc<dyn Allocator>, Block),
    Foreign(Box<dyn FnOnce() + Send>),
    Mapped(Box<dyn Mapping>),
    /// The copy is dropped before the memory that it fills.
    Arriving(Box<dyn Arrival>, Memory),
    /// There are no bytes.
    Nobody,
}

/// A copy to the host that may not have ended. Dropping it must leave nothing that could still write.
pub trait Arrival: Send + Sync {
    /// Returns when the bytes are in `destination`, or with the reason why they never will be. It is called before
    /// every use of them, from any thread.
    fn wait(&self, destination: &Memory) -> Result<()>;
}

/// Keeps a part of a file mapped.
pub trait Mapping: Send + Sync {
    /// Lets the system take back the pages. They return from the file when next read.
    fn release_pages(&self);
}

// SAFETY: the bytes belong to no thread, and the owner is `Send`.
unsafe impl Send for Memory {}
// SAFETY: an owner that is not `Sync` is reached only through `&mut self`.
unsafe impl Sync for Memory {}

impl Memory {
    /// `len` bytes with unspecified contents, aligned to [`ALIGNMENT`], from the device's current allocator.
    #[inline]
    pub fn allocate(device: Device, len: usize) -> Result<Memory> {
        // The usual case comes back in a register. Built out of line, a `Memory` is written in words and
        // read back in wider loads, which stalls.
        let (pointer, owner) = match device.is_cpu().then(|| allocate_cached(len)).flatten() {
            Some(pointer) => (pointer, None),
            None => allocate_in_full(device, len)?,
        };
        Ok(Memory { pointer, len, owner })
    }

    /// Adopts someone else's bytes. `deleter` runs once, on drop.
    ///
    /// # Safety
    /// `len` bytes at `pointer` must stay valid until then.
    pub unsafe fn foreign(
        device: Device,
        pointer: NonNull<u8>,
        len: usize,
        deleter: Box<dyn FnOnce() + Send>,
    ) -> Memory {
        Memory { pointer, len, owner: Some(Box::new((device, Owner::Foreign(deleter)))) }
    }

    /// Adopts bytes of a file.
    ///
    /// # Safety
    /// `len` bytes at `pointer` must stay valid while `mapping` lives.
    pub unsafe fn mapped(pointer: NonNull<u8>, len: usize, mapping: Box<dyn Mapping>) -> Memory {
        Memory { pointer, len, owner: Some(Box::new((Device::Cpu, Owner::Mapped(mapping)))) }
    }

    /// This host memory, which `arrival` is still filling.
    pub fn arriving(self, arrival: Box<dyn Arrival>) -> Memory {
        let (pointer, len) = (self.pointer, self.len);
        Memory { pointer, len, owner: Some(Box::new((Device::Cpu, Owner::Arriving(arrival, self)))) }
    }

    /// Waits for the bytes, if they are [arriving](Memory::arriving). Whatever reads them calls this first.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        match self.owner.as_deref() {
            Some((_, Owner::Arriving(arrival, memory))) => arrival.wait(memory),
            _ => Ok(()),
        }
    }

    /// What maps the bytes, if they are a file's.
    pub fn mapping(&self) -> Option<&dyn Mapping> {
        match self.owner.as_deref()? {
            (_, Owner::Mapped(mapping)) => Some(&**mapping),
            _ => None,
        }
    }

    /// The first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.pointer.as_ptr()
    }

    /// The size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Where the bytes are.
    #[inline]
    pub fn device(&self) -> Device {
        self.owner.as_ref().map_or(Device::Cpu, |owner| owner.0)
    }
}

impl Drop for Memory {
    #[inline]
    fn drop(&mut self) {
        match self.owner.take() {
            // SAFETY: bytes with no owner came from `host`, for this length.
            None if self.len > 0 => unsafe { free_cached(self.pointer, self.len) },
            None => {}
            Some(owner) => owner.1.take_back(self.len),
        }
    }
}

impl Owner {
    fn take_back(self, len: usize) {
        match self {
            Owner::Foreign(deleter) => deleter(),
            Owner::Mapped(_) | Owner::Arriving(..) | Owner::Nobody => {}
            Owner::Allocator(allocator, block) => {
                threads::with_current(|thread| count_free(thread, block.device(), block.pointer, len));
                allocator.free(block);
            }
        }
    }
}

#[inline]
fn count_allocation(thread: &Thread, device: Device, pointer: NonNull<u8>, len: usize) {
    if device.is_cpu() {
        thread.count_allocation(len)
    } else {
        Record::of(device).count_allocation(len)
    }
    if recording::is_on() {
        recording::note_allocation(device, pointer.addr().get(), len);
    }
}

#[inline]
fn count_free(thread: &Thread, device: Device, pointer: NonNull<u8>, len: usize) {
    if device.is_cpu() {
        thread.count_free(len)
    } else {
        Record::of(device).count_free(len)
    }
    if recording::is_on() {
        recording::note_free(device, pointer.addr().get());
    }
}

/// The usual case: the default allocator serves this thread, whose cache has such a block.
fn allocate_cached(len: usize) -> Option<NonNull<u8>> {
    let device = Device::Cpu;
    if !current::is_default(device) || Ledger::of(device).is_over_limit() {
        return None;
    }
    threads::with_current(|thread| {
        let pointer = host::take_cached(thread, len)?;
        count_allocation(thread, device, pointer, len);
        Some(pointer)
    })
}

/// # Safety
/// As for [`host::free`].
unsafe fn free_cached(pointer: NonNull<u8>, len: usize) {
    threads::with_current(|thread| {
        count_free(thread, Device::Cpu, pointer, len);
        // SAFETY: the caller's promise.
        unsafe { host::free(thread, pointer, len) }
    });
}

type Obtained = (NonNull<u8>, Option<Box<(Device, Owner)>>);

/// Asks the current allocator, and if it refuses, empties the caches and asks again.
fn allocate_in_full(device: Device, len: usize) -> Result<Obtained> {
    static CACHING: LazyLock<Arc<dyn Allocator>> = LazyLock::new(|| Arc::new(CachingAllocator));
    if len == 0 {
        let owner = (!device.is_cpu()).then(|| Box::new((device, Owner::Nobody)));
        return Ok((NonNull::without_provenance(const { NonZeroUsize::new(ALIGNMENT).unwrap() }), owner));
    }
    let (request, allocator) = (Request::new(device, len), current::custom(device));
    let attempt = || {
        Ledger::of(device).check_limit()?;
        match &allocator {
            Some(allocator) => obtain_from(allocator, request),
            None if !device.is_cpu() => obtain_from(&CACHING, request),
            None => Ok((threads::with_current(|thread| host::allocate(thread, len))?, None)),
        }
    };
    let second_attempt = |_| {
        empty_cache(device);
        attempt()
    };
    let (pointer, owner) =
        attempt().or_else(second_attempt).map_err(|cause| out_of_memory(request, &cause))?;
    threads::with_current(|thread| count_allocation(thread, device, pointer, len));
    Ok((pointer, owner))
}

fn obtain_from(allocator: &Arc<dyn Allocator>, request: Request) -> Result<Obtained> {
    let block = allocator.allocate(request)?;
    match block.check(request) {
        Ok(pointer) => {
            Ok((pointer, Some(Box::new((block.device(), Owner::Allocator(allocator.clone(), block))))))
        }
        Err(fault) => {
            allocator.free(block);
            Err(fault)
        }
    }
}

fn out_of_memory(request: Request, cause: &Error) -> Error {
    let (device, cause) = (request.device(), cause.message());
    let Stats { allocated, reserved, .. } = stats(device);
    let [size, allocated, reserved] = [request.size(), allocated, reserved].map(|bytes| Size(bytes).exact());
    let figures = format!("{allocated} are allocated and {reserved} reserved");
    Error::memory("allocate", format!("{size} cannot be allocated on {device}: {cause}; {figures}"))
}

/// Every mutex of this module is taken here, so none is held before `fork` is provided for.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cfg(unix)]
    fork::prepare();
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
