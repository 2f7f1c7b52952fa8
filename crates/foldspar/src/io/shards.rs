//! A model in several files, with a JSON index whose `weight_map` gives the file of each tensor.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::path::{Component, Path, PathBuf};

use super::json::Object;
use super::{StateDict, concerning, malformed, quoted};
use crate::{Error, Result};

/// The tensors that the index `text` lists. `open` reads a shard, given its path from the index's directory.
pub(super) fn read(text: &[u8], open: impl Fn(&Path) -> Result<StateDict>) -> Result<StateDict> {
    let index = Object::parse(text, "the index of shards")?;
    let files = index.object("weight_map")?;
    let files = files
        .ok_or_else(|| malformed!("it is JSON, but has no \"weight_map\" as an index of shards does"))?;
    let (mut state, mut shards) = (StateDict::new(), HashMap::new());
    for name in files.0.keys() {
        let file: String = files.get(name, "a file name")?;
        let in_shard = |error| concerning(format!("shard {}", quoted(&file)), error);
        let shard = match shards.entry(inside(&file).map_err(in_shard)?) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let mut shard = open(new.key()).map_err(in_shard)?;
                state.metadata_mut().append(shard.metadata_mut());
                new.insert(shard)
            }
        };
        if !shard.move_to(name, &mut state) {
            return Err(in_shard(malformed!("it lacks {}, which the index places there", quoted(name))));
        }
    }
    for (file, shard) in &shards {
        if let Some(name) = shard.names().find(|name| !state.contains(name)) {
            return Err(malformed!("shard {file:?} holds {}, which the index does not list", quoted(name)));
        }
    }
    Ok(state)
}

/// `file` as a path that cannot lead out of a directory.
fn inside(file: &str) -> Result<PathBuf> {
    let parts = Path::new(file).components().filter(|part| *part != Component::CurDir);
    if parts.clone().all(|part| matches!(part, Component::Normal(_))) {
        return Ok(parts.collect());
    }
    Err(malformed!("a shard must be in the directory of its index, or below it"))
}

/// The file that stands for a model's `directory`: its only index of safetensors, or else its only safetensors.
pub(super) fn main_file(directory: &Path) -> Result<PathBuf> {
    let entries = fs::read_dir(directory).map_err(|error| Error::io("load", error.to_string()))?;
    let paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    let ending =
        |end: &str| paths.iter().filter(|path| path.to_string_lossy().ends_with(end)).collect::<Vec<_>>();
    match (&ending(".safetensors.index.json")[..], &ending(".safetensors")[..]) {
        (&[only], _) | ([], &[only]) => Ok(only.clone()),
        _ => Err(Error::io(
            "load",
            "it is a directory without exactly one `.safetensors.index.json` or `.safetensors` file; name the file",
        )),
    }
}
