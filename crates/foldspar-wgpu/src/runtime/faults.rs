//! Faults that only a running shader can find, such as an index out of range.
//!
//! Each host thread has a slot that its launches report to. A storage has a bit for each slot whose launches its values
//! came from. A read collects from those and from its own thread's, so one thread's fault does not fail another's work.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use foldspar_core::{Error, Result};
use wgpu::{Buffer, BufferUsages};

use super::download::Report;
use super::driver::Driver;

const SLOTS: u32 = u64::BITS;

/// The size of `Fault` in `library/faults.wgsl`.
pub const SLOT_BYTES: usize = 32;

/// The slot of this thread. Threads share one only if there have been more than there are slots.
pub fn own_slot() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    thread_local! {
        static SLOT: u32 = NEXT.fetch_add(1, Ordering::Relaxed) % SLOTS;
    }
    SLOT.with(|slot| *slot)
}

pub struct Faults {
    pub buffer: Buffer,
    /// A bit for each slot that may hold a report.
    armed: u64,
    /// The operations that have been given a number.
    names: Vec<&'static str>,
    /// Slots that have been copied and cleared, but whose fault, if any, nobody has been told of.
    pub unread: Vec<Arc<Report>>,
}

impl Faults {
    pub fn new(driver: &Driver) -> Result<Faults> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(Faults {
            buffer: driver.buffer(SLOTS as usize * SLOT_BYTES, usage)?,
            armed: 0,
            names: Vec::new(),
            unread: Vec::new(),
        })
    }

    /// Notes that the operation `name` may report to `slot`, and gives the number that it reports as.
    pub fn arm(&mut self, slot: u32, name: &'static str) -> u32 {
        self.armed |= 1 << slot;
        self.names.iter().position(|&known| known == name).unwrap_or_else(|| {
            self.names.push(name);
            self.names.len() - 1
        }) as u32
    }

    /// Each slot among `doubts` that may hold a report. The caller reads and clears them.
    pub fn disarm(&mut self, doubts: u64) -> impl Iterator<Item = usize> + use<> {
        let taken = self.armed & doubts;
        self.armed &= !doubts;
        (0..SLOTS as usize).filter(move |slot| taken >> slot & 1 == 1)
    }

    /// The error that the bytes of a slot describe, if any.
    pub fn describe(&self, slot: &[u8]) -> Result<()> {
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| slot[4 * at + byte]));
        let [count, _, name, is_index, axis, size, low, high] = std::array::from_fn(word);
        if count == 0 {
            return Ok(());
        }
        let name = self.names.get(name as usize).unwrap_or(&"an operation");
        if is_index == 0 {
            let cure = "every divisor must be nonzero";
            return Err(Error::value(
                name,
                format!("an earlier `{name}` on the GPU divided an integer by zero; {cure}"),
            ));
        }
        let index = (u64::from(high) << 32 | u64::from(low)) as i64;
        let fit = size.checked_sub(1).map_or("it is empty".into(), |last| format!("use 0 to {last}"));
        let fault = format!("index {index} is out of range for dimension {axis} of size {size}");
        Err(Error::index(name, format!("in an earlier `{name}` on the GPU, {fault}; {fit}")))
    }
}
