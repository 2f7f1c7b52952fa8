//! Finds the machine's GPUs, and what each can do.

use std::sync::LazyLock;

use foldspar_core::Device;
use wgpu::{Backend, DeviceType, Features};

use crate::shader::THREADS;

/// Bounds the size of one buffer, and so of one binding, below what the adapter allows.
const BUFFER_BYTES: &str = "FOLDSPAR_GPU_BUFFER_BYTES";

/// `0` keeps kernels from using subgroups.
const SUBGROUPS: &str = "FOLDSPAR_GPU_SUBGROUPS";

/// f64 is read and written as its bits, which takes 64-bit integers.
pub(super) const F64: Features = Features::SHADER_F64.union(Features::SHADER_INT64);

/// A GPU, or a program that stands in for one.
pub struct Adapter {
    pub(super) inner: wgpu::Adapter,
    /// The name of the product.
    pub name: String,
    /// The interface that it is reached through.
    pub api: &'static str,
    /// Whether it runs on the CPU.
    pub is_software: bool,
    /// Whether its shaders can compute in f64.
    pub has_f64: bool,
    /// Whether neighbouring threads can read each other's registers.
    pub(crate) has_subgroups: bool,
    /// Whether its memory is the host's.
    pub(crate) shares_memory: bool,
    /// The size of the largest buffer, a power of two. Longer blocks of memory go on in the next.
    pub(crate) window: usize,
    /// How many buffers the operands of one launch may lie in.
    pub(crate) bindings: usize,
    /// The bytes that the threads of a workgroup can share.
    pub(crate) shared_bytes: usize,
}

/// The adapters that can run the kernels, the best first.
pub fn adapters() -> &'static [Adapter] {
    static ADAPTERS: LazyLock<Vec<Adapter>> = LazyLock::new(find);
    &ADAPTERS
}

fn find() -> Vec<Adapter> {
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Vec::new();
    }
    // A debug build would otherwise load the drivers' own checks, where they are installed.
    let flags = wgpu::InstanceFlags::empty();
    let descriptor =
        wgpu::InstanceDescriptor { flags, ..wgpu::InstanceDescriptor::new_without_display_handle() };
    let instance = wgpu::Instance::new(descriptor.with_env());
    let mut found = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    found.retain(|adapter| adapter.limits().max_compute_invocations_per_workgroup as usize >= THREADS);
    // Windows shows a card through two interfaces.
    let infos: Vec<_> = found.iter().map(wgpu::Adapter::get_info).collect();
    found.retain(|adapter| {
        let info = adapter.get_info();
        let is_twin = |other: &wgpu::AdapterInfo| (other.vendor, other.device) == (info.vendor, info.device);
        info.backend != Backend::Dx12
            || !infos.iter().any(|other| other.backend == Backend::Vulkan && is_twin(other))
    });
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    found.into_iter().take(Device::MAX_OF_KIND).map(describe).collect()
}

fn describe(inner: wgpu::Adapter) -> Adapter {
    let (info, limits) = (inner.get_info(), inner.limits());
    let asked = std::env::var(BUFFER_BYTES).ok().and_then(|bytes| bytes.parse::<u64>().ok());
    let largest = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(1 << 31);
    // Two storage buffers are the queue's own. Metal counts its uniform one too, and keeps another for itself.
    let taken = if info.backend == Backend::Metal { 4 } else { 2 };
    Adapter {
        api: info.backend.to_str(),
        is_software: info.device_type == DeviceType::Cpu,
        has_f64: inner.features().contains(F64),
        has_subgroups: inner.features().contains(Features::SUBGROUP)
            && std::env::var_os(SUBGROUPS).is_none_or(|setting| setting != "0"),
        shares_memory: info.device_type != DeviceType::DiscreteGpu,
        window: 1 << asked.map_or(largest, |asked| asked.max(4096).min(largest)).ilog2(),
        bindings: (limits.max_storage_buffers_per_shader_stage as usize).min(128).saturating_sub(taken),
        shared_bytes: limits.max_compute_workgroup_storage_size as usize,
        name: info.name,
        inner,
    }
}
