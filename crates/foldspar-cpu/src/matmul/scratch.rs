//! Room for the blocks that a product copies.

use std::cell::RefCell;
use std::mem::MaybeUninit;

use super::Kernels;
use super::cache::LINE;

#[repr(align(64))]
struct Line(#[allow(dead_code)] MaybeUninit<[u8; LINE]>);

// A stack, so that each nested use gets the buffer that it had before. Blocks are sized for the caches, which
// bounds what a thread keeps at about the size of its L2.
thread_local!(static SPARE: RefCell<Vec<Vec<Line>>> = const { RefCell::new(Vec::new()) });

/// Uninitialised, aligned room that goes back to its thread when dropped.
pub(super) struct Scratch<T> {
    lines: Vec<Line>,
    first: *mut T,
}

impl<T> Scratch<T> {
    #[inline]
    pub(super) fn new(len: usize) -> Scratch<T> {
        let mut lines = Vec::new();
        if len > 0 {
            lines = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten().unwrap_or_default();
            let wanted = (len * size_of::<T>()).div_ceil(LINE);
            if lines.capacity() < wanted {
                lines = Vec::with_capacity(wanted);
            }
        }
        Scratch { first: lines.as_mut_ptr().cast(), lines }
    }

    pub(super) fn first(&self) -> *mut T {
        self.first
    }
}

impl<T> Drop for Scratch<T> {
    #[inline]
    fn drop(&mut self) {
        if self.lines.capacity() > 0 {
            // It fails only while the thread exits, and then the buffer is simply freed.
            let _ = SPARE.try_with(|spare| spare.borrow_mut().push(std::mem::take(&mut self.lines)));
        }
    }
}

/// The stride for copied rows of `len` elements: room for whole panels, and an odd number of cache lines, so that
/// rows fall in different cache sets.
pub(super) fn padded<T>(kernels: &Kernels<T>, len: usize) -> usize {
    let line = LINE / size_of::<T>();
    (len.next_multiple_of(kernels.width).div_ceil(line) | 1) * line
}
