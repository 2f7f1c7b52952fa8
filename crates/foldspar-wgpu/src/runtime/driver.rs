//! The wgpu device, with its failures turned into errors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use foldspar_core::{Device, Error, Result};
use wgpu::{Buffer, BufferUsages, ErrorFilter, Features, SubmissionIndex};

use super::adapters::{Adapter, F64};

/// What a GPU keeps count of.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Count {
    Dispatches,
    Submissions,
    Pipelines,
    Buffers,
    Uploads,
    Downloads,
    Fallbacks,
}

/// Set when the driver calls back, to whether all went well.
pub type Ticket = Arc<OnceLock<bool>>;

pub struct Driver {
    pub name: Device,
    pub adapter: &'static Adapter,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    /// Why nothing more can be done. Work that was queued may be missing then, so no value can be trusted.
    failure: Arc<OnceLock<String>>,
    process: u32,
    counts: [AtomicU64; Count::Fallbacks as usize + 1],
}

impl Driver {
    pub fn open(name: Device, adapter: &'static Adapter) -> Result<Driver> {
        let mut wanted = Features::TIMESTAMP_QUERY;
        wanted.set(F64, adapter.has_f64);
        wanted.set(Features::SUBGROUP, adapter.has_subgroups);
        let descriptor = wgpu::DeviceDescriptor {
            required_features: adapter.inner.features() & wanted,
            required_limits: adapter.inner.limits(),
            // foldspar's allocator already divides large buffers, and must be able to give them back.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) =
            pollster::block_on(adapter.inner.request_device(&descriptor)).map_err(|error| {
                Error::device("device", format!("{name} ({}) does not open: {error}", adapter.name))
            })?;
        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (failure.clone(), failure.clone());
        device.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(error.to_string())));
        device.set_device_lost_callback(move |_, cause| _ = on_loss.set(cause));
        Ok(Driver {
            name,
            adapter,
            device,
            queue,
            failure,
            process: std::process::id(),
            counts: Default::default(),
        })
    }

    /// Whether this is the child of a `fork`, where the driver's threads are gone and any lock may be held.
    pub fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }

    /// Refuses a device that can do no more work.
    pub fn check(&self) -> Result<()> {
        let name = self.name;
        if self.is_forked() {
            let cure = "start the child with `spawn`, or open the GPU only after the fork";
            return Err(Error::device(
                "device",
                format!("{name} was opened before this process forked; {cure}"),
            ));
        }
        let Some(cause) = self.failure.get() else { return Ok(()) };
        let cause = if cause.is_empty() { "the driver gives no reason" } else { cause.trim() };
        Err(Error::device(
            "device",
            format!("{name} is lost, with its tensors ({cause}); restart the program"),
        ))
    }

    /// Gives the device up for `cause`, unless it is lost already, and says so.
    pub fn fail(&self, cause: impl ToString) -> Error {
        _ = self.failure.set(cause.to_string());
        self.check().expect_err("it has failed")
    }

    pub fn count(&self, what: Count) -> &AtomicU64 {
        &self.counts[what as usize]
    }

    pub fn note(&self, what: Count) {
        self.count(what).fetch_add(1, Ordering::Relaxed);
    }

    /// What `make` creates, or why it could not. The device stays usable either way.
    pub fn attempt<T>(&self, make: impl FnOnce(&wgpu::Device) -> T) -> Result<T, wgpu::Error> {
        let filters = [ErrorFilter::OutOfMemory, ErrorFilter::Validation, ErrorFilter::Internal];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let made = make(&self.device);
        let errors = scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop()));
        errors.last().map_or(Ok(made), Err)
    }

    /// A new buffer. One that the host can write to starts mapped.
    pub fn buffer(&self, size: usize, usage: BufferUsages) -> Result<Buffer> {
        let mapped_at_creation = usage.contains(BufferUsages::MAP_WRITE);
        let descriptor = wgpu::BufferDescriptor { label: None, size: size as u64, usage, mapped_at_creation };
        let made = self.attempt(|device| device.create_buffer(&descriptor));
        self.check()?;
        self.note(Count::Buffers);
        made.map_err(|_| Error::memory("allocate", "the driver has no more memory"))
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder) -> Result<SubmissionIndex> {
        let submission = self.queue.submit([encoder.finish()]);
        self.note(Count::Submissions);
        self.check().and_then(|()| submission.ok_or_else(|| self.fail("it refuses work")))
    }

    /// Waits for `submission`, and for the callback that sets `ticket`, which another thread may be running.
    pub fn wait(&self, submission: &SubmissionIndex, ticket: &Ticket) -> Result<()> {
        while ticket.get().is_none() {
            self.check()?;
            let until = wgpu::PollType::Wait { submission_index: Some(submission.clone()), timeout: None };
            // wgpu has no other way to report a device that is lost during the wait.
            match catch_unwind(AssertUnwindSafe(|| self.device.poll(until))) {
                Ok(Ok(_)) if ticket.get().is_none() => std::thread::yield_now(),
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return Err(self.fail(error)),
                Err(_) => return Err(self.fail("it stopped answering")),
            }
        }
        if ticket.get() == Some(&true) {
            self.check()
        } else {
            Err(self.fail("its memory could not be mapped"))
        }
    }
}
