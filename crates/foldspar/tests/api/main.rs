//! Tests of the public API, in one binary so that they link once.

mod autograd;
mod batcher;
mod fold;
mod matmul;
mod memory;
mod norm;
mod support;
mod views;
