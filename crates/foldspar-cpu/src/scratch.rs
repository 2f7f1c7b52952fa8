//! Memory for a kernel's own use.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use foldspar_core::memory::Memory;
use foldspar_core::{Access, DType, Device, Layout, Result, Shape, Storage, View};

use crate::map;

/// The largest buffer that a thread keeps. Blocks are sized for the caches, so most are far smaller.
const MOST_BYTES: usize = 4 << 20;

/// The most buffers that a thread keeps: as many as kernels nest.
const MOST_BUFFERS: usize = 8;

#[repr(align(64))]
struct Line(#[allow(dead_code)] MaybeUninit<[u8; 64]>);

// A stack, so that each nested use gets the buffer that it had before.
thread_local!(static SPARE: RefCell<Vec<Vec<Line>>> = const { RefCell::new(Vec::new()) });

/// Uninitialised room, aligned to a cache line. Its thread keeps it when dropped, so a warm kernel allocates nothing.
pub(crate) struct Scratch<T> {
    lines: Vec<Line>,
    _large: Option<Memory>,
    first: *mut T,
}

// SAFETY: a shared reference gives only the address, and each use of that is unsafe.
unsafe impl<T> Sync for Scratch<T> {}

impl<T> Scratch<T> {
    /// Room for a block that is sized for a cache.
    #[inline]
    pub fn new(len: usize) -> Scratch<T> {
        let mut lines = Vec::new();
        if len > 0 {
            lines = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
            let wanted = (len * size_of::<T>()).div_ceil(size_of::<Line>());
            if lines.capacity() < wanted {
                lines = Vec::with_capacity(wanted);
            }
        }
        Scratch { first: lines.as_mut_ptr().cast(), lines, _large: None }
    }

    /// Room of any size. What is too large to keep comes from the allocator.
    pub fn try_new(len: usize) -> Result<Scratch<T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes <= MOST_BYTES {
            return Ok(Scratch::new(len));
        }
        let memory = Memory::allocate(Device::Cpu, bytes)?;
        Ok(Scratch { lines: Vec::new(), first: memory.as_ptr().cast(), _large: Some(memory) })
    }

    pub fn first(&self) -> *mut T {
        self.first
    }
}

impl<T> Drop for Scratch<T> {
    #[inline]
    fn drop(&mut self) {
        if self.lines.capacity() > 0 {
            // It fails only while the thread exits, and then the buffer is simply freed.
            let _ = SPARE.try_with(|spare| {
                let mut spare = spare.borrow_mut();
                if spare.len() < MOST_BUFFERS {
                    spare.push(std::mem::take(&mut self.lines));
                }
            });
        }
    }
}

/// `BYTES` unset bytes on the stack, aligned to a cache line.
#[repr(C, align(64))]
pub(crate) struct Buffer<const BYTES: usize>(MaybeUninit<[u8; BYTES]>);

impl<const BYTES: usize> Buffer<BYTES> {
    #[inline(always)]
    pub const fn new() -> Self {
        Buffer(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn pointer(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// Scratch of this size fits any first-level cache with room left for the operands, and is kept on the stack.
pub(crate) const SCRATCH_BYTES: usize = 16 * 1024;

/// Lends `bytes` unset bytes, aligned to a cache line, to `body`.
#[inline]
pub(crate) fn with_scratch<R>(bytes: usize, body: impl FnOnce(*mut u8) -> R) -> Result<R> {
    let mut stack = Buffer::<SCRATCH_BYTES>::new();
    let heap = (bytes > SCRATCH_BYTES).then(|| Scratch::try_new(bytes)).transpose()?;
    Ok(body(heap.as_ref().map_or(stack.pointer(), Scratch::first)))
}

/// A row-major tensor that lives within one operation.
pub(crate) struct Temporary {
    storage: Storage,
    layout: Layout,
    dtype: DType,
    _room: Scratch<u8>,
}

impl Temporary {
    /// Its elements are unset.
    pub fn new(shape: Shape, dtype: DType) -> Result<Temporary> {
        let bytes = shape.numel().saturating_mul(dtype.element_size());
        let room = Scratch::try_new(bytes.max(1))?;
        // SAFETY: the room is not empty, so it has an address, and it lives as long as the storage.
        let memory = unsafe {
            Memory::foreign(Device::Cpu, NonNull::new_unchecked(room.first()), bytes, Box::new(|| ()))
        };
        Ok(Temporary {
            storage: Storage::new(memory, Access::Private),
            layout: Layout::contiguous(shape),
            dtype,
            _room: room,
        })
    }

    /// The elements of `view`, cast to `dtype`.
    ///
    /// # Safety
    /// `view` lies within its storage.
    pub unsafe fn copy_of(view: View<'_>, dtype: DType) -> Result<Temporary> {
        let copy = Temporary::new(view.shape().clone(), dtype)?;
        // SAFETY: the copy is new, and has the shape of `view`.
        unsafe { map::copy(view, copy.view())? };
        Ok(copy)
    }

    pub fn view(&self) -> View<'_> {
        View { storage: &self.storage, layout: &self.layout, dtype: self.dtype }
    }
}
