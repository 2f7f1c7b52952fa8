//! PyTorch's operators under their own names, and a way to add yours.
//!
//! An exported model is a list of calls such as `aten.add.Tensor`. One table maps those names to [`Tensor`]
//! methods. If a model calls an operator that the table lacks, [`register`] it before loading the model:
//!
//! ```
//! use foldspar::aten::{self, Value};
//! use foldspar::prelude::*;
//!
//! // In Python: `mylib::scaled_tanh(Tensor x, float scale=1.0) -> Tensor`.
//! aten::register("mylib.scaled_tanh.default", |args| {
//!     let (x, scale): (Tensor, Option<f64>) = (args.get("x")?, args.get("scale")?);
//!     Ok(x.tanh().mul(scale.unwrap_or(1.0))?.into())
//! })?;
//!
//! let x = Tensor::new([2], [0., 100.])?;
//! let y = aten::call("mylib.scaled_tanh.default", &[("x", x.into()), ("scale", 3.0.into())])?;
//! let Value::Tensor(y) = y else { unreachable!() };
//! assert_eq!(y.get()?, vec![0., 3.]);
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! An operator made of tensor methods is compiled and differentiated like any other.
//!
//! [`Tensor`]: crate::Tensor

mod args;
mod handle;
pub(crate) mod operator;
#[allow(missing_docs, reason = "only the bindings see it")]
pub(crate) mod schema;
mod table;
mod value;

pub use args::{Args, FromValue};
pub use handle::Handle;
pub(crate) use operator::{Operator, lookup};
pub use operator::{call, register};
pub use value::Value;
