//! Right factors that are packed once and used many times.

use std::marker::PhantomData;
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
    memory: Memory,
    rows: usize,
    width: usize,
    item: PhantomData<fn() -> T>,
}

impl<T: Number> Packed<T> {
    /// Packs the `k` by `n` matrix `b` for `kernels`.
    ///
    /// # Safety
    /// `b` has those elements, and is not packed already.
    pub unsafe fn new(kernels: &Kernels<T>, b: Operand<'_, T>, k: usize, n: usize) -> Result<Packed<T>> {
        let width = kernels.width;
        let memory =
            Memory::allocate(Device::Cpu, n.next_multiple_of(width).saturating_mul(k * size_of::<T>()))?;
        let packed = Packed { memory, rows: k, width, item: PhantomData };
        pool::split(n.div_ceil(width), GRAIN / (k * width).max(1), |panels| {
            let columns = panels.start * width..n.min(panels.end * width);
            for rows in pieces(0..k, 1024) {
                let to = packed.panels().from(rows.start, columns.start);
                // SAFETY: the caller vouches for `b`, and each task writes its own panels.
                unsafe { b.read(kernels, rows, columns.clone(), to) };
            }
        });
        Ok(packed)
    }

    pub(super) fn panels(&self) -> Panels<T> {
        Panels::packed(self.memory.as_ptr().cast(), self.width, self.rows)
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
        if !product.gains_by_packed_b() {
            return None;
        }
        let fresh = || Ok(Kept { was_read: AtomicBool::new(false), packed: OnceLock::new() });
        weight.storage.packed(weight.layout, fresh).ok()
    }

    /// The packed copy, from the second call on: a weight that is read once between writes is never copied.
    pub(super) unsafe fn packed(&self, product: &Product<'_, T>) -> Option<&Packed<T>> {
        if self.packed.get().is_none() && !self.was_read.swap(true, Ordering::Relaxed) {
            return None;
        }
        // SAFETY: the caller vouches for the product's operand.
        let pack = || unsafe { Packed::new(product.kernels, product.b, product.k, product.n) }.ok();
        self.packed.get_or_init(pack).as_ref().filter(|packed| packed.width == product.kernels.width)
    }
}
