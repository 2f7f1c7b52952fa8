//! Replaces a file so that a reader, or a crash, finds the whole old content or the whole new.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use super::concerning;
use super::temporary::Temporary;
use crate::{Error, Result};

pub(super) fn failed(error: io::Error) -> Error {
    Error::io("save", error.to_string())
}

pub(super) fn write(out: &mut dyn Write, bytes: &[u8]) -> Result<()> {
    out.write_all(bytes).map_err(failed)
}

/// Has `content` write a new file, and renames that to `path`. Maps of the old file keep the old bytes.
pub(super) fn replace(
    name: &str,
    path: &Path,
    content: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
) -> Result<()> {
    let attempt = || {
        // Through a link, the file that it names is replaced.
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(failed)?;
        let (temporary, file) = Temporary::beside(&target).map_err(failed)?;
        let mut out = BufWriter::new(file);
        content(&mut out)?;
        temporary.commit(out.into_inner().map_err(|error| failed(error.into()))?, &target).map_err(failed)
    };
    attempt().map_err(|error| concerning(path.display(), error).within(name))
}
