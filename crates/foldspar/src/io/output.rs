//! Replaces a file so that a reader, or a crash, finds the whole old content or the whole new.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use super::concerning;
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
        temporary.commit(out, &target).map_err(failed)
    };
    attempt().map_err(|error| concerning(path.display(), error).within(name))
}

/// The name of a file that is removed unless it has been renamed.
struct Temporary(PathBuf);

impl Temporary {
    fn beside(target: &Path) -> io::Result<(Temporary, File)> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let old = fs::metadata(target).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file; name a file to write"));
        }
        loop {
            let count = COUNT.fetch_add(1, Ordering::Relaxed);
            let path = target.with_file_name(format!(".foldspar-{}-{count}.tmp", std::process::id()));
            let file = match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => continue,
                file => file?,
            };
            if let Some(old) = &old {
                // Some file systems have no permissions to set.
                let _ = file.set_permissions(old.permissions());
            }
            return Ok((Temporary(path), file));
        }
    }

    fn commit(self, out: BufWriter<File>, target: &Path) -> io::Result<()> {
        out.into_inner()?.sync_all()?;
        fs::rename(&self.0, target)?;
        // This makes the rename outlast a power cut, on the systems that let a directory be synced.
        let _ = target.parent().map(|directory| File::open(directory)?.sync_all());
        Ok(())
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
