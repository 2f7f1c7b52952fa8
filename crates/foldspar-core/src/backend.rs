//! What a device must implement.

use crate::op::Op;
use crate::{DType, Device, Layout, Result, Shape, Storage};

/// An operand as a kernel sees it.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct View<'a> {
    pub storage: &'a Storage,
    pub layout: &'a Layout,
    pub dtype: DType,
}

impl<'a> View<'a> {
    /// The sizes of the operand.
    #[inline]
    pub fn shape(&self) -> &'a Shape {
        &self.layout.shape
    }

    /// Where the operand is.
    #[inline]
    pub fn device(&self) -> Device {
        self.storage.memory().device()
    }

    /// Whether `other` has this shape and steps through memory in the same way.
    pub fn lies_like(&self, other: View<'_>) -> bool {
        let (ours, theirs) = (self.layout, other.layout);
        ours.shape == theirs.shape
            && (0..ours.rank())
                .all(|axis| ours.shape[axis] == 1 || ours.strides[axis] == theirs.strides[axis])
    }

    /// The size of the elements together, which for a view with no gaps is that of its memory.
    pub fn bytes(&self) -> usize {
        self.shape().numel() * self.dtype.element_size()
    }

    /// The address of the element whose indices are all zero. It is aligned for the dtype, and no more.
    #[inline(always)]
    pub fn first(&self) -> *mut u8 {
        self.storage
            .memory()
            .as_ptr()
            .wrapping_add(self.layout.offset.wrapping_mul(self.dtype.element_size()))
    }
}

/// The kernels of one kind of device.
pub trait Backend: Sync {
    /// Computes `op`, writing every element of `outputs`. An error's op name is replaced by the caller's.
    ///
    /// # Safety
    /// - `outputs` are what [`Op::outputs`] gives for `inputs`, and each view lies within its storage.
    ///   Those of [`Op::Map`] may have any dtype, any strides that do not overlap, and a larger shape to which
    ///   the inputs broadcast. Those of [`Op::Cat`] and [`Op::Place`] may nest their dimensions in any order.
    ///   That of [`Op::Fused`] may have gaps between its rows.
    /// - Nothing else uses the outputs meanwhile, and they share no memory with the inputs. The exceptions:
    ///   an output of [`Op::Map`] may be the very same view as an input, and the output of an op that updates
    ///   a `base` may be the very same view as that base, whatever its strides.
    unsafe fn run(&self, op: &Op, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()>;
}
