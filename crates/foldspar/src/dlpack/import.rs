//! Borrows a tensor.

use std::ops::Range;
use std::sync::Arc;

use foldspar_core::{Access, Layout};

use super::ffi::{self, DataType, Description};
use super::{Abi, Capsule, loans};
use crate::cuda::{self, lending};
use crate::ops::named;
use crate::{Blob, DType, Device, Error, MAX_RANK, Result, Shape, Tensor};

options! {
    /// The options of [`Tensor::from_dlpack_with`].
    pub struct ImportOptions {
        /// Treats the memory as read-only even if the capsule does not say so, as a legacy one cannot.
        read_only: bool = false,
        /// Whether to copy always or never. By default only elements that are not aligned are copied.
        copy: Option<bool> = None,
    }
}

impl Tensor {
    /// A tensor over the memory that `capsule` describes. If that is read-only, a write copies first.
    ///
    /// The producer of CUDA memory must have made the [current stream](cuda::current_stream) wait for the values.
    ///
    /// # Errors
    /// If the memory is not the host's or a CUDA device's, foldspar lacks the element type, or the description is impossible. The
    /// deleter runs then too.
    pub fn from_dlpack(capsule: Capsule) -> Result<Tensor> {
        Tensor::from_dlpack_with(capsule, ImportOptions::new())
    }

    /// [`Tensor::from_dlpack`], with options.
    pub fn from_dlpack_with(capsule: Capsule, options: ImportOptions) -> Result<Tensor> {
        named("from_dlpack", || {
            let (description, flags) = capsule.contents()?;
            let elements = Elements::of(&description)?;
            let read_only = options.read_only || flags & ffi::READ_ONLY != 0;
            if options.copy == Some(true) && elements.is_aligned() {
                return elements.borrow(capsule, true)?.copy();
            }
            if elements.is_aligned() {
                return elements.borrow(capsule, read_only);
            }
            if options.copy == Some(false) {
                let Elements { lowest, dtype, .. } = elements;
                return Err(Error::value("", format!("{lowest:p} is not aligned for {dtype}; allow a copy")));
            }
            elements.realigned(capsule)
        })
    }
}

impl Capsule {
    /// The description and the flags.
    fn contents(&self) -> Result<(Description, u64)> {
        if self.abi == Abi::Legacy {
            // SAFETY: the capsule owns such a struct.
            return Ok((unsafe { self.pointer.cast::<ffi::Legacy>().as_ref() }.tensor, 0));
        }
        // SAFETY: every version starts with its number.
        let [major, minor] = unsafe { self.pointer.cast::<[u32; 2]>().read() };
        if major != ffi::VERSION[0] {
            return Err(Error::value("", format!("got DLPack {major}.{minor}; only 1.x is read")));
        }
        // SAFETY: the capsule owns a struct of this version.
        let versioned = unsafe { self.pointer.cast::<ffi::Versioned>().as_ref() };
        Ok((versioned.tensor, versioned.flags))
    }
}

/// A description that has been checked: `len` elements from `lowest` hold all of `layout`.
struct Elements {
    device: Device,
    lowest: *mut u8,
    len: usize,
    layout: Layout,
    dtype: DType,
}

impl Elements {
    fn of(description: &Description) -> Result<Elements> {
        let Description {
            data,
            device_type,
            device_id,
            byte_offset,
            dtype: DataType { code, bits, lanes },
            ..
        } = *description;
        let device = ffi::device(device_type, device_id).ok_or_else(|| {
            let place = format!("DLPack's device type {device_type}, number {device_id}");
            Error::device("", format!("the memory is on {place}; move it to the CPU or a CUDA device"))
        })?;
        cuda::gpu_of(device)?;
        let dtype = description.dtype.dtype().ok_or_else(|| {
            let got = format!("type code {code} with {bits} bits and {lanes} lanes");
            Error::dtype("", format!("got DLPack's {got}, which foldspar lacks; convert the tensor first"))
        })?;
        let mut layout = layout(description)?;
        if !device.is_cpu() {
            // CuPy divides a negative stride in bytes as if it had no sign.
            let size = dtype.element_size() as isize;
            let signed = |stride: isize| Some(stride.wrapping_mul(size) / size).filter(|&signed| signed < 0);
            layout.strides.iter_mut().for_each(|stride| *stride = signed(*stride).unwrap_or(*stride));
        }
        if layout.shape.numel() == 0 {
            return Ok(Elements { device, lowest: std::ptr::null_mut(), len: 0, layout, dtype });
        }
        let span = || {
            let ((low, high), size) = (layout.reach()?, dtype.element_size());
            let (before, len) = (low.unsigned_abs(), high.checked_sub(low)?.checked_add(1)? as usize);
            let first = data.addr().checked_add(byte_offset.try_into().ok()?)?;
            let lowest = first.checked_sub(before.checked_mul(size)?)?;
            lowest.checked_add(isize::try_from(len.checked_mul(size)?).ok()? as usize)?;
            (!data.is_null()).then_some((data.with_addr(lowest).cast(), before, len))
        };
        let (lowest, offset, len) = span().ok_or_else(|| {
            let Layout { shape, strides, .. } = &layout;
            let place = format!("{byte_offset} bytes after {data:p}");
            Error::value("", format!("no memory holds shape {shape} with strides {strides:?} at {place}"))
        })?;
        Ok(Elements { device, lowest, len, layout: Layout { offset, ..layout }, dtype })
    }

    fn is_aligned(&self) -> bool {
        self.lowest.addr().is_multiple_of(self.dtype.to_real().element_size())
    }

    fn addresses(&self) -> Range<usize> {
        self.lowest.addr()..self.lowest.addr() + self.len * self.dtype.element_size()
    }

    fn borrow(self, capsule: Capsule, read_only: bool) -> Result<Tensor> {
        let tensor = self.wrap(capsule, read_only)?;
        lending::claim(&tensor)?;
        Ok(tensor)
    }

    fn wrap(self, capsule: Capsule, read_only: bool) -> Result<Tensor> {
        let size = self.dtype.element_size();
        if let Some(storage) = loans::holding(self.addresses())
            && self.len > 0
            && storage.memory().device() == self.device
            && (storage.access() != Access::Exposed) == read_only
            && let before = self.lowest.addr() - storage.memory().as_ptr().addr()
            && before.is_multiple_of(size)
        {
            let offset = self.layout.offset + before / size;
            return Tensor::within(storage, Layout { offset, ..self.layout }, self.dtype);
        }
        let (device, addresses) = (self.device, self.addresses());
        let give_back = move || {
            lending::before_return(device, addresses);
            drop(capsule);
        };
        // SAFETY: `Capsule::from_raw` was promised this of the elements, until the capsule is dropped.
        let blob = unsafe { Blob::on(device, self.lowest, self.len, self.dtype, Box::new(give_back)) };
        let storage = if read_only { blob.read_only() } else { blob }.into_storage()?;
        Tensor::within(storage, self.layout, self.dtype)
    }

    /// A copy, made byte by byte.
    fn realigned(self, capsule: Capsule) -> Result<Tensor> {
        let (Layout { shape, strides, offset }, size) = (&self.layout, self.dtype.element_size());
        let layout = Layout {
            shape: shape.iter().copied().chain([size]).collect(),
            strides: strides.iter().map(|stride| stride.saturating_mul(size as isize)).chain([1]).collect(),
            offset: offset * size,
        };
        let bytes = Elements { len: self.len * size, layout, dtype: DType::U8, ..self };
        let copy = bytes.borrow(capsule, true)?.copy()?.contiguous()?;
        Tensor::within(Arc::clone(&copy.data.storage), Layout::contiguous(shape.clone()), self.dtype)
    }
}

fn layout(description: &Description) -> Result<Layout> {
    let Description { ndim, shape, strides, .. } = *description;
    let rank = usize::try_from(ndim).ok().filter(|&rank| rank <= MAX_RANK && (rank == 0 || !shape.is_null()));
    let rank = rank.ok_or_else(|| {
        Error::shape("", format!("got {ndim} sizes at {shape:p}; there must be 0 to {MAX_RANK}"))
    })?;
    // SAFETY: a description that has these arrays has a number in each for every dimension.
    let read = |array: *mut i64| (0..rank).map(move |at| unsafe { array.add(at).read() });
    let sizes: Option<Shape> = read(shape).map(|size| usize::try_from(size).ok()).collect();
    let sizes = sizes.ok_or_else(|| {
        Error::shape("", format!("got sizes {:?}; none may be negative", read(shape).collect::<Vec<_>>()))
    })?;
    Layout::check("", &sizes)?;
    if strides.is_null() {
        return Ok(Layout::contiguous(sizes));
    }
    let strides = read(strides).map(|stride| isize::try_from(stride).unwrap_or(isize::MAX)).collect();
    Ok(Layout { shape: sizes, strides, offset: 0 })
}
