//! A tensor runtime in pure Rust.

pub mod memory;
