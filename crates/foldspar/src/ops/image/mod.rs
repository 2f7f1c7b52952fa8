//! Operations on signals, images and volumes: tensors of `[batch, channels, ..]`.

mod conv;
mod grid_sample;
mod interpolate;
mod patches;
mod pool;
mod spatial;
mod unpool;

pub use conv::*;
pub use grid_sample::*;
pub use interpolate::*;
pub use patches::*;
pub use pool::*;
pub(crate) use spatial::reach;
pub use spatial::{Padding, Spatial};
pub use unpool::*;
