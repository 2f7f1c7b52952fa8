//! Tests of the public API, in one binary so that they link once.

mod autograd;
mod batcher;
mod files;
mod fold;
mod inspection;
mod matmul;
mod memory;
mod norm;
mod printing;
mod sharing;
mod support;
mod views;
