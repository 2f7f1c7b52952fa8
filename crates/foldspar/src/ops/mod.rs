//! The operations on tensors, a file per family.
//!
//! The globs export each family's option types, and its nameless trait of methods on `Result<Tensor>`.

#[macro_use]
mod table;

mod activation;
mod arithmetic;
mod arrange;
mod attention;
mod binary_loss;
mod cast;
mod choose;
mod clamp;
mod compare;
mod complex;
mod create;
mod diagonal;
mod distance;
mod einsum;
mod elementwise;
mod fft;
mod grids;
mod image;
mod index;
mod indexer;
mod join;
mod loss;
mod margin_loss;
mod math;
mod matmul;
mod norm;
mod pad;
mod products;
mod random;
mod reduce;
mod reshape;
mod sample;
mod scan;
mod scatter;
mod search;
mod slice;
mod sort;
mod special;
mod statistics;
mod unique;
mod write;

pub use activation::*;
pub use arithmetic::*;
pub use arrange::*;
pub use attention::*;
pub use binary_loss::*;
pub use cast::*;
pub use choose::*;
pub use clamp::*;
pub use compare::*;
pub use complex::*;
pub use create::*;
pub use diagonal::*;
pub use distance::*;
pub(crate) use elementwise::{Typing, identity, result_type};
pub use fft::*;
pub use grids::*;
pub use image::*;
pub use index::*;
pub use indexer::*;
pub use loss::*;
pub use margin_loss::*;
pub use math::*;
pub use matmul::*;
pub use norm::*;
pub use pad::*;
pub use products::*;
pub use random::*;
pub use reduce::*;
pub use reshape::*;
pub use sample::*;
pub use scan::*;
pub use scatter::*;
pub use search::*;
pub use slice::*;
pub use sort::*;
pub use special::*;
pub use statistics::*;
pub use unique::*;
pub use write::CopyOptions;

/// [`named`] for a composite that gives one tensor, whose printed `grad_fn` then carries `name` too.
#[inline]
pub(crate) fn labelled(
    name: &'static str,
    composite: impl FnOnce() -> crate::Result<crate::Tensor>,
) -> crate::Result<crate::Tensor> {
    let mut result = named(name, composite)?;
    result.edge.iter_mut().for_each(|edge| edge.rename(name));
    Ok(result)
}

/// Runs a composite operation, whose errors then carry its `name` and not that of a part.
#[inline]
pub(crate) fn named<T>(name: &str, composite: impl FnOnce() -> crate::Result<T>) -> crate::Result<T> {
    composite().map_err(|error| error.within(name))
}
