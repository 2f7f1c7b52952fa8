//! Matrix products.
//!
//! [`Product`] is the entry for other kernels. It takes one of three routes:
//!
//! - `blocked` keeps a block of `b` in the L2 cache and sweeps strips of `a` over it, with a tile of the result in
//!   registers. An operand is copied only where reading it in place would be slower.
//! - `dots` serves thin products whose long operand is contiguous along the sum, which `blocked` would have to
//!   transpose.
//! - `row` serves one row times a wide matrix, which it reads as a few long streams.
//!
//! The route and the order of every sum follow from the shapes and strides alone, so a result does not depend on
//! the number of threads, nor on whether a weight has been packed yet.

mod blocked;
pub(crate) mod cache;
mod copy;
mod dots;
mod kernels;
mod matrix;
mod op;
mod product;
mod row;
mod tail;
#[cfg(test)]
mod tests;
mod tile;
mod vector;
mod weights;
mod widen;

pub use kernels::{Kernels, Number};
pub use matrix::{Matrix, Operand, Panels, Source};
pub(crate) use op::run;
pub use product::{Finish, Product};
pub use tail::Tail;
pub(crate) use tail::{Sums, for_each_sum};
pub(crate) use vector::Vector;
pub use weights::Packed;
