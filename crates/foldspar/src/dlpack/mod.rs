//! Lends tensors to other libraries and borrows theirs, with no copy, by [DLPack](https://dmlc.github.io/dlpack/).
//!
//! ```
//! use foldspar::dlpack::{Abi, Capsule};
//! use foldspar::prelude::*;
//!
//! let mut x = Tensor::new([2], [1., 2.])?;
//! // A `DLManagedTensorVersioned*`, for any library that takes one.
//! let pointer = x.to_dlpack()?.into_raw();
//!
//! // SAFETY: it is such a pointer, and nothing else owns it.
//! let mut y = Tensor::from_dlpack(unsafe { Capsule::from_raw(pointer, Abi::Versioned) })?;
//! y.fill_(7)?;
//! assert_eq!(x, [7., 7.]);
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! Memory that is lent or borrowed for writing follows the rules of a [`Blob`](crate::Blob): every tensor over it
//! writes in place. It lives until its last user on either side is gone, on whichever thread that happens.
//!
//! It may be the host's or a CUDA device's. For the latter, [`ExportOptions::stream`] names the borrower's stream.

mod export;
mod ffi;
#[allow(missing_docs, reason = "only the bindings see it")]
pub(crate) mod foreign;
mod import;
mod loans;
#[cfg(test)]
mod tests;

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

pub use export::ExportOptions;
pub use import::ImportOptions;

/// Which of DLPack's two structs a pointer leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Abi {
    /// `DLManagedTensorVersioned`, of DLPack 1.
    Versioned,
    /// `DLManagedTensor`, which cannot say that memory is read-only.
    Legacy,
}

/// The ownership of one DLPack tensor. Dropping it calls that tensor's deleter.
#[derive(Debug)]
pub struct Capsule {
    pointer: NonNull<c_void>,
    abi: Abi,
}

// SAFETY: `from_raw` demands a deleter that may run on any thread.
unsafe impl Send for Capsule {}

impl Capsule {
    /// Takes over a tensor that another library made.
    ///
    /// # Safety
    /// - `pointer` leads to the struct that `abi` names, whose deleter nobody else will call and which may run on
    ///   any thread.
    /// - Until then, the elements that it describes meet the conditions of [`Blob::new`](crate::Blob::new), or if
    ///   they are imported as read-only, those of [`Blob::read_only`](crate::Blob::read_only).
    pub unsafe fn from_raw(pointer: NonNull<c_void>, abi: Abi) -> Capsule {
        Capsule { pointer, abi }
    }

    /// The pointer to the struct. Its new owner must call the deleter in it, once.
    pub fn into_raw(self) -> NonNull<c_void> {
        ManuallyDrop::new(self).pointer
    }

    /// Which struct this holds.
    pub fn abi(&self) -> Abi {
        self.abi
    }
}

impl Drop for Capsule {
    fn drop(&mut self) {
        let (versioned, legacy) =
            (self.pointer.cast::<ffi::Versioned>().as_ptr(), self.pointer.cast::<ffi::Legacy>().as_ptr());
        // SAFETY: the capsule owns a struct of its ABI. Every version has its deleter in the same place.
        unsafe {
            match self.abi {
                Abi::Versioned => (*versioned).deleter.map(|deleter| deleter(versioned)),
                Abi::Legacy => (*legacy).deleter.map(|deleter| deleter(legacy)),
            };
        }
    }
}
