//! What the examples share.

use std::path::Path;
use std::process::ExitCode;

use tokenizers::Tokenizer;

/// The result of work that may fail in foldspar, in a tokenizer or in an image decoder.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Prints a failure as one message.
pub fn report(outcome: Outcome) -> ExitCode {
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// What `read` makes of the file at `path`, which its errors name.
pub fn reading<T>(path: &Path, read: impl FnOnce(&Path) -> Outcome<T>) -> Outcome<T> {
    read(path).map_err(|error| format!("{}: {error}", path.display()).into())
}

/// The tokenizer that an export script left in `folder`.
pub fn tokenizer(folder: &Path) -> Outcome<Tokenizer> {
    reading(&folder.join("tokenizer.json"), |path| Tokenizer::from_file(path))
}
