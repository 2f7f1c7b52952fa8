//! Allocation traces: CSV files with the columns `op`, `id` and `bytes`, where `op` is `alloc` or `free`.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

/// The smallest page of any supported machine.
const PAGE: usize = 4096;
const COLUMNS: [&str; 3] = ["op", "id", "bytes"];
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

/// Blocks are numbered in the order they are allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Event {
    Alloc { size: usize, line: usize },
    Free { block: usize },
}

/// A trace in which every free matches an earlier allocation.
#[derive(Debug)]
pub struct Trace {
    events: Vec<Event>,
    pub allocations: usize,
    pub peak_live_bytes: usize,
}

impl Trace {
    /// Reads UTF-8, or UTF-16 with a byte order mark.
    pub fn read(path: &Path) -> Result<Trace, String> {
        let bytes = fs::read(path).map_err(|cause| cause.to_string());
        bytes
            .and_then(|bytes| Trace::parse(&decode(&bytes)))
            .map_err(|fault| format!("{}: {fault}", path.display()))
    }

    fn parse(text: &str) -> Result<Trace, String> {
        let line_end = if text.contains('\n') { '\n' } else { '\r' };
        let lines = text.trim_start_matches('\u{feff}').split(line_end).map(str::trim_end).zip(1..);
        let is_blank = |line: &str| line.chars().all(|c| c.is_whitespace() || SEPARATORS.contains(&c));
        let mut lines = lines.filter(|(line, _)| !is_blank(line) && !line.starts_with('#')).peekable();
        let &(first, _) =
            lines.peek().ok_or("the file is empty; a trace starts with the line op,id,bytes")?;
        let separator = SEPARATORS.into_iter().find(|&c| first.contains(c)).unwrap_or(',');
        let header = fields(first, separator);
        let (columns, width) =
            match COLUMNS.map(|name| header.iter().position(|f| f.eq_ignore_ascii_case(name))) {
                [Some(op), Some(id), Some(bytes)] => {
                    lines.next();
                    ([op, id, bytes], header.len())
                }
                _ => ([0, 1, 2], COLUMNS.len()),
            };
        let mut builder = Builder::default();
        for (line, number) in lines {
            let row = fields(line, separator);
            let added = if row.iter().skip(width).any(|field| !field.is_empty()) {
                Err(format!("there are {} fields, not {width}", row.len()))
            } else {
                builder.add(columns.map(|column| row.get(column).copied().unwrap_or("")), number)
            };
            added.map_err(|fault| {
                format!("line {number} ({:?}): {fault}", line.chars().take(60).collect::<String>())
            })?;
        }
        Ok(Trace { events: builder.events, allocations: builder.allocations, peak_live_bytes: builder.peak })
    }

    /// Plays the trace. `allocate` gives a block of at least one byte, and dropping the block frees it.
    pub fn replay<B>(&self, mut allocate: impl FnMut(usize) -> Result<B, String>) -> Result<(), String> {
        let mut blocks = Vec::with_capacity(self.allocations);
        for &event in &self.events {
            match event {
                Event::Alloc { size: 0, .. } => blocks.push(None),
                Event::Alloc { size, line } => {
                    blocks.push(Some(allocate(size).map_err(|fault| format!("line {line}: {fault}"))?));
                }
                Event::Free { block } => blocks[block] = None,
            }
        }
        Ok(())
    }
}

/// Writes to every page of a block, as the kernel that fills a tensor would.
///
/// # Safety
/// `size` bytes at `start` must be writable, and `size` must not be zero.
pub unsafe fn touch(start: *mut u8, size: usize) {
    for offset in (0..size).step_by(PAGE).chain([size - 1]) {
        // SAFETY: the offset is below `size`.
        unsafe { start.add(offset).write_volatile(1) };
    }
}

fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

fn fields(line: &str, separator: char) -> Vec<&str> {
    line.split(separator).map(|field| field.trim().trim_matches('"').trim()).collect()
}

#[derive(Default)]
struct Builder<'a> {
    events: Vec<Event>,
    /// The number and size of each live block, by its id.
    live: HashMap<&'a str, (usize, usize)>,
    live_bytes: usize,
    allocations: usize,
    peak: usize,
}

impl<'a> Builder<'a> {
    fn add(&mut self, [op, id, bytes]: [&'a str; 3], line: usize) -> Result<(), String> {
        // pandas writes a column that has gaps as floats.
        let bytes = bytes.strip_suffix(".0").unwrap_or(bytes);
        let size = || bytes.parse::<usize>().map_err(|_| "bytes must be a whole number from 0 to 2^64 - 1");
        match op.to_ascii_lowercase().as_str() {
            "alloc" | "free" if id.is_empty() => Err("the id is missing".into()),
            "alloc" => self.allocate(id, size()?, line),
            "free" => self.free(id, (!bytes.is_empty()).then(size).transpose()?),
            _ => Err("op must be alloc or free; the columns are op,id,bytes".into()),
        }
    }

    fn allocate(&mut self, id: &'a str, size: usize, line: usize) -> Result<(), String> {
        if self.live.insert(id, (self.allocations, size)).is_some() {
            return Err("this id is allocated already".into());
        }
        self.live_bytes = self.live_bytes.checked_add(size).ok_or("the live bytes overflow")?;
        self.peak = self.peak.max(self.live_bytes);
        self.allocations += 1;
        self.events.push(Event::Alloc { size, line });
        Ok(())
    }

    /// A free may leave its size out, or give it as zero.
    fn free(&mut self, id: &str, stated: Option<usize>) -> Result<(), String> {
        let (block, size) = self.live.remove(id).ok_or("this id is not allocated, or was freed already")?;
        if stated.is_some_and(|stated| stated != size && stated != 0) {
            return Err(format!("this id was allocated with {size} bytes"));
        }
        self.live_bytes -= size;
        self.events.push(Event::Free { block });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_trace_reads_the_same() {
        let plain = "op,id,bytes\nalloc,1,10\nalloc,2,20\nfree,1,10\nalloc,1,5\n";
        let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        let cases = [
            ("plain", plain.into()),
            ("BOM and CRLF", format!("\u{feff}{}", plain.replace('\n', "\r\n"))),
            ("CR", plain.replace('\n', "\r")),
            ("blank lines", plain.replace('\n', "\n\n , ,\n")),
            ("semicolons and capitals", plain.replace(',', " ; ").to_uppercase()),
            ("no header", plain.replace("op,id,bytes\n", "")),
            ("free with no size", plain.replace("free,1,10", "free,1")),
            ("floats", plain.replace("0\n", "0.0\n")),
            ("quotes", plain.replace("alloc", "\"alloc\"")),
            ("other columns", "bytes,t,op,id\n10,,alloc,a\n20,,alloc,b\n,,free,a\n5,,alloc,c".into()),
            ("UTF-16", decode(&utf16)),
        ];
        for (name, text) in cases {
            let trace = Trace::parse(&text).expect(name);
            assert_eq!((trace.events.len(), trace.allocations, trace.peak_live_bytes), (4, 3, 30), "{name}");
        }
    }

    #[test]
    fn a_broken_line_is_named() {
        let cases = [
            ("resize,1,10", "op must be alloc or free"),
            ("alloc,2,-5", "bytes must be a whole number"),
            ("alloc,2", "bytes must be a whole number"),
            ("alloc,2,1,024", "there are 4 fields, not 3"),
            ("alloc,,8", "the id is missing"),
            ("alloc,1,10", "allocated already"),
            ("alloc,2,18446744073709551615", "overflow"),
            ("free,2,10", "not allocated"),
            ("free,1,11", "allocated with 10 bytes"),
        ];
        for (line, want) in cases {
            let fault = Trace::parse(&format!("op,id,bytes\n\nalloc,1,10\n{line}\n")).expect_err(line);
            assert!(fault.starts_with(&format!("line 4 ({line:?})")) && fault.contains(want), "{fault}");
        }
    }
}
