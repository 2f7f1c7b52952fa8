//! Compiles each shader once.

use std::sync::{Arc, Mutex, OnceLock};

use foldspar_core::Error;
use rustc_hash::FxHashMap;
use wgpu::{BindGroupLayout, BindingType, BufferBindingType, ComputePipeline};

use super::driver::{Count, Driver};
use super::lock;
use crate::job::{Failure, Outcome};
use crate::shader::Shader;

/// The size of a launch's view of its parameters.
pub const PARAM_BYTES: usize = 4096;

pub struct Pipeline {
    pub compiled: ComputePipeline,
    pub operands: BindGroupLayout,
}

/// Threads that want a shader while one compiles it wait for that one.
type Entry = Arc<OnceLock<Outcome<Arc<Pipeline>>>>;

pub struct Pipelines {
    /// The layout of the queue's own buffers: the parameters, the tables, and the faults.
    pub common: BindGroupLayout,
    by_shader: Mutex<FxHashMap<Shader, Entry>>,
}

impl Pipelines {
    pub fn new(driver: &Driver) -> Pipelines {
        let kinds = [BufferBindingType::Uniform, BufferBindingType::Storage { read_only: true }, WRITABLE];
        Pipelines { common: layout(&driver.device, kinds.into_iter()), by_shader: Mutex::default() }
    }

    /// The pipeline of `shader`, whose operands take `bindings`.
    pub fn get(&self, driver: &Driver, shader: &Shader, bindings: usize) -> Outcome<Arc<Pipeline>> {
        let known = lock(&self.by_shader).get(shader).cloned();
        let entry = known.unwrap_or_else(|| lock(&self.by_shader).entry(shader.clone()).or_default().clone());
        entry.get_or_init(|| self.compile(driver, shader, bindings)).clone()
    }

    fn compile(&self, driver: &Driver, shader: &Shader, bindings: usize) -> Outcome<Arc<Pipeline>> {
        let source = wgpu::ShaderSource::Wgsl(shader.source(driver.adapter)?.into());
        let mut complaints = String::new();
        let made = driver.attempt(|device| {
            let operands = layout(device, std::iter::repeat_n(WRITABLE, bindings));
            let groups = [Some(&self.common), Some(&operands)];
            let whole = wgpu::PipelineLayoutDescriptor {
                label: None,
                bind_group_layouts: &groups,
                immediate_size: 0,
            };
            let descriptor = wgpu::ShaderModuleDescriptor { label: Some(shader.name()), source };
            // SAFETY: the shape rules keep every view within its storage, kernels check the indices that users give,
            // and their loops are bounded by sizes. No divisor is zero.
            let module = unsafe {
                device.create_shader_module_trusted(descriptor, wgpu::ShaderRuntimeChecks::unchecked())
            };
            let messages = pollster::block_on(module.get_compilation_info()).messages;
            complaints.extend(messages.into_iter().map(|complaint| complaint.message));
            let compiled = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(shader.name()),
                layout: Some(&device.create_pipeline_layout(&whole)),
                module: &module,
                entry_point: None,
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            });
            Arc::new(Pipeline { compiled, operands })
        });
        driver.check()?;
        driver.note(Count::Pipelines);
        let refused = |error| {
            format!(
                "{} refuses the shader `{}`; use the CPU for this. {error}{complaints}",
                driver.name,
                shader.name()
            )
        };
        made.map_err(|error| Failure::Error(Error::device("compile", refused(error))))
    }
}

const WRITABLE: BufferBindingType = BufferBindingType::Storage { read_only: false };

fn layout(device: &wgpu::Device, kinds: impl Iterator<Item = BufferBindingType>) -> BindGroupLayout {
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: BindingType::Buffer {
            ty,
            has_dynamic_offset: ty == BufferBindingType::Uniform,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(kinds).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}
