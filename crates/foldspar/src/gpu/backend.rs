//! The wgpu back end, as an accelerator.

use std::time::Duration;

use foldspar_core::View;
use foldspar_core::memory::Arrival;
use foldspar_core::op::Op;
use foldspar_wgpu::{Count, Gpu};

use super::{Adapter, Counts};
use crate::device::{Accelerator, time_by_host};
use crate::{Device, Result};

pub fn adapters() -> Vec<Adapter> {
    let describe = |(index, found): (usize, &foldspar_wgpu::Adapter)| Adapter {
        device: Device::Gpu(index),
        name: found.name.clone(),
        api: found.api.into(),
        is_software: found.is_software,
        has_f64: found.has_f64,
    };
    foldspar_wgpu::adapters().iter().enumerate().map(describe).collect()
}

pub fn open(index: usize) -> Result<Option<&'static dyn Accelerator>> {
    Ok(Gpu::open(index)?.map(|gpu| gpu as &dyn Accelerator))
}

pub fn counts(index: usize) -> Counts {
    Gpu::opened(index).map_or_else(Counts::default, |gpu| Counts {
        dispatches: gpu.count(Count::Dispatches),
        submissions: gpu.count(Count::Submissions),
        pipelines: gpu.count(Count::Pipelines),
        buffers: gpu.count(Count::Buffers),
        uploads: gpu.count(Count::Uploads),
        downloads: gpu.count(Count::Downloads),
        fallbacks: gpu.count(Count::Fallbacks),
    })
}

impl Accelerator for Gpu {
    unsafe fn run(
        &self,
        name: &'static str,
        op: &Op,
        inputs: &[View<'_>],
        outputs: &[View<'_>],
    ) -> Result<bool> {
        // SAFETY: the caller's promise, and dispatch brings all operands to one device.
        unsafe { Gpu::run(self, name, op, inputs, outputs) }
    }

    unsafe fn upload(&self, from: View<'_>, to: View<'_>) -> Result<()> {
        // SAFETY: `from` is host memory with no gaps, and `to` is all of a storage of its size.
        unsafe {
            Gpu::upload(self, std::slice::from_raw_parts(from.first(), from.bytes()), to.storage.memory())
        }
    }

    unsafe fn download(&self, from: View<'_>) -> Result<Box<dyn Arrival>> {
        Gpu::download(self, from)
    }

    fn synchronize(&self) -> Result<()> {
        Gpu::synchronize(self)
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        Gpu::time(self, work)?.map_or_else(|| time_by_host(self, work), Ok)
    }
}
