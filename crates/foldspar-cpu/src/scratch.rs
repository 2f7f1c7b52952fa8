//! Memory for a kernel's own use.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use foldspar_core::memory::Memory;
use foldspar_core::{Access, DType, Device, Layout, Result, Shape, Storage, View};

use crate::map;
use crate::spare::Scratch;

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
