//! Follows the `.pt2` files in a directory. It polls, which also works through links and on network file systems.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use foldspar::{Error, Result};

use super::models::Models;
use crate::{Engine, Options, STACK_BYTES, Source, rows};

const PERIOD: Duration = Duration::from_millis(50);

/// A file that changed more recently than this is probably still being written, and a further change might not show
/// in its times.
const SETTLING: Duration = Duration::from_millis(15);

/// How long a model outlives its file, so that `rm` and then `cp` fails no request.
const GRACE: Duration = Duration::from_secs(1);

/// How soon a load is tried again if the fault was not the file's, as when memory or descriptors ran out.
const RETRY: Duration = Duration::from_secs(5);

pub(super) fn start(directory: PathBuf, options: Options, models: &Arc<Models>) -> Result<()> {
    let name = directory.display().to_string();
    let failed = |error: io::Error| Error::io("serve", format!("{name}: {error}"));
    fs::read_dir(&directory).map_err(failed)?;
    let (mut watcher, weak) =
        (Watcher { directory, options, files: BTreeMap::new() }, Arc::downgrade(models));
    models.loading.send_modify(|count| *count += 1);
    let watch = move || {
        let mut is_first = true;
        while let Some(models) = weak.upgrade() {
            watcher.look(&models, is_first);
            if std::mem::take(&mut is_first) {
                models.loading.send_modify(|count| *count -= 1);
            }
            drop(models);
            thread::sleep(PERIOD);
        }
    };
    thread::Builder::new()
        .name("foldspar-watch".into())
        .stack_size(STACK_BYTES)
        .spawn(watch)
        .map(drop)
        .map_err(failed)
}

/// What changes when a file does.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
    /// The inode and the time of its last change, which `mv` and `cp -p` cannot keep.
    #[cfg(unix)]
    inode: (u64, i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Stamp> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;

        let metadata = fs::metadata(path).ok().filter(Metadata::is_file)?;
        Some(Stamp {
            len: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        })
    }

    fn is_old(&self) -> bool {
        self.modified.and_then(|time| time.elapsed().ok()).is_some_and(|age| age > SETTLING)
    }
}

#[derive(Default)]
struct File {
    engine: Option<Engine>,
    seen: Option<Stamp>,
    /// What the file was when it last loaded, or failed to.
    tried: Option<Stamp>,
    retry_at: Option<Instant>,
    missing_since: Option<Instant>,
}

struct Watcher {
    directory: PathBuf,
    options: Options,
    files: BTreeMap<String, File>,
}

impl Watcher {
    fn look(&mut self, models: &Models, is_first: bool) {
        // A directory that cannot be read just now says nothing of its files.
        let Ok(entries) = fs::read_dir(&self.directory) else { return };
        for entry in entries.flatten() {
            let name = entry.file_name();
            // Tools such as rsync write to a hidden file first.
            let name = name
                .to_str()
                .filter(|name| !name.starts_with('.'))
                .and_then(|name| name.strip_suffix(".pt2"));
            if let Some(name) = name {
                self.files.entry(name.to_owned()).or_default();
            }
        }
        self.files.retain(|name, file| {
            let path = self.directory.join(format!("{name}.pt2"));
            let Some(stamp) = Stamp::of(&path) else { return file.outlives_its_absence(name, models) };
            file.missing_since = None;
            let has_settled = file.seen.replace(stamp) == Some(stamp) || stamp.is_old() || is_first;
            if has_settled
                && (file.tried != Some(stamp) || file.retry_at.is_some_and(|at| at <= Instant::now()))
            {
                file.tried = Some(stamp);
                file.load(name, &path, &self.options, models);
            }
            true
        });
    }
}

impl File {
    /// A file that changes while it is read fails its checksums, and its new stamp has it read again.
    fn load(&mut self, name: &str, path: &Path, options: &Options, models: &Models) {
        let (source, start) = (Source::file(path), Instant::now());
        let loaded = match &self.engine {
            Some(engine) => engine.reload(source),
            None => Engine::start(source, options.clone())
                .map(|engine| self.engine.insert(engine).version().number),
        };
        self.retry_at =
            loaded.as_ref().err().filter(|error| rows::is_passing(error)).map(|_| Instant::now() + RETRY);
        // Clients see the fault, and need not know where the directory is.
        let fault =
            |error: Error| error.to_string().replace(&path.display().to_string(), &format!("{name}.pt2"));
        let loaded = loaded.map_err(fault);
        match &loaded {
            Ok(version) => tracing::info!(model = ?name, version, time = ?start.elapsed(), "loaded"),
            Err(cause) if self.engine.is_some() => {
                tracing::warn!(model = ?name, ?cause, "kept the old version")
            }
            Err(cause) => tracing::warn!(model = ?name, ?cause, "cannot load"),
        }
        models.set(name, self.engine.clone(), loaded.err());
    }

    /// Unloads the model and gives false, once its file has been gone for long enough.
    fn outlives_its_absence(&mut self, name: &str, models: &Models) -> bool {
        if self.tried.is_none() {
            return false;
        }
        if self.missing_since.get_or_insert_with(Instant::now).elapsed() < GRACE {
            return true;
        }
        models.remove(name);
        self.engine = None;
        foldspar::memory::empty_cache(foldspar::Device::Cpu);
        tracing::info!(model = ?name, "unloaded");
        false
    }
}
