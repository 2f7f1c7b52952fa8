//! Lets the garbage collector feel memory that it cannot see.
//!
//! To the VM a tensor is a few words, so a process could drop gigabytes of them and never be collected. But the VM
//! counts each binary towards the next collection of every process that makes it or is sent it. So a large tensor
//! travels with a binary whose size is in proportion. All of those point to the same zeros, and cost no memory.

use std::sync::LazyLock;

use rustler::{Binary, Env, Resource, ResourceArc};

/// A process is collected after 370 KB of binaries by default, and so after 3 MB of tensors.
const RATIO: usize = 8;

/// A smaller tensor weighs little more than its own term.
const LEAST_BYTES: usize = 1024;

/// Comparing or hashing a tensor reads its ballast, on a normal scheduler.
static ZEROS: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; 4 << 20]);

/// A term to keep beside `resource`, which holds so many `bytes`.
pub fn ballast<'a>(env: Env<'a>, resource: &ResourceArc<impl Resource>, bytes: usize) -> Option<Binary<'a>> {
    (bytes >= LEAST_BYTES).then(|| resource.make_binary(env, |_| &ZEROS[..ZEROS.len().min(bytes / RATIO)]))
}
