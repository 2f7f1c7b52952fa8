//! Tensors over memory that someone else owns, and pointing one tensor at another's.

use std::fmt;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;

use foldspar_core::memory::{ALIGNMENT, Memory};
use foldspar_core::{Access, Layout, Storage};

use super::Data;
use crate::ops::named;
use crate::{DType, Device, Element, Error, Result, Shape, Tensor};

/// Host memory that someone else owns, and the deleter that hands it back.
///
/// The deleter runs exactly once, on whichever thread drops the last user: the blob itself if it is never used or
/// is refused, and otherwise the last tensor over it.
///
/// Tensors write to a blob in place, so its owner and all their clones and views see each other's writes. Those
/// over a [read-only](Blob::read_only) one copy first.
///
/// ```
/// use foldspar::prelude::*;
/// use foldspar::{Blob, BlobOptions};
///
/// let mut values = vec![0f32, 1., 2., 3., 4., 5.];
/// // SAFETY: the deleter owns the vector, and nothing else uses it.
/// let blob = unsafe { Blob::new(values.as_mut_ptr(), values.len(), move || drop(values)) };
/// let columns = Tensor::from_blob_with(blob, [2, 2], BlobOptions::new().strides(vec![1, 3]).offset(1))?;
/// assert_eq!(columns, [1., 4., 2., 5.]);
/// # Ok::<(), foldspar::Error>(())
/// ```
pub struct Blob {
    /// It owns the deleter. It is empty if the pointer is null or the length impossible.
    memory: Memory,
    len: usize,
    dtype: DType,
    access: Access,
}

impl Blob {
    /// `len` elements from `pointer`, which may be null if there are none.
    ///
    /// # Safety
    /// Until `deleter` runs:
    /// - The elements must stay allocated and writable, and be valid values of their type. A bool is 0 or 1.
    /// - While anyone writes to them, through a tensor or otherwise, no other thread may use them.
    pub unsafe fn new<T: Element>(
        pointer: *mut T,
        len: usize,
        deleter: impl FnOnce() + Send + 'static,
    ) -> Blob {
        // SAFETY: the caller's promise.
        unsafe { Blob::with_dtype(pointer.cast(), len, T::DTYPE, deleter) }
    }

    /// [`Blob::new`] for `len` elements whose type is known only at run time.
    ///
    /// # Safety
    /// That of [`Blob::new`].
    pub unsafe fn with_dtype(
        pointer: *mut u8,
        len: usize,
        dtype: DType,
        deleter: impl FnOnce() + Send + 'static,
    ) -> Blob {
        // SAFETY: the caller's promise.
        unsafe { Blob::on(Device::Cpu, pointer, len, dtype, Box::new(deleter)) }
    }

    /// [`Blob::with_dtype`] for the memory of any device.
    ///
    /// # Safety
    /// That of [`Blob::new`].
    pub(crate) unsafe fn on(
        device: Device,
        pointer: *mut u8,
        len: usize,
        dtype: DType,
        deleter: Box<dyn FnOnce() + Send>,
    ) -> Blob {
        let bytes =
            len.checked_mul(dtype.element_size()).filter(|&bytes| (1..=isize::MAX as usize).contains(&bytes));
        let nowhere = NonNull::without_provenance(const { NonZeroUsize::new(ALIGNMENT).unwrap() });
        let (pointer, bytes) = NonNull::new(pointer).zip(bytes).unwrap_or((nowhere, 0));
        // SAFETY: the caller's promise.
        let memory = unsafe { Memory::foreign(device, pointer, bytes, deleter) };
        Blob { memory, len, dtype, access: Access::Exposed }
    }

    /// Makes tensors copy this memory before they write, so it need not be writable. In return its owner must not
    /// change it either, since values saved for gradients and packed weights rely on that.
    #[must_use]
    pub fn read_only(self) -> Blob {
        Blob { access: Access::ReadOnly, ..self }
    }

    pub(crate) fn into_storage(self) -> Result<Arc<Storage>> {
        let Blob { memory, len, dtype, access } = self;
        if len > 0 && memory.size() == 0 {
            return Err(Error::value(
                "",
                format!("the blob has {len} elements, but its pointer is null or no memory is that long"),
            ));
        }
        let (pointer, alignment) = (memory.as_ptr(), dtype.to_real().element_size());
        if !pointer.addr().is_multiple_of(alignment) {
            return Err(Error::value(
                "",
                format!("the pointer is {pointer:p}; for {dtype} it must be a multiple of {alignment}"),
            ));
        }
        Ok(Arc::new(Storage::new(memory, access)))
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({} {} at {:p})", self.len, self.dtype, self.memory.as_ptr())
    }
}

options! {
    /// Where the elements of [`Tensor::from_blob_with`] lie. Both fields count elements, not bytes.
    pub struct BlobOptions {
        /// The step along each dimension, which may be zero or negative. By default they are row-major.
        strides: Option<Vec<isize>> = None,
        /// The position of the element whose indices are all zero.
        offset: usize = 0,
    }
}

impl Tensor {
    /// A row-major tensor over the first elements of `blob`, with no copy.
    pub fn from_blob(blob: Blob, shape: impl Into<Shape>) -> Result<Tensor> {
        Tensor::from_blob_with(blob, shape, BlobOptions::new())
    }

    /// [`Tensor::from_blob`] with strides or an offset. Every element must lie within the blob.
    pub fn from_blob_with(blob: Blob, shape: impl Into<Shape>, options: BlobOptions) -> Result<Tensor> {
        let (dtype, Layout { shape, strides, .. }) = (blob.dtype, Layout::contiguous(shape.into()));
        let layout =
            Layout { shape, strides: options.strides.map_or(strides, Into::into), offset: options.offset };
        named("from_blob", || Tensor::within(blob.into_storage()?, layout, dtype))
    }

    /// Points this tensor at the memory of `source`, which has as many elements, and gives it that type. It keeps
    /// its shape and its gradient. Other tensors over its old memory stay as they are.
    pub fn share_data(&mut self, source: &Tensor) -> Result<()> {
        let (from, to) = (source.shape(), self.shape().clone());
        if from.numel() != to.numel() {
            return Err(Error::shape(
                "share_data",
                format!("the source is {from} and the target {to}; they must have as many elements"),
            ));
        }
        let layout =
            if *from == to { Some(source.data.layout.clone()) } else { source.data.layout.reshape(&to) };
        let layout = layout.ok_or_else(|| {
            let strides = source.strides();
            Error::shape(
                "share_data",
                format!("shape {from} with strides {strides:?} has no view as {to}; make it `contiguous`"),
            )
        })?;
        self.rebind("share_data", Arc::new(Data { layout, ..(*source.data).clone() }))
    }

    /// Points this tensor, row-major, at the first elements of `blob`, and gives it their type. It keeps its shape
    /// and its gradient. Other tensors over its old memory stay as they are.
    pub fn share_external_pointer(&mut self, blob: Blob) -> Result<()> {
        let name = "share_external_pointer";
        let source = named(name, || Tensor::from_blob(blob, self.shape()))?;
        self.rebind(name, source.data)
    }

    fn rebind(&mut self, name: &str, data: Arc<Data>) -> Result<()> {
        if self.requires_grad() && data.storage.memory().device() != self.device() {
            return Err(crate::device::mixed(name, self.device(), data.storage.memory().device()));
        }
        if self.requires_grad() && data.dtype != self.dtype() {
            let (got, wanted) = (data.dtype, self.dtype());
            return Err(Error::dtype(
                name,
                format!("the source is {got}; a target that requires a gradient must stay {wanted}"),
            ));
        }
        self.data = data;
        Ok(())
    }

    /// A tensor over `storage` at a `layout` that came from outside, and so is checked.
    pub(crate) fn within(storage: Arc<Storage>, mut layout: Layout, dtype: DType) -> Result<Tensor> {
        let (Layout { shape, strides, offset }, len) =
            (&layout, storage.memory().size() / dtype.element_size());
        Layout::check("", shape)?;
        if strides.len() != shape.len() {
            return Err(Error::shape(
                "",
                format!("got strides {strides:?} for shape {shape}; each dimension needs one"),
            ));
        }
        let reached = |(low, high)| offset.checked_add_signed(low).and(offset.checked_add_signed(high));
        if shape.numel() == 0 {
            return Ok(Tensor::from_storage(storage, Layout::contiguous(layout.shape), dtype));
        }
        if layout.reach().and_then(reached).is_none_or(|last| last >= len) {
            return Err(Error::shape(
                "",
                format!(
                    "shape {shape} with strides {strides:?} and offset {offset} reaches outside the {len} elements there are"
                ),
            ));
        }
        // Nothing bounds the stride of a dimension of size 1, and views do arithmetic on it.
        for (stride, _) in layout.strides.iter_mut().zip(&*layout.shape).filter(|(_, size)| **size == 1) {
            *stride = (*stride).clamp(-(len as isize), len as isize);
        }
        Ok(Tensor::from_storage(storage, layout, dtype))
    }

    /// Whether no other tensor uses this one's storage.
    #[inline]
    pub(crate) fn is_sole_user(&mut self) -> bool {
        Arc::get_mut(&mut self.data).is_some_and(|data| Arc::get_mut(&mut data.storage).is_some())
    }

    /// Opens this tensor's memory to outsiders. If it is shared or read-only, the tensor first moves to a copy.
    pub(crate) fn expose(&mut self) -> Result<()> {
        if self.is_exposed() {
            return Ok(());
        }
        if self.data.storage.access() != Access::Private || !self.is_sole_user() {
            self.data = self.detach().copy()?.data;
        }
        self.data.storage.memory().wait()?;
        let (owner, device) = (self.data.storage.clone(), self.device());
        owner.forget_packed();
        let (first, len) = (NonNull::new(owner.memory().as_ptr()), owner.memory().size());
        let first = first.expect("memory has an address, even if it is empty");
        // SAFETY: the deleter owns the bytes.
        let memory = unsafe { Memory::foreign(device, first, len, Box::new(move || drop(owner))) };
        Arc::make_mut(&mut self.data).storage = Arc::new(Storage::new(memory, Access::Exposed));
        Ok(())
    }

    /// This tensor, copied if it is in exposed memory. An operation that promises a new tensor ends with this
    /// where it might have taken a view instead, which only such memory could give away.
    pub(crate) fn unaliased(self) -> Result<Tensor> {
        if self.is_exposed() { self.copy() } else { Ok(self) }
    }

    /// The present values, with no history, where no later write can reach them.
    pub(crate) fn snapshot(&self) -> Result<Tensor> {
        self.detach().unaliased()
    }
}
