//! The JSON index of a sharded model, beside the shards of the test suite.

#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

static INDEX: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = foldspar_fuzz::directory();
    for shard in ["shard-1.safetensors", "shard-2.safetensors"] {
        fs::copy(foldspar_fuzz::golden("files").join(shard), directory.join(shard)).unwrap();
    }
    directory.join("index.json")
});

libfuzzer_sys::fuzz_target!(|index: &[u8]| {
    if index.starts_with(b"{") {
        fs::write(&*INDEX, index).unwrap();
        foldspar_fuzz::check(foldspar::io::load(&*INDEX));
    }
});
