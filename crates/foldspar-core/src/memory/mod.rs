//! Device memory.

use std::ptr::NonNull;

use crate::{Device, Error, Result};

/// The alignment of all memory that foldspar allocates.
pub const ALIGNMENT: usize = 64;

/// A range of bytes on a device, given back when dropped.
pub struct Memory {
    pointer: NonNull<u8>,
    len: usize,
    deleter: Option<Box<dyn FnOnce() + Send>>,
}

// SAFETY: the bytes belong to no thread, and the deleter is `Send`.
unsafe impl Send for Memory {}
// SAFETY: the deleter is reached only through `&mut self`.
unsafe impl Sync for Memory {}

impl Memory {
    /// `len` bytes with unspecified contents, aligned to [`ALIGNMENT`], from the device's current allocator.
    pub fn allocate(_device: Device, len: usize) -> Result<Memory> {
        let refused = || Error::memory("allocate", format!("{len} bytes cannot be allocated"));
        let layout = std::alloc::Layout::from_size_align(len.max(1), ALIGNMENT).map_err(|_| refused())?;
        // SAFETY: the size is not zero.
        let pointer = NonNull::new(unsafe { std::alloc::alloc(layout) }).ok_or_else(refused)?;
        Ok(Memory { pointer, len, deleter: None })
    }

    /// Adopts someone else's bytes. `deleter` runs once, on drop.
    ///
    /// # Safety
    /// `len` bytes at `pointer` must stay valid until then.
    pub unsafe fn foreign(
        _device: Device,
        pointer: NonNull<u8>,
        len: usize,
        deleter: Box<dyn FnOnce() + Send>,
    ) -> Memory {
        Memory { pointer, len, deleter: Some(deleter) }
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
        Device::Cpu
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        match self.deleter.take() {
            Some(deleter) => deleter(),
            // SAFETY: `allocate` made this pointer with this layout.
            None => unsafe {
                std::alloc::dealloc(
                    self.as_ptr(),
                    std::alloc::Layout::from_size_align_unchecked(self.len.max(1), ALIGNMENT),
                );
            },
        }
    }
}
