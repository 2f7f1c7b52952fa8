//! The one error type.

use std::fmt;

/// The result of anything in foldspar that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Sizes or ranks do not fit the operation.
    Shape,
    /// An element type does not fit the operation.
    DType,
    /// A device is missing, or operands are on different devices.
    Device,
    /// An index or a dimension is out of range.
    Index,
    /// Some other argument is not allowed.
    Value,
    /// Memory could not be allocated.
    Memory,
    /// A gradient cannot be computed.
    Gradient,
    /// A file is damaged, or is not of the expected format.
    Format,
    /// The operating system refused to read or write.
    Io,
}

/// A failure, with the operation that was called, what it got, and what would fit.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    op: String,
    message: String,
}

macro_rules! constructors {
    ($($name:ident => $kind:ident),*) => {$(
        #[doc = concat!("An error of kind [`ErrorKind::", stringify!($kind), "`] in the operation `op`.")]
        #[cold]
        pub fn $name(op: &str, message: impl Into<String>) -> Error {
            Error(Box::new(Details { kind: ErrorKind::$kind, op: op.into(), message: message.into() }))
        }
    )*};
}

impl Error {
    constructors!(shape => Shape, dtype => DType, device => Device, index => Index, value => Value,
        memory => Memory, gradient => Gradient, format => Format, io => Io);

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The name of the operation that failed.
    pub fn op(&self) -> &str {
        &self.0.op
    }

    /// What went wrong, without the operation's name.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Reports this error under the name `op`, for a function that is made of other operations.
    #[cold]
    #[must_use]
    pub fn within(mut self, op: &str) -> Error {
        op.clone_into(&mut self.0.op);
        self
    }

    /// Puts `op` in front of the whole text of this error, keeping the inner operation's name.
    #[cold]
    #[must_use]
    pub fn context(mut self, op: &str) -> Error {
        self.0.message = self.to_string();
        self.within(op)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.0.op, self.0.message)
    }
}

// `unwrap` and a failing `main` print with `Debug`, and their reader wants the sentence.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
