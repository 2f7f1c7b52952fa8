//! Lends a tensor.

use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::ffi::{self, DataType, Description};
use super::loans::Loan;
use super::{Abi, Capsule};
use crate::cuda::{Stream, lending};
use crate::ops::named;
use crate::{Error, Result, Tensor};

options! {
    /// The options of [`Tensor::to_dlpack_with`].
    pub struct ExportOptions {
        /// The struct to make, by default the versioned one.
        abi: Abi = Abi::Versioned,
        /// Lends the present values for reading only. The tensor stays as it is, and unless its memory is already
        /// open to outsiders, it copies before its next write. A legacy struct cannot tell this to the borrower.
        read_only: bool = false,
        /// Gives the borrower a copy of its own.
        copy: bool = false,
        /// For CUDA memory, the stream that the borrower will use, by default the default one. It is made to wait
        /// for the tensor's values. The host does not wait.
        stream: Option<Stream> = None,
    }
}

/// A DLPack struct, and what it points to. It comes first, so that a pointer to it is one to the whole.
#[repr(C)]
struct Exported<S> {
    header: S,
    /// The sizes, and then the strides.
    dims: Vec<i64>,
    loan: Arc<Loan>,
}

impl<S> Exported<S> {
    fn leak(self, abi: Abi) -> Capsule {
        Capsule { pointer: NonNull::from(Box::leak(Box::new(self))).cast(), abi }
    }

    /// # Safety
    /// `header` came from [`Exported::leak`], and is not used again.
    unsafe extern "C" fn delete(header: *mut S) {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(header.cast::<Exported<S>>()) });
    }
}

impl Tensor {
    /// Lends this tensor's memory for reading and writing. Gradients do not pass.
    ///
    /// If other tensors share the memory, or it is read-only, this one first moves to a copy, so that the
    /// borrower's writes reach it alone.
    pub fn to_dlpack(&mut self) -> Result<Capsule> {
        self.to_dlpack_with(ExportOptions::new())
    }

    /// [`Tensor::to_dlpack`], with options.
    pub fn to_dlpack_with(&mut self, options: ExportOptions) -> Result<Capsule> {
        named("to_dlpack", || {
            let mut lent = self.readable("")?.detach();
            let device = ffi::device_code(lent.device()).ok_or_else(|| {
                let cause = format!("memory on {} cannot be lent", lent.device());
                Error::device("", format!("{cause}; move the tensor to the CPU with `to`"))
            })?;
            lent.data.storage.memory().wait()?;
            if options.copy {
                lent = lent.copy()?;
            }
            // DLPack cannot say that memory holds the conjugates.
            lent = lent.resolve_conj()?;
            if options.copy && !options.read_only {
                lent.expose()?;
            } else if !options.read_only {
                self.data = lent.data;
                self.expose()?;
                lent = self.detach();
            }
            lending::lend(&lent, options.stream.as_ref())?;
            Ok(lend(&lent, device, &options))
        })
    }
}

fn lend(tensor: &Tensor, (device_type, device_id): (i32, i32), options: &ExportOptions) -> Capsule {
    let sizes = tensor.shape().iter().map(|&size| size as i64);
    let mut dims: Vec<i64> = sizes.chain(tensor.strides().iter().map(|&stride| stride as i64)).collect();
    let shape = dims.as_mut_ptr();
    // TensorFlow refuses a byte offset, so the pointer is that of the first element.
    let description = Description {
        data: tensor.data_ptr().cast_mut().cast(),
        device_type,
        device_id,
        ndim: tensor.dim() as i32,
        dtype: DataType::of(tensor.dtype()),
        shape,
        strides: shape.wrapping_add(tensor.dim()),
        byte_offset: 0,
    };
    let (loan, context) = (Loan::new(tensor.data.storage.clone()), ptr::null_mut());
    match options.abi {
        Abi::Legacy => {
            let header = ffi::Legacy { tensor: description, context, deleter: Some(Exported::delete) };
            Exported { header, dims, loan }.leak(Abi::Legacy)
        }
        Abi::Versioned => {
            let header = ffi::Versioned {
                version: ffi::VERSION,
                context,
                deleter: Some(Exported::delete),
                flags: u64::from(options.read_only) * ffi::READ_ONLY
                    + u64::from(options.copy) * ffi::IS_COPIED,
                tensor: description,
            };
            Exported { header, dims, loan }.leak(Abi::Versioned)
        }
    }
}
