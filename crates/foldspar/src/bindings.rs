//! What foldspar's own language bindings need beyond the public API. None of it is promised to anyone else.

use std::cell::Cell;

use foldspar_core::Access;

pub use crate::aten::operator::{Operator, lookup};
pub use crate::autograd::grad_if_used;
pub use crate::autograd::mode::set_grad_enabled;
pub use crate::fold::scheduler::Graph as Scheduler;
pub use crate::fold::values::gather_rows;
pub use crate::pt2::fragment::Fragment;
use crate::{DType, Error, Result, Scalar, Tensor};

thread_local! {
    static IS_INTERRUPTED: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Runs `work`, whose kernels each fail without starting if `is_interrupted` says so.
pub fn interruptible<T>(is_interrupted: fn() -> bool, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<fn() -> bool>);

    impl Drop for Restore {
        fn drop(&mut self) {
            IS_INTERRUPTED.set(self.0);
        }
    }

    let _restore = Restore(IS_INTERRUPTED.replace(Some(is_interrupted)));
    work()
}

#[inline]
pub(crate) fn check_interrupt(name: &str) -> Result<()> {
    match IS_INTERRUPTED.get() {
        Some(is_interrupted) if is_interrupted() => Err(Error::io(name, "interrupted")),
        _ => Ok(()),
    }
}

/// Whether a write to `tensor` must copy it first, whoever else uses it.
pub fn is_read_only(tensor: &Tensor) -> bool {
    tensor.data.storage.access() == Access::ReadOnly
}

/// `tensor`, copied if its memory is not foldspar's alone to write.
pub fn owned(tensor: Tensor) -> Result<Tensor> {
    if tensor.data.storage.access() == Access::Private { Ok(tensor) } else { tensor.copy() }
}

/// Refuses a number that PyTorch would not store in `dtype`.
pub fn check_range(name: &str, number: Scalar, dtype: DType) -> Result<()> {
    crate::ops::fitting(number, dtype).map(drop).map_err(|error| error.within(name))
}

/// PyTorch's name for the node that made `tensor`, unless it is a leaf.
pub fn grad_fn(tensor: &Tensor) -> Option<String> {
    tensor.grad_fn()
}

/// The elements in row-major order, each in the widest type of its family.
pub fn scalars(tensor: &Tensor) -> Result<Vec<Scalar>> {
    tensor.scalars()
}
