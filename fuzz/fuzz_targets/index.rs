//! The JSON index of a sharded model, beside the shards of the test suite.

#![no_main]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs, process};

static INDEX: LazyLock<PathBuf> = LazyLock::new(|| {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/foldspar/tests/golden/files");
    let directory = env::temp_dir().join(format!("foldspar-fuzz-{}", process::id()));
    fs::create_dir_all(&directory).unwrap();
    for shard in ["shard-1.safetensors", "shard-2.safetensors"] {
        fs::copy(files.join(shard), directory.join(shard)).unwrap();
    }
    directory.join("index.json")
});

libfuzzer_sys::fuzz_target!(|index: &[u8]| {
    if index.starts_with(b"{") {
        fs::write(&*INDEX, index).unwrap();
        foldspar_fuzz::check(foldspar::io::load(&*INDEX));
    }
});
