//! The requests that wait, and which of them a worker takes next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use foldspar::Tensor;

use crate::pace::elements;
use crate::request::Outcome;
use crate::version::Version;
use crate::{Options, lock, rows};

/// What a request's sender and its worker both know.
pub(crate) struct Claim {
    pub arrival: Instant,
    timeout: Duration,
    is_settled: AtomicBool,
}

impl Claim {
    pub fn new(timeout: Duration) -> Arc<Claim> {
        Arc::new(Claim { arrival: Instant::now(), timeout, is_settled: AtomicBool::new(false) })
    }

    pub fn is_overdue(&self) -> bool {
        self.arrival.elapsed() >= self.timeout
    }

    /// Whether an answer would still be of use.
    pub fn is_wanted(&self) -> bool {
        !self.is_settled.load(Ordering::Relaxed) && !self.is_overdue()
    }

    /// True for the first caller only: the worker that answers, or the sender that gives up.
    pub fn settle(&self) -> bool {
        !self.is_settled.swap(true, Ordering::AcqRel)
    }
}

pub(crate) type Reply = Box<dyn FnOnce(Outcome) + Send>;

pub(crate) struct Job {
    /// The version that the inputs were checked against. It alone answers, whatever is loaded meanwhile.
    pub version: Arc<Version>,
    pub inputs: Vec<Tensor>,
    pub claim: Arc<Claim>,
    pub reply: Reply,
}

impl Job {
    /// Its number of rows, if it could share a batch.
    pub fn rows(&self) -> Option<usize> {
        rows::count(&self.inputs).filter(|rows| (1..self.version.max_batch).contains(rows))
    }
}

pub(crate) struct Queue {
    pub current: Arc<Version>,
    pub jobs: VecDeque<Job>,
    /// How many batches are under way.
    pub running: usize,
    /// Whether the engine is gone, so that workers leave once no job is left.
    pub is_closed: bool,
}

impl Queue {
    pub fn new(current: Version) -> Queue {
        Queue { current: Arc::new(current), jobs: VecDeque::new(), running: 0, is_closed: false }
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0 && self.jobs.is_empty()
    }

    /// Whether one more job is within the bound, and would reach a worker within the engine's timeout.
    pub fn has_room(&self, options: &Options) -> bool {
        let lanes = if self.current.takes_turns { 1 } else { options.worker_count() };
        let wait = (self.jobs.len() / lanes) as f64 * lock(&self.current.pace).per_request;
        self.jobs.len() < options.max_queue && wait < options.timeout.as_secs_f64()
    }

    /// The oldest job, and those that can run with it. They count as running from now.
    pub fn take_batch(&mut self, options: &Options) -> Option<Vec<Job>> {
        if self.jobs.front()?.version.takes_turns && self.running > 0 {
            return None;
        }
        self.running += 1;
        // Batches of like size keep every worker busy, and the slowest answer near the mean.
        let share = self.jobs.len().div_ceil(options.worker_count());
        let mut batch = vec![self.jobs.pop_front()?];
        let Some(rows) = batch[0].rows() else { return Some(batch) };
        let version = batch[0].version.clone();
        let per_row = lock(&version.pace).per_element * (elements(&batch[0].inputs) / rows) as f64;
        let affordable = (options.latency_budget.as_secs_f64() / per_row.max(f64::MIN_POSITIVE)) as usize;
        let (mut room, mut at) = (affordable.min(version.max_batch - rows), 0);
        while at < self.jobs.len() && room > 0 && batch.len() < share {
            let job = &self.jobs[at];
            let rows = job.rows().filter(|&rows| rows <= room && Arc::ptr_eq(&job.version, &version));
            match rows.filter(|_| rows::are_alike(&job.inputs, &batch[0].inputs)) {
                Some(rows) => {
                    room -= rows;
                    batch.extend(self.jobs.remove(at));
                }
                None => at += 1,
            }
        }
        Some(batch)
    }
}
