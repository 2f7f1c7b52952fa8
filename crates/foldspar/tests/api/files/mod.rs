//! Reading and writing files. Those in `tests/golden/files` are made by `tests/golden/cases/files.py`.

mod checkpoints;
mod damage;
mod interrupted;
mod reading;
mod released;
mod state_dicts;
mod writing;

use std::fs;
use std::path::{Path, PathBuf};

use foldspar::Complex64;
use foldspar::prelude::*;

fn fixture(name: &str) -> PathBuf {
    crate::support::golden::folder().join("files").join(name)
}

/// An empty directory for the calling test. It is kept afterwards, to be looked at.
fn scratch() -> PathBuf {
    let test = std::thread::current().name().expect("a test's thread bears its name").replace("::", "-");
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    directory
}

/// A safetensors file with this very header.
fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

#[track_caller]
fn assert_same(got: &Tensor, want: &Tensor, what: &str) {
    let facts =
        |tensor: &Tensor| (tensor.dtype(), tensor.shape().clone(), tensor.to_vec::<Complex64>().unwrap());
    assert_eq!(facts(got), facts(want), "{what}");
}
