//! Turns a file's bytes into a storage, and a tensor into a file's bytes.

use std::io::Write;
use std::sync::Arc;

use foldspar_core::{Access, Layout, Storage};

use super::bytes::{Bytes, filled};
use super::{malformed, output};
use crate::{DType, Result, Shape, Tensor};

const _: () = assert!(cfg!(target_endian = "little"), "files are mapped and written as little-endian memory");

/// How a file holds each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Encoding {
    /// The type of the tensor that they become.
    pub dtype: DType,
    /// Bytes in the file.
    pub size: usize,
    pub big_endian: bool,
    /// Whether they are unsigned integers that a signed `dtype` takes in.
    unsigned: bool,
}

impl Encoding {
    pub const U16: Encoding = Encoding { size: 2, unsigned: true, ..Encoding::of(DType::I32) };
    pub const U32: Encoding = Encoding { size: 4, unsigned: true, ..Encoding::of(DType::I64) };
    pub const U64: Encoding = Encoding { unsigned: true, ..Encoding::of(DType::I64) };

    /// As in memory.
    pub const fn of(dtype: DType) -> Encoding {
        Encoding { dtype, size: dtype.element_size(), big_endian: false, unsigned: false }
    }

    pub fn big_endian(self, big_endian: bool) -> Encoding {
        Encoding { big_endian: big_endian && self.size > 1, ..self }
    }

    /// Refuses a `shape` that no tensor can have, or whose elements do not take exactly `len` bytes.
    pub fn check(self, shape: &Shape, len: usize) -> Result<()> {
        Layout::check("load", shape).map_err(|error| malformed!("{}", error.message()))?;
        match shape.numel() * self.size {
            needed if needed == len => Ok(()),
            needed => Err(malformed!(
                "truncated or corrupt: shape {shape} of {}-byte elements needs {needed} bytes, but has {len}",
                self.size
            )),
        }
    }

    /// Whether `bytes` are already what a tensor holds. Those of bools never are, since any but 0 and 1 would be
    /// undefined behaviour, and to check them is to read them.
    pub fn can_borrow(self, bytes: &Bytes) -> bool {
        let is_aligned = bytes.as_ptr().addr().is_multiple_of(self.dtype.to_real().element_size());
        bytes.lends() && is_aligned && self == Encoding::of(self.dtype) && self.dtype != DType::Bool
    }

    /// The elements in `bytes`, whose length is a multiple of their size.
    pub fn storage(self, bytes: &Bytes) -> Result<Arc<Storage>> {
        Ok(Arc::new(if self.can_borrow(bytes) {
            Storage::new(bytes.clone().into_memory(), Access::ReadOnly)
        } else {
            let len = bytes.len() / self.size * self.dtype.element_size();
            Storage::new(filled(len, |memory| self.decode(bytes, memory))?, Access::Private)
        }))
    }

    /// The tensor whose elements fill `bytes` in the dense `layout`.
    pub fn tensor(self, bytes: &Bytes, layout: Layout) -> Result<Tensor> {
        self.check(&layout.shape, bytes.len())?;
        Ok(Tensor::from_storage(self.storage(bytes)?, layout, self.dtype))
    }

    fn decode(self, bytes: &[u8], memory: &mut [u8]) -> Result<()> {
        if self.dtype == DType::Bool {
            memory.iter_mut().zip(bytes).for_each(|(to, &from)| *to = u8::from(from != 0));
        } else if self.unsigned {
            return self.widen(bytes, memory);
        } else {
            memory.copy_from_slice(bytes);
            if self.big_endian {
                memory.chunks_exact_mut(self.dtype.to_real().element_size()).for_each(<[u8]>::reverse);
            }
        }
        Ok(())
    }

    fn widen(self, bytes: &[u8], zeros: &mut [u8]) -> Result<()> {
        for (to, from) in zeros.chunks_exact_mut(self.dtype.element_size()).zip(bytes.chunks_exact(self.size))
        {
            to[..self.size].copy_from_slice(from);
            if self.big_endian {
                to[..self.size].reverse();
            }
            if to[to.len() - 1] >= 0x80 {
                return Err(malformed!(
                    "a uint64 of 2^63 or more does not fit in int64, the widest integer type"
                ));
            }
        }
        Ok(())
    }
}

/// Writes the elements in row-major order.
pub(crate) fn write(out: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    if tensor.numel() == 0 {
        return Ok(());
    }
    let plain = tensor.on_host("save")?.resolve_conj()?.contiguous()?;
    // SAFETY: `plain` is contiguous, has no padding, and outlives the slice.
    output::write(out, unsafe { std::slice::from_raw_parts(plain.data_ptr(), byte_count(&plain)) })
}

/// The number of bytes that [`write`] writes.
pub(super) fn byte_count(tensor: &Tensor) -> usize {
    tensor.numel() * tensor.element_size()
}
