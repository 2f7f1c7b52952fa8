//! The tensor type, and what can be asked of one.

mod args;
pub(crate) mod list;
mod operators;
pub(crate) mod print;
pub(crate) mod share;
pub(crate) mod values;

use std::sync::Arc;

pub(crate) use args::{Arg, Sealed, size_list, wrap_index};
pub use args::{Dims, Operand, Sizes};
use foldspar_core::memory::Memory;
use foldspar_core::op::Spec;
use foldspar_core::{Access, Layout, Storage, View};

use crate::autograd::Edge;
use crate::{DType, Device, Error, Result, Shape};

/// An n-dimensional array whose rank, element type and device are run-time values.
///
/// Results are PyTorch's: broadcasting, type promotion, negative dimensions, empty and 0-dim tensors. Clones and
/// views share memory and cost nothing, yet a write through one never shows through another: it copies first.
///
/// Named methods return a [`Result`], and with the [prelude](crate::prelude) they chain on one. Operators panic
/// with the same message, as slice indexing does.
///
/// ```
/// use foldspar::prelude::*;
///
/// let x = Tensor::new([2, 3], [1., 2., 3., 4., 5., 6.])?;
/// assert_eq!(x.t().matmul(&x).sum_dim(1, false)?, vec![66., 87., 108.]);
/// assert_eq!(&x * 2 - 1, vec![1., 3., 5., 7., 9., 11.]);
/// assert!(x.matmul(&x).is_err());
/// # Ok::<(), foldspar::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    pub(crate) data: Arc<Data>,
    /// Where this tensor's gradient goes, if it requires one.
    pub(crate) edge: Option<Edge>,
}

/// The values of a tensor, without its history.
#[derive(Clone)]
pub(crate) struct Data {
    pub storage: Arc<Storage>,
    pub layout: Layout,
    pub dtype: DType,
    /// Whether the values are the conjugates of what the storage holds.
    pub conj: bool,
}

/// `Arc::new`, with `value` written straight to the heap. A copy by way of the stack reads it back in wider
/// loads than it was stored in, which stalls.
#[inline(always)]
fn share<T>(value: T) -> Arc<T> {
    let shared = Arc::<T>::new_uninit();
    // SAFETY: nothing else has the new allocation, and the write fills it.
    unsafe {
        Arc::as_ptr(&shared).cast::<T>().cast_mut().write(value);
        shared.assume_init()
    }
}

/// An order in which a tensor's dimensions nest in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryFormat {
    /// Row-major: the last dimension is innermost.
    #[default]
    Contiguous,
    /// `[n, c, h, w]` with the channels innermost.
    ChannelsLast,
    /// `[n, c, d, h, w]` with the channels innermost.
    ChannelsLast3d,
}

/// How a tensor's elements are stored, as `torch.layout`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TensorLayout {
    /// Every element is stored, at a position given by the strides.
    Strided,
}

impl Tensor {
    /// A tensor whose contents are unspecified. The caller writes every element.
    #[inline(always)]
    pub(crate) fn allocate(name: &str, spec: Spec, device: Device) -> Result<Tensor> {
        Layout::check(name, &spec.layout.shape)?;
        let bytes = spec.layout.shape.numel() * spec.dtype.element_size();
        if !device.is_cpu() {
            crate::device::open(device).map_err(|error| error.within(name))?;
        }
        let memory = Memory::allocate(device, bytes).map_err(|error| error.within(name))?;
        Ok(Tensor::from_storage(share(Storage::new(memory, Access::Private)), spec.layout, spec.dtype))
    }

    /// A tensor over `storage`, within which `layout` must lie.
    #[inline(always)]
    pub(crate) fn from_storage(storage: Arc<Storage>, layout: Layout, dtype: DType) -> Tensor {
        Tensor { data: share(Data { storage, layout, dtype, conj: false }), edge: None }
    }

    /// This tensor as a kernel sees it.
    #[inline]
    pub(crate) fn raw(&self) -> View<'_> {
        View { storage: &self.data.storage, layout: &self.data.layout, dtype: self.data.dtype }
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.data.layout.shape
    }

    /// The size of dimension `dim`, which counts from the end if negative.
    pub fn size(&self, dim: isize) -> Result<usize> {
        Ok(self.shape()[self.existing_axis("size", dim)?])
    }

    /// The number of dimensions.
    #[inline]
    pub fn dim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.shape().numel()
    }

    /// The type of the elements.
    #[inline]
    pub fn dtype(&self) -> DType {
        self.data.dtype
    }

    /// Where the elements live.
    #[inline]
    pub fn device(&self) -> Device {
        self.data.storage.memory().device()
    }

    /// How the elements are stored.
    pub fn layout(&self) -> TensorLayout {
        TensorLayout::Strided
    }

    /// The step between neighbours along each dimension, in elements. It may be zero or negative.
    pub fn strides(&self) -> &[isize] {
        &self.data.layout.strides
    }

    /// The size of one element in bytes.
    pub fn element_size(&self) -> usize {
        self.dtype().element_size()
    }

    /// The address of the first element. It stays valid until this tensor is written to or dropped.
    ///
    /// On a [`Device::Gpu`] it only tells memories apart, and points to nothing.
    pub fn data_ptr(&self) -> *const u8 {
        // A copy that has failed says so in every operation that reads it.
        let _ = self.data.storage.memory().wait();
        self.raw().first()
    }

    /// Whether the elements are in row-major order with no gaps.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.data.layout.is_contiguous()
    }

    /// Whether the elements are in `format` with no gaps. Sizes of 1 can make several formats true at once.
    pub fn is_contiguous_in(&self, format: MemoryFormat) -> bool {
        format.order(self.dim()).is_some_and(|order| self.data.layout.is_ordered(order.into_iter()))
    }

    /// The format that the strides are closest to, which is `Contiguous` unless the channels are innermost.
    pub fn memory_format(&self) -> MemoryFormat {
        let layout = &self.data.layout;
        let order = layout.order();
        let counts = |axis: &usize| layout.shape[*axis] > 1;
        let follows = |wanted: foldspar_core::Dims| {
            wanted.into_iter().filter(counts).eq(order.iter().copied().filter(counts))
        };
        [MemoryFormat::Contiguous, MemoryFormat::ChannelsLast, MemoryFormat::ChannelsLast3d]
            .into_iter()
            .find(|format| format.order(self.dim()).is_some_and(follows))
            .unwrap_or_default()
    }

    /// Whether the elements are complex numbers.
    pub fn is_complex(&self) -> bool {
        self.dtype().is_complex()
    }

    /// Whether the elements are real floating-point numbers.
    pub fn is_floating_point(&self) -> bool {
        self.dtype().is_floating_point()
    }

    /// Whether this is a view made by [`Tensor::conj`], whose memory holds the conjugates of its values.
    #[inline]
    pub fn is_conj(&self) -> bool {
        self.data.conj
    }

    /// The position of `dim`, for an operation that cannot treat a 0-dim tensor as a vector.
    pub(crate) fn existing_axis(&self, name: &str, dim: isize) -> Result<usize> {
        if self.dim() == 0 {
            return Err(Error::index(name, format!("got dimension {dim}, but a 0-dim tensor has none")));
        }
        self.shape().axis(name, dim)
    }
}

impl MemoryFormat {
    /// The dimensions from outermost to innermost, if this format exists for tensors of `rank`.
    pub(crate) fn order(self, rank: usize) -> Option<foldspar_core::Dims> {
        match (self, rank) {
            (MemoryFormat::Contiguous, _) => Some((0..rank).collect()),
            (MemoryFormat::ChannelsLast, 4) | (MemoryFormat::ChannelsLast3d, 5) => {
                Some(Layout::channels_last_order(rank).collect())
            }
            _ => None,
        }
    }

    /// [`MemoryFormat::order`], or an error.
    pub(crate) fn order_of(self, name: &str, shape: &Shape) -> Result<foldspar_core::Dims> {
        self.order(shape.len()).ok_or_else(|| {
            let rule = "ChannelsLast takes 4 dimensions and ChannelsLast3d takes 5";
            Error::shape(name, format!("shape {shape} has no format {self:?}; {rule}"))
        })
    }
}
