//! What every target asks of a reader.

use foldspar::io::StateDict;
use foldspar::{ErrorKind, Result};

/// A file gives tensors that can be read, or is refused for its content. It never runs out of memory.
pub fn check(loaded: Result<StateDict>) {
    // Printing reads the corners of a tensor, which are its lowest and highest addresses.
    let read = |state: StateDict| {
        state.iter().try_for_each(|entry| {
            entry.map(|(_, tensor)| (tensor.dim() <= 4).then(|| tensor.to_string())).map(drop)
        })
    };
    if let Err(error) = loaded.and_then(read) {
        assert!(matches!(error.kind(), ErrorKind::Format | ErrorKind::Io), "{error}");
    }
}

/// [`check`] on `file`, if it has `signature` at `position`.
pub fn check_marked(file: &[u8], position: usize, signature: &[u8]) {
    if file.get(position..).is_some_and(|rest| rest.starts_with(signature)) {
        check(foldspar::io::load_bytes(file));
    }
}
