//! Right factors that are packed once and used many times.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use foldspar_core::memory::Memory;
use foldspar_core::{Device, Result, View};

use super::matrix::pieces;
use super::product::GRAIN;
use super::{Kernels, Number, Operand, Panels, Product};
use crate::pool;

/// A right factor in the order that the kernels read it.
pub struct Packed<T> {
    _memory: Memory,
    panels: Panels<T>,
}

// SAFETY: the panels are its own memory, which never changes.
unsafe impl<T> Send for Packed<T> {}

impl<T: Number> Panels<T> {
    /// The room that a packed `k` by `n` matrix takes.
    pub(crate) fn room(kernels: &Kernels<T>, k: usize, n: usize) -> usize {
        n.next_multiple_of(kernels.width).saturating_mul(k)
    }

    /// Packs the `k` by `n` matrix `b` for `kernels`.
    ///
    /// # Safety
    /// `b` has those elements and is not packed already, and `to` has the [room](Panels::room).
    pub(crate) unsafe fn pack(
        kernels: &Kernels<T>,
        b: Operand<'_, T>,
        [k, n]: [usize; 2],
        to: *mut T,
    ) -> Panels<T> {
        let (width, packed) = (kernels.width, Panels::packed(to, kernels.width, k));
        pool::split(n.div_ceil(width), GRAIN / (k * width).max(1), |panels| {
            let columns = panels.start * width..n.min(panels.end * width);
            for rows in pieces(0..k, 1024) {
                let to = packed.from(rows.start, columns.start);
                // SAFETY: the caller vouches for `b`, and each task writes its own panels.
                unsafe { b.read(kernels, rows, columns.clone(), to) };
            }
        });
        packed
    }
}

impl<T: Number> Packed<T> {
    /// Packs the `k` by `n` matrix `b` for `kernels`.
    ///
    /// # Safety
    /// `b` has those elements, and is not packed already.
    pub unsafe fn new(kernels: &Kernels<T>, b: Operand<'_, T>, k: usize, n: usize) -> Result<Packed<T>> {
        let memory =
            Memory::allocate(Device::Cpu, Panels::room(kernels, k, n).saturating_mul(size_of::<T>()))?;
        // SAFETY: the caller vouches for `b`, and the memory has the room.
        let panels = unsafe { Panels::pack(kernels, b, [k, n], memory.as_ptr().cast()) };
        Ok(Packed { _memory: memory, panels })
    }

    /// What an [`Operand::Packed`] holds. It is valid while this lives.
    pub fn panels(&self) -> Panels<T> {
        self.panels
    }
}

/// What a weight's storage keeps for one view of it, until the next write.
pub(super) struct Kept<T> {
    was_read: AtomicBool,
    /// `None` if there was no memory for it.
    packed: OnceLock<Option<Packed<T>>>,
}

impl<T: Number> Kept<T> {
    /// The record for `weight`, the right factor of `product`, if a packed copy would speed that up.
    pub(super) fn find(weight: View<'_>, product: &Product<'_, T>) -> Option<Arc<Kept<T>>> {
        if !product.gains_by_packed_b(weight.storage.memory().mapping().is_some()) {
            return None;
        }
        let fresh = || Ok(Kept { was_read: AtomicBool::new(false), packed: OnceLock::new() });
        weight.storage.packed(weight.layout, fresh).ok()
    }

    /// The packed copy, from the second call on: a weight that is read once between writes is never copied.
    pub(super) unsafe fn packed(&self, weight: View<'_>, product: &Product<'_, T>) -> Option<Panels<T>> {
        if self.packed.get().is_none() && !self.was_read.swap(true, Ordering::Relaxed) {
            return None;
        }
        // SAFETY: the caller vouches for the product's operand.
        let pack = || unsafe { Packed::new(product.kernels, product.b, product.k, product.n) }.ok();
        let packed = self.packed.get_or_init(|| pack().inspect(|_| weight.storage.rest())).as_ref()?;
        (packed.panels.width == product.kernels.width).then_some(packed.panels)
    }
}
