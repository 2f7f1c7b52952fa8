//! Each primitive against a plain reference, on every instruction set that the machine has.
//!
//! Most operands are small integers, so that results are exact in any order of summing.

mod conv;
mod epilogue;
mod functions;
mod fused;
mod generate;
mod index;
mod map;
mod pooling;
mod reduce;
pub(crate) mod support;
