//! Reads an archive from its central directory.

use std::io::{self, Read};

use flate2::bufread::DeflateDecoder;
use indexmap::IndexMap;

use super::{DEFLATED, DIRECTORY_HEADER, END, END_64, EXTRA_64, IN_64, LOCAL_HEADER, LOCATOR_64, STORED};
use crate::io::bytes::{Bytes, Cursor};
use crate::io::{concerning, malformed, quoted};
use crate::{Error, Result};

const DIRECTORY: &str = "the zip directory";

/// Deflate spends at least two bits on each run of 258 bytes.
const MAX_RATIO: usize = 1032;

/// The files in an archive. Each lies within it, and no two overlap.
pub(crate) struct Archive(IndexMap<String, Entry>);

pub(crate) struct Entry {
    /// As it is in the archive.
    data: Bytes,
    is_deflated: bool,
    len: usize,
    checksum: u32,
}

impl Archive {
    /// Reads the directory of `file`, whose compressed entries may expand to `max_decompressed` bytes in all.
    pub fn open(file: &Bytes, max_decompressed: u64) -> Result<Archive> {
        let (count, start) = find_directory(file)?;
        let (mut cursor, mut entries, mut extents) = (Cursor::at(file, start), IndexMap::new(), Vec::new());
        for _ in 0..count {
            let record = Record::parse(&mut cursor)?;
            let name = String::from_utf8_lossy(record.name).into_owned();
            let in_entry = |error| concerning(format!("entry {}", quoted(&name)), error);
            let (entry, end) = record.locate(file).map_err(in_entry)?;
            extents.push((record.position, end));
            if !name.ends_with('/') && entries.insert(name.clone(), entry).is_some() {
                return Err(in_entry(malformed!("it appears twice")));
            }
        }
        if cursor.rest().starts_with(DIRECTORY_HEADER) {
            return Err(malformed!("corrupt: {DIRECTORY} has more than the {count} entries that it claims"));
        }
        extents.push((start, cursor.position));
        extents.sort_unstable();
        if let Some(pair) = extents.windows(2).find(|pair| pair[0].1 > pair[1].0) {
            return Err(malformed!("corrupt: two parts of the archive overlap at byte {}", pair[1].0));
        }
        let total: u64 =
            entries.values().filter(|entry| entry.is_deflated).map(|entry| entry.len as u64).sum();
        if total > max_decompressed {
            return Err(malformed!(
                "it expands to {total} bytes; the limit, `max_decompressed`, is {max_decompressed}"
            ));
        }
        Ok(Archive(entries))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.0.iter().map(|(name, entry)| (name.as_str(), entry))
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.0.get(name)
    }
}

/// The number of records in the directory, and where it starts.
fn find_directory(file: &[u8]) -> Result<(usize, usize)> {
    // The last record has 22 bytes, and then a comment of up to 65,535.
    let mut starts = (0..file.len().saturating_sub(21)).rev().take(1 << 16);
    let end = starts.find(|&at| file[at..].starts_with(END));
    let end = end.ok_or_else(|| {
        malformed!("truncated: it starts as a zip archive, but lacks the directory at the end")
    })?;
    let field = |at: usize, width| Cursor::at(file, at).size(width, DIRECTORY);
    match end.checked_sub(20).filter(|&at| file[at..].starts_with(LOCATOR_64)) {
        Some(locator) => {
            let end = field(locator + 8, 8)?;
            signature(&mut Cursor::at(file, end), END_64)?;
            Ok((field(end + 32, 8)?, field(end + 48, 8)?))
        }
        None => Ok((field(end + 10, 2)?, field(end + 16, 4)?)),
    }
}

fn signature(cursor: &mut Cursor<'_>, wanted: &[u8]) -> Result<()> {
    match cursor.take(wanted.len(), "a zip record")? {
        got if got == wanted => Ok(()),
        _ => Err(malformed!("corrupt: a zip record should start at byte {}", cursor.position - wanted.len())),
    }
}

/// What the directory says of an entry.
struct Record<'a> {
    name: &'a [u8],
    is_encrypted: bool,
    method: u64,
    checksum: u32,
    stored_len: usize,
    len: usize,
    /// Of the entry's own header.
    position: usize,
}

impl<'a> Record<'a> {
    fn parse(cursor: &mut Cursor<'a>) -> Result<Record<'a>> {
        signature(cursor, DIRECTORY_HEADER)?;
        let fixed = cursor.take(42, DIRECTORY)?;
        let field = |at: usize, width| Cursor::at(fixed, at).size(width, DIRECTORY);
        let name = cursor.take(field(24, 2)?, DIRECTORY)?;
        let mut extras = Cursor::at(cursor.take(field(26, 2)?, DIRECTORY)?, 0);
        cursor.take(field(28, 2)?, DIRECTORY)?;
        let mut wide = Cursor::at(&[], 0);
        while extras.rest().len() >= 4 {
            let (tag, len) = (extras.number(2, DIRECTORY)?, extras.size(2, DIRECTORY)?);
            let extra = extras.take(len, "an extra zip field")?;
            if tag == EXTRA_64 {
                wide = Cursor::at(extra, 0);
            }
        }
        let mut widened = |at| match field(at, 4)? {
            value if value as u64 == IN_64 => wide.size(8, "a zip64 size"),
            value => Ok(value),
        };
        let (len, stored_len, position) = (widened(20)?, widened(16)?, widened(38)?);
        let (is_encrypted, method, checksum) =
            (field(4, 2)? & 1 == 1, field(6, 2)? as u64, field(12, 4)? as u32);
        Ok(Record { name, is_encrypted, method, checksum, stored_len, len, position })
    }

    /// The entry, and where it ends.
    fn locate(&self, file: &Bytes) -> Result<(Entry, usize)> {
        let &Record { method, checksum, stored_len, len, .. } = self;
        let is_possible = match method {
            _ if self.is_encrypted => return Err(malformed!("it is encrypted; unpack the archive first")),
            STORED => len == stored_len,
            DEFLATED => len / MAX_RATIO <= stored_len,
            _ => return Err(malformed!("it is compressed by method {method}; only deflate is read")),
        };
        if !is_possible {
            return Err(malformed!("corrupt: it claims {len} bytes, which its {stored_len} cannot hold"));
        }
        let (mut cursor, what) = (Cursor::at(file, self.position), "its header");
        signature(&mut cursor, LOCAL_HEADER)?;
        cursor.take(22, what)?;
        let (name_len, extra_len) = (cursor.size(2, what)?, cursor.size(2, what)?);
        if cursor.take(name_len, what)? != self.name {
            return Err(malformed!("corrupt: its header has another name"));
        }
        cursor.take(extra_len, what)?;
        let data = file.part(cursor.position, stored_len, "its data")?;
        Ok((Entry { data, is_deflated: method == DEFLATED, len, checksum }, cursor.position + stored_len))
    }
}

impl Entry {
    /// The length of the content.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Up to `len` bytes from the start of the content, unverified.
    pub fn start(&self, len: usize) -> Result<Vec<u8>> {
        let mut start = vec![0; len.min(self.len)];
        if self.is_deflated {
            DeflateDecoder::new(&*self.data).read_exact(&mut start).map_err(undecodable)?;
        } else {
            start.copy_from_slice(&self.data[..len.min(self.len)]);
        }
        Ok(start)
    }

    /// The content. It is verified unless tensors will point into the file, since that would read it all.
    pub fn bytes(&self) -> Result<Bytes> {
        if self.data.lends() && !self.is_deflated { Ok(self.data.clone()) } else { self.verified() }
    }

    /// The content, which matches its checksum.
    pub fn verified(&self) -> Result<Bytes> {
        let content = if self.is_deflated { self.inflate()? } else { self.data.clone() };
        // PyTorch can be told to skip checksums, and then writes zeros.
        if self.checksum != 0 && crc32fast::hash(&content) != self.checksum {
            return Err(malformed!("corrupt: its content does not match its checksum"));
        }
        Ok(content)
    }

    fn inflate(&self) -> Result<Bytes> {
        let decoder = || DeflateDecoder::new(&*self.data);
        let misstated = || malformed!("corrupt: it does not expand to the {} bytes that it claims", self.len);
        // A claim far larger than the file must prove true before memory is taken for it.
        if self.len > (16 << 20).max(self.data.len().saturating_mul(4)) {
            let found =
                io::copy(&mut decoder().take(self.len as u64 + 1), &mut io::sink()).map_err(undecodable)?;
            if found != self.len as u64 {
                return Err(misstated());
            }
        }
        Bytes::filled(self.len, |content| {
            let mut decoder = decoder();
            decoder.read_exact(content).map_err(undecodable)?;
            if decoder.read(&mut [0]).map_err(undecodable)? == 0 { Ok(()) } else { Err(misstated()) }
        })
    }
}

fn undecodable(error: io::Error) -> Error {
    malformed!("corrupt: it cannot be decompressed: {error}")
}
