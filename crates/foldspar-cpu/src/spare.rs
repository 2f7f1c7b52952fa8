//! Room that each thread keeps for the blocks that kernels copy, so that a kernel allocates nothing once warm.

use std::cell::RefCell;
use std::mem::MaybeUninit;

use foldspar_core::memory::Memory;
use foldspar_core::{Device, Result};

/// The largest buffer that a thread keeps. Blocks are sized for the caches, so most are far smaller.
const MOST_BYTES: usize = 4 << 20;

/// The most buffers that a thread keeps: as many as kernels nest.
const MOST_BUFFERS: usize = 8;

#[repr(align(64))]
struct Line(#[allow(dead_code)] MaybeUninit<[u8; 64]>);

// A stack, so that each nested use gets the buffer that it had before.
thread_local!(static SPARE: RefCell<Vec<Vec<Line>>> = const { RefCell::new(Vec::new()) });

/// Uninitialised room, aligned to a cache line, that goes back to its thread when dropped.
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
