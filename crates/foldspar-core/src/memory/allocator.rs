//! The `Allocator` trait, its blocks, and the two built-in allocators.

use std::alloc::{self, Layout};
use std::any::Any;
use std::ptr::NonNull;

use super::ledger::Ledger;
use super::pool::{self, Reuse};
use super::{ALIGNMENT, host, threads};
use crate::{Device, Error, Result};

/// A source of memory for tensors.
///
/// Install one with [`set_allocator`](super::set_allocator) or [`with_allocator`](super::with_allocator).
/// It stays alive until its last block is freed. It can pass requests on to another allocator, or wrap
/// memory of its own with [`Block::from_raw`]. Its methods must not make tensors.
pub trait Allocator: Any + Send + Sync {
    /// A block of at least the size requested, on the device requested, with any contents.
    ///
    /// # Errors
    /// If there is no such memory. foldspar then empties the caches and asks once more.
    fn allocate(&self, request: Request) -> Result<Block>;

    /// Takes back a block that [`allocate`](Allocator::allocate) returned. It is called once for each, on
    /// whichever thread drops the block's last tensor.
    fn free(&self, block: Block);

    /// Gives back the memory that is kept for later requests. By default it does nothing.
    fn release(&self) {}
}

/// What an [`Allocator`] is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    device: Device,
    size: usize,
}

impl Request {
    /// A request for `size` bytes on `device`, or for one byte if `size` is zero.
    pub fn new(device: Device, size: usize) -> Request {
        Request { device, size: size.max(1) }
    }

    /// Where the memory must be.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The number of bytes, which is never zero.
    pub fn size(&self) -> usize {
        self.size
    }
}

/// The sole claim to a range of a device's memory. It counts as reserved while it exists.
///
/// A block from a built-in allocator goes back to it when dropped, so it cannot be leaked by accident, freed
/// twice or given to the wrong one.
#[derive(Debug)]
pub struct Block {
    pub(super) pointer: NonNull<u8>,
    request: Request,
    origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    Plain(Layout),
    Caching,
    Pool(Reuse),
    Raw,
}

// SAFETY: the bytes belong to no thread, and every origin takes them back from any.
unsafe impl Send for Block {}
// SAFETY: a shared block gives out only its address.
unsafe impl Sync for Block {}

impl Block {
    /// Answers `request` with memory of the caller's own. Dropping the block does not free that memory:
    /// [`Allocator::free`] should.
    ///
    /// foldspar refuses a block that is not aligned to [`ALIGNMENT`].
    ///
    /// # Safety
    /// `request.size()` bytes at `pointer` must be on the requested device, and stay readable, writable and
    /// unused by anything else until the block is freed or dropped.
    pub unsafe fn from_raw(request: Request, pointer: NonNull<u8>) -> Block {
        Ledger::of(request.device).note(request.size);
        Block { pointer, request, origin: Origin::Raw }
    }

    /// The address of the first byte, on a device whose memory has addresses: the CPU or a CUDA one.
    pub fn as_ptr(&self) -> Option<NonNull<u8>> {
        Some(self.pointer).filter(|_| !matches!(self.device(), Device::Gpu(_)))
    }

    fn from_pool(request: Request, reuse: Reuse) -> Result<Block> {
        Ledger::of(request.device).admit(request.size)?;
        let pointer = pool::of(request.device)?.allocate(request.size, reuse)?;
        Ok(Block { pointer, request, origin: Origin::Pool(reuse) })
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.request.size
    }

    /// Where the bytes are.
    pub fn device(&self) -> Device {
        self.request.device
    }

    /// The address, if this block is a fit answer to `request`.
    pub(super) fn check(&self, request: Request) -> Result<NonNull<u8>> {
        let (size, device, pointer) = (self.size(), self.device(), self.pointer);
        if size < request.size || device != request.device {
            return Err(Error::memory(
                "allocate",
                format!("the allocator returned {size} bytes on {device}"),
            ));
        }
        if !pointer.addr().get().is_multiple_of(ALIGNMENT) {
            let fault = format!("the allocator returned {pointer:p}, which is not a multiple of {ALIGNMENT}");
            return Err(Error::memory("allocate", fault));
        }
        if self.origin == Origin::Raw {
            Ledger::of(device).check_limit()?;
        }
        Ok(pointer)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let ledger = Ledger::of(self.device());
        match self.origin {
            Origin::Plain(layout) => {
                // SAFETY: `PlainAllocator` allocated this pointer with this layout.
                unsafe { alloc::dealloc(self.pointer.as_ptr(), layout) };
                ledger.refund(self.size());
            }
            Origin::Caching => {
                // SAFETY: `CachingAllocator` got this pointer from `host` for this size.
                threads::with_current(|thread| unsafe { host::free(thread, self.pointer, self.size()) })
            }
            Origin::Pool(reuse) => {
                let pool = pool::of(self.device()).expect("the block came from this pool");
                // SAFETY: it gave this pointer for this size and reuse.
                unsafe { pool.free(self.pointer, self.size(), reuse) }
            }
            Origin::Raw => ledger.refund(self.size()),
        }
    }
}

/// Takes each block from Rust's global allocator, or from the device's driver, and gives it straight back.
///
/// It is slower than [`CachingAllocator`], but keeps nothing, and tools such as valgrind see every block.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PlainAllocator;

impl PlainAllocator {
    /// The plain allocator.
    pub fn new() -> PlainAllocator {
        PlainAllocator
    }
}

impl Allocator for PlainAllocator {
    fn allocate(&self, request: Request) -> Result<Block> {
        if !request.device.is_cpu() {
            return Block::from_pool(request, Reuse::Plain);
        }
        Ledger::of(request.device).charge(request.size, || {
            let refused = || Error::memory("allocate", "the system gives no memory");
            let layout = Layout::from_size_align(request.size, ALIGNMENT).map_err(|_| refused())?;
            // SAFETY: the size of a request is not zero.
            let pointer = NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(refused)?;
            Ok(Block { pointer, request, origin: Origin::Plain(layout) })
        })
    }

    fn free(&self, block: Block) {
        drop(block);
    }
}

/// The default allocator. It keeps freed memory for later requests, splitting and joining it to fit.
///
/// A device has one cache, which all values of this type share.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct CachingAllocator;

impl CachingAllocator {
    /// The caching allocator.
    pub fn new() -> CachingAllocator {
        CachingAllocator
    }
}

impl Allocator for CachingAllocator {
    fn allocate(&self, request: Request) -> Result<Block> {
        if !request.device.is_cpu() {
            return Block::from_pool(request, Reuse::Caching);
        }
        let pointer = threads::with_current(|thread| host::allocate(thread, request.size))?;
        Ok(Block { pointer, request, origin: Origin::Caching })
    }

    fn free(&self, block: Block) {
        drop(block);
    }

    fn release(&self) {
        host::release();
    }
}
