//! A tensor runtime in pure Rust whose answers are PyTorch's.
//!
//! ```
//! use foldspar::prelude::*;
//!
//! let a = Tensor::new([1, 2], vec![1., 2.])?;
//! assert_eq!((&a + &a).data(), vec![2., 4.]);
//! let mut x = Tensor::new([2, 2], vec![1, 2, 3, 4])?;
//! x.set_requires_grad(true);
//! x.mul(&x).mul(&x).backward()?;
//! assert_eq!(x.grad().unwrap(), vec![3, 12, 27, 48]);
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! Start at [`Tensor`]. [`autograd`] gives gradients, [`nn`] has layers and [`optim`] trains them. [`fold`]
//! batches trees and graphs, [`io`] reads and writes files, and [`memory`] controls where the bytes live.
//! [`Tensor::to_gpu`] moves the work to a [`gpu`].
//! [`cuda`] keeps tensors on NVIDIA GPUs, and [`comm`] sends them to other threads, processes and machines.

// The derive macro names this crate as users do.
extern crate self as foldspar;

#[macro_use]
mod options;

pub mod aten;
pub mod autograd;
#[doc(hidden)]
pub mod bindings;
pub mod comm;
mod compile;
pub mod cuda;
pub mod data;
mod defaults;
mod device;
mod dispatch;
pub mod dlpack;
pub mod fold;
pub mod gpu;
pub mod io;
pub mod memory;
pub mod nn;
mod ops;
pub mod optim;
pub mod profile;
pub mod pt2;
mod tensor;
mod threads;

pub use autograd::no_grad;
pub use compile::{Compiled, compile};
pub use device::{devices, find_device, synchronize};
pub use foldspar_core::half::{bf16, f16};
pub use foldspar_core::num_complex::{Complex32, Complex64};
pub use foldspar_core::{DType, Device, Element, Error, ErrorKind, MAX_RANK, Result, Scalar, Shape};
pub use foldspar_cpu::{num_threads, set_num_threads};
pub use ops::*;
pub use tensor::list::{List, OwnedList};
pub use tensor::print::{PrintOptions, print_options, set_print_options};
pub use tensor::share::{Blob, BlobOptions};
pub use tensor::{Dims, MemoryFormat, Operand, Sizes, Tensor, TensorLayout};

/// The names that most programs use, and the traits that let tensor methods chain on a `Result<Tensor>`.
pub mod prelude {
    pub use crate::autograd::methods::*;
    pub use crate::autograd::no_grad;
    pub use crate::nn::{Layer, Module};
    pub use crate::ops::*;
    pub use crate::optim::Optimizer;
    pub use crate::tensor::list::*;
    pub use crate::tensor::values::*;
    pub use crate::{DType, Device, Result, Tensor};
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/pytorch.md")]
struct FromPyTorch;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/gpu.md")]
struct Gpus;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/training.md")]
struct Training;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/cuda.md")]
struct Cuda;
