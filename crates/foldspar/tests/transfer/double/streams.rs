//! The double's streams and events. Vector clocks tell which work is known to come before which.

use std::collections::BTreeMap;
use std::ops::Range;

use foldspar_cuda::{RawEvent, RawStream};

use super::memory::Memories;

/// How many jobs of each stream have surely ended.
#[derive(Clone, Default)]
struct Clock(BTreeMap<RawStream, usize>);

impl Clock {
    fn join(&mut self, other: &Clock) {
        for (&stream, &count) in &other.0 {
            let own = self.0.entry(stream).or_default();
            *own = count.max(*own);
        }
    }

    fn covers(&self, stream: RawStream, count: usize) -> bool {
        self.0.get(&stream).copied().unwrap_or(0) >= count
    }
}

pub enum Work {
    /// Each source, and where it goes.
    Copy(Vec<(Range<usize>, usize)>),
    Fill(Range<usize>, u8),
}

impl Work {
    /// What it reads, and what it writes.
    pub fn ranges(&self) -> [Vec<Range<usize>>; 2] {
        match self {
            Work::Copy(parts) => parts
                .iter()
                .map(|(from, to)| (from.clone(), *to..to + from.len()))
                .unzip::<_, _, Vec<_>, _>()
                .into(),
            Work::Fill(to, _) => [Vec::new(), vec![to.clone()]],
        }
    }

    fn run(&self, memories: &Memories) {
        let [reads, writes] = self.ranges();
        for (at, range) in writes.iter().enumerate() {
            let mut done = 0;
            while done < range.len() {
                let (to, room) = memories.locate(range.start + done);
                let (from, left) =
                    reads.get(at).map_or((to, room), |from| memories.locate(from.start + done));
                let count = room.min(left).min(range.len() - done);
                // SAFETY: the bytes are the double's own, or host memory that the driver's caller keeps valid.
                unsafe {
                    match self {
                        Work::Copy(_) => to.copy_from(from, count),
                        Work::Fill(_, byte) => to.write_bytes(*byte, count),
                    }
                }
                done += count;
            }
        }
    }
}

struct Job {
    stream: RawStream,
    number: usize,
    work: Work,
    /// What it reads and writes, each as one range.
    hulls: [Range<usize>; 2],
}

fn meet(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

#[derive(Default)]
pub struct Streams {
    clocks: BTreeMap<RawStream, Clock>,
    events: BTreeMap<usize, Clock>,
    host: Clock,
    /// Those that the host has not waited for, in the order that they were queued.
    jobs: Vec<Job>,
    handles: usize,
}

impl Streams {
    fn new_handle(&mut self) -> usize {
        self.handles += 16;
        self.handles
    }

    fn clock(&mut self, stream: RawStream) -> &mut Clock {
        assert!(stream.handle == RawStream::LEGACY || self.clocks.contains_key(&stream), "no such stream");
        self.clocks.entry(stream).or_default()
    }

    fn event(&self, event: RawEvent) -> &Clock {
        self.events.get(&event.handle).expect("use of an event that is destroyed")
    }

    pub fn events(&self) -> usize {
        self.events.len()
    }

    pub fn create(&mut self, device: usize) -> RawStream {
        let stream = RawStream { device, handle: self.new_handle() };
        self.clocks.insert(stream, Clock::default());
        stream
    }

    pub fn queue(&mut self, stream: RawStream, work: Work) {
        let hull = |ranges: Vec<Range<usize>>| {
            ranges.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
        };
        let ([reads, writes], clock) = (work.ranges().map(hull), self.clock(stream).clone());
        for job in self.jobs.iter().filter(|job| !clock.covers(job.stream, job.number)) {
            let conflicts = meet(&job.hulls[1], &reads) || job.hulls.iter().any(|used| meet(used, &writes));
            assert!(!conflicts, "use before an event: {stream:?} does not wait for {:?}", job.stream);
        }
        let number = self.clock(stream).0.entry(stream).or_default();
        *number += 1;
        let number = *number;
        self.jobs.push(Job { stream, number, work, hulls: [reads, writes] });
    }

    pub fn assert_idle(&self, addresses: &Range<usize>) {
        let is_used = self.jobs.iter().flat_map(|job| &job.hulls).any(|used| meet(used, addresses));
        assert!(!is_used, "memory is given back while a stream uses it");
    }

    pub fn record(&mut self, stream: RawStream) -> RawEvent {
        let (clock, handle) = (self.clock(stream).clone(), self.new_handle());
        self.events.insert(handle, clock);
        RawEvent { device: stream.device, handle }
    }

    pub fn hold(&mut self, stream: RawStream, event: RawEvent) {
        let before = self.event(event).clone();
        self.clock(stream).join(&before);
    }

    pub fn is_done(&self, event: RawEvent) -> bool {
        self.event(event).0.iter().all(|(&stream, &count)| self.host.covers(stream, count))
    }

    pub fn destroy(&mut self, event: RawEvent) {
        self.events.remove(&event.handle).expect("double free of an event");
    }

    pub fn await_event(&mut self, event: RawEvent) {
        self.host.join(&self.event(event).clone());
    }

    pub fn await_device(&mut self, device: usize) {
        self.clocks
            .iter()
            .filter(|(stream, _)| stream.device == device)
            .for_each(|(_, clock)| self.host.join(clock));
    }

    pub fn run_awaited(&mut self, memories: &Memories) {
        let awaited = self.jobs.extract_if(.., |job| self.host.covers(job.stream, job.number));
        awaited.for_each(|job| job.work.run(memories));
    }
}
