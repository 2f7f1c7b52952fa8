//! Reads and writes tensors: safetensors, NumPy's `.npy` and `.npz`, PyTorch's `.pt`, and checkpoints.
//!
//! [`load`] tells the format from the content, and never runs code from a file. Each writer replaces its target
//! atomically.
//!
//! ```
//! use foldspar::prelude::*;
//! use foldspar::{io, nn::Linear};
//!
//! let path = std::env::temp_dir().join(format!("linear-{}.safetensors", std::process::id()));
//! let (trained, fresh) = (Linear::new(4, 2)?, Linear::new(4, 2)?);
//! io::save_safetensors(&path, &trained.state_dict()?)?;
//! fresh.load_state_dict(&io::load(&path)?)?;
//! assert_eq!(fresh.weight.get(), trained.weight.get().to_vec::<f32>()?);
//! # std::fs::remove_file(path).unwrap();
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! A truncated, corrupt or self-contradicting file is an [`ErrorKind::Format`](crate::ErrorKind::Format) error.
//! So is one past these limits:
//!
//! | what | limit |
//! |---|---|
//! | dimensions of a tensor | [`MAX_RANK`](crate::MAX_RANK) |
//! | a safetensors header, an index of shards, a pickle | 100,000,000 bytes |
//! | a `.npy` header, one tensor's entry in a safetensors header | 65,536 bytes |
//! | instructions in a pickle | 10,000,000 |
//! | nesting in a `.pt` file | 64 levels |
//! | the decompressed entries of an archive | [`LoadOptions::max_decompressed`] |

pub(crate) mod bytes;
mod checkpoint;
pub(crate) mod elements;
mod json;
mod load;
mod npy;
mod npz;
mod output;
mod safetensors;
mod shards;
mod state_dict;
mod temporary;
mod torch;
pub(crate) mod zip;

pub use checkpoint::Checkpoint;
pub(crate) use load::Format;
pub use load::{LoadOptions, load, load_bytes, load_tensor, load_with};
pub use npy::save_npy;
pub use npz::{save_npz, save_npz_compressed};
pub use safetensors::save_safetensors;
pub use state_dict::{IncompatibleKeys, StateDict};

use crate::Error;

/// The most bytes that describe a file's tensors. It is the safetensors library's limit too.
const MAX_HEADER: usize = 100_000_000;

/// An error in a file's content. The public function that met it adds its own name and the path.
macro_rules! malformed {
    ($($message:tt)*) => {
        $crate::Error::format("load", format!($($message)*))
    };
}
pub(crate) use malformed;

/// `error`, said of a file or of a part of one. In a file, an impossible shape is damage.
pub(crate) fn concerning(subject: impl std::fmt::Display, error: Error) -> Error {
    use crate::ErrorKind::*;
    let make = match error.kind() {
        Io => Error::io,
        Memory => Error::memory,
        DType => Error::dtype,
        Value => Error::value,
        _ => Error::format,
    };
    make(error.op(), format!("{subject}: {}", error.message()))
}

/// Text from a file, quoted and cut to a length that suits a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
