//! What every target asks of a reader, and what several feed it with.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::{env, fs, process};

use foldspar::io::StateDict;
use foldspar::nn::Module;
use foldspar::pt2::Model;
use foldspar::{ErrorKind, Result, Tensor};
use zip::write::{SimpleFileOptions, ZipWriter};

/// Prints `tensor`, which reads its corners: its lowest and highest addresses.
pub fn touch(tensor: &Tensor) {
    if tensor.dim() <= 4 {
        std::hint::black_box(tensor.to_string());
    }
}

/// A file gives tensors that can be read, or is refused for its content. It never runs out of memory.
pub fn check(loaded: Result<StateDict>) {
    let read = |state: StateDict| state.iter().try_for_each(|entry| entry.map(|(_, tensor)| touch(&tensor)));
    if let Err(error) = loaded.and_then(read) {
        assert!(matches!(error.kind(), ErrorKind::Format | ErrorKind::Io), "{error}");
    }
}

/// [`check`] on `file`, if it has `signature` at `position`.
pub fn check_marked(file: &[u8], position: usize, signature: &[u8]) {
    if file.get(position..).is_some_and(|rest| rest.starts_with(signature)) {
        check(foldspar::io::load_bytes(file));
    }
}

/// The model in `file`, whose weights and ports can be read, unless it is refused for its content.
pub fn load_model(file: &[u8]) -> Option<Model> {
    let is_refusal = |kind| matches!(kind, ErrorKind::Format | ErrorKind::Value);
    let model =
        Model::load_bytes(file).inspect_err(|error| assert!(is_refusal(error.kind()), "{error}")).ok()?;
    check(model.state_dict());
    let summary = model.summary();
    summary.inputs.iter().chain(&summary.outputs).for_each(|port| drop(port.to_string()));
    Some(model)
}

/// A `.pt2` file with these JSON texts, and zeros under the names that PyTorch gives its first tensors.
pub fn package(graph: &[u8], weights: &[u8], constants: &[u8]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, content: &[u8]| {
        archive.start_file(name, SimpleFileOptions::default()).unwrap();
        archive.write_all(content).unwrap();
    };
    add("archive_format", b"pt2");
    add("models/model.json", graph);
    add("data/weights/model_weights_config.json", weights);
    add("data/constants/model_constants_config.json", constants);
    for at in 0..6 {
        add(&format!("data/weights/weight_{at}"), &[0; 256]);
        add(&format!("data/constants/tensor_{at}"), &[0; 256]);
    }
    archive.finish().unwrap().into_inner()
}

/// One of the files that the test suite has from PyTorch.
pub fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/foldspar/tests/golden").join(name)
}

/// A directory for this process's files.
pub fn directory() -> PathBuf {
    let directory = env::temp_dir().join(format!("foldspar-fuzz-{}", process::id()));
    fs::create_dir_all(&directory).unwrap();
    directory
}
