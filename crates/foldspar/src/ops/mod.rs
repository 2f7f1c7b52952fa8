//! The operations on tensors, a file per family.
//!
//! The globs export each family's option types, and its nameless trait of methods on `Result<Tensor>`.

mod activation;
mod arithmetic;
mod cast;
mod compare;
mod create;
mod elementwise;
mod index;
mod join;
mod loss;
mod math;
mod matmul;
mod norm;
mod random;
mod reduce;
mod reshape;
mod slice;
mod write;

pub use activation::*;
pub use arithmetic::*;
pub use cast::*;
pub use compare::*;
pub use create::*;
pub(crate) use elementwise::{Typing, identity};
pub use index::*;
pub use loss::*;
pub use math::*;
pub use matmul::*;
pub use norm::*;
pub use random::*;
pub use reduce::*;
pub use reshape::*;
pub use slice::*;

/// Runs a composite operation, whose errors then carry its `name` and not that of a part.
#[inline]
pub(crate) fn named<T>(name: &str, composite: impl FnOnce() -> crate::Result<T>) -> crate::Result<T> {
    composite().map_err(|error| error.within(name))
}
