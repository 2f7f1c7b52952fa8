//! What foldspar's own server, language bindings and fuzzer need beyond the public API. None of it is promised to anyone else.

use std::cell::Cell;

pub use foldspar_core::memory::host_memory;
use foldspar_core::{Access, Layout};
pub use foldspar_cpu::occupy_core;

pub use crate::aten::operator::{Operator, lookup};
pub use crate::aten::schema::{LINES, Line, Parameter, Type};
pub use crate::autograd::grad_if_used;
pub use crate::autograd::mode::set_grad_enabled;
#[cfg(target_os = "linux")]
pub use crate::comm::local::frame::read_frames;
pub use crate::cuda::lending::{
    allocate as cuda_allocate, free as cuda_free, record_stream as cuda_record_stream,
};
pub use crate::cuda::stream::{enter as enter_stream, leave as leave_stream};
pub use crate::defaults::with_defaults;
pub use crate::dlpack::foreign::Foreign;
pub use crate::fold::scheduler::Graph as Scheduler;
pub use crate::fold::values::gather_rows;
use crate::io::bytes::Bytes;
use crate::io::elements::{self, Encoding};
pub use crate::pt2::fragment::Fragment;
pub use crate::pt2::serving::{accepts, has_fixed_work, keeps_rows, rehearse, stored_inputs};
use crate::threads::with_setting;
use crate::{DType, Error, Result, RngState, Scalar, Shape, Tensor};

thread_local! {
    static IS_INTERRUPTED: Cell<Option<fn() -> bool>> = const { Cell::new(None) };
}

/// Runs `work`, whose kernels each fail without starting if `is_interrupted` says so.
pub fn interruptible<T>(is_interrupted: fn() -> bool, work: impl FnOnce() -> T) -> T {
    with_setting(&IS_INTERRUPTED, Some(is_interrupted), work)
}

#[inline]
pub(crate) fn check_interrupt(name: &str) -> Result<()> {
    match IS_INTERRUPTED.get() {
        Some(is_interrupted) if is_interrupted() => Err(Error::io(name, "interrupted")),
        _ => Ok(()),
    }
}

/// The seed of this thread's generator, and how far it has come.
pub fn rng_position() -> [u64; 2] {
    let RngState { seed, stream } = crate::rng_state();
    [seed, stream]
}

/// Puts this thread's generator at a position that [`rng_position`] could give.
pub fn set_rng_position([seed, stream]: [u64; 2]) {
    crate::set_rng_state(RngState { seed, stream });
}

/// Whether a write to `tensor` must copy it first, whoever else uses it.
pub fn is_read_only(tensor: &Tensor) -> bool {
    tensor.data.storage.access() == Access::ReadOnly
}

/// Whether someone outside foldspar may write to the memory of `tensor`.
pub fn is_exposed(tensor: &Tensor) -> bool {
    tensor.is_exposed()
}

/// The size of the memory that `tensor` keeps alive, which for a view is that of its base.
pub fn storage_bytes(tensor: &Tensor) -> usize {
    tensor.data.storage.memory().size()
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

/// Refuses a `shape` that no tensor can have, or whose elements do not take exactly `len` bytes.
pub fn check_len(shape: &Shape, dtype: DType, len: usize) -> Result<()> {
    Layout::check("from_bytes", shape)?;
    match shape.numel() * dtype.element_size() {
        needed if needed == len => Ok(()),
        needed => Err(Error::shape("from_bytes", format!("got {len} bytes; {dtype} {shape} takes {needed}"))),
    }
}

/// A tensor with a copy of row-major, little-endian elements, which need not be aligned.
pub fn from_bytes(shape: Shape, dtype: DType, bytes: &[u8]) -> Result<Tensor> {
    check_len(&shape, dtype, bytes.len())?;
    Encoding::of(dtype).tensor(&Bytes::copy_of(bytes)?, Layout::contiguous(shape))
}

/// Writes the elements in the form that [`from_bytes`] reads.
pub fn write_bytes(out: &mut dyn std::io::Write, tensor: &Tensor) -> Result<()> {
    elements::write(out, tensor)
}

/// What a caught panic says.
pub fn panic_message(panic: &(dyn std::any::Any + Send)) -> &str {
    panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied()).unwrap_or("a panic")
}
