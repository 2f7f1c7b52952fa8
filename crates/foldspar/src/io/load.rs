//! Tells a file's format from its content, and hands it to that reader.

use std::path::Path;

use super::bytes::Bytes;
use super::zip::Archive;
use super::{StateDict, concerning, malformed, npy, npz, safetensors, shards, torch};
use crate::{Error, Result, Tensor};

options! {
    /// The options of [`load_with`].
    pub struct LoadOptions {
        /// Whether tensors point into the mapped file where they can. If not, it is read and never mapped, and an
        /// archive's checksums are verified. By default only safetensors stay mapped, as in each format's own
        /// library, and the others are copied out of a map.
        mmap: Option<bool> = None,
        /// Leaves out the objects of unknown classes in a `.pt` file, instead of refusing it. Either way, no code
        /// in the file is run.
        skip_objects: bool = false,
        /// The most bytes that the compressed entries of an archive may expand to, 16 GiB by default.
        max_decompressed: u64 = 16 << 30,
    }
}

/// The name of a tensor that its file gives none.
pub(super) const LONE: &str = "tensor";

/// Reads a safetensors, `.npy`, `.npz` or `.pt` file, whatever its extension. `path` may also be the JSON index of
/// a sharded model, or a directory with one such index or one safetensors file.
///
/// Nested dicts and lists give dotted names, and their numbers and strings go to [`StateDict::metadata`]. A tensor
/// with no name is called `tensor`. uint16 is read as int32, and uint32 and uint64 as int64.
///
/// A safetensors file is mapped, so opening it reads only its header, and a write to a tensor never reaches it.
/// While its tensors live it may be replaced or removed, but no program may truncate or overwrite it in place. If
/// one might, turn [`LoadOptions::mmap`] off.
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    load_with(path, LoadOptions::new())
}

/// [`load`], with options.
pub fn load_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<StateDict> {
    let path = path.as_ref();
    open(path, &options).map_err(|error| concerning(path.display(), error).within("load"))
}

/// [`load`] for a file that holds exactly one tensor.
pub fn load_tensor(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    let only = |state: StateDict| match state.names().next() {
        Some(name) if state.len() == 1 => state.get(name),
        _ => Err(Error::value(
            "",
            format!("{}: it holds {} tensors, not one; use `load`", path.display(), state.len()),
        )),
    };
    load(path).and_then(only).map_err(|error| error.within("load_tensor"))
}

/// [`load`] for the content of a file, which is copied.
pub fn load_bytes(content: &[u8]) -> Result<StateDict> {
    Bytes::copy_of(content)
        .and_then(|file| read(file, None, &LoadOptions::new()))
        .map_err(|error| error.within("load_bytes"))
}

fn open(path: &Path, options: &LoadOptions) -> Result<StateDict> {
    let path = if path.is_dir() { &shards::main_file(path)? } else { path };
    read_file(path, path.parent(), options)
}

fn read_file(path: &Path, directory: Option<&Path>, options: &LoadOptions) -> Result<StateDict> {
    read(Bytes::of_file(path, options.mmap != Some(false))?, directory, options)
}

/// Without a `directory` an index is refused, so one index cannot lead to another.
fn read(file: Bytes, directory: Option<&Path>, options: &LoadOptions) -> Result<StateDict> {
    let format = Format::of(&file)?;
    let file = file.lending(options.mmap.unwrap_or(format == Format::Safetensors));
    match format {
        Format::Safetensors => safetensors::read(&file),
        Format::Npy => Ok(StateDict::from_iter([(LONE, npy::read(&file)?)])),
        Format::Pickle => torch::read_legacy(&file, options),
        Format::Zip => {
            let archive = Archive::open(&file, options.max_decompressed)?;
            match torch::folder(&archive)? {
                Some(folder) => torch::read_archive(&archive, folder, options),
                None => npz::read(&archive),
            }
        }
        Format::Json => shards::read(&file, |shard| {
            let directory =
                directory.ok_or_else(|| malformed!("an index is read only from its own path, by `load`"))?;
            read_file(&directory.join(shard), None, options)
        }),
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Safetensors,
    Npy,
    Zip,
    Pickle,
    Json,
}

/// How some files begin that are often mistaken for tensors, and what to say of them.
const STRANGERS: [(&[u8], &str); 6] = [
    (
        b"version https://git-lfs",
        "it is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`",
    ),
    (b"<!", "it is a web page, as a failed download leaves; download the file again"),
    (b"<html", "it is a web page, as a failed download leaves; download the file again"),
    (b"\x1f\x8b", "it is compressed with gzip; unpack it first"),
    (b"GGUF", "it is a GGUF file; convert it to safetensors"),
    (b"\x89HDF", "it is an HDF5 file; convert it to safetensors"),
];

impl Format {
    pub fn of(file: &[u8]) -> Result<Format> {
        // safetensors has no signature, and the length that it starts with can look like any other format's.
        let (is_short, has_brace) = (file.get(4..8) == Some(&[0; 4]), file.get(8) == Some(&b'{'));
        let stranger = STRANGERS.iter().find(|(start, _)| file.starts_with(start));
        let is_json = file[..file.len().min(9)]
            .iter()
            .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
            && file.trim_ascii_start().starts_with(b"{");
        Ok(match (file, stranger) {
            ([], _) => return Err(malformed!("it is empty")),
            _ if is_short && has_brace => Format::Safetensors,
            ([b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..], _) => Format::Zip,
            ([0x80, 2..=5, ..], _) => Format::Pickle,
            _ if file.starts_with(npy::MAGIC) => Format::Npy,
            _ if is_json => Format::Json,
            (_, Some((_, cause))) => return Err(malformed!("{cause}")),
            _ if is_short || has_brace => Format::Safetensors,
            _ => {
                let start = file[..file.len().min(16)].escape_ascii();
                return Err(malformed!(
                    "its {} bytes start with \"{start}\", and are not safetensors, .npy, .npz or .pt",
                    file.len()
                ));
            }
        })
    }
}
