//! A checkpoint, which is restored and trained on if it fits the model of `checkpoint-1.safetensors`.

#![no_main]

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use foldspar::ErrorKind;
use foldspar::io::Checkpoint;
use foldspar::nn::Linear;
use foldspar::optim::{Sgd, SgdOptions};
use foldspar::prelude::*;

static FILE: LazyLock<PathBuf> = LazyLock::new(|| foldspar_fuzz::directory().join("run.safetensors"));

fn resume(path: &Path) -> Result<()> {
    let model = Linear::new(2, 1)?;
    let mut sgd = Sgd::with(model.parameters(), 0.1, SgdOptions::new().momentum(0.5))?;
    Checkpoint::load(path)?.restore(&model, &mut [&mut sgd])?;
    let step = model.forward(&Tensor::rand([1, 2])?).backward().and_then(|()| sgd.step());
    step.expect("a checkpoint that was accepted can be trained on");
    Ok(())
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    // Anything else is another format, and may be an index that names other files.
    if file.get(8) == Some(&b'{') && !file.trim_ascii_start().starts_with(b"{") {
        std::fs::write(&*FILE, file).unwrap();
        if let Err(error) = resume(&FILE) {
            assert_ne!(error.kind(), ErrorKind::Memory, "{error}");
        }
    }
});
