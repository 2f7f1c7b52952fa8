//! NumPy's `.npy`: a signature, a version, a Python dict that describes one array, and its elements.

use std::io::Write;
use std::path::Path;

use foldspar_core::{Kind, Layout};

use super::bytes::{Bytes, Cursor};
use super::elements::{self, Encoding};
use super::{malformed, output, quoted};
use crate::{DType, Error, Result, Shape, Tensor};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// The most bytes before the elements.
pub(super) const MAX_HEADER: usize = 1 << 16;

/// What comes before the elements.
pub(super) struct Header {
    encoding: Encoding,
    layout: Layout,
    len: usize,
}

impl Header {
    /// Reads the header at the `start` of a file of `total` bytes, and checks that the elements fill the rest.
    pub fn parse(start: &[u8], total: usize) -> Result<Header> {
        let mut cursor = Cursor::at(start, 0);
        let width = match cursor.take(8, "the .npy signature")?.strip_prefix(MAGIC) {
            Some([1, 0]) => 2,
            Some([2 | 3, 0]) => 4,
            Some([major, minor]) => {
                return Err(malformed!("it is .npy version {major}.{minor}; 1.0 to 3.0 are read"));
            }
            _ => return Err(malformed!("it lacks the .npy signature")),
        };
        let len = cursor.size(width, "the length of the .npy header")?;
        if len > MAX_HEADER - cursor.position {
            return Err(malformed!("the .npy header claims {len} bytes; the limit is {MAX_HEADER}"));
        }
        let (encoding, is_fortran, shape) =
            fields(&String::from_utf8_lossy(cursor.take(len, "the .npy header")?))?;
        encoding.check(&shape, total.saturating_sub(cursor.position))?;
        Ok(Header { encoding, layout: layout(shape, is_fortran), len: cursor.position })
    }
}

pub(super) fn layout(shape: Shape, is_fortran: bool) -> Layout {
    let axes = 0..shape.len();
    if is_fortran { Layout::ordered(shape, axes.rev()) } else { Layout::contiguous(shape) }
}

pub(super) fn read(file: &Bytes) -> Result<Tensor> {
    let Header { encoding, layout, len } = Header::parse(file, file.len())?;
    encoding.tensor(&file.part(len, file.len() - len, "the elements")?, layout)
}

/// The values of `descr`, `fortran_order` and `shape` in the text of a Python dict.
fn fields(text: &str) -> Result<(Encoding, bool, Shape)> {
    let invalid = || {
        malformed!(
            "the .npy header is {}; it must be a dict of `descr`, `fortran_order` and `shape`",
            quoted(text.trim())
        )
    };
    let mut rest =
        text.trim().strip_prefix('{').and_then(|text| text.strip_suffix('}')).ok_or_else(invalid)?;
    let (mut descr, mut order, mut shape) = (None, None, None);
    while !rest.trim().is_empty() {
        let (key, after) = rest.split_once(':').ok_or_else(invalid)?;
        let after = after.trim_start();
        let end = match after.chars().next() {
            Some('[') => return Err(malformed!("it holds records; save each field as an array of its own")),
            Some('(') => after.find(')').ok_or_else(invalid)?,
            _ => 0,
        };
        let comma = after[end..].find(',').map_or(after.len(), |comma| end + comma);
        let slot = match string(key) {
            Some("descr") => &mut descr,
            Some("fortran_order") => &mut order,
            Some("shape") => &mut shape,
            _ => return Err(invalid()),
        };
        if slot.replace(after[..comma].trim()).is_some() {
            return Err(invalid());
        }
        rest = after.get(comma + 1..).unwrap_or_default();
    }
    match (descr.and_then(string), order, shape.and_then(sizes)) {
        (Some(descr), Some(order @ ("True" | "False")), Some(shape)) => {
            Ok((encoding(descr)?, order == "True", shape))
        }
        _ => Err(invalid()),
    }
}

fn string(literal: &str) -> Option<&str> {
    ['\'', '"'].into_iter().find_map(|quote| literal.trim().strip_prefix(quote)?.strip_suffix(quote))
}

/// Python 2 wrote an `L` after each size.
fn sizes(tuple: &str) -> Option<Shape> {
    let sizes = tuple.strip_prefix('(')?.strip_suffix(')')?.trim().split_terminator(',');
    sizes.map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
}

/// NumPy's name for `dtype`, without a byte order.
fn code(dtype: DType) -> Option<String> {
    let letter = match Kind::of(dtype) {
        _ if dtype == DType::BF16 => return None,
        _ if dtype == DType::U8 => 'u',
        Kind::Bool => 'b',
        Kind::Integer => 'i',
        Kind::Float => 'f',
        Kind::Complex => 'c',
    };
    Some(format!("{letter}{}", dtype.element_size()))
}

/// The encoding that NumPy calls `descr`, such as `<f4`.
pub(super) fn encoding(descr: &str) -> Result<Encoding> {
    let encoding = match descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr) {
        "u2" => Encoding::U16,
        "u4" => Encoding::U32,
        "u8" => Encoding::U64,
        "O" => {
            return Err(malformed!(
                "it holds pickled Python objects, which are never run; save arrays of numbers"
            ));
        }
        name => Encoding::of(
            *DType::ALL.iter().find(|&&dtype| code(dtype).as_deref() == Some(name)).ok_or_else(|| {
                let known = "bools, integers, floats of up to 64 bits and complex numbers of up to 128";
                malformed!("dtype {} is not supported; {known} are", quoted(descr))
            })?,
        ),
    };
    Ok(encoding.big_endian(descr.starts_with('>')))
}

/// Writes `tensor` as a little-endian `.npy` file, atomically. As in NumPy, one that is column-major in memory is
/// stored in Fortran order. The format has no bfloat16.
pub fn save_npy(path: impl AsRef<Path>, tensor: &Tensor) -> Result<()> {
    output::replace("save_npy", path.as_ref(), |out| write(out, tensor))
}

pub(super) fn write(out: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    let code = code(tensor.dtype()).ok_or_else(|| {
        Error::dtype(
            "",
            format!("NumPy has no {}; cast to float32, or use `save_safetensors`", tensor.dtype()),
        )
    })?;
    let reversed = (0..tensor.dim()).rev();
    let is_fortran = !tensor.is_contiguous() && tensor.data.layout.is_ordered(reversed.clone());
    let mut header = format!(
        "{{'descr': '{}{code}', 'fortran_order': {}, 'shape': {}, }}",
        if tensor.element_size() == 1 { '|' } else { '<' },
        if is_fortran { "True" } else { "False" },
        crate::tensor::print::tuple(tensor.shape()),
    );
    // The ten bytes before the header and its line end count toward the alignment of the elements.
    header += &" ".repeat((header.len() + 11).wrapping_neg() % 64);
    output::write(
        out,
        &[MAGIC, &[1, 0], &(header.len() as u16 + 1).to_le_bytes(), header.as_bytes(), b"\n"].concat(),
    )?;
    elements::write(
        out,
        &if is_fortran { tensor.detach().permuted("", reversed.collect())? } else { tensor.detach() },
    )
}
