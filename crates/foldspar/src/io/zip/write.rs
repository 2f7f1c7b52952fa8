//! Writes an archive. Entries always have zip64 fields, as NumPy's do, so there is one path for every size.

use std::io::{Seek, SeekFrom, Write};

use flate2::write::DeflateEncoder;
use flate2::{Compression, CrcWriter};

use super::{DEFLATED, DIRECTORY_HEADER, END, END_64, EXTRA_64, IN_64, LOCAL_HEADER, LOCATOR_64, STORED};
use crate::io::output::{failed, write};
use crate::{Error, Result};

/// The version of the format that brought zip64.
const VERSION: u64 = 45;
const UTF8_NAMES: u64 = 1 << 11;
/// 1 January 1980, so that equal content gives equal files.
const DATE: u64 = 0x21;

pub(in crate::io) struct Writer<W> {
    out: W,
    compress: bool,
    directory: Vec<u8>,
    count: u64,
}

/// Little-endian numbers, each with its width in bytes.
fn pack(fields: &[(u64, usize)]) -> Vec<u8> {
    fields.iter().flat_map(|&(value, width)| value.to_le_bytes().into_iter().take(width)).collect()
}

/// Counts the bytes that pass, which [`CrcWriter`] does in 32 bits only.
struct Counted<W>(W, u64);

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.write(bytes).inspect(|&len| self.1 += len as u64)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

impl<W: Write + Seek> Writer<W> {
    pub fn new(out: W, compress: bool) -> Writer<W> {
        Writer { out, compress, directory: Vec::new(), count: 0 }
    }

    pub fn add(&mut self, name: &str, content: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        if name.len() > usize::from(u16::MAX) || name.contains('\0') {
            return Err(Error::value("", "a name in a zip archive has under 65,536 bytes, and no NUL"));
        }
        let method = if self.compress { DEFLATED } else { STORED };
        // The fields that the entry's header and its record in the directory share.
        let shared = |checksum: u64, extra_len: u64| {
            let start = [(VERSION, 2), (UTF8_NAMES, 2), (method, 2), (0, 2), (DATE, 2), (checksum, 4)];
            [pack(&start), pack(&[(IN_64, 4), (IN_64, 4), (name.len() as u64, 2), (extra_len, 2)])].concat()
        };
        let header = |checksum, len, stored_len| {
            let extra = pack(&[(EXTRA_64, 2), (16, 2), (len, 8), (stored_len, 8)]);
            [LOCAL_HEADER, &shared(checksum, 20), name.as_bytes(), &extra].concat()
        };
        let position = self.position()?;
        write(&mut self.out, &header(0, 0, 0))?;
        let start = self.position()?;
        let (checksum, len) = self.write_content(content)?;
        let end = self.position()?;
        self.out.seek(SeekFrom::Start(position)).map_err(failed)?;
        write(&mut self.out, &header(checksum, len, end - start))?;
        self.out.seek(SeekFrom::Start(end)).map_err(failed)?;

        // No comment, disk number or attributes.
        let rest = pack(&[(0, 2), (0, 2), (0, 2), (0, 4), (IN_64, 4)]);
        let extra = pack(&[(EXTRA_64, 2), (24, 2), (len, 8), (end - start, 8), (position, 8)]);
        let record =
            [DIRECTORY_HEADER, &pack(&[(VERSION, 2)]), &shared(checksum, 28), &rest, name.as_bytes(), &extra];
        self.directory.extend(record.concat());
        self.count += 1;
        Ok(())
    }

    /// The checksum and length of what `content` writes.
    fn write_content(&mut self, content: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<(u64, u64)> {
        let measured = |out: &mut dyn Write| {
            let mut out = Counted(CrcWriter::new(out), 0);
            content(&mut out).map(|()| (out.0.crc().sum().into(), out.1))
        };
        if !self.compress {
            return measured(&mut self.out);
        }
        let mut encoder = DeflateEncoder::new(&mut self.out, Compression::default());
        let figures = measured(&mut encoder)?;
        encoder.finish().map_err(failed).map(|_| figures)
    }

    pub fn finish(mut self) -> Result<()> {
        let (start, len, count) = (self.position()?, self.directory.len() as u64, self.count);
        write(&mut self.out, &self.directory)?;
        // NumPy knows an empty archive by its starting with the last record.
        if count > 0 {
            let end = pack(&[
                (44, 8),
                (VERSION, 2),
                (VERSION, 2),
                (0, 8),
                (count, 8),
                (count, 8),
                (len, 8),
                (start, 8),
            ]);
            write(
                &mut self.out,
                &[END_64, &end, LOCATOR_64, &pack(&[(0, 4), (start + len, 8), (1, 4)])].concat(),
            )?;
        }
        let count = count.min(u16::MAX.into());
        let end = pack(&[(0, 4), (count, 2), (count, 2), (len.min(IN_64), 4), (start.min(IN_64), 4), (0, 2)]);
        write(&mut self.out, &[END, &end].concat())
    }

    fn position(&mut self) -> Result<u64> {
        self.out.stream_position().map_err(failed)
    }
}
