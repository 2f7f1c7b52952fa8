//! How an engine runs.

use std::time::Duration;

use foldspar::{Device, Error, Result};

const MOST_WORKERS: usize = 1024;

/// The options of an [`Engine`](crate::Engine).
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) device: Device,
    workers: Option<usize>,
    pub(crate) max_batch: usize,
    pub(crate) latency_budget: Duration,
    pub(crate) max_queue: usize,
    pub(crate) timeout: Duration,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            device: Device::Cpu,
            workers: None,
            max_batch: 32,
            latency_budget: Duration::from_millis(100),
            max_queue: 128,
            timeout: Duration::from_secs(60),
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Options {
        Options::default()
    }

    setters! {
        /// Where the model runs. Inputs are moved there, and outputs come back on the CPU.
        device: Device,
        /// How many batches may run at once. By default [`foldspar::num_threads`] on the CPU, and otherwise 2.
        workers: usize,
        /// The most rows in a batch, 32 by default. A larger request runs alone, and 1 turns batching off.
        max_batch: usize,
        /// The most time that the other requests in a batch should add to the oldest, 100 ms by default. It limits
        /// the size of a batch, by the speed of recent ones. No request ever waits for a batch to fill.
        latency_budget: Duration,
        /// How many requests may wait, 128 by default. More are refused.
        max_queue: usize,
        /// The deadline of a request that sets none, 60 s by default.
        timeout: Duration,
    }

    pub(crate) fn worker_count(&self) -> usize {
        // On a GPU, one worker copies while the other computes.
        self.workers.unwrap_or_else(|| if self.device.is_cpu() { foldspar::num_threads() } else { 2 })
    }

    pub(crate) fn check(&self) -> Result<()> {
        let fault = match self.worker_count() {
            count if !(1..=MOST_WORKERS).contains(&count) => {
                format!("got {count} workers; there must be 1 to {MOST_WORKERS}")
            }
            _ if self.max_batch == 0 => "`max_batch` is 0; it must be 1 or more".into(),
            _ if self.max_queue == 0 => "`max_queue` is 0; it must be 1 or more".into(),
            _ if self.timeout.is_zero() => "`timeout` is 0; it must be more".into(),
            _ => return foldspar::synchronize(self.device).map_err(|error| error.within("serve")),
        };
        Err(Error::value("serve", fault))
    }
}
