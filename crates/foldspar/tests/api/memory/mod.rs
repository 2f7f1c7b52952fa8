//! Allocators, figures, limits and recordings.

mod allocators;
mod figures;
mod recording;
#[cfg(target_os = "linux")]
mod system;

use foldspar::{Device, Result};
use foldspar_core::memory::Memory;

use crate::support::alone;

const CPU: Device = Device::Cpu;
const MIB: usize = 1 << 20;

/// What a tensor of `size` bytes holds.
fn bytes(size: usize) -> Result<Memory> {
    Memory::allocate(CPU, size)
}

fn contents(memory: &mut Memory) -> &mut [u8] {
    // SAFETY: the memory is borrowed for as long as the slice is, and tests write before they read.
    unsafe { std::slice::from_raw_parts_mut(memory.as_ptr(), memory.size()) }
}
