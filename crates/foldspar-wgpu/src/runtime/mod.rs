//! An open GPU.

mod adapters;
mod buffers;
mod download;
mod driver;
mod faults;
mod memory;
mod pipelines;
mod queue;
mod timing;

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub use adapters::{Adapter, adapters};
pub(crate) use buffers::Windows;
use download::{Download, Landings};
pub use driver::Count;
use driver::Driver;
pub(crate) use faults::own_slot;
use foldspar_core::memory::Arrival;
use foldspar_core::op::Op;
use foldspar_core::{Device, Result, View};
pub(crate) use pipelines::PARAM_BYTES;
use pipelines::Pipelines;
use queue::Queue;
pub(crate) use queue::TABLE_WORDS;

use crate::job::{Failure, Job};
use crate::kernels;

/// Moving this many bytes takes a fast GPU about as long as a launch does.
const BYTES_PER_LOAD: usize = 8 << 20;

static OPENED: [OnceLock<Result<&'static Gpu>>; Device::MAX_OF_KIND] =
    [const { OnceLock::new() }; Device::MAX_OF_KIND];

/// A GPU, which all threads share. It does its work in the order that they queue it.
pub struct Gpu {
    pub(crate) driver: Driver,
    pub(crate) pipelines: Pipelines,
    queue: Mutex<Queue>,
    landings: Landings,
    clocks: Mutex<Vec<(wgpu::QuerySet, wgpu::Buffer)>>,
    jobs: AtomicU32,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    /// The GPU of the adapter at `index`, if there is one. The first call opens it. It is an error if it is lost.
    pub fn open(index: usize) -> Result<Option<&'static Gpu>> {
        let Some(adapter) = adapters().get(index) else { return Ok(None) };
        let gpu = OPENED[index].get_or_init(|| Gpu::new(Device::Gpu(index), adapter)).clone()?;
        gpu.driver.check().map(|()| Some(gpu))
    }

    /// The GPU at `index`, if it has been opened.
    pub fn opened(index: usize) -> Option<&'static Gpu> {
        OPENED.get(index)?.get()?.clone().ok()
    }

    fn new(name: Device, adapter: &'static Adapter) -> Result<&'static Gpu> {
        let driver = Driver::open(name, adapter)?;
        let pipelines = Pipelines::new(&driver);
        let queue = Mutex::new(Queue::new(&driver, &pipelines)?);
        let (landings, clocks, jobs) = Default::default();
        let gpu = &*Box::leak(Box::new(Gpu { driver, pipelines, queue, landings, clocks, jobs }));
        foldspar_core::memory::register(name, Box::leak(Box::new(memory::Allocators::new(gpu))));
        Ok(gpu)
    }

    /// A GPU is never closed.
    fn for_ever(&self) -> &'static Gpu {
        let Device::Gpu(index) = self.driver.name else { unreachable!("a GPU is named as one") };
        Gpu::opened(index).expect("only `open` gives out a GPU")
    }

    pub(crate) fn adapter(&self) -> &'static Adapter {
        self.driver.adapter
    }

    pub(crate) fn queue(&self) -> MutexGuard<'_, Queue> {
        lock(&self.queue)
    }

    /// How many times `what` has happened.
    pub fn count(&self, what: Count) -> u64 {
        self.driver.count(what).load(Ordering::Relaxed)
    }

    /// Queues `op`, which is part of the operation `name`. False if this GPU lacks it; the inputs are then unchanged.
    ///
    /// # Safety
    /// That of [`Backend::run`](foldspar_core::Backend::run), and every operand is on this GPU.
    pub unsafe fn run(
        &self,
        name: &'static str,
        op: &Op,
        inputs: &[View<'_>],
        outputs: &[View<'_>],
    ) -> Result<bool> {
        self.driver.check()?;
        let job = Job::new(self.for_ever(), name, self.jobs.fetch_add(1, Ordering::Relaxed) | 1 << 31);
        match kernels::run(&job, op, inputs, outputs) {
            Ok(()) => {}
            Err(Failure::Error(error)) => return Err(error),
            Err(Failure::Lacking | Failure::TooLarge) => {
                self.driver.note(Count::Fallbacks);
                return Ok(false);
            }
        }
        let doubts = inputs
            .iter()
            .fold(job.doubts(), |doubts, input| doubts | input.storage.doubts().load(Ordering::Relaxed));
        outputs.iter().for_each(|output| _ = output.storage.doubts().fetch_or(doubts, Ordering::Relaxed));
        let bytes: usize =
            inputs.iter().chain(outputs).map(|view| view.bytes().min(view.storage.memory().size())).sum();
        self.queue().add_load(&self.driver, 1 + bytes / BYTES_PER_LOAD).map(|()| true)
    }

    /// Queues a copy of `bytes` to `to`.
    ///
    /// # Safety
    /// It is memory of this GPU and of that size, which nothing else uses.
    pub unsafe fn upload(&self, bytes: &[u8], to: &foldspar_core::memory::Memory) -> Result<()> {
        self.driver.check()?;
        self.driver.note(Count::Uploads);
        let mut queue = self.queue();
        queue.upload(&self.driver, bytes, to.as_ptr().addr())?;
        // The bus is about a hundred times slower than the GPU's memory.
        queue.add_load(&self.driver, 1 + bytes.len() / (BYTES_PER_LOAD / 128))
    }

    /// Starts to copy `from`, a view on this GPU with no gaps, to the host.
    pub fn download(&self, from: View<'_>) -> Result<Box<dyn Arrival>> {
        self.driver.note(Count::Downloads);
        let (start, doubts) = (from.first().addr(), from.storage.doubts().load(Ordering::Relaxed));
        Ok(Box::new(Download::start(self.for_ever(), start..start + from.bytes(), doubts)?))
    }

    /// Waits for all that is queued, and reports any fault in this thread's part of it.
    pub fn synchronize(&self) -> Result<()> {
        Download::start(self.for_ever(), 0..0, 0)?.finish(|_| {})?;
        self.finish()
    }

    /// Waits for all that is queued.
    fn finish(&self) -> Result<()> {
        self.driver.check()?;
        let (submission, ticket) = self.queue().flush_to_wait(&self.driver)?;
        self.driver.wait(&submission, &ticket)
    }

    /// Loses the device, as a driver's reset would. It is for tests.
    pub fn lose(&self) {
        self.driver.device.destroy();
    }
}
