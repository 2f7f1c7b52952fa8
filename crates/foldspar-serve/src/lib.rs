//! Serves an exported model, or any tensor function, to many callers at once.
//!
//! An [`Engine`] has a bounded queue and a pool of workers that share one copy of the weights. It joins waiting
//! requests into batches, holds them to deadlines, and swaps its model without failing any.
//!
//! ```
//! use foldspar::prelude::*;
//! use foldspar_serve::{Engine, Options, Port, Request, Source};
//!
//! let rows = |name| Port::new(name, DType::F32, [None, Some(2)]);
//! let squares = Source::function([rows("x")], [rows("y")], |inputs| Ok(vec![inputs[0].square()?]));
//! let engine = Engine::start(squares, Options::new())?;
//!
//! let answer = engine.run(Request::new([Tensor::new([1, 2], [3., 4.])?]))?;
//! assert_eq!(answer.outputs[0], [9., 16.]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The module `http`, under the default feature of that name, puts engines behind the Open Inference Protocol.

/// A builder method for each of these fields.
macro_rules! setters {
    ($($(#[$doc:meta])* $field:ident: $type:ty),* $(,)?) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $field(mut self, $field: $type) -> Self {
            self.$field = $field.into();
            self
        }
    )*};
}

mod batch;
mod engine;
#[cfg(feature = "http")]
pub mod http;
mod options;
mod pace;
mod port;
mod queue;
mod request;
mod rows;
mod source;
mod stats;
mod version;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use engine::{Engine, Ticket};
pub use options::Options;
pub use port::Port;
pub use request::{Answer, Failure, Request};
pub use source::Source;
pub use stats::Stats;

/// The stack of a thread that loads or runs models: that of a main thread on Linux.
const STACK_BYTES: usize = 8 << 20;

/// No code of a model or a caller runs under these locks, so a panic leaves nothing half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(all(doctest, feature = "http"))]
#[doc = include_str!("../../../docs/serving.md")]
struct Guide;
