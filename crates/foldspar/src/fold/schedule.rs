//! The batches of a fold, for people to read.

use std::fmt;

/// The batches that a [`Fold`](super::Fold) has run or will run, in order. It prints as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(pub(super) Vec<Batch>);

/// One run of one op.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Batch {
    /// The op's name.
    pub op: String,
    /// The calls that it computes. Merged calls count once.
    pub calls: usize,
}

impl Schedule {
    /// The batches, in order.
    pub fn batches(&self) -> &[Batch] {
        &self.0
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "batch  calls  op")?;
        for (at, Batch { op, calls }) in self.0.iter().enumerate() {
            write!(f, "\n{:>5}  {calls:>5}  {}", at + 1, op.escape_debug())?;
        }
        Ok(())
    }
}
