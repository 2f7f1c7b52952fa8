//! Device memory that several processes map.
//!
//! It travels as a file descriptor. The kernel counts its users, so it outlives a sender that is killed, and goes
//! with the last of them. The older `cuIpc` handles die with the process that made them.

use std::fs::File;
use std::ops::Range;

use foldspar_core::{Error, Result};

use crate::{Gpu, driver};

/// One process's mapping.
pub struct Shared {
    gpu: &'static Gpu,
    addresses: Range<usize>,
    is_mapped: bool,
}

impl Shared {
    /// At least `size` new bytes on `gpu`, and the file that stands for them.
    pub fn create(gpu: &'static Gpu, size: usize) -> Result<(Shared, File)> {
        gpu.check_room(size)?;
        let (shared, file) = Shared::map(gpu, size, |addresses| driver().map(gpu.index, addresses, true))?;
        Ok((shared, file.expect("it was asked for")))
    }

    /// The memory of a `file` that was made for this `gpu` and `size`.
    pub fn open(gpu: &'static Gpu, size: usize, file: &File) -> Result<Shared> {
        Ok(Shared::map(gpu, size, |addresses| driver().map_file(gpu.index, addresses, file))?.0)
    }

    fn map<T>(
        gpu: &'static Gpu,
        size: usize,
        map: impl FnOnce(Range<usize>) -> Result<T>,
    ) -> Result<(Shared, T)> {
        let page = gpu.page().filter(|_| gpu.properties.can_share).ok_or_else(|| {
            Error::device("cuda", format!("the driver cannot share {} between processes", gpu.device()))
        })?;
        let size = size.max(1).next_multiple_of(page);
        let start = driver().reserve(gpu.index, size, page)?;
        let mut shared = Shared { gpu, addresses: start..start + size, is_mapped: false };
        let made = map(shared.addresses.clone())?;
        shared.is_mapped = true;
        gpu.grant(shared.addresses.clone())?;
        Ok((shared, made))
    }

    /// The first byte.
    pub fn address(&self) -> usize {
        self.addresses.start
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.gpu.vacate(self.addresses.clone());
        // SAFETY: `map` reserved and mapped these addresses whole, and their work has ended.
        unsafe {
            if self.is_mapped {
                driver().unmap(self.gpu.index, self.addresses.clone());
            }
            driver().unreserve(self.gpu.index, self.addresses.clone());
        }
    }
}
