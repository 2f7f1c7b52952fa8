//! Counts what an engine has done.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Failure;
use crate::request::Outcome;
use crate::version::Version;

/// How many answers the percentiles are taken over.
const RECENT_ANSWERS: usize = 256;

const SECONDS: &[f64] =
    &[1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10.];
const SIZES: &[f64] = &[1., 2., 4., 8., 16., 32., 64., 128.];

/// An engine's figures. Counts and times run from its start, through all reloads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The version that takes new requests: 1, and 1 more for each reload.
    pub version: u64,
    /// The reloads that left the old version in place.
    pub failed_reloads: u64,
    /// The most rows in a batch. It is 1 if this version cannot be batched.
    pub max_batch: usize,
    /// The requests that wait now.
    pub queued: usize,
    /// The batches that run now.
    pub running: usize,
    /// The requests that got an answer.
    pub answered: u64,
    /// Those that ended in [`Failure::Invalid`].
    pub invalid: u64,
    /// Those that ended in [`Failure::Overloaded`].
    pub overloaded: u64,
    /// Those whose deadline passed.
    pub timed_out: u64,
    /// Those that ended in [`Failure::Internal`].
    pub internal: u64,
    /// Those that were withdrawn before their deadline.
    pub withdrawn: u64,
    /// The batches that gave answers, those of one request included.
    pub batches: u64,
    /// The time that answered requests waited, in all.
    pub queue_time: Duration,
    /// The time that those batches ran, in all.
    pub compute_time: Duration,
    /// The median time from request to answer, over the last 256 answers.
    pub latency_p50: Duration,
    /// Their 99th percentile.
    pub latency_p99: Duration,
}

#[derive(Clone)]
pub(crate) struct Histogram {
    pub bounds: &'static [f64],
    /// How many values fell at or under each bound and over the one before, and lastly over them all.
    pub counts: Vec<u64>,
    pub sum: f64,
}

impl Histogram {
    fn new(bounds: &'static [f64]) -> Histogram {
        Histogram { bounds, counts: vec![0; bounds.len() + 1], sum: 0.0 }
    }

    fn add(&mut self, value: f64) {
        self.counts[self.bounds.partition_point(|&bound| bound < value)] += 1;
        self.sum += value;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

#[derive(Clone)]
pub(crate) struct Tally {
    pub failed_reloads: u64,
    pub queue_seconds: Histogram,
    pub compute_seconds: Histogram,
    pub batch_sizes: Histogram,
    /// Only the counts of requests without an answer are kept here.
    failures: Stats,
    latencies: VecDeque<Duration>,
}

impl Default for Tally {
    fn default() -> Tally {
        Tally {
            failed_reloads: 0,
            queue_seconds: Histogram::new(SECONDS),
            compute_seconds: Histogram::new(SECONDS),
            batch_sizes: Histogram::new(SIZES),
            failures: Stats::default(),
            latencies: VecDeque::new(),
        }
    }
}

impl Tally {
    pub fn count_batch(&mut self, requests: usize, time: Duration) {
        self.batch_sizes.add(requests as f64);
        self.compute_seconds.add(time.as_secs_f64());
    }

    pub fn count(&mut self, outcome: &Outcome) {
        match outcome {
            Ok(answer) => {
                self.queue_seconds.add(answer.queue_time.as_secs_f64());
                self.latencies.truncate(RECENT_ANSWERS - 1);
                self.latencies.push_front(answer.queue_time + answer.compute_time);
            }
            Err(failure) => self.count_failure(failure),
        }
    }

    pub fn count_failure(&mut self, failure: &Failure) {
        *match failure {
            Failure::Invalid(_) => &mut self.failures.invalid,
            Failure::Overloaded => &mut self.failures.overloaded,
            Failure::TimedOut => &mut self.failures.timed_out,
            Failure::Internal(_) => &mut self.failures.internal,
        } += 1;
    }

    /// Counts a request whose inputs could not even be read.
    #[cfg(feature = "http")]
    pub fn count_malformed(&mut self) {
        self.failures.invalid += 1;
    }

    pub fn count_withdrawal(&mut self, is_overdue: bool) {
        *if is_overdue { &mut self.failures.timed_out } else { &mut self.failures.withdrawn } += 1;
    }

    pub fn stats(mut self, version: &Version, queued: usize, running: usize) -> Stats {
        let latencies = self.latencies.make_contiguous();
        latencies.sort_unstable();
        let percentile =
            |percent: usize| latencies.get(latencies.len() * percent / 100).copied().unwrap_or_default();
        Stats {
            version: version.number,
            failed_reloads: self.failed_reloads,
            max_batch: version.max_batch,
            queued,
            running,
            answered: self.queue_seconds.count(),
            batches: self.batch_sizes.count(),
            queue_time: Duration::from_secs_f64(self.queue_seconds.sum),
            compute_time: Duration::from_secs_f64(self.compute_seconds.sum),
            latency_p50: percentile(50),
            latency_p99: percentile(99),
            ..self.failures
        }
    }
}
