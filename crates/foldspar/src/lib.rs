//! A tensor runtime in pure Rust.
