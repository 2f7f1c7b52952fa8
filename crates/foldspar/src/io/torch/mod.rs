//! What `torch.save` writes: a pickle whose tensors refer to storages that lie outside it.
//!
//! `pickle` reads it into plain values, `names` says what the Python names in it stand for, `tensors` rebuilds
//! tensors and arrays, and `flatten` gives each its dotted name.

mod flatten;
mod names;
mod pickle;
mod tensors;

use std::collections::HashMap;

use pickle::{Pickle, Value};
use tensors::{Declared, Storages};

use super::bytes::{Bytes, Cursor};
use super::zip::Archive;
use super::{LoadOptions, MAX_HEADER, StateDict, concerning, malformed, quoted};
use crate::Result;

/// The first pickle in a file of the format before PyTorch 1.6.
const LEGACY_MAGIC: i128 = 0x1950_a86a_20f9_469c_fc6c;

/// The folder, with its slash, that `torch.save` put everything in, if it made this archive.
pub(super) fn folder(archive: &Archive) -> Result<Option<&str>> {
    let holding = |file: &str| {
        let mut folders = archive.entries().filter_map(|(name, _)| name.strip_suffix(file));
        folders.find(|folder| folder.split_once('/').is_some_and(|(_, rest)| rest.is_empty()))
    };
    if holding("constants.pkl").is_some() {
        let cure =
            "in Python, save its weights with `torch.save(torch.jit.load(path).state_dict(), new_path)`";
        return Err(malformed!("it is a TorchScript program, not a state dict; {cure}"));
    }
    if holding("archive_format").is_some() {
        let cure =
            "in Python, save its weights with `torch.save(torch.export.load(path).state_dict, new_path)`";
        return Err(malformed!("it is an exported .pt2 program, not a state dict; {cure}"));
    }
    Ok(holding("data.pkl"))
}

pub(super) fn read_archive(archive: &Archive, folder: &str, options: &LoadOptions) -> Result<StateDict> {
    let entry = |name: &str| archive.get(&format!("{folder}{name}"));
    let big_endian = match entry("byteorder").map(|entry| entry.start(8)).transpose()?.as_deref() {
        None | Some(b"little") => false,
        Some(b"big") => true,
        Some(other) => {
            return Err(malformed!("its byte order is \"{}\", not little or big", other.escape_ascii()));
        }
    };
    let text = entry("data.pkl").filter(|entry| entry.len() <= MAX_HEADER);
    let text = text.ok_or_else(|| malformed!("the pickle is longer than the limit of {MAX_HEADER} bytes"))?;
    let text = text.verified().map_err(|error| concerning("data.pkl", error))?;
    let pickle = Pickle::parse(&mut Cursor::at(&text, 0))?;
    names::check(&pickle, options)?;
    // Every storage is found and measured before any is copied.
    let mut found = Vec::new();
    for (key, declared) in tensors::declared(&pickle)? {
        let data =
            entry(&format!("data/{key}")).ok_or_else(|| in_storage(key, malformed!("it is missing")))?;
        declared.check(data.len()).map_err(|error| in_storage(key, error))?;
        found.push((key, data));
    }
    let bytes =
        found.into_iter().map(|(key, data)| Ok((key, data.bytes().map_err(|error| in_storage(key, error))?)));
    flatten::flatten(&pickle, Storages::new(bytes.collect::<Result<_>>()?, big_endian))
}

/// Five pickles: a magic number, a version, facts about the system, the object, and the keys of the storages.
/// Then each storage follows its element count. It is little-endian on every system.
pub(super) fn read_legacy(file: &Bytes, options: &LoadOptions) -> Result<StateDict> {
    let mut cursor = Cursor::at(file, 0);
    let magic = Pickle::parse(&mut cursor)?;
    if !matches!(magic.get(magic.root), Value::Int(LEGACY_MAGIC)) {
        return Err(malformed!(
            "it is a pickle that `torch.save` did not write; save the state dict with `torch.save`"
        ));
    }
    let mut next = || Pickle::parse(&mut cursor);
    let (_version, _system, pickle) = (next()?, next()?, next()?);
    names::check(&pickle, options)?;
    let (listing, declared) = (next()?, tensors::declared(&pickle)?);
    let unlisted = || malformed!("corrupt: its list of storages is not that of its tensors");
    let mut bytes = HashMap::new();
    for &key in listing.list(listing.root).ok_or_else(unlisted)? {
        let (&key, declared) =
            listing.text(key).and_then(|key| declared.get_key_value(key)).ok_or_else(unlisted)?;
        bytes.insert(
            key,
            legacy_storage(file, &mut cursor, declared).map_err(|error| in_storage(key, error))?,
        );
    }
    if bytes.len() != declared.len() {
        return Err(unlisted());
    }
    flatten::flatten(&pickle, Storages::new(bytes, false))
}

fn legacy_storage(file: &Bytes, cursor: &mut Cursor<'_>, declared: &Declared) -> Result<Bytes> {
    let len = cursor.size(8, "its length")?.saturating_mul(declared.encoding.size);
    declared.check(len)?;
    let start = cursor.position;
    cursor.take(len, "its data")?;
    file.part(start, len, "its data")
}

fn in_storage(key: &str, error: crate::Error) -> crate::Error {
    concerning(format!("storage {}", quoted(key)), error)
}
