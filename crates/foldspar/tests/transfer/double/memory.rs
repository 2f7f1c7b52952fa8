//! The double's memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;

use foldspar::{Error, Result};
use memmap2::{MmapMut, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{CAPACITY, PAGE};

/// No host address is this high.
const FIRST_ON_DEVICE: usize = 1 << 60;
/// What new memory holds.
const JUNK: u8 = 0xa5;

pub fn is_on_device(address: usize) -> bool {
    address >= FIRST_ON_DEVICE
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Allocated(usize),
    Mapped(usize),
    Pinned,
}

struct Memory {
    kind: Kind,
    bytes: MmapRaw,
    users: Vec<usize>,
}

#[derive(Default)]
pub struct Memories {
    by_start: BTreeMap<usize, Memory>,
    reservations: Vec<Range<usize>>,
    /// Addresses are handed out with no gaps, as a driver may.
    taken: usize,
}

impl Memories {
    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty() && self.reservations.is_empty()
    }

    pub fn used(&self, device: usize) -> usize {
        let is_there =
            |memory: &&Memory| [Kind::Allocated(device), Kind::Mapped(device)].contains(&memory.kind);
        self.by_start.values().filter(is_there).map(|memory| memory.bytes.len()).sum()
    }

    fn take_addresses(&mut self, size: usize, alignment: usize) -> usize {
        let start = self.taken.next_multiple_of(alignment);
        self.taken = start + size;
        FIRST_ON_DEVICE + start
    }

    pub fn create(&self, device: usize, size: usize) -> Result<File> {
        if size > CAPACITY.saturating_sub(self.used(device)) {
            return Err(Error::memory("cuda", "the driver has no more memory"));
        }
        let mut file = File::from(memfd_create("double", MemfdFlags::CLOEXEC).unwrap());
        std::io::Write::write_all(&mut file, &vec![JUNK; size]).unwrap();
        Ok(file)
    }

    pub fn allocate(&mut self, device: usize, size: usize) -> Result<usize> {
        let bytes = MmapRaw::map_raw(&self.create(device, size)?).unwrap();
        let start = self.take_addresses(size, 256);
        self.by_start.insert(start, Memory { kind: Kind::Allocated(device), bytes, users: vec![device] });
        Ok(start)
    }

    pub fn pin(&mut self, size: usize) -> usize {
        let mut bytes = MmapMut::map_anon(size).unwrap();
        bytes.fill(JUNK);
        let start = bytes.as_ptr().expose_provenance();
        self.by_start.insert(start, Memory { kind: Kind::Pinned, bytes: bytes.into(), users: Vec::new() });
        start
    }

    pub fn reserve(&mut self, size: usize) -> usize {
        let start = self.take_addresses(size, PAGE);
        self.reservations.push(start..start + size);
        start
    }

    pub fn unreserve(&mut self, addresses: Range<usize>) {
        assert!(self.by_start.range(addresses.clone()).next().is_none(), "addresses are freed while mapped");
        let at = self.reservations.iter().position(|reserved| *reserved == addresses);
        self.reservations.remove(at.expect("double free of addresses"));
    }

    pub fn map(&mut self, device: usize, addresses: Range<usize>, file: &File) {
        let Range { start, end } = addresses;
        assert!((start | end).is_multiple_of(PAGE), "a mapping is not of whole pages");
        assert!(self.reservations.iter().any(|all| all.start <= start && end <= all.end), "not reserved");
        assert!(self.at(start).is_none() && self.by_start.range(start..end).next().is_none(), "mapped twice");
        let bytes = MmapRaw::map_raw(file).unwrap();
        assert_eq!(bytes.len(), end - start, "memory must be mapped whole");
        self.by_start.insert(start, Memory { kind: Kind::Mapped(device), bytes, users: Vec::new() });
    }

    pub fn grant(&mut self, addresses: Range<usize>, users: &[usize]) {
        let mut granted = 0;
        for (_, memory) in self.by_start.range_mut(addresses.clone()) {
            memory.users.extend(users);
            granted += memory.bytes.len();
        }
        assert_eq!(granted, addresses.len(), "access is granted to what is not mapped");
    }

    pub fn remove(&mut self, start: usize, kind: Kind) -> Range<usize> {
        let memory =
            self.by_start.remove(&start).expect("double free, or a free of what was never allocated");
        assert_eq!(memory.kind, kind, "memory is given back in the wrong way");
        start..start + memory.bytes.len()
    }

    /// The memory that holds `address`, and the offset in it.
    fn at(&self, address: usize) -> Option<(&Memory, usize)> {
        let (start, memory) = self.by_start.range(..=address).next_back()?;
        Some((memory, address - start)).filter(|&(memory, offset)| offset < memory.bytes.len())
    }

    pub fn check_access(&self, device: usize, addresses: &Range<usize>) {
        let mut next = addresses.start;
        while is_on_device(next) && next < addresses.end {
            let (memory, offset) = self.at(next).expect("use of memory that is not allocated");
            assert!(memory.users.contains(&device), "use of memory that the device may not access");
            next += memory.bytes.len() - offset;
            assert!(
                next >= addresses.end || matches!(memory.kind, Kind::Mapped(_)),
                "use past an allocation"
            );
        }
    }

    /// Where the host has `address`, and how many bytes follow it there.
    pub fn locate(&self, address: usize) -> (*mut u8, usize) {
        if !is_on_device(address) {
            return (std::ptr::with_exposed_provenance_mut(address), usize::MAX);
        }
        let (memory, offset) = self.at(address).expect("it was checked, and is not freed while in use");
        (memory.bytes.as_mut_ptr().wrapping_add(offset), memory.bytes.len() - offset)
    }
}
