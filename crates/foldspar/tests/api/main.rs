//! Tests of the public API, in one binary so that they link once.

mod matmul;
mod memory;
mod norm;
mod support;
mod views;
