//! Tests of the public API, in one binary so that they link once.

mod activation;
mod aten;
mod attention;
mod autograd;
mod batcher;
mod compile;
mod compiled_state;
mod files;
mod fold;
mod freezing;
mod fusion;
#[cfg(feature = "gpu")]
mod gpu;
mod hooks;
mod image;
mod inspection;
mod layers;
mod loss;
mod matmul;
mod memory;
mod module;
mod norm;
mod ops;
mod optim;
mod pitfalls;
mod printing;
mod pt2;
mod robustness;
mod sharing;
mod support;
mod views;
