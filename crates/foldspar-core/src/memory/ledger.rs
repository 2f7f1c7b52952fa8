//! The count of the bytes taken from a device, and the limit on it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::host::capacity;
use super::size::Size;
use crate::{Device, Error, Result};

/// From this size on, the 20 µs that it takes to ask the system what is free are lost in the page faults.
const WORTH_ASKING: usize = 64 << 20;

pub struct Ledger {
    reserved: AtomicUsize,
    max_reserved: AtomicUsize,
    /// `usize::MAX` for none.
    limit: AtomicUsize,
    /// The host promises more memory than it has. Other devices refuse by themselves.
    is_host: bool,
}

impl Ledger {
    const fn new(is_host: bool) -> Ledger {
        Ledger {
            reserved: AtomicUsize::new(0),
            max_reserved: AtomicUsize::new(0),
            limit: AtomicUsize::new(usize::MAX),
            is_host,
        }
    }

    #[inline]
    pub fn of(device: Device) -> &'static Ledger {
        static HOST: Ledger = Ledger::new(true);
        static OTHERS: [Ledger; Device::SLOTS] = [const { Ledger::new(false) }; Device::SLOTS];
        if device.is_cpu() { &HOST } else { &OTHERS[device.slot()] }
    }

    pub fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    pub fn max_reserved(&self) -> usize {
        self.max_reserved.load(Relaxed)
    }

    pub fn reset_peak(&self) {
        self.max_reserved.store(self.reserved(), Relaxed);
    }

    pub fn limit(&self) -> Option<usize> {
        Some(self.limit.load(Relaxed)).filter(|&limit| limit != usize::MAX)
    }

    pub fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(limit.unwrap_or(usize::MAX), Relaxed);
    }

    /// True only after the limit was lowered, or a user's allocator brought memory of its own.
    #[inline]
    pub fn is_over_limit(&self) -> bool {
        self.reserved.load(Relaxed) > self.limit.load(Relaxed)
    }

    pub fn check_limit(&self) -> Result<()> {
        if self.is_over_limit() { self.admit(self.reserved()) } else { Ok(()) }
    }

    /// Whether `total` bytes may be reserved in all.
    pub fn admit(&self, total: usize) -> Result<()> {
        match (self.limit(), if self.is_host { capacity::total() } else { isize::MAX as usize }) {
            (Some(limit), _) if total > limit => Err(refusal("the limit is", limit)),
            (_, capacity) if total > capacity => Err(refusal("this process can have at most", capacity)),
            _ => Ok(()),
        }
    }

    /// Counts `size` more bytes, if they are allowed and `obtain` gets them.
    pub fn charge<T>(&self, size: usize, obtain: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut before = self.reserved();
        loop {
            self.admit(before.saturating_add(size))?;
            match self.reserved.compare_exchange(before, before + size, Relaxed, Relaxed) {
                Ok(_) => break,
                Err(now) => before = now,
            }
        }
        let available = if self.is_host { check_available(size) } else { Ok(()) };
        let obtained = available.and_then(|()| obtain()).inspect_err(|_| self.refund(size))?;
        self.max_reserved.fetch_max(before + size, Relaxed);
        Ok(obtained)
    }

    /// Counts `size` bytes that have been obtained already.
    pub fn note(&self, size: usize) {
        self.max_reserved.fetch_max(self.reserved.fetch_add(size, Relaxed) + size, Relaxed);
    }

    pub fn refund(&self, size: usize) {
        self.reserved.fetch_sub(size, Relaxed);
    }
}

/// Refuses `size` more bytes of host memory if the machine does not have them.
pub fn check_available(size: usize) -> Result<()> {
    match (size >= WORTH_ASKING).then(capacity::available).flatten() {
        Some(available) if size > available => Err(refusal("the machine's free memory is", available)),
        _ => Ok(()),
    }
}

fn refusal(bound: &str, bytes: usize) -> Error {
    Error::memory("allocate", format!("{bound} {}", Size(bytes).exact()))
}
