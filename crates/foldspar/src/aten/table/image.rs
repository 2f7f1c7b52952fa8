//! Convolution, pooling and resampling.

use super::*;
use crate::InterpolateMode::{Bicubic, Bilinear, Linear, Nearest, NearestExact, Trilinear};

table! {
    "convolution" (input, weight, bias: Option<Tensor>, stride: Spatial, padding: Spatial, dilation: Spatial,
        transposed: bool, output_padding: Spatial, groups: usize) => {
        let options = ConvTransposeOptions { stride, padding, output_padding, dilation, groups };
        convolution(&input, &weight, bias.as_ref(), transposed, options)
    };
    "conv1d conv1d.padding" (input, weight, bias: Option<Tensor>, stride: Spatial = 1.into(),
        padding: Padding = 0.into(), dilation: Spatial = 1.into(), groups: usize = 1) =>
        input.conv1d_with(&weight, bias.as_ref(), ConvOptions { stride, padding, dilation, groups });
    "conv_transpose1d" (input, weight, bias: Option<Tensor>, stride: Spatial = 1.into(),
        padding: Spatial = 0.into(), output_padding: Spatial = 0.into(), groups: usize = 1,
        dilation: Spatial = 1.into()) => {
        let options = ConvTransposeOptions { stride, padding, output_padding, dilation, groups };
        input.conv_transpose1d_with(&weight, bias.as_ref(), options)
    };
    "max_pool1d" (this, kernel_size: Spatial, stride: Spatial = Spatial::default(),
        padding: Spatial = 0.into(), dilation: Spatial = 1.into(), ceil_mode: bool = false) =>
        this.max_pool1d_with(kernel_size, MaxPoolOptions { stride, padding, dilation, ceil_mode });
    "max_pool1d_with_indices" (this, kernel_size: Spatial, stride: Spatial = Spatial::default(),
        padding: Spatial = 0.into(), dilation: Spatial = 1.into(), ceil_mode: bool = false) =>
        this.max_pool1d_with_indices(kernel_size, MaxPoolOptions { stride, padding, dilation, ceil_mode });
    "avg_pool1d" (this, kernel_size: Spatial, stride: Spatial = Spatial::default(),
        padding: Spatial = 0.into(), ceil_mode: bool = false, count_include_pad: bool = true) => {
        let options =
            AvgPoolOptions { stride, padding, ceil_mode, count_include_pad, divisor_override: None };
        this.avg_pool1d_with(kernel_size, options)
    };
    "adaptive_max_pool1d" (this, output_size: Spatial) => this.adaptive_max_pool1d_with_indices(output_size);
    "adaptive_avg_pool1d" (this, output_size: Spatial) => this.adaptive_avg_pool1d(output_size);

    "conv2d conv2d.padding" (input, weight, bias: Option<Tensor>, stride: Spatial = 1.into(),
        padding: Padding = 0.into(), dilation: Spatial = 1.into(), groups: usize = 1) =>
        input.conv2d_with(&weight, bias.as_ref(), ConvOptions { stride, padding, dilation, groups });
    "conv_transpose2d.input" (input, weight, bias: Option<Tensor>, stride: Spatial = 1.into(),
        padding: Spatial = 0.into(), output_padding: Spatial = 0.into(), groups: usize = 1,
        dilation: Spatial = 1.into()) => {
        let options = ConvTransposeOptions { stride, padding, output_padding, dilation, groups };
        input.conv_transpose2d_with(&weight, bias.as_ref(), options)
    };
    "max_pool2d" (this, kernel_size: Spatial, stride: Spatial = Spatial::default(),
        padding: Spatial = 0.into(), dilation: Spatial = 1.into(), ceil_mode: bool = false) =>
        this.max_pool2d_with(kernel_size, MaxPoolOptions { stride, padding, dilation, ceil_mode });
    "max_pool2d_with_indices" (this, kernel_size: Spatial, stride: Spatial = Spatial::default(),
        padding: Spatial = 0.into(), dilation: Spatial = 1.into(), ceil_mode: bool = false) =>
        this.max_pool2d_with_indices(kernel_size, MaxPoolOptions { stride, padding, dilation, ceil_mode });
    "avg_pool2d" (this, kernel_size: Spatial, stride: Spatial = Spatial::default(),
        padding: Spatial = 0.into(), ceil_mode: bool = false, count_include_pad: bool = true,
        divisor_override: Option<isize>) => {
        let options = AvgPoolOptions { stride, padding, ceil_mode, count_include_pad, divisor_override };
        this.avg_pool2d_with(kernel_size, options)
    };
    "adaptive_max_pool2d" (this, output_size: Spatial) => this.adaptive_max_pool2d_with_indices(output_size);
    "adaptive_avg_pool2d _adaptive_avg_pool2d" (this, output_size: Spatial) =>
        this.adaptive_avg_pool2d(output_size);

    "conv3d conv3d.padding" (input, weight, bias: Option<Tensor>, stride: Spatial = 1.into(),
        padding: Padding = 0.into(), dilation: Spatial = 1.into(), groups: usize = 1) =>
        input.conv3d_with(&weight, bias.as_ref(), ConvOptions { stride, padding, dilation, groups });
    "conv_transpose3d.input" (input, weight, bias: Option<Tensor>, stride: Spatial = 1.into(),
        padding: Spatial = 0.into(), output_padding: Spatial = 0.into(), groups: usize = 1,
        dilation: Spatial = 1.into()) => {
        let options = ConvTransposeOptions { stride, padding, output_padding, dilation, groups };
        input.conv_transpose3d_with(&weight, bias.as_ref(), options)
    };
    "max_pool3d" (this, kernel_size: Spatial, stride: Spatial = Spatial::default(),
        padding: Spatial = 0.into(), dilation: Spatial = 1.into(), ceil_mode: bool = false) =>
        this.max_pool3d_with(kernel_size, MaxPoolOptions { stride, padding, dilation, ceil_mode });
    "max_pool3d_with_indices" (this, kernel_size: Spatial, stride: Spatial = Spatial::default(),
        padding: Spatial = 0.into(), dilation: Spatial = 1.into(), ceil_mode: bool = false) =>
        this.max_pool3d_with_indices(kernel_size, MaxPoolOptions { stride, padding, dilation, ceil_mode });
    "avg_pool3d" (this, kernel_size: Spatial, stride: Spatial = Spatial::default(),
        padding: Spatial = 0.into(), ceil_mode: bool = false, count_include_pad: bool = true,
        divisor_override: Option<isize>) => {
        let options = AvgPoolOptions { stride, padding, ceil_mode, count_include_pad, divisor_override };
        this.avg_pool3d_with(kernel_size, options)
    };
    "adaptive_max_pool3d" (this, output_size: Spatial) => this.adaptive_max_pool3d_with_indices(output_size);
    "adaptive_avg_pool3d _adaptive_avg_pool3d" (this, output_size: Spatial) =>
        this.adaptive_avg_pool3d(output_size);

    "upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec"
        (input, output_size: Size, scale_factors: Factors) =>
        resize(&input, output_size, scale_factors, by(Nearest, false));
    "_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec _upsample_nearest_exact3d.vec"
        (input, output_size: Size, scale_factors: Factors) =>
        resize(&input, output_size, scale_factors, by(NearestExact, false));
    "upsample_linear1d.vec" (input, output_size: Size, align_corners: bool, scale_factors: Factors) =>
        resize(&input, output_size, scale_factors, by(Linear, align_corners));
    "upsample_bilinear2d.vec" (input, output_size: Size, align_corners: bool, scale_factors: Factors) =>
        resize(&input, output_size, scale_factors, by(Bilinear, align_corners));
    "upsample_trilinear3d.vec" (input, output_size: Size, align_corners: bool, scale_factors: Factors) =>
        resize(&input, output_size, scale_factors, by(Trilinear, align_corners));
    "upsample_bicubic2d.vec" (input, output_size: Size, align_corners: bool, scale_factors: Factors) =>
        resize(&input, output_size, scale_factors, by(Bicubic, align_corners));
    "_upsample_bilinear2d_aa.vec" (input, output_size: Size, align_corners: bool, scale_factors: Factors) =>
        resize(&input, output_size, scale_factors, by(Bilinear, align_corners).antialias(true));
    "_upsample_bicubic2d_aa.vec" (input, output_size: Size, align_corners: bool, scale_factors: Factors) =>
        resize(&input, output_size, scale_factors, by(Bicubic, align_corners).antialias(true));
    "upsample_nearest1d" (this, output_size: Size, scales: Scale) =>
        resize(&this, output_size, all([scales]), by(Nearest, false));
    "upsample_nearest2d" (this, output_size: Size, scales_h: Scale, scales_w: Scale) =>
        resize(&this, output_size, all([scales_h, scales_w]), by(Nearest, false));
    "upsample_linear1d" (this, output_size: Size, align_corners: bool, scales: Scale) =>
        resize(&this, output_size, all([scales]), by(Linear, align_corners));
    "upsample_bilinear2d" (this, output_size: Size, align_corners: bool, scales_h: Scale, scales_w: Scale) =>
        resize(&this, output_size, all([scales_h, scales_w]), by(Bilinear, align_corners));
    "upsample_bicubic2d" (this, output_size: Size, align_corners: bool, scales_h: Scale, scales_w: Scale) =>
        resize(&this, output_size, all([scales_h, scales_w]), by(Bicubic, align_corners));
    "_upsample_bilinear2d_aa" (this, output_size: Size, align_corners: bool, scales_h: Scale,
        scales_w: Scale) =>
        resize(&this, output_size, all([scales_h, scales_w]), by(Bilinear, align_corners).antialias(true));
    "_upsample_bicubic2d_aa" (this, output_size: Size, align_corners: bool, scales_h: Scale,
        scales_w: Scale) =>
        resize(&this, output_size, all([scales_h, scales_w]), by(Bicubic, align_corners).antialias(true));

    "grid_sampler grid_sampler_2d grid_sampler_3d" (input, grid, interpolation_mode: GridSampleMode,
        padding_mode: GridPadding, align_corners: bool) => {
        let options = GridSampleOptions { mode: interpolation_mode, padding_mode, align_corners };
        input.grid_sample_with(&grid, options)
    };
    "affine_grid_generator" (theta, size: Shape, align_corners: bool) =>
        affine_grid(&theta, &size, align_corners);
    "max_unpool2d" (this, indices, output_size: Shape) => unpool(&this, &indices, &output_size);
    "max_unpool3d" (this, indices, output_size: Shape, _stride: Value, _padding: Value) =>
        unpool(&this, &indices, &output_size);
    "im2col" (this, kernel_size: Spatial, dilation: Spatial, padding: Spatial, stride: Spatial) =>
        this.im2col_with(kernel_size, PatchOptions { stride, padding, dilation });
    "col2im" (this, output_size: Spatial, kernel_size: Spatial, dilation: Spatial, padding: Spatial,
        stride: Spatial) =>
        this.col2im_with(output_size, kernel_size, PatchOptions { stride, padding, dilation });
    "pixel_shuffle" (this, upscale_factor: usize) => this.pixel_shuffle(upscale_factor);
    "pixel_unshuffle" (this, downscale_factor: usize) => this.pixel_unshuffle(downscale_factor);
    "channel_shuffle" (this, groups: isize) => this.unflatten(1, [groups, -1]).transpose(1, 2).flatten(1, 2);
}

type Size = Option<Vec<usize>>;
type Factors = Option<Vec<f64>>;
type Scale = Option<f64>;

readers! {
    Padding, "sizes, \"same\" or \"valid\"" {
        Value::Str(padding) if padding == "same" => Padding::Same,
        Value::Str(padding) if padding == "valid" => 0.into(),
        sizes @ (Value::Int(_) | Value::List(_)) => Padding::Sizes(Spatial::from_value(sizes)?),
    }
    GridSampleMode, "0 (bilinear), 1 (nearest) or 2 (bicubic)" {
        Value::Int(0) => GridSampleMode::Bilinear,
        Value::Int(1) => GridSampleMode::Nearest,
        Value::Int(2) => GridSampleMode::Bicubic,
    }
    GridPadding, "0 (zeros), 1 (border) or 2 (reflection)" {
        Value::Int(0) => GridPadding::Zeros,
        Value::Int(1) => GridPadding::Border,
        Value::Int(2) => GridPadding::Reflection,
    }
}

pub(super) fn convolution(
    input: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
    transposed: bool,
    options: ConvTransposeOptions,
) -> Result<Tensor> {
    let dims @ 1..=3 = weight.dim().saturating_sub(2) else {
        return refuse(format!("argument `weight`: got {}; it must have 3 to 5 dimensions", weight.shape()));
    };
    if transposed {
        return input.conv_transpose("convolution", dims, weight, bias, &options);
    }
    let ConvTransposeOptions { stride, padding, dilation, groups, .. } = options;
    let options = ConvOptions { stride, padding: Padding::Sizes(padding), dilation, groups };
    input.conv("convolution", dims, weight, bias, &options)
}

/// Where the matrices `theta` take each pixel of images of `size`, with coordinates from -1 to 1.
fn affine_grid(theta: &Tensor, size: &[usize], align_corners: bool) -> Result<Tensor> {
    let (batch, sides) = match size {
        [batch, _, sides @ ..] if theta.shape()[..] == [*batch, sides.len(), sides.len() + 1] => {
            (*batch, sides)
        }
        _ => return refuse(format!("got {} for {size:?}; it takes [batch, dims, dims + 1]", theta.shape())),
    };
    let line = |&side: &usize| {
        let end = if align_corners && side > 1 { 1.0 } else { 1.0 - 1.0 / side as f64 };
        Tensor::linspace_with(-end, end, side, theta)
    };
    let mut coordinates = Tensor::meshgrid(&sides.iter().map(line).collect::<Result<Vec<_>>>()?)?;
    coordinates.reverse();
    coordinates.push(Tensor::ones_with(sides, theta)?);
    let moved = Tensor::stack(&coordinates, -1).flatten(0, -2).matmul(&theta.transpose(1, 2)?);
    moved.reshape([&[batch], sides, &[sides.len()]].concat()).contiguous()
}

fn unpool(x: &Tensor, indices: &Tensor, sides: &[usize]) -> Result<Tensor> {
    let Some(outer) = x.dim().checked_sub(sides.len()).filter(|_| indices.shape() == x.shape()) else {
        let got = format!("got {} and indices of {} for {sides:?}", x.shape(), indices.shape());
        return refuse(format!("{got}; they need one shape, with as many dimensions or more"));
    };
    let (shape, flat) = ([&x.shape()[..outer], sides].concat(), |x: &Tensor| x.flatten(outer as isize, -1));
    flat(&Tensor::zeros_with(&shape[..], x)?).scatter(-1, &flat(indices)?, flat(x)).reshape(shape)
}

fn by(mode: InterpolateMode, align_corners: bool) -> InterpolateOptions {
    InterpolateOptions::new().mode(mode).align_corners(align_corners)
}

fn all<const N: usize>(scales: [Scale; N]) -> Factors {
    scales.into_iter().collect()
}

/// Given both, PyTorch takes the shape from `size` and the spacing from `factors`.
fn resize(x: &Tensor, size: Size, factors: Factors, options: InterpolateOptions) -> Result<Tensor> {
    let Some(factors) = factors.filter(|_| size.is_none() || !options.align_corners) else {
        return x.interpolate(options.size(size.unwrap_or_default()));
    };
    let resized = x.interpolate(options.scale_factor(factors.clone()))?;
    match size {
        Some(size) if resized.shape()[2..] != size => {
            refuse(format!("scales {factors:?} do not take {} to {size:?}; give one or the other", x.shape()))
        }
        _ => Ok(resized),
    }
}
