//! The work for one primitive, which may take several launches.

use std::cell::Cell;
use std::sync::Arc;

use foldspar_core::memory::Memory;
use foldspar_core::{DType, Error, Layout, Shape};

use crate::array::Array;
use crate::runtime::{Adapter, Gpu, own_slot};

/// Why a primitive was not queued.
#[derive(Clone, Debug)]
pub enum Failure {
    /// The adapter has no such type or function.
    Lacking,
    /// The operands need more bindings than there are, or more than 31 bits to count.
    TooLarge,
    Error(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Error(error)
    }
}

pub type Outcome<T = ()> = Result<T, Failure>;

pub struct Job {
    pub gpu: &'static Gpu,
    /// The operation that the user called.
    pub name: &'static str,
    /// Tells this job's faults from those of others. It is not zero.
    pub serial: u32,
    pub may_fault: Cell<bool>,
}

impl Job {
    pub fn new(gpu: &'static Gpu, name: &'static str, serial: u32) -> Job {
        Job { gpu, name, serial, may_fault: Cell::new(false) }
    }

    pub fn adapter(&self) -> &'static Adapter {
        self.gpu.adapter()
    }

    /// The bit of the slot that this job may report a fault to.
    pub fn doubts(&self) -> u64 {
        if self.may_fault.get() { 1 << own_slot() } else { 0 }
    }

    /// A row-major array with unspecified values.
    pub fn temporary(&self, shape: impl Into<Shape>, dtype: DType) -> Outcome<Array> {
        self.temporary_in(Layout::contiguous(shape.into()), dtype)
    }

    /// An array with unspecified values that nests its dimensions as `like` does.
    pub fn temporary_like(&self, like: &Array, dtype: DType) -> Outcome<Array> {
        self.temporary_in(Layout::ordered(like.shape().clone(), like.layout.order().into_iter()), dtype)
    }

    fn temporary_in(&self, layout: Layout, dtype: DType) -> Outcome<Array> {
        Layout::check(self.name, &layout.shape)?;
        let memory = Memory::allocate(self.gpu.driver.name, layout.shape.numel() * dtype.element_size())?;
        Ok(Array::owning(Arc::new(memory), layout, dtype))
    }
}
