//! The bytes of a file, shared by the tensors that point into them, and a cursor that cannot leave them.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Deref;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use foldspar_core::memory::{Mapping, Memory};
use memmap2::Mmap;

use super::malformed;
use crate::{Device, Error, Result};

/// A range of bytes that never change. A clone or a part keeps the whole alive.
#[derive(Clone)]
pub(crate) struct Bytes {
    whole: Arc<Whole>,
    start: usize,
    len: usize,
    /// Whether tensors may point into these bytes, instead of copying them.
    lends: bool,
}

enum Whole {
    Mapped(Mmap),
    Allocated(Memory),
}

impl Bytes {
    /// The file at `path`, mapped or else read.
    pub fn of_file(path: &Path, is_mapped: bool) -> Result<Bytes> {
        if is_mapped { Bytes::map(path) } else { Bytes::read(path) }
    }

    /// Maps the file at `path`, which reads none of it.
    fn map(path: &Path) -> Result<Bytes> {
        // SAFETY: the map is read-only, and `load` documents that the file must not be changed in place while it
        // is in use. foldspar's own writers replace files and never change them.
        let map = unsafe { Mmap::map(&open(path)?) }.map_err(failed)?;
        Ok(Bytes { start: 0, len: map.len(), whole: Arc::new(Whole::Mapped(map)), lends: true })
    }

    /// Copies the file at `path`. A copy by way of a map would end the process if the file shrank meanwhile.
    fn read(path: &Path) -> Result<Bytes> {
        let mut file = open(path)?;
        let len = usize::try_from(file.metadata().map_err(failed)?.len()).unwrap_or(usize::MAX);
        Bytes::filled(len, |bytes| file.read_exact(bytes).map_err(failed))
    }

    /// New bytes, which `fill` is given as zeros.
    pub fn filled(len: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Bytes> {
        Ok(Bytes { whole: Arc::new(Whole::Allocated(filled(len, fill)?)), start: 0, len, lends: true })
    }

    pub fn copy_of(content: &[u8]) -> Result<Bytes> {
        Bytes::filled(content.len(), |bytes| {
            bytes.copy_from_slice(content);
            Ok(())
        })
    }

    /// These bytes, which tensors point into if `lends`, and otherwise copy.
    pub fn lending(self, lends: bool) -> Bytes {
        Bytes { lends, ..self }
    }

    pub fn lends(&self) -> bool {
        self.lends
    }

    /// `len` bytes from `start`, which hold `what`.
    pub fn part(&self, start: usize, len: usize, what: &str) -> Result<Bytes> {
        Cursor::at(self, start).take(len, what)?;
        Ok(Bytes { start: self.start + start, len, ..self.clone() })
    }

    /// These bytes as memory that must only be read.
    pub fn into_memory(self) -> Memory {
        let (pointer, len) = (NonNull::from(&*self).cast(), self.len);
        // SAFETY: the memory owns the whole, whose bytes do not move.
        unsafe {
            match *self.whole {
                Whole::Mapped(_) => Memory::mapped(pointer, len, Box::new(self)),
                Whole::Allocated(_) => {
                    Memory::foreign(Device::Cpu, pointer, len, Box::new(move || drop(self)))
                }
            }
        }
    }
}

fn open(path: &Path) -> Result<File> {
    // Asked before opening, since opening a named pipe waits for a writer.
    if !fs::metadata(path).map_err(failed)?.is_file() {
        return Err(Error::io("load", "it is not a regular file; give a stream's content to `load_bytes`"));
    }
    File::open(path).map_err(failed)
}

fn failed(error: std::io::Error) -> Error {
    Error::io("load", error.to_string())
}

impl Mapping for Bytes {
    fn release_pages(&self) {
        #[cfg(unix)]
        if let Whole::Mapped(map) = &*self.whole {
            // Reading one page can map its neighbours, up to a huge page, so those go too.
            const HUGE_PAGE: usize = 2 << 20;
            let start = self.start - self.start % HUGE_PAGE;
            let end = (self.start + self.len).next_multiple_of(HUGE_PAGE).min(map.len());
            // SAFETY: the map is shared and read-only, so its pages come back from the file unchanged.
            let _ =
                unsafe { map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let whole = match &*self.whole {
            Whole::Mapped(map) => map,
            // SAFETY: `filled` wrote every byte, and nothing has written since.
            Whole::Allocated(memory) => unsafe { std::slice::from_raw_parts(memory.as_ptr(), memory.size()) },
        };
        &whole[self.start..][..self.len]
    }
}

/// New memory, which `fill` is given as zeros.
pub(super) fn filled(len: usize, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Memory> {
    let memory = Memory::allocate(Device::Cpu, len)?;
    // SAFETY: the memory is new and `len` long, and is initialised before the slice is made.
    fill(unsafe {
        memory.as_ptr().write_bytes(0, len);
        std::slice::from_raw_parts_mut(memory.as_ptr(), len)
    })?;
    Ok(memory)
}

/// Reads forward. Each method is told `what` it reads, for the error if the bytes run out.
pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    pub position: usize,
}

impl<'a> Cursor<'a> {
    pub fn at(bytes: &'a [u8], position: usize) -> Cursor<'a> {
        Cursor { bytes, position }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.bytes.get(self.position..).unwrap_or_default()
    }

    pub fn take(&mut self, len: usize, what: &str) -> Result<&'a [u8]> {
        let (start, total) = (self.position, self.bytes.len());
        let taken = self.bytes.get(start..).and_then(|rest| rest.get(..len)).ok_or_else(|| {
            malformed!(
                "truncated or corrupt: {what} needs {len} bytes from byte {start}, but the end is at {total}"
            )
        })?;
        self.position += len;
        Ok(taken)
    }

    /// An unsigned little-endian number of `width` bytes, at most 8.
    pub fn number(&mut self, width: usize, what: &str) -> Result<u64> {
        Ok(self.take(width, what)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// [`Cursor::number`] as a size. One that no address can hold saturates, and so fits no file.
    pub fn size(&mut self, width: usize, what: &str) -> Result<usize> {
        Ok(usize::try_from(self.number(width, what)?).unwrap_or(usize::MAX))
    }
}
