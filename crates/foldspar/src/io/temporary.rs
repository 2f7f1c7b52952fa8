//! The file that is written before it takes the place of another.
//!
//! Its writer holds a lock on it, which ends with the process. So one with no lock is what a killed process has left,
//! and the next process to save in that directory removes it.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use crate::threads::lock;

const PREFIX: &str = ".foldspar-";
const SUFFIX: &str = ".tmp";

/// Some shared file systems do not show one machine's locks to another. So a file that is from another machine, or
/// for another target, is removed only when nothing has been written to it for this long.
const PATIENCE: Duration = Duration::from_secs(600);

/// The name of a file that is removed unless it has been renamed.
pub(super) struct Temporary(PathBuf);

impl Temporary {
    /// A new, locked file in the directory of `target`, which is an absolute path.
    pub fn beside(target: &Path) -> io::Result<(Temporary, File)> {
        let old = fs::metadata(target).ok();
        let place =
            target.parent().zip(target.file_name()).filter(|_| old.as_ref().is_none_or(|old| old.is_file()));
        let (directory, name) =
            place.ok_or_else(|| io::Error::other("it is not a regular file; name a file to write"))?;
        let machine = fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
        let stem = format!("{PREFIX}{:08x}-", crc32fast::hash(&[name.as_encoded_bytes(), &machine].concat()));
        sweep(directory, &stem);
        loop {
            let path = directory.join(format!("{stem}{:016x}{SUFFIX}", RandomState::new().hash_one(0)));
            let (file, temporary) = (File::create_new(&path)?, Temporary(path));
            // Until it was locked, another process could take it for abandoned.
            if matches!(file.try_lock(), Err(TryLockError::WouldBlock)) || !temporary.0.try_exists()? {
                continue;
            }
            if let Some(old) = &old {
                // Some file systems have no permissions to set.
                let _ = file.set_permissions(old.permissions());
            }
            return Ok((temporary, file));
        }
    }

    /// Makes `file`, which is this one, the `target`.
    pub fn commit(self, file: File, target: &Path) -> io::Result<()> {
        file.sync_all()?;
        fs::rename(&self.0, target)?;
        // On Windows, the lock keeps readers out.
        drop(file);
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

/// Removes the abandoned files in `directory`. It looks once for each process, so that saving many files does not take
/// quadratic time. The names of this machine's for the present target start with `stem`.
fn sweep(directory: &Path, stem: &str) {
    static SWEPT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    if lock(&SWEPT).insert(directory.to_owned()) {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            // What cannot be removed is no reason to lose the save.
            let _ = remove_if_abandoned(&entry, stem);
        }
    }
}

fn remove_if_abandoned(entry: &DirEntry, stem: &str) -> io::Result<()> {
    let name = entry.file_name().into_string().unwrap_or_default();
    if !(name.starts_with(PREFIX) && name.ends_with(SUFFIX) && entry.file_type()?.is_file()) {
        return Ok(());
    }
    let file = File::open(entry.path())?;
    if name.starts_with(stem) || file.metadata()?.modified()?.elapsed().is_ok_and(|age| age > PATIENCE) {
        file.try_lock_shared()?;
        fs::remove_file(entry.path())?;
    }
    Ok(())
}
