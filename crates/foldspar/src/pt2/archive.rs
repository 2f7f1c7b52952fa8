//! Finds the exported program in a file, or says what the file is instead.

use super::LoadOptions;
use crate::Result;
use crate::io::bytes::Bytes;
use crate::io::zip::{Archive, Entry};
use crate::io::{Format, concerning, malformed, quoted};

/// The most bytes in a graph or in a list of weights.
const MAX_JSON: usize = 1 << 29;

const CURE: &str = "in Python, make the right file from the original `nn.Module` with \
                    `torch.export.save(torch.export.export(model, example_inputs), \"model.pt2\")`";

/// One exported program in an archive.
pub(super) struct Package {
    archive: Archive,
    /// The folder that holds everything, with its slash.
    folder: String,
    name: String,
}

impl Package {
    pub fn open(file: &Bytes, options: &LoadOptions) -> Result<Package> {
        let archive = match Format::of(file) {
            Ok(Format::Zip) => Archive::open(file, options.max_decompressed)?,
            Ok(Format::Safetensors | Format::Pickle) => return Err(stranger("a state dict, with no graph")),
            Ok(Format::Npy) => return Err(stranger("a NumPy array")),
            Ok(Format::Json) => return Err(stranger("a JSON file")),
            Err(_) if is_onnx(file) => return Err(stranger("an ONNX file")),
            Err(error) => return Err(malformed!("it is not a .pt2 archive: {}", error.message())),
        };
        let folder = folder(&archive)?.to_owned();
        let mut package = Package { archive, folder, name: String::new() };
        package.expect("archive_format", "pt2")?;
        package.expect("archive_version", "0")?;
        package.expect("byteorder", "little")?;
        package.name = package.choose(options.program.as_deref())?;
        if package.entry(&format!("data/weights/{}.pt", package.name)).is_some() {
            return Err(outdated());
        }
        Ok(package)
    }

    pub fn entry(&self, path: &str) -> Option<&Entry> {
        self.archive.get(&format!("{}{path}", self.folder))
    }

    /// What `read` makes of the entry at `path`.
    pub fn read<T>(&self, path: &str, read: impl FnOnce(&Entry) -> Result<T>) -> Result<T> {
        let entry = self.entry(path).ok_or_else(|| malformed!("it is missing"));
        entry.and_then(read).map_err(|error| concerning(format!("entry {}", quoted(path)), error))
    }

    /// What `parse` makes of the JSON entry whose path is `pattern` with the program's name for `{}`.
    pub fn json<T>(&self, pattern: &str, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        self.read(&pattern.replace("{}", &self.name), |entry| match entry.len() {
            len if len > MAX_JSON => Err(malformed!("it has {len} bytes; the limit is {MAX_JSON}")),
            _ => parse(&entry.verified()?),
        })
    }

    /// The arguments of the export, as `torch.save` wrote them.
    pub fn sample_inputs(&self) -> Option<Bytes> {
        self.entry(&format!("data/sample_inputs/{}.pt", self.name))?.bytes().ok()
    }

    /// Refuses an archive whose entry at `path`, if there is one, says other than `wanted`.
    fn expect(&self, path: &str, wanted: &str) -> Result<()> {
        match self.entry(path).map(|entry| entry.start(32)).transpose()? {
            Some(got) if got.trim_ascii() != wanted.as_bytes() => {
                Err(malformed!("its {path} is \"{}\", and only {wanted:?} is read", got.escape_ascii()))
            }
            _ => Ok(()),
        }
    }

    fn paths(&self) -> impl Iterator<Item = &str> {
        self.archive.entries().filter_map(|(name, _)| name.strip_prefix(&self.folder))
    }

    fn choose(&self, wanted: Option<&str>) -> Result<String> {
        let names: Vec<&str> =
            self.paths().filter_map(|path| path.strip_prefix("models/")?.strip_suffix(".json")).collect();
        match (&names[..], wanted.unwrap_or("model")) {
            ([], _) if self.paths().any(|path| path.starts_with("data/aotinductor/")) => {
                Err(stranger("an AOTInductor package, with compiled code but no graph"))
            }
            ([], _) => Err(stranger("a package with no graph")),
            ([only], _) if wanted.is_none() => Ok((*only).to_owned()),
            (_, name) if names.contains(&name) => Ok(name.to_owned()),
            (_, name) => Err(crate::Error::value(
                "",
                format!("it has no program {name:?}; choose among {names:?} with the option `program`"),
            )),
        }
    }
}

/// The folder, with its slash, that holds a `.pt2` archive's entries.
fn folder(archive: &Archive) -> Result<&str> {
    let holding = |file: &str| {
        let mut folders = archive.entries().filter_map(|(name, _)| name.strip_suffix(file));
        folders.find(|folder| folder.is_empty() || folder.find('/') == Some(folder.len() - 1))
    };
    holding("archive_format").ok_or_else(|| {
        if holding("serialized_exported_program.json").is_some() {
            outdated()
        } else if holding("constants.pkl").is_some() {
            stranger("a TorchScript program")
        } else if holding("data.pkl").is_some() {
            stranger("a state dict or another pickle of `torch.save`, with no graph")
        } else {
            stranger("a zip archive with no `archive_format` entry")
        }
    })
}

/// Protocol buffers have no signature. An ONNX model starts with field 1, its small version number, and then has
/// a later field of its own.
fn is_onnx(file: &[u8]) -> bool {
    matches!(file, [0x08, 1..=63, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
}

fn stranger(what: &str) -> crate::Error {
    malformed!("it is {what}, not an exported program; {CURE}")
}

fn outdated() -> crate::Error {
    malformed!(
        "an older PyTorch wrote it, with its weights pickled; in a current one, convert it with \
         `torch.export.save(torch.export.load(path), new_path)`"
    )
}
