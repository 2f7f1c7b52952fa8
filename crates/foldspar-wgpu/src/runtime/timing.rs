//! Times work by the GPU's own clock.

use std::time::Duration;

use foldspar_core::Result;
use wgpu::BufferUsages;

use super::download::Landing;
use super::queue::Command;
use super::{Gpu, lock};

impl Gpu {
    /// How long the GPU takes over what `work` queues. If it has no clock, `work` is not run.
    pub fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Option<Duration>> {
        if !self.driver.device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Ok(None);
        }
        self.finish()?;
        let idle = lock(&self.clocks).pop();
        let (queries, times) = idle.map_or_else(|| self.new_clock(), Ok)?;
        self.queue().push(Command::Stamp(queries.clone(), 0));
        work()?;
        let mut queue = self.queue();
        queue.push(Command::Stamp(queries.clone(), 1));
        queue.push(Command::Resolve(queries.clone(), times.clone()));
        let landing = Landing::new(self, &mut queue, (times.clone(), 0), 16)?;
        let (submission, _) = queue.flush_to_wait(&self.driver)?;
        drop(queue);
        let ticks = landing.read(self, &submission, |bytes| {
            let [start, end] =
                [0, 8].map(|at| u64::from_le_bytes(std::array::from_fn(|byte| bytes[at + byte])));
            end.saturating_sub(start)
        })?;
        lock(&self.clocks).push((queries, times));
        let nanoseconds = ticks as f64 * f64::from(self.driver.queue.get_timestamp_period());
        Ok(Some(Duration::from_nanos(nanoseconds as u64)))
    }

    fn new_clock(&self) -> Result<(wgpu::QuerySet, wgpu::Buffer)> {
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let times = self.driver.buffer(16, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC)?;
        Ok((self.driver.device.create_query_set(&descriptor), times))
    }
}
