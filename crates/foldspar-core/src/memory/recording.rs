//! Recording allocations, in bounded memory.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::{Stats, lock, stats};
use crate::Device;

const MAX_ALLOCATIONS: usize = 100_000;
const MAX_SAMPLES: usize = 1024;

/// Notes every allocation and free on a device, from all threads, until it is finished or dropped.
///
/// Several may run at once. Allocation is slower meanwhile.
#[derive(Debug)]
#[must_use = "a recording stops when it is dropped"]
pub struct Recording {
    id: u64,
}

/// The life of one block, in steps: each allocation and each free of a recording is one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocation {
    /// The size in bytes.
    pub size: usize,
    /// The step that allocated it, counted from zero.
    pub allocated_at: u64,
    /// The step that freed it, unless it outlived the recording.
    pub freed_at: Option<u64>,
}

/// What a [`Recording`] saw.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub(super) device: Device,
    pub(super) steps: u64,
    /// One for every `steps_per_sample` steps.
    pub(super) samples: Vec<Sample>,
    pub(super) steps_per_sample: u64,
    allocations: Vec<Allocation>,
}

/// The highest figures in a stretch of steps.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub allocated: usize,
    pub reserved: usize,
}

impl Sample {
    pub fn max(self, other: Sample) -> Sample {
        Sample { allocated: self.allocated.max(other.allocated), reserved: self.reserved.max(other.reserved) }
    }
}

impl Timeline {
    /// The allocations in the order they were made. Of more than 100,000, only the largest 100,000.
    pub fn allocations(&self) -> &[Allocation] {
        &self.allocations
    }

    fn step(&mut self, sample: Sample) {
        if self.steps == self.steps_per_sample * MAX_SAMPLES as u64 {
            self.samples = self.samples.chunks(2).map(|pair| pair[0].max(pair[1])).collect();
            self.steps_per_sample *= 2;
        }
        match self.samples.last_mut() {
            Some(last) if !self.steps.is_multiple_of(self.steps_per_sample) => *last = last.max(sample),
            _ => self.samples.push(sample),
        }
        self.steps += 1;
    }
}

/// Leaves the largest `count` of `allocations`, in no order.
pub(super) fn keep_largest(allocations: &mut Vec<Allocation>, count: usize) {
    if allocations.len() > count {
        allocations.select_nth_unstable_by_key(count, |block| (Reverse(block.size), block.allocated_at));
        allocations.truncate(count);
    }
}

pub(super) struct Log {
    id: u64,
    timeline: Timeline,
    /// By address.
    live: HashMap<usize, Allocation>,
}

static IS_ON: AtomicBool = AtomicBool::new(false);

pub(super) fn logs() -> MutexGuard<'static, Vec<Log>> {
    static LOGS: Mutex<Vec<Log>> = Mutex::new(Vec::new());
    lock(&LOGS)
}

impl Recording {
    /// Starts recording `device`.
    pub fn start(device: Device) -> Recording {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let timeline =
            Timeline { device, steps: 0, samples: Vec::new(), steps_per_sample: 1, allocations: Vec::new() };
        let mut logs = logs();
        logs.push(Log { id, timeline, live: HashMap::new() });
        IS_ON.store(true, Ordering::Relaxed);
        Recording { id }
    }

    /// Stops recording.
    pub fn finish(self) -> Timeline {
        let Log { mut timeline, live, .. } = self.stop().expect("a recording has a log until it is stopped");
        timeline.allocations.extend(live.into_values());
        keep_largest(&mut timeline.allocations, MAX_ALLOCATIONS);
        timeline.allocations.sort_unstable_by_key(|block| block.allocated_at);
        timeline
    }

    fn stop(&self) -> Option<Log> {
        let mut logs = logs();
        let index = logs.iter().position(|log| log.id == self.id)?;
        IS_ON.store(logs.len() > 1, Ordering::Relaxed);
        Some(logs.swap_remove(index))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.stop();
    }
}

#[inline]
pub(super) fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

#[cold]
pub(super) fn note_allocation(device: Device, address: usize, size: usize) {
    note(device, |log| {
        log.live.insert(address, Allocation { size, allocated_at: log.timeline.steps, freed_at: None });
    });
}

/// Must be called before the block can be handed out again.
#[cold]
pub(super) fn note_free(device: Device, address: usize) {
    note(device, |Log { timeline, live, .. }| {
        let Some(block) = live.remove(&address) else { return };
        timeline.allocations.push(Allocation { freed_at: Some(timeline.steps), ..block });
        if timeline.allocations.len() == 2 * MAX_ALLOCATIONS {
            keep_largest(&mut timeline.allocations, MAX_ALLOCATIONS);
        }
    });
}

fn note(device: Device, event: impl Fn(&mut Log)) {
    let mut logs = logs();
    let Stats { allocated, reserved, .. } = stats(device);
    for log in logs.iter_mut().filter(|log| log.timeline.device == device) {
        event(log);
        log.timeline.step(Sample { allocated, reserved });
    }
}
