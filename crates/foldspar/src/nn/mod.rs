//! Layers, and the traits that make a model of them.
//!
//! Parameters have PyTorch's names, shapes and initial distributions, so its state dicts fit.
//!
//! ```
//! use foldspar::nn::Linear;
//! use foldspar::prelude::*;
//!
//! #[derive(Module)]
//! struct Mlp {
//!     hidden: Linear,
//!     out: Linear,
//! }
//!
//! let model = Mlp { hidden: Linear::new(4, 8)?, out: Linear::new(8, 2)? };
//! let y = model.out.forward(&model.hidden.forward(&Tensor::randn([5, 4])?).relu()?)?;
//! assert_eq!(y.shape(), [5, 2]);
//! assert_eq!(model.named_parameters()[0].0, "hidden.weight");
//! # Ok::<(), foldspar::Error>(())
//! ```

mod activation;
mod attention;
mod batch_norm;
mod conv;
mod dropout;
mod embedding;
mod embedding_bag;
pub mod init;
mod linear;
mod module;
mod norm;
mod param;
mod pool;
pub(crate) mod recurrent;
mod reshape;
mod resize;
mod sequential;
mod state;
mod transformer;

pub use activation::*;
pub use attention::*;
pub use batch_norm::*;
pub use conv::*;
pub use dropout::*;
pub use embedding::{Embedding, EmbeddingOptions};
pub(crate) use embedding_bag::Bags;
pub use embedding_bag::*;
pub use foldspar_macros::Module;
pub use linear::{Bilinear, Linear, LinearOptions};
pub use module::{Layer, Mode, Module, Visitor};
pub use norm::*;
pub use param::{Buffer, Param};
pub use pool::*;
pub use recurrent::*;
pub use reshape::*;
pub use resize::*;
pub use sequential::*;
pub(crate) use state::Loading;
pub use transformer::*;
