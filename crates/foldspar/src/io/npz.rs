//! NumPy's `.npz`: a zip archive of `.npy` files.

use std::path::Path;

use super::zip::{self, Archive, Entry};
use super::{StateDict, concerning, malformed, npy, output, quoted};
use crate::{Error, Result};

pub(super) fn read(archive: &Archive) -> Result<StateDict> {
    let within = |file: &str, error: Error| concerning(format!("entry {}", quoted(file)), error);
    let check = |entry: &Entry| npy::Header::parse(&entry.start(npy::MAX_HEADER)?, entry.len());
    // Every header is checked before any array is allocated.
    for (file, entry) in archive.entries() {
        if !file.ends_with(".npy") {
            return Err(malformed!(
                "it is a zip archive, but not a .npz or .pt file: it holds {}",
                quoted(file)
            ));
        }
        check(entry).map_err(|error| within(file, error))?;
    }
    let array = |(file, entry): (&str, &Entry)| {
        let tensor =
            entry.bytes().and_then(|bytes| npy::read(&bytes)).map_err(|error| within(file, error))?;
        Ok((file[..file.len() - ".npy".len()].to_owned(), tensor))
    };
    archive.entries().map(array).collect()
}

/// Writes the tensors of `state` as `numpy.savez` does, atomically. The format has no metadata and no bfloat16.
pub fn save_npz(path: impl AsRef<Path>, state: &StateDict) -> Result<()> {
    save("save_npz", path.as_ref(), state, false)
}

/// [`save_npz`] with compression, as `numpy.savez_compressed`.
pub fn save_npz_compressed(path: impl AsRef<Path>, state: &StateDict) -> Result<()> {
    save("save_npz_compressed", path.as_ref(), state, true)
}

fn save(name: &str, path: &Path, state: &StateDict, compress: bool) -> Result<()> {
    output::replace(name, path, |out| {
        let mut archive = zip::Writer::new(out, compress);
        for entry in state.iter() {
            let (name, tensor) = entry?;
            let added = archive.add(&format!("{name}.npy"), |out| npy::write(out, &tensor));
            added.map_err(|error| concerning(format!("tensor {}", quoted(name)), error))?;
        }
        archive.finish()
    })
}
