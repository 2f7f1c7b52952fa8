//! The buffer of each window of addresses, and the bind groups made of them.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wgpu::{BindGroup, BindGroupLayout, Buffer};

/// The window behind each binding of a launch.
pub type Windows = SmallVec<[usize; 8]>;

/// Past this many, all bind groups are made anew.
const MOST_GROUPS: usize = 4096;

#[derive(Default)]
pub struct Buffers {
    by_window: FxHashMap<usize, Buffer>,
    groups: FxHashMap<Windows, BindGroup>,
}

impl Buffers {
    pub fn add(&mut self, buffers: Vec<(usize, Buffer)>) {
        self.by_window.extend(buffers);
    }

    /// Lets buffers go. Work that is queued keeps those that it needs.
    pub fn remove(&mut self, windows: impl Iterator<Item = usize>) {
        windows.for_each(|window| drop(self.by_window.remove(&window)));
        self.groups.retain(|windows, _| windows.iter().all(|window| self.by_window.contains_key(window)));
    }

    pub fn get(&self, window: usize) -> Option<&Buffer> {
        self.by_window.get(&window)
    }

    /// The bind group of `windows`, unless one has no buffer.
    ///
    /// Buffers are bound whole, and a shader is told where its operands start. They are all bound for writing, since
    /// wgpu forbids one dispatch to bind a buffer both ways.
    pub fn group(
        &mut self,
        device: &wgpu::Device,
        layout: &BindGroupLayout,
        windows: &Windows,
    ) -> Option<BindGroup> {
        if let Some(group) = self.groups.get(windows) {
            return Some(group.clone());
        }
        let entry = |(binding, &window)| {
            Some(wgpu::BindGroupEntry { binding, resource: self.get(window)?.as_entire_binding() })
        };
        let entries: Vec<_> = (0..).zip(windows).map(entry).collect::<Option<_>>()?;
        let group =
            device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries });
        if self.groups.len() == MOST_GROUPS {
            self.groups.clear();
        }
        self.groups.insert(windows.clone(), group.clone());
        Some(group)
    }
}
