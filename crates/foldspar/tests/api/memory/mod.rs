//! Allocators, figures, limits and recordings.

mod allocators;
mod figures;
mod recording;
#[cfg(target_os = "linux")]
mod system;

use std::process::Command;
use std::{env, thread};

use foldspar::{Device, Result};
use foldspar_core::memory::Memory;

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

/// Runs the calling test's `body` in a process of its own, since the figures and settings are process-wide.
fn alone(body: impl FnOnce() -> Result<()>) -> Result<()> {
    const IS_ALONE: &str = "FOLDSPAR_TEST_ALONE";
    if env::var_os(IS_ALONE).is_some() {
        return body();
    }
    let name = thread::current().name().expect("a test's thread bears its name").to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    let output = command.args(["--exact", &name]).env(IS_ALONE, "1").output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && report.contains(" 1 passed"), "{}\n{report}", output.status);
    Ok(())
}
