//! Two queues of bytes in memory that two processes share, one for each direction.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use memmap2::MmapRaw;

use crate::comm::shared::{create_file, mapping_of};

pub(super) const CAPACITY: usize = 1 << 20;
/// A page for the [`Counts`], and then the bytes.
const QUEUE: usize = 4096 + CAPACITY;

/// Keeps a value on a cache line of its own.
#[repr(C, align(128))]
struct Line<T>(T);

/// The state of one queue. Every bit pattern is harmless, and zeros are an empty queue.
#[repr(C)]
struct Counts {
    written: Line<AtomicU64>,
    read: Line<AtomicU64>,
    is_reader_asleep: Line<AtomicBool>,
    has_writer_left: Line<AtomicBool>,
}

pub(super) struct Rings {
    mapping: MmapRaw,
    /// The queue that this side writes.
    side: usize,
}

impl Rings {
    pub fn create() -> io::Result<(Rings, File)> {
        let file = create_file(2 * QUEUE)?;
        Ok((Rings { side: 0, ..Rings::open(&file)? }, file))
    }

    /// The other side of what [`Rings::create`] made.
    pub fn open(file: &File) -> io::Result<Rings> {
        Ok(Rings { mapping: mapping_of(file, 2 * QUEUE)?.map_raw(file)?, side: 1 })
    }

    fn counts(&self, queue: usize) -> &Counts {
        // SAFETY: each queue starts on a page with its counts, which both sides use only through atomics.
        unsafe { &*self.mapping.as_ptr().add(queue * QUEUE).cast() }
    }

    fn outgoing(&self) -> &Counts {
        self.counts(self.side)
    }

    fn incoming(&self) -> &Counts {
        self.counts(1 - self.side)
    }

    /// Where `len` bytes from `position` lie in `queue`: before its end, and after wrapping around.
    fn pieces(&self, queue: usize, position: u64, len: usize) -> [(*mut u8, usize); 2] {
        assert!(len <= CAPACITY);
        let bytes = self.mapping.as_mut_ptr().wrapping_add((queue + 1) * QUEUE - CAPACITY);
        let start = position as usize % CAPACITY;
        let first = len.min(CAPACITY - start);
        [(bytes.wrapping_add(start), first), (bytes, len - first)]
    }

    pub fn room(&self) -> usize {
        CAPACITY - self.outgoing().unread()
    }

    pub fn unread(&self) -> usize {
        self.incoming().unread()
    }

    /// The position after the last byte that has come so far.
    pub fn end(&self) -> u64 {
        self.incoming().written.0.load(SeqCst)
    }

    /// Whether some bytes before `end` are unread.
    pub fn is_before(&self, end: u64) -> bool {
        self.incoming().read.0.load(SeqCst) < end
    }

    /// Appends `parts`, for which there is [room](Rings::room). The reader sees all or none.
    pub fn push(&mut self, parts: [&[u8]; 2]) {
        let mut position = self.outgoing().written.0.load(SeqCst);
        for part in parts {
            let [(first, count), (second, rest)] = self.pieces(self.side, position, part.len());
            // SAFETY: the pieces lie in the queue, where the reader does not look until the count has grown.
            unsafe {
                first.copy_from_nonoverlapping(part.as_ptr(), count);
                second.copy_from_nonoverlapping(part[count..].as_ptr(), rest);
            }
            position = position.wrapping_add(part.len() as u64);
        }
        self.outgoing().written.0.store(position, SeqCst);
    }

    /// Takes `len` [unread](Rings::unread) bytes, to `to` if there is one.
    ///
    /// # Safety
    /// `len` bytes at `to` are writable.
    pub unsafe fn pop(&mut self, to: Option<*mut u8>, len: usize) {
        let position = self.incoming().read.0.load(SeqCst);
        if let Some(to) = to {
            let [(first, count), (second, rest)] = self.pieces(1 - self.side, position, len);
            // SAFETY: the caller's promise, and the writer leaves the pieces alone until the count has grown.
            unsafe {
                to.copy_from_nonoverlapping(first, count);
                to.add(count).copy_from_nonoverlapping(second, rest);
            }
        }
        self.incoming().read.0.store(position.wrapping_add(len as u64), SeqCst);
    }

    /// Asks the other side to wake this one after its next push or pop.
    pub fn fall_asleep(&self) {
        self.incoming().is_reader_asleep.0.store(true, SeqCst);
    }

    /// Whether the other side has asked that. It is true once for each time.
    pub fn must_wake(&self) -> bool {
        let flag = &self.outgoing().is_reader_asleep.0;
        flag.load(SeqCst) && flag.swap(false, SeqCst)
    }

    pub fn leave(&self) {
        self.outgoing().has_writer_left.0.store(true, SeqCst);
    }

    pub fn has_other_left(&self) -> bool {
        self.incoming().has_writer_left.0.load(SeqCst)
    }
}

impl Counts {
    fn unread(&self) -> usize {
        self.written.0.load(SeqCst).wrapping_sub(self.read.0.load(SeqCst)).min(CAPACITY as u64) as usize
    }
}
