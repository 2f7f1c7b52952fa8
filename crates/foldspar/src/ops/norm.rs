//! Normalisations.

use foldspar_core::formula;
use foldspar_core::op::{Norm, Op};
use foldspar_macros::chain;

use super::{Typing, labelled};
use crate::dispatch::dispatch_all;
use crate::prelude::*;
use crate::{Error, Shape};

options! {
    /// The options of [`Tensor::batch_norm_with`] and [`Tensor::instance_norm_with`].
    pub struct ChannelNormOptions {
        /// A factor for each channel.
        weight: Option<Tensor> = None,
        /// A term for each channel.
        bias: Option<Tensor> = None,
        /// Whether the input's own statistics are used, as they are by default, or else the running ones.
        training: bool = true,
        /// The share of the input's statistics in the new running ones, 0.1 by default.
        momentum: f64 = 0.1,
        /// Is added to the variance, 1e-5 by default.
        eps: f64 = 1e-5,
    }
}

#[chain]
impl Tensor {
    /// Gives the last dimensions, whose sizes are `shape`, mean 0 and variance 1, and then applies a `weight` and
    /// a `bias` of that shape. `eps` is added to the variance; PyTorch's default is 1e-5.
    pub fn layer_norm(
        &self,
        shape: impl Into<Shape>,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        self.normalize_rows("layer_norm", Norm::Layer, &shape.into(), [weight, bias], eps)
    }

    /// [`Tensor::layer_norm`] that only divides, by the root of the mean square. `eps` defaults to the precision
    /// of f32, or of f64 for that type.
    pub fn rms_norm(
        &self,
        shape: impl Into<Shape>,
        weight: Option<&Tensor>,
        eps: Option<f64>,
    ) -> Result<Tensor> {
        let precision = if self.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        self.normalize_rows("rms_norm", Norm::Rms, &shape.into(), [weight, None], eps.unwrap_or(precision))
    }

    /// Normalises each of `groups` runs of channels in each sample of `[batch, channels, ..]`, and then applies a
    /// `weight` and a `bias` per channel.
    pub fn group_norm(
        &self,
        groups: usize,
        weight: Option<&Tensor>,
        bias: Option<&Tensor>,
        eps: f64,
    ) -> Result<Tensor> {
        labelled("group_norm", || {
            let x = self.as_planes()?;
            check_groups(groups, x.shape()[1])?;
            let [y, ..] = normalize("group_norm", Norm::Group(groups), eps, &x, [weight, bias])?;
            y.reshape(self.shape())
        })
    }

    /// Normalises each channel of `[batch, channels, ..]` over the whole batch. `running` is a mean and a variance
    /// per channel, which training updates and evaluation uses.
    pub fn batch_norm(&self, running: Option<(&mut Tensor, &mut Tensor)>) -> Result<Tensor> {
        self.batch_norm_with(running, ChannelNormOptions::new())
    }

    /// [`Tensor::batch_norm`], with options.
    pub fn batch_norm_with(
        &self,
        running: Option<(&mut Tensor, &mut Tensor)>,
        options: ChannelNormOptions,
    ) -> Result<Tensor> {
        self.normalize_channels("batch_norm", true, running, &options)
    }

    /// [`Tensor::batch_norm`] that trains on each sample by itself.
    pub fn instance_norm(&self, running: Option<(&mut Tensor, &mut Tensor)>) -> Result<Tensor> {
        self.instance_norm_with(running, ChannelNormOptions::new())
    }

    /// [`Tensor::instance_norm`], with options.
    pub fn instance_norm_with(
        &self,
        running: Option<(&mut Tensor, &mut Tensor)>,
        options: ChannelNormOptions,
    ) -> Result<Tensor> {
        self.normalize_channels("instance_norm", false, running, &options)
    }

    fn normalize_rows(
        &self,
        name: &'static str,
        norm: Norm,
        shape: &Shape,
        affine: [Option<&Tensor>; 2],
        eps: f64,
    ) -> Result<Tensor> {
        labelled(name, || {
            if shape.is_empty() || !self.shape().ends_with(shape) {
                let rule = "it must be the last sizes of the input, one or more";
                return Err(Error::shape(
                    "",
                    format!("got {shape} for an input of {}; {rule}", self.shape()),
                ));
            }
            check_shapes(shape, [("weight", affine[0]), ("bias", affine[1])])?;
            let [weight, bias] = affine.map(|part| part.map(|part| part.flatten(0, -1)).transpose());
            let rows = self.shape()[..self.dim() - shape.len()].iter().product();
            let x = self.reshape([rows, shape.numel()])?;
            let [y, ..] = normalize(name, norm, eps, &x, [weight?.as_ref(), bias?.as_ref()])?;
            y.reshape(self.shape())
        })
    }

    fn normalize_channels(
        &self,
        name: &'static str,
        is_batch: bool,
        running: Option<(&mut Tensor, &mut Tensor)>,
        options: &ChannelNormOptions,
    ) -> Result<Tensor> {
        labelled(name, || {
            let (x, affine) = (self.as_planes()?, [options.weight.as_ref(), options.bias.as_ref()]);
            let [batch, channels, plane] = [0, 1, 2].map(|axis| x.shape()[axis]);
            if let Some((mean, variance)) = &running {
                check_shapes(
                    &[channels],
                    [("running mean", Some(mean)), ("running variance", Some(variance))],
                )?;
                [mean, variance].iter().try_for_each(|statistic| compute_type(statistic).map(drop))?;
            }
            if !options.training {
                let cure = "give running statistics, or set `training`";
                let (mean, variance) = running
                    .ok_or_else(|| Error::value("", format!("it has nothing to normalise by; {cure}")))?;
                return by_statistics(name, self, [mean, variance], affine, options.eps);
            }
            let (norm, count) =
                if is_batch { (Norm::Batch, batch * plane) } else { (Norm::Group(channels.max(1)), plane) };
            if count == 1 {
                let rule = "training needs more than one value per channel";
                return Err(Error::shape("", format!("got {}; {rule}", self.shape())));
            }
            let [y, means, variances] = normalize(name, norm, options.eps, &x, affine)?;
            if let Some((mean, variance)) = running.filter(|_| x.numel() > 0) {
                blend(mean, &means, 1.0, options.momentum)?;
                blend(variance, &variances, count as f64 / (count - 1) as f64, options.momentum)?;
            }
            y.reshape(self.shape())
        })
    }

    /// As `[batch, channels, positions]`, which is a view whether the channels come first or last.
    fn as_planes(&self) -> Result<Tensor> {
        match self.shape()[..] {
            [batch, channels, ref rest @ ..] => self.reshape([batch, channels, rest.iter().product()]),
            _ => Err(Error::shape("", format!("got {}; it takes [batch, channels, ..]", self.shape()))),
        }
    }
}

pub(crate) fn check_groups(groups: usize, channels: usize) -> Result<()> {
    if channels.checked_rem(groups) == Some(0) {
        return Ok(());
    }
    Err(Error::shape("", format!("got {groups} groups for {channels} channels; they must divide evenly")))
}

fn check_shapes(wanted: &[usize], parts: [(&str, Option<&Tensor>); 2]) -> Result<()> {
    match parts.iter().find(|(_, part)| part.is_some_and(|part| part.shape()[..] != *wanted)) {
        Some((what, Some(part))) => {
            Err(Error::shape("", format!("the {what} has shape {}; it must be {wanted:?}", part.shape())))
        }
        _ => Ok(()),
    }
}

/// The type that arithmetic on `x` is done in.
pub(crate) fn compute_type(x: &Tensor) -> Result<DType> {
    if x.is_floating_point() {
        return Ok(x.dtype().promote(DType::F32));
    }
    Err(Error::dtype("", format!("got {}; it takes a floating-point type, such as float32", x.dtype())))
}

/// The weight and the bias of each of `x`'s channels, in the type that it is computed in.
fn weight_and_bias(x: &Tensor, [weight, bias]: [Option<&Tensor>; 2]) -> Result<[Tensor; 2]> {
    let (dtype, channels) = (compute_type(x)?, x.shape()[1]);
    check_shapes(&[channels], [("weight", weight), ("bias", bias)])?;
    let or_all = |part: Option<&Tensor>, value: f64| match part {
        None => Tensor::full_with([channels], value, (dtype, x.device())),
        Some(part) if [x.dtype(), dtype].contains(&part.dtype()) => part.to(dtype),
        Some(part) => Err(Error::dtype(
            "",
            format!("the input is {} and a parameter is {}; convert one with `to`", x.dtype(), part.dtype()),
        )),
    };
    Ok([or_all(weight, 1.0)?, or_all(bias, 0.0)?])
}

/// The outputs of [`Op::Normalize`], for any floating-point type. The statistics have no history.
fn normalize(
    name: &'static str,
    norm: Norm,
    eps: f64,
    x: &Tensor,
    affine: [Option<&Tensor>; 2],
) -> Result<[Tensor; 3]> {
    let [weight, bias] = weight_and_bias(x, affine)?;
    let inputs = [&x.to(weight.dtype())?, &weight, &bias];
    let outputs = if weight.dtype() == DType::F32 && x.numel() > 0 {
        dispatch_all(name, Op::Normalize { norm, eps }, &inputs)?
    } else {
        plain_normalize(norm, eps, inputs)?.into_iter().collect()
    };
    Ok([outputs[0].to(x.dtype())?, outputs[1].detach(), outputs[2].detach()])
}

/// The formula of [`Op::Normalize`].
pub(crate) fn plain_normalize(norm: Norm, eps: f64, [x, weight, bias]: [&Tensor; 3]) -> Result<[Tensor; 3]> {
    let shape = x.shape();
    let (sets, dims): (_, &[isize]) = match norm {
        Norm::Layer | Norm::Rms => (x.clone(), &[1]),
        Norm::Group(groups) => (x.reshape([shape[0], groups, shape[1] / groups, shape[2]])?, &[2, 3]),
        Norm::Batch => (x.clone(), &[0, 2]),
    };
    let mean = sets.mean_dim(dims, true)?;
    let mean = if norm == Norm::Rms { mean.zeros_like()? } else { mean };
    let centred = sets.sub(&mean)?;
    let variance = centred.mul(&centred).mean_dim(dims, true)?;
    let per_channel = |part: &Tensor| if x.dim() == 3 { part.unsqueeze(1) } else { Ok(part.clone()) };
    let y =
        centred.mul(variance.add(eps).rsqrt()).reshape(shape).mul(per_channel(weight)).add(per_channel(bias));
    Ok([y?, mean.flatten(0, -1)?, variance.flatten(0, -1)?])
}

/// Normalises the channels of `x` by given statistics.
fn by_statistics(
    name: &'static str,
    x: &Tensor,
    statistics: [&Tensor; 2],
    affine: [Option<&Tensor>; 2],
    eps: f64,
) -> Result<Tensor> {
    let [weight, bias] = weight_and_bias(x, affine)?;
    let [mean, variance] = statistics.map(|statistic| statistic.detach().to(weight.dtype()));
    let scale = weight.div(variance.add(eps).sqrt())?;
    let shift = bias.sub(mean.mul(&scale))?;
    let per_channel = Shape::from(vec![1; x.dim() - 1]).with(0, x.shape()[1]);
    let [scale, shift] = [scale, shift].map(|vector| vector.reshape(&per_channel));
    x.map(name, Typing::Same, formula!(|x, scale, shift| x * scale + shift), &[&scale, &shift]).to(x.dtype())
}

/// Moves `running` toward `factor` times the statistics, of one sample or the mean of several.
fn blend(running: &mut Tensor, statistics: &Tensor, factor: f64, momentum: f64) -> Result<()> {
    let latest = statistics.reshape([-1, running.numel() as isize]).mean_dim(0, false);
    let program = formula!(|old, keep, new, gain| old * keep + new * gain);
    no_grad(|| running.map_("", Typing::Same, program, &[&(1.0 - momentum), &latest, &(factor * momentum)]))
}
