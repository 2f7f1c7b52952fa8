//! Zip archives, with zip64, whose entries are stored or deflated. A stored entry is a part of the mapped file.

mod read;
mod write;

pub(crate) use read::{Archive, Entry};
pub(super) use write::Writer;

const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const DIRECTORY_HEADER: &[u8] = b"PK\x01\x02";
const END: &[u8] = b"PK\x05\x06";
const END_64: &[u8] = b"PK\x06\x06";
const LOCATOR_64: &[u8] = b"PK\x06\x07";

const STORED: u64 = 0;
const DEFLATED: u64 = 8;

/// The tag of the extra field with 64-bit sizes.
const EXTRA_64: u64 = 1;
/// In a 32-bit field, says that the value is in the zip64 record.
const IN_64: u64 = u32::MAX as u64;
