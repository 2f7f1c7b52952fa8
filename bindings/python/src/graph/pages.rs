//! Asks Linux whether mapped weights have been written to. Where it cannot tell, the answers are false.
//!
//! `from_pretrained` and `torch.load(mmap=True)` leave weights in a private mapping of their file. The first write to
//! such a page gives the process a copy, which shows in the page table.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};

// Flags of an entry in `/proc/self/pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const FILE: u64 = 1 << 61;

/// Whether `bytes` lie within one private mapping of a file.
pub fn is_private_file(bytes: &[u8]) -> bool {
    let wanted = bytes.as_ptr_range();
    let holds = |line: &str| {
        let (start, rest) = line.split_once('-')?;
        usize::from_str_radix(start, 16).ok().filter(|&start| start <= wanted.start.addr())?;
        let mut fields = rest.split(' ');
        usize::from_str_radix(fields.next()?, 16).ok().filter(|&end| end >= wanted.end.addr())?;
        let (permissions, inode) = (fields.next()?, fields.nth(2)?);
        Some(permissions.ends_with('p') && inode != "0")
    };
    fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.lines().find_map(holds) == Some(true))
}

/// This process's page table, opened at its first use. A forked child needs its own.
#[derive(Default)]
pub struct PageTable {
    file: Option<File>,
    entries: Vec<u8>,
}

impl PageTable {
    /// Whether no page of `bytes`, which are a private mapping of a file, has been copied.
    pub fn shows_no_write(&mut self, bytes: &[u8]) -> bool {
        let flags = |entry: &[u8; 8]| u64::from_ne_bytes(*entry) & (PRESENT | SWAPPED | FILE);
        self.read(bytes)
            .is_ok_and(|entries| entries.iter().map(flags).all(|flags| flags == 0 || flags == PRESENT | FILE))
    }

    fn read(&mut self, bytes: &[u8]) -> io::Result<&[[u8; 8]]> {
        let (range, page) = (bytes.as_ptr_range(), page_size().ok_or(io::ErrorKind::Unsupported)?);
        let (first, end) = (range.start.addr() / page, range.end.addr().div_ceil(page));
        let file = match &mut self.file {
            Some(file) => file,
            empty => empty.insert(File::open("/proc/self/pagemap")?),
        };
        self.entries.resize((end - first) * 8, 0);
        file.seek(SeekFrom::Start(first as u64 * 8))?;
        file.read_exact(&mut self.entries)?;
        Ok(self.entries.as_chunks().0)
    }
}

#[cfg(target_os = "linux")]
fn page_size() -> Option<usize> {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.try_into().ok()
}

#[cfg(not(target_os = "linux"))]
fn page_size() -> Option<usize> {
    None
}
