//! A strict stand-in for the CUDA driver. It panics at whatever NVIDIA's documentation leaves undefined: a use of
//! memory that no event orders after the last, memory given back while in use or twice, and a stale handle.
//!
//! Queued work runs only when the host waits for it, so a missing wait shows as wrong values. Device addresses cannot
//! be read by the host. Devices 0 and 1 reach each other. Device 2 reaches neither, and lacks the virtual memory calls.

mod memory;
mod streams;
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use foldspar::{Error, Result};
use foldspar_cuda::{Driver, Properties, RawEvent, RawStream, Walk};
use memory::{Kind, Memories};
use streams::{Streams, Work};

pub const CAPACITY: usize = 256 << 20;
const PAGE: usize = 2 << 20;

pub static DOUBLE: LazyLock<Double> = LazyLock::new(Double::default);

#[derive(Default)]
pub struct Double(Mutex<State>);

#[derive(Default)]
struct State {
    memories: Memories,
    streams: Streams,
    reached: BTreeSet<(usize, usize)>,
    counts: Counts,
    is_broken: bool,
}

/// How often each kind of call has been made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub allocations: usize,
    pub host_copies: usize,
    pub device_copies: usize,
    pub peer_copies: usize,
    pub host_waits: usize,
}

impl Double {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn counts(&self) -> Counts {
        self.state().counts
    }

    /// Makes every later wait fail, as after a kernel's illegal access.
    pub fn break_down(&self) {
        self.state().is_broken = true;
    }

    pub fn assert_nothing_leaked(&self) {
        let state = self.state();
        assert!(state.memories.is_empty(), "leak of memory or addresses");
        assert_eq!(state.streams.events(), 0, "leak of events");
    }
}

impl State {
    fn queue(&mut self, stream: RawStream, users: [usize; 2], work: Work) -> Result<()> {
        let [reads, writes] = work.ranges();
        reads.iter().for_each(|range| self.memories.check_access(users[0], range));
        writes.iter().for_each(|range| self.memories.check_access(users[1], range));
        self.streams.queue(stream, work);
        Ok(())
    }

    fn waited(&mut self) -> Result<()> {
        self.counts.host_waits += 1;
        self.streams.run_awaited(&self.memories);
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if self.is_broken {
            Err(Error::device("cuda", "an illegal memory access was encountered"))
        } else {
            Ok(())
        }
    }

    fn give_back(&mut self, start: usize, kind: Kind) -> Range<usize> {
        let addresses = self.memories.remove(start, kind);
        self.streams.assert_idle(&addresses);
        addresses
    }
}

impl Driver for Double {
    fn device_count(&self) -> usize {
        3
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        let (name, uuid, page) = ("Double".into(), 1 + device as u128, (device < 2).then_some(PAGE));
        Ok(Properties { name, uuid, capacity: CAPACITY, page, can_share: page.is_some() })
    }

    fn free_bytes(&self, device: usize) -> Result<usize> {
        Ok(CAPACITY.saturating_sub(self.state().memories.used(device)))
    }

    fn synchronize(&self, device: usize) -> Result<()> {
        let mut state = self.state();
        state.check()?;
        state.streams.await_device(device);
        state.waited()
    }

    fn can_reach(&self, device: usize, peer: usize) -> bool {
        device + peer == 1
    }

    fn reach(&self, device: usize, peer: usize) -> Result<()> {
        assert!(self.can_reach(device, peer));
        self.state().reached.insert((device, peer));
        Ok(())
    }

    fn allocate(&self, device: usize, size: usize) -> Result<usize> {
        let mut state = self.state();
        state.counts.allocations += 1;
        state.memories.allocate(device, size)
    }

    unsafe fn free(&self, device: usize, address: usize) {
        self.state().give_back(address, Kind::Allocated(device));
    }

    fn allocate_pinned(&self, _: usize, size: usize) -> Result<usize> {
        let mut state = self.state();
        state.counts.allocations += 1;
        Ok(state.memories.pin(size))
    }

    unsafe fn free_pinned(&self, _: usize, address: usize) {
        self.state().give_back(address, Kind::Pinned);
    }

    fn reserve(&self, device: usize, size: usize, page: usize) -> Result<usize> {
        assert!(device < 2 && page == PAGE && size.is_multiple_of(PAGE), "a bad reservation");
        Ok(self.state().memories.reserve(size))
    }

    unsafe fn unreserve(&self, _: usize, addresses: Range<usize>) {
        self.state().memories.unreserve(addresses);
    }

    fn map(&self, device: usize, addresses: Range<usize>, share: bool) -> Result<Option<File>> {
        let mut state = self.state();
        state.counts.allocations += 1;
        let file = state.memories.create(device, addresses.len())?;
        state.memories.map(device, addresses, &file);
        Ok(share.then_some(file))
    }

    fn map_file(&self, device: usize, addresses: Range<usize>, file: &File) -> Result<()> {
        self.state().memories.map(device, addresses, file);
        Ok(())
    }

    fn grant(&self, device: usize, addresses: Range<usize>, users: &[usize]) -> Result<()> {
        assert!(users.iter().all(|&user| user == device || self.can_reach(user, device)));
        self.state().memories.grant(addresses, users);
        Ok(())
    }

    unsafe fn unmap(&self, device: usize, addresses: Range<usize>) {
        let mapped = self.state().give_back(addresses.start, Kind::Mapped(device));
        assert_eq!(mapped, addresses, "a mapping must be unmapped whole");
    }

    fn create_stream(&self, device: usize) -> Result<RawStream> {
        Ok(self.state().streams.create(device))
    }

    fn record(&self, stream: RawStream) -> Result<RawEvent> {
        Ok(self.state().streams.record(stream))
    }

    fn hold(&self, stream: RawStream, event: RawEvent) -> Result<()> {
        self.state().streams.hold(stream, event);
        Ok(())
    }

    fn is_done(&self, event: RawEvent) -> Result<bool> {
        let state = self.state();
        state.check().map(|()| state.streams.is_done(event))
    }

    fn wait(&self, event: RawEvent) -> Result<()> {
        let mut state = self.state();
        state.check()?;
        state.streams.await_event(event);
        state.waited()
    }

    unsafe fn destroy(&self, event: RawEvent) {
        self.state().streams.destroy(event);
    }

    unsafe fn copy(&self, stream: RawStream, from: Range<usize>, to: usize) -> Result<()> {
        let mut state = self.state();
        match [from.start, to].map(memory::is_on_device) {
            [true, true] => state.counts.device_copies += 1,
            _ => state.counts.host_copies += 1,
        }
        state.queue(stream, [stream.device; 2], Work::Copy(vec![(from, to)]))
    }

    unsafe fn copy_peer(
        &self,
        stream: RawStream,
        source: usize,
        from: Range<usize>,
        to: usize,
    ) -> Result<()> {
        let mut state = self.state();
        assert!(state.reached.contains(&(stream.device, source)), "a peer copy between strangers");
        state.counts.peer_copies += 1;
        state.queue(stream, [source, stream.device], Work::Copy(vec![(from, to)]))
    }

    unsafe fn fill(&self, stream: RawStream, to: Range<usize>, byte: u8) -> Result<()> {
        self.state().queue(stream, [stream.device; 2], Work::Fill(to, byte))
    }

    unsafe fn walk(&self, stream: RawStream, walk: &Walk) -> Result<()> {
        let unit = |mut rest: usize| {
            let (mut from, mut to) = (walk.from, walk.to);
            for axis in &walk.axes[..walk.rank] {
                let index = (rest % axis.size) as isize;
                (from, to) =
                    (from.wrapping_add_signed(index * axis.from), to.wrapping_add_signed(index * axis.to));
                rest /= axis.size;
            }
            assert!((from | to).is_multiple_of(walk.unit) && walk.unit <= 16, "a misaligned access");
            assert!(
                memory::is_on_device(from) && memory::is_on_device(to),
                "a kernel uses the host's memory"
            );
            (from..from + walk.unit, to)
        };
        let mut state = self.state();
        state.counts.device_copies += 1;
        state.queue(stream, [stream.device; 2], Work::Copy((0..walk.count).map(unit).collect()))
    }
}
