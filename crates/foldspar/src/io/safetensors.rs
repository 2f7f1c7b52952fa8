//! safetensors: the length of a JSON header in 8 bytes, the header, and the tensors' elements with no gaps.

use std::cmp::Reverse;
use std::io::Write;
use std::path::Path;

use foldspar_core::Layout;
use serde_json::json;

use super::bytes::{Bytes, Cursor};
use super::elements::{self, Encoding};
use super::json::Object;
use super::{MAX_HEADER, StateDict, concerning, malformed, output, quoted};
use crate::{DType, Error, Result, Shape, Tensor};

const METADATA: &str = "__metadata__";

/// The most bytes that describe one tensor. Parsed, a long shape takes several times its text.
const MAX_ENTRY: usize = 1 << 16;

const TYPES: [(&str, Encoding); 14] = [
    ("BOOL", Encoding::of(DType::Bool)),
    ("U8", Encoding::of(DType::U8)),
    ("I8", Encoding::of(DType::I8)),
    ("I16", Encoding::of(DType::I16)),
    ("I32", Encoding::of(DType::I32)),
    ("I64", Encoding::of(DType::I64)),
    ("F16", Encoding::of(DType::F16)),
    ("BF16", Encoding::of(DType::BF16)),
    ("F32", Encoding::of(DType::F32)),
    ("F64", Encoding::of(DType::F64)),
    ("C64", Encoding::of(DType::C64)),
    ("U16", Encoding::U16),
    ("U32", Encoding::U32),
    ("U64", Encoding::U64),
];

/// What the header says of one tensor.
struct Entry {
    encoding: Encoding,
    shape: Shape,
    start: usize,
    end: usize,
}

impl Entry {
    fn parse(text: &str) -> Result<Entry> {
        if text.len() > MAX_ENTRY {
            return Err(malformed!("its entry has {} bytes; the limit is {MAX_ENTRY}", text.len()));
        }
        let fields = Object::parse(text.as_bytes(), "its entry")?;
        let dtype: String = fields.get("dtype", "a string")?;
        let &(_, encoding) = TYPES.iter().find(|(name, _)| *name == dtype).ok_or_else(|| {
            malformed!(
                "dtype {} is not supported; these are: {}",
                quoted(&dtype),
                TYPES.map(|(name, _)| name).join(", ")
            )
        })?;
        let shape = fields.get::<Vec<usize>>("shape", "a list of sizes")?.into();
        let (start, end): (usize, usize) = fields.get("data_offsets", "two positions")?;
        let len = end
            .checked_sub(start)
            .ok_or_else(|| malformed!("its data ends at {end}, before its start at {start}"))?;
        encoding.check(&shape, len)?;
        Ok(Entry { encoding, shape, start, end })
    }
}

pub(super) fn read(file: &Bytes) -> Result<StateDict> {
    let mut cursor = Cursor::at(file, 0);
    let len = cursor.size(8, "the length of a safetensors header")?;
    let header = Object::parse(cursor.take(len, "the safetensors header")?, "the safetensors header")?;
    let mut entries = Vec::new();
    for (name, text) in header.0.iter().filter(|(name, _)| *name != METADATA) {
        let entry = Entry::parse(text.get())
            .map_err(|error| concerning(format!("tensor {}", quoted(name)), error))?;
        entries.push((name.as_str(), entry));
    }
    check_tiling(&entries, cursor.rest().len())?;
    let mut state = StateDict::new();
    if let Some(metadata) = header.object(METADATA)? {
        for key in metadata.0.keys() {
            let value = metadata.get(key, "a string").map_err(|error| concerning(METADATA, error))?;
            state.metadata_mut().insert(key.clone(), value);
        }
    }
    for (name, Entry { encoding, shape, start, end }) in entries {
        let bytes = file.part(cursor.position + start, end - start, "a tensor")?;
        state.insert_stored(name, bytes, encoding, Layout::contiguous(shape))?;
    }
    Ok(state)
}

/// Each of the `len` bytes after the header must belong to exactly one tensor.
fn check_tiling(entries: &[(&str, Entry)], len: usize) -> Result<()> {
    let mut ranges: Vec<_> = entries.iter().map(|(name, entry)| (entry.start, entry.end, *name)).collect();
    ranges.sort_unstable();
    let mut covered = 0;
    for (start, end, name) in ranges {
        if start != covered {
            let fault = if start < covered { "overlaps another" } else { "follows a gap" };
            return Err(malformed!(
                "tensor {} {fault}: its data starts at {start}, not at {covered}",
                quoted(name)
            ));
        }
        covered = end;
    }
    if covered != len {
        let fault = if covered > len { "truncated" } else { "corrupt" };
        return Err(malformed!("{fault}: the header describes {covered} bytes of data, but {len} follow it"));
    }
    Ok(())
}

/// Writes the tensors and metadata of `state` as a safetensors file, atomically. `path` may be the very file that
/// they were loaded from. The format has no complex128.
pub fn save_safetensors(path: impl AsRef<Path>, state: &StateDict) -> Result<()> {
    output::replace("save_safetensors", path.as_ref(), |out| write(out, state))
}

fn write(out: &mut dyn Write, state: &StateDict) -> Result<()> {
    let tensors: Vec<(&str, Tensor)> = state.iter().collect::<Result<_>>()?;
    // With the widest elements first, and a padded header, every tensor is aligned and can be mapped.
    let mut order: Vec<usize> = (0..tensors.len()).collect();
    order.sort_by_key(|&at| Reverse(tensors[at].1.element_size()));
    let (mut ranges, mut end) = (vec![[0; 2]; tensors.len()], 0usize);
    for &at in &order {
        ranges[at] = [end, end.saturating_add(elements::byte_count(&tensors[at].1))];
        end = ranges[at][1];
    }
    let mut members = Vec::new();
    if !state.metadata().is_empty() {
        members.push(format!("\"{METADATA}\":{}", json!(state.metadata())));
    }
    for ((name, tensor), range) in tensors.iter().zip(ranges) {
        members.push(member(name, tensor, range)?);
    }
    let mut header = format!("{{{}}}", members.join(",")).into_bytes();
    header.resize((8 + header.len()).next_multiple_of(64) - 8, b' ');
    if header.len() > MAX_HEADER {
        let len = header.len();
        return Err(Error::value(
            "",
            format!("the names and metadata take {len} bytes; the limit is {MAX_HEADER}"),
        ));
    }
    output::write(out, &(header.len() as u64).to_le_bytes())?;
    output::write(out, &header)?;
    order.into_iter().try_for_each(|at| elements::write(out, &tensors[at].1))
}

fn member(name: &str, tensor: &Tensor, range: [usize; 2]) -> Result<String> {
    if name == METADATA {
        return Err(Error::value("", format!("the format reserves the name {METADATA}; rename that tensor")));
    }
    let (dtype, _) =
        TYPES.iter().find(|(_, encoding)| *encoding == Encoding::of(tensor.dtype())).ok_or_else(|| {
            Error::dtype(
                "",
                format!(
                    "{name:?} is {}, which safetensors lacks; cast it, or use `save_npz`",
                    tensor.dtype()
                ),
            )
        })?;
    Ok(format!(
        "{}:{}",
        json!(name),
        json!({"dtype": dtype, "shape": **tensor.shape(), "data_offsets": range})
    ))
}
