//! The bytes behind one or more tensors.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use crate::memory::Memory;
use crate::{Layout, Result};

/// Who may write to a storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only foldspar, and only through the storage's sole user.
    Private,
    /// Nobody, as for a mapped file. A write copies first.
    ReadOnly,
    /// Outsiders too. Writes go in place whoever shares it, and nothing may rely on it staying the same.
    Exposed,
    /// Nobody, since there is no memory: it stands for a tensor in a trace, and must never reach a kernel.
    Placeholder,
}

type Packed = (Layout, Arc<dyn Any + Send + Sync>);

/// Memory, the rule for writing to it, and the rearranged copies that kernels keep of a weight.
pub struct Storage {
    memory: Memory,
    access: Access,
    /// Zero unless this is a weight.
    stamp: AtomicU64,
    packed: Mutex<Vec<Packed>>,
    doubts: AtomicU64,
}

impl Storage {
    /// The most packed copies kept: enough for a few slices of a weight, each read both ways.
    const MAX_PACKED: usize = 8;

    /// Wraps `memory`.
    #[inline]
    pub fn new(memory: Memory, access: Access) -> Storage {
        Storage {
            memory,
            access,
            stamp: AtomicU64::new(0),
            packed: Mutex::new(Vec::new()),
            doubts: AtomicU64::new(0),
        }
    }

    /// The bytes.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Who may write.
    #[inline]
    pub fn access(&self) -> Access {
        self.access
    }

    /// For a back end that finds faults after an op has returned: a bit for each of its reports that may concern these
    /// bytes.
    pub fn doubts(&self) -> &AtomicU64 {
        &self.doubts
    }

    /// Says that these bytes are a model's weight, so they are likely to be read many times between writes.
    pub fn mark_as_weight(&self) {
        if !self.is_weight() && matches!(self.access, Access::Private | Access::ReadOnly) {
            self.renew_stamp();
        }
    }

    /// Whether [`Storage::packed`] is worth calling.
    #[inline]
    pub fn is_weight(&self) -> bool {
        self.stamp() != 0
    }

    /// For a weight, a number that no other storage has, and that changes with each write.
    #[inline]
    pub fn stamp(&self) -> u64 {
        self.stamp.load(Ordering::Relaxed)
    }

    fn renew_stamp(&self) {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        self.stamp.store(NEXT.fetch_add(1, Ordering::Relaxed), Ordering::Relaxed);
    }

    /// The `T` that `pack` makes of the elements at `layout`, kept until the next write. For weights only.
    pub fn packed<T: Any + Send + Sync>(
        &self,
        layout: &Layout,
        pack: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let mut kept = self.packed.lock().unwrap_or_else(PoisonError::into_inner);
        let matching = kept.iter().filter(|(key, _)| key == layout);
        if let Some(found) = matching.into_iter().find_map(|(_, copy)| copy.clone().downcast().ok()) {
            return Ok(found);
        }
        let copy = Arc::new(pack()?);
        if kept.len() == Storage::MAX_PACKED {
            kept.remove(0);
        }
        kept.push((layout.clone(), copy.clone()));
        Ok(copy)
    }

    /// Says that a packed copy now stands in for these bytes, so a mapped file's pages need not stay resident.
    pub fn rest(&self) {
        self.memory.mapping().inspect(|mapping| mapping.release_pages());
    }

    /// Drops the packed copies. Every write calls this first.
    #[inline]
    pub fn forget_packed(&self) {
        if self.is_weight() {
            self.renew_stamp();
            self.packed.lock().unwrap_or_else(PoisonError::into_inner).clear();
        }
    }
}
