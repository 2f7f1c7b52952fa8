//! Layers that normalise each channel, and can keep running statistics of it.

use super::norm::{constant, values};
use super::{Buffer, Layer, Mode, Module, Param};
use crate::ops::named;
use crate::{ChannelNormOptions, DType, Error, Result, Tensor};

macro_rules! layer_options {
    ($Options:ident, $layers:literal, $default:literal) => {
        options! {
            #[doc = concat!("The options of [`", $layers, "2d`] and its relatives.")]
            pub struct $Options {
                /// Is added to the variance, 1e-5 by default.
                eps: f64 = 1e-5,
                /// The share of each batch in the running statistics, 0.1 by default.
                momentum: Option<f64> = Some(0.1),
                #[doc = concat!("Whether the layer has a weight and a bias: ", $default, " by default.")]
                affine: bool = $default,
                #[doc = concat!("Whether it keeps statistics for evaluation: ", $default, " by default.")]
                track_running_stats: bool = $default,
            }
        }
    };
}

layer_options!(BatchNormOptions, "BatchNorm", true);
layer_options!(InstanceNormOptions, "InstanceNorm", false);

impl BatchNormOptions {
    /// Gives every batch so far an equal share in the running statistics, as `momentum=None` in PyTorch.
    #[must_use]
    pub fn cumulative(self) -> Self {
        BatchNormOptions { momentum: None, ..self }
    }
}

/// A buffer that starts as `value` everywhere, if it is `wanted`.
fn buffer(wanted: bool, shape: &[usize], value: i64, dtype: DType) -> Result<Option<Buffer>> {
    wanted.then(|| Tensor::full_with(shape, value, dtype).map(Buffer::new)).transpose()
}

/// Calls `normalize` on the running statistics, if there are any, and keeps its changes if `training`.
fn with_running(
    buffers: Option<(&Buffer, &Buffer)>,
    training: bool,
    normalize: impl FnOnce(Option<(&mut Tensor, &mut Tensor)>) -> Result<Tensor>,
) -> Result<Tensor> {
    let Some(buffers) = buffers else { return normalize(None) };
    let (mut mean, mut variance) = (buffers.0.get(), buffers.1.get());
    let output = normalize(Some((&mut mean, &mut variance)))?;
    if training {
        buffers.0.set(mean);
        buffers.1.set(variance);
    }
    Ok(output)
}

/// Runs `normalize` on `input`, whose rank is one of `ranks`.
fn ranked(
    name: &str,
    input: &Tensor,
    (ranks, form): ([usize; 2], &str),
    normalize: impl FnOnce() -> Result<Tensor>,
) -> Result<Tensor> {
    if !ranks.contains(&input.dim()) {
        return Err(Error::shape(name, format!("got {}; it takes {form}", input.shape())));
    }
    named(name, normalize)
}

macro_rules! layer {
    ($Name:ident, $Options:ident, $function:ident, $ranks:expr, $form:literal) => {
        #[doc = concat!("[`Tensor::", stringify!($function), "`] of `", $form, "`.")]
        #[derive(Clone, Debug, Module)]
        #[non_exhaustive]
        pub struct $Name {
            /// `[channels]`.
            pub weight: Option<Param>,
            /// `[channels]`.
            pub bias: Option<Param>,
            /// `[channels]`.
            pub running_mean: Option<Buffer>,
            /// `[channels]`.
            pub running_var: Option<Buffer>,
            /// An i64 that batch normalisation counts its training batches in.
            pub num_batches_tracked: Option<Buffer>,
            eps: f64,
            momentum: Option<f64>,
            mode: Mode,
        }

        impl $Name {
            /// A layer for `channels`.
            pub fn new(channels: usize) -> Result<$Name> {
                $Name::with(channels, $Options::new())
            }

            /// A layer for `channels`, with options.
            pub fn with(channels: usize, options: $Options) -> Result<$Name> {
                let $Options { eps, momentum, affine, track_running_stats: tracks } = options;
                named(stringify!($Name), || {
                    Ok($Name {
                        weight: constant(affine, [channels], 1.0)?,
                        bias: constant(affine, [channels], 0.0)?,
                        running_mean: buffer(tracks, &[channels], 0, DType::F32)?,
                        running_var: buffer(tracks, &[channels], 1, DType::F32)?,
                        num_batches_tracked: buffer(tracks, &[], 0, DType::I64)?,
                        eps,
                        momentum,
                        mode: Mode::default(),
                    })
                })
            }
        }

        impl Layer for $Name {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                let running = self.running_mean.as_ref().zip(self.running_var.as_ref());
                let options = ChannelNormOptions {
                    weight: values(&self.weight),
                    bias: values(&self.bias),
                    training: self.mode.is_training() || running.is_none(),
                    momentum: self.momentum.unwrap_or(0.0),
                    eps: self.eps,
                };
                let normalize = || layer!(@$function self, input, running, options, $ranks);
                ranked(stringify!($Name), input, ($ranks, $form), normalize)
            }
        }
    };
    (@batch_norm $layer:ident, $input:ident, $running:ident, $options:ident, $ranks:expr) => {
        counted_batch($input, $running, $options, &$layer.num_batches_tracked, $layer.momentum.is_none())
    };
    (@instance_norm $layer:ident, $input:ident, $running:ident, $options:ident, $ranks:expr) => {
        instances($input, $running, $options, $input.dim() == $ranks[1])
    };
}

fn counted_batch(
    input: &Tensor,
    running: Option<(&Buffer, &Buffer)>,
    mut options: ChannelNormOptions,
    counter: &Option<Buffer>,
    is_cumulative: bool,
) -> Result<Tensor> {
    let counter = counter.as_ref().filter(|_| options.training);
    if let Some(counter) = counter.filter(|_| is_cumulative) {
        options.momentum = 1.0 / (counter.get().item::<f64>()? + 1.0);
    }
    let output = with_running(running, options.training, |running| input.batch_norm_with(running, options))?;
    counter.map_or(Ok(()), |counter| counter.update(|count| count.add_(1)))?;
    Ok(output)
}

fn instances(
    input: &Tensor,
    running: Option<(&Buffer, &Buffer)>,
    options: ChannelNormOptions,
    is_batched: bool,
) -> Result<Tensor> {
    let batch = if is_batched { input.clone() } else { input.unsqueeze(0)? };
    with_running(running, options.training, |running| batch.instance_norm_with(running, options))?
        .reshape(input.shape())
}

layer!(BatchNorm1d, BatchNormOptions, batch_norm, [2, 3], "[batch, channels] or [batch, channels, length]");
layer!(BatchNorm2d, BatchNormOptions, batch_norm, [4, 4], "[batch, channels, height, width]");
layer!(BatchNorm3d, BatchNormOptions, batch_norm, [5, 5], "[batch, channels, depth, height, width]");
layer!(InstanceNorm1d, InstanceNormOptions, instance_norm, [2, 3], "[channels, length], or a batch of that");
layer!(
    InstanceNorm2d,
    InstanceNormOptions,
    instance_norm,
    [3, 4],
    "[channels, height, width], or a batch of that"
);
layer!(
    InstanceNorm3d,
    InstanceNormOptions,
    instance_norm,
    [4, 5],
    "[channels, depth, height, width], or a batch of that"
);
