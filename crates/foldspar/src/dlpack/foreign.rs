//! Borrows memory that comes as a bare address, with DLPack's checks.

use std::ptr::{self, NonNull};

use super::ffi::{self, DataType, Description};
use super::{Abi, Capsule, ImportOptions};
use crate::{DType, Device, Error, Result, Shape, Tensor};

/// Another library's tensor.
pub struct Foreign {
    /// That of the element whose indices are all zero.
    pub address: usize,
    pub shape: Shape,
    /// In elements. By default they are row-major.
    pub strides: Option<Vec<i64>>,
    pub dtype: DType,
    pub device: Device,
    pub read_only: bool,
}

/// The header comes first, so that a pointer to it is one to the whole.
#[repr(C)]
struct Wrapped {
    header: ffi::Legacy,
    /// The sizes and strides that the header points to, and the owner of the memory.
    _kept: (Vec<i64>, Option<Vec<i64>>, Box<dyn Send>),
}

impl Foreign {
    /// A tensor over the memory, which keeps `owner` until its last user is gone.
    ///
    /// # Safety
    /// That of [`Blob::new`](crate::Blob::new), for every element and for as long as `owner` lives.
    pub unsafe fn borrow(self, owner: Box<dyn Send>) -> Result<Tensor> {
        unsafe extern "C" fn delete(header: *mut ffi::Legacy) {
            // SAFETY: it is the start of the box below, and a capsule calls its deleter once.
            drop(unsafe { Box::from_raw(header.cast::<Wrapped>()) });
        }

        let Foreign { address, shape, mut strides, dtype, device, read_only } = self;
        if let Some(strides) = strides.as_ref().filter(|strides| strides.len() != shape.len()) {
            return Err(Error::shape(
                "",
                format!("got strides {strides:?} for shape {shape}; each dimension needs one"),
            ));
        }
        let (device_type, device_id) = ffi::device_code(device)
            .ok_or_else(|| Error::device("", format!("memory on {device} has no address to borrow")))?;
        let mut sizes: Vec<i64> = shape.iter().map(|&size| i64::try_from(size).unwrap_or(i64::MAX)).collect();
        let tensor = Description {
            data: ptr::with_exposed_provenance_mut(address),
            device_type,
            device_id,
            ndim: i32::try_from(shape.len()).unwrap_or(i32::MAX),
            dtype: DataType::of(dtype),
            shape: sizes.as_mut_ptr(),
            strides: strides.as_mut().map_or(ptr::null_mut(), |strides| strides.as_mut_ptr()),
            byte_offset: 0,
        };
        let header = ffi::Legacy { tensor, context: ptr::null_mut(), deleter: Some(delete) };
        let pointer = NonNull::from(Box::leak(Box::new(Wrapped { header, _kept: (sizes, strides, owner) })));
        let options = ImportOptions::new().read_only(read_only).copy(false);
        Tensor::from_dlpack_with(Capsule { pointer: pointer.cast(), abi: Abi::Legacy }, options)
    }
}
