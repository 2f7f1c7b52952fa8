//! Copies from a GPU to the host.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use foldspar_core::Result;
use foldspar_core::memory::{Arrival, Memory};
use wgpu::{Buffer, BufferUsages, SubmissionIndex};

use super::driver::{Driver, Ticket};
use super::faults::{SLOT_BYTES, own_slot};
use super::queue::{Command, Queue};
use super::{Gpu, lock};

/// The sizes of the buffers that values land in are powers of two in this range.
const SMALLEST: usize = 4 << 10;
const LARGEST: usize = 32 << 20;

/// The most bytes of idle buffers that are kept.
const MOST_IDLE: u64 = 256 << 20;

/// Idle buffers that the host can map.
#[derive(Default)]
pub struct Landings(Mutex<Vec<Buffer>>);

impl Landings {
    fn take(&self, driver: &Driver, bytes: usize) -> Result<Buffer> {
        let size = bytes.next_power_of_two().max(SMALLEST);
        let mut idle = lock(&self.0);
        match idle.iter().rposition(|buffer| buffer.size() == size as u64) {
            Some(at) => Ok(idle.remove(at)),
            None => driver.buffer(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST),
        }
    }

    fn keep(&self, buffer: Buffer) {
        let mut idle = lock(&self.0);
        idle.push(buffer);
        while idle.iter().map(Buffer::size).sum::<u64>() > MOST_IDLE {
            idle.remove(0);
        }
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}

/// Bytes on their way to a buffer that the host can read.
pub struct Landing {
    buffer: Buffer,
    /// Copies are of whole words, so there may be others around these.
    wanted: Range<usize>,
    ticket: Ticket,
}

impl Landing {
    /// Queues a copy of `bytes` from a buffer and an offset in it.
    pub fn new(
        gpu: &Gpu,
        queue: &mut Queue,
        (source, start): (Buffer, usize),
        bytes: usize,
    ) -> Result<Landing> {
        let wanted = start % 4..start % 4 + bytes;
        let (bytes, ticket) = (wanted.end.next_multiple_of(4), Ticket::default());
        let buffer = gpu.landings.take(&gpu.driver, bytes)?;
        queue.push(Command::Copy { from: (source, start - wanted.start), to: (buffer.clone(), 0), bytes });
        queue.push(Command::Map { buffer: buffer.clone(), bytes, ticket: ticket.clone() });
        Ok(Landing { buffer, wanted, ticket })
    }

    /// Lends `read` the bytes, once the batch that they are part of is done. That is `submission`.
    pub fn read<T>(
        self,
        gpu: &Gpu,
        submission: &SubmissionIndex,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        gpu.driver.wait(submission, &self.ticket)?;
        let view = self.buffer.get_mapped_range(..self.wanted.end.next_multiple_of(4) as u64);
        let view = view.map_err(|error| gpu.driver.fail(error))?;
        let result = read(&view[self.wanted]);
        drop(view);
        self.buffer.unmap();
        gpu.landings.keep(self.buffer);
        Ok(result)
    }
}

/// One slot of faults on its way to the host. Every read that it may concern waits for it.
pub struct Report {
    slot: usize,
    submission: SubmissionIndex,
    landing: Mutex<Option<Landing>>,
    outcome: OnceLock<Result<()>>,
}

impl Report {
    /// The fault, which from then on counts as told.
    fn tell(self: &Arc<Report>, gpu: &Gpu) -> Result<()> {
        let read = || {
            let landing = lock(&self.landing).take().expect("the outcome is found once");
            landing.read(gpu, &self.submission, |slot| gpu.queue().faults.describe(slot))?
        };
        let outcome = self.outcome.get_or_init(read).clone();
        gpu.queue().faults.unread.retain(|other| !Arc::ptr_eq(other, self));
        outcome
    }
}

/// A range of a GPU's memory on its way to the host, with the faults that may concern it.
pub struct Download {
    gpu: &'static Gpu,
    submission: SubmissionIndex,
    reports: Vec<Arc<Report>>,
    /// The parts of the range, in order.
    parts: Mutex<Vec<Landing>>,
    outcome: OnceLock<Result<()>>,
}

impl Download {
    /// Starts to copy the memory at `addresses`, whose storage has `doubts`.
    pub fn start(gpu: &'static Gpu, mut addresses: Range<usize>, doubts: u64) -> Result<Download> {
        gpu.driver.check()?;
        let (mut queue, mut parts, mut faults) = (gpu.queue(), Vec::new(), Vec::new());
        while !addresses.is_empty() {
            let (source, room) = queue.locate(&gpu.driver, addresses.start)?;
            let bytes = addresses.len().min(room).min(LARGEST - addresses.start % 4);
            parts.push(Landing::new(gpu, &mut queue, source, bytes)?);
            addresses.start += bytes;
        }
        let doubts = doubts | 1 << own_slot();
        for slot in queue.faults.disarm(doubts) {
            let (buffer, start) = (queue.faults.buffer.clone(), slot * SLOT_BYTES);
            faults.push((slot, Landing::new(gpu, &mut queue, (buffer.clone(), start), SLOT_BYTES)?));
            queue.push(Command::Clear { buffer, start, bytes: SLOT_BYTES });
        }
        let (submission, _) = queue.flush_to_wait(&gpu.driver)?;
        queue.faults.unread.extend(faults.into_iter().map(|(slot, landing)| {
            let (submission, landing) = (submission.clone(), Mutex::new(Some(landing)));
            Arc::new(Report { slot, submission, landing, outcome: OnceLock::new() })
        }));
        let reports =
            queue.faults.unread.iter().filter(|report| doubts >> report.slot & 1 == 1).cloned().collect();
        Ok(Download { gpu, submission, reports, parts: Mutex::new(parts), outcome: OnceLock::new() })
    }

    /// Hands `deliver` the parts of the range in order, unless there has been a fault.
    pub fn finish(&self, mut deliver: impl FnMut(&[u8])) -> Result<()> {
        self.reports.iter().try_for_each(|report| report.tell(self.gpu))?;
        let parts = std::mem::take(&mut *lock(&self.parts));
        parts.into_iter().try_for_each(|part| part.read(self.gpu, &self.submission, &mut deliver))
    }
}

impl Arrival for Download {
    fn wait(&self, destination: &Memory) -> Result<()> {
        let fill = || {
            let (mut next, mut left) = (destination.as_ptr(), destination.size());
            // SAFETY: nothing uses the destination before this returns, and no more is written than it holds.
            let outcome = self.finish(|part| unsafe {
                let count = part.len().min(left);
                next.copy_from_nonoverlapping(part.as_ptr(), count);
                (next, left) = (next.add(count), left - count);
            });
            // SAFETY: as above. What a failure leaves must still be values of any type.
            unsafe { next.write_bytes(0, left) };
            outcome
        };
        self.outcome.get_or_init(fill).clone()
    }
}
