//! How a test starts its own program again.

use std::env;
use std::ffi::OsString;

/// The path of this program, after the words of the emulator that Cargo runs it in, if there is one.
pub fn this_program() -> impl Iterator<Item = OsString> {
    let emulator = env::var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER").unwrap_or_default();
    let words = emulator.split_whitespace().filter(|_| cfg!(target_arch = "aarch64")).map(OsString::from);
    words.collect::<Vec<_>>().into_iter().chain([env::current_exe().unwrap().into()])
}
