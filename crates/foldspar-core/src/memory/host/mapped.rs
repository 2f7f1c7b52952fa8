//! Regions of address space from `mmap`, whose pages come and go one by one.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::ptr;

use crate::memory::policy::{Backing, LARGE_PAGE};
use crate::{Error, Result};

/// Enough for most jobs to live in one region, and little enough for valgrind and qemu.
const WIDE_REGION: usize = 1 << if usize::BITS > 32 { 34 } else { 26 };
/// The size of a region where address space is rationed.
const NARROW_REGION: usize = 16 << 20;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANON;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

pub struct Mapped {
    /// By the start of the region that each holds.
    mappings: BTreeMap<usize, Mapping>,
}

struct Mapping {
    /// A large page longer than its region, which aligns the region and parts it from the next.
    addresses: Range<usize>,
    /// Access is only ever widened: closing holes again would split the mapping, and the kernel limits the
    /// number of pieces.
    writable_end: usize,
}

impl Mapped {
    pub const fn new() -> Mapped {
        Mapped { mappings: BTreeMap::new() }
    }

    fn map(&mut self, size: usize) -> io::Result<Range<usize>> {
        let length = size + LARGE_PAGE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let pointer = unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, ANONYMOUS, -1, 0) };
        if pointer == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let address = pointer.expose_provenance();
        let start = address.next_multiple_of(LARGE_PAGE);
        advise_large_pages(start..start + size, false);
        self.mappings.insert(start, Mapping { addresses: address..address + length, writable_end: start });
        Ok(start..start + size)
    }
}

impl Backing for Mapped {
    fn page(&self) -> Option<usize> {
        // SAFETY: `sysconf` has no preconditions.
        Some(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize)
    }

    fn reserve(&mut self, size: usize) -> Result<Range<usize>> {
        let size = size.next_multiple_of(LARGE_PAGE);
        let roomy = if address_space_is_limited() { NARROW_REGION } else { WIDE_REGION };
        self.map(size.max(roomy))
            .or_else(|_| self.map(size.max(NARROW_REGION)))
            .or_else(|_| self.map(size))
            .map_err(|cause| Error::memory("allocate", format!("the system gives no address space: {cause}")))
    }

    fn unreserve(&mut self, region: Range<usize>) {
        if let Some(Mapping { addresses, .. }) = self.mappings.remove(&region.start) {
            // SAFETY: `map` made this mapping, and no block lies in it.
            unsafe { libc::munmap(start_of(&addresses), addresses.len()) };
        }
    }

    fn commit(&mut self, pages: Range<usize>) -> Result<()> {
        let (_, mapping) =
            self.mappings.range_mut(..=pages.start).next_back().expect("pages lie in a region");
        let closed = mapping.writable_end..pages.end.next_multiple_of(LARGE_PAGE);
        if !closed.is_empty() {
            // SAFETY: the range lies in the region, which ends on a large page.
            if unsafe { libc::mprotect(start_of(&closed), closed.len(), READ_WRITE) } != 0 {
                let cause = io::Error::last_os_error();
                return Err(Error::memory("allocate", format!("the system gives no memory: {cause}")));
            }
            mapping.writable_end = closed.end;
        }
        // Only where all of a large page is committed, so that no more is resident than is reserved.
        let inside = pages.start.next_multiple_of(LARGE_PAGE)..pages.end / LARGE_PAGE * LARGE_PAGE;
        advise_large_pages(inside, true);
        Ok(())
    }

    fn decommit(&mut self, pages: Range<usize>) {
        // Or the kernel would fill the hole again in the background.
        let around = pages.start / LARGE_PAGE * LARGE_PAGE..pages.end.next_multiple_of(LARGE_PAGE);
        advise_large_pages(around, false);
        // SAFETY: no block lies in these pages, and they stay mapped and writable.
        unsafe {
            if cfg!(target_os = "linux") {
                libc::madvise(start_of(&pages), pages.len(), libc::MADV_DONTNEED);
            } else {
                // Elsewhere that advice is only a hint.
                libc::mmap(start_of(&pages), pages.len(), READ_WRITE, ANONYMOUS | libc::MAP_FIXED, -1, 0);
            }
        }
    }
}

fn start_of(addresses: &Range<usize>) -> *mut c_void {
    ptr::with_exposed_provenance_mut(addresses.start)
}

/// Under `ulimit -v`, a wide region would starve thread stacks, mapped files and `malloc`.
fn address_space_is_limited() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) != 0 || limit.rlim_cur != libc::RLIM_INFINITY }
}

#[cfg(target_os = "linux")]
fn advise_large_pages(addresses: Range<usize>, wanted: bool) {
    if !addresses.is_empty() {
        let advice = if wanted { libc::MADV_HUGEPAGE } else { libc::MADV_NOHUGEPAGE };
        // SAFETY: this advice changes no contents, and a refusal only costs speed.
        unsafe { libc::madvise(start_of(&addresses), addresses.len(), advice) };
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_large_pages(_addresses: Range<usize>, _wanted: bool) {}
