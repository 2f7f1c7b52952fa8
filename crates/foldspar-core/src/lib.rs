//! What foldspar's front end and back ends share: element types, layouts, errors, the primitive
//! operations and memory.
//!
//! This crate is internal and may change in any release. Depend on `foldspar`.

mod backend;
mod device;
mod dtype;
mod element;
mod error;
mod layout;
pub mod memory;
pub mod op;
mod scalar;
mod shape;
mod storage;

pub use backend::{Backend, View};
pub use device::Device;
pub use dtype::{DType, Kind};
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use layout::{Layout, Strides};
pub use scalar::Scalar;
pub use shape::{Axes, Dims, MAX_RANK, Shape};
pub use storage::{Access, Storage};
pub use {half, num_complex};
