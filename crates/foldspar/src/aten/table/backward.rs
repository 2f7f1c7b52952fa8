//! The gradients that Core ATen has as operators.

use super::*;
use crate::autograd::{GradOptions, grad_with, is_grad_enabled, with_grad_enabled};

table! {
    "convolution_backward" (grad_output, input, weight, _bias_sizes: Value, stride: Spatial, padding: Spatial,
        dilation: Spatial, transposed: bool, output_padding: Spatial, groups: usize,
        output_mask: Vec<bool>) => {
        let options = ConvTransposeOptions { stride, padding, output_padding, dilation, groups };
        let convolve = |x: &Tensor, w: &Tensor| image::convolution(x, w, None, transposed, options.clone());
        masked(&output_mask, [
            &|| transpose(&grad_output, &input, |x| convolve(x, &weight)),
            &|| transpose(&grad_output, &weight, |w| convolve(&input, w)),
            &|| per_channel(&grad_output),
        ])
    };
    "_adaptive_avg_pool2d_backward" (grad_output, this) => {
        let size = [grad_output.size(-2)?, grad_output.size(-1)?];
        transpose(&grad_output, &this, |x| x.adaptive_avg_pool2d(size))
    };
    "avg_pool2d_backward" (grad_output, this, kernel_size: Spatial, stride: Spatial, padding: Spatial,
        ceil_mode: bool, count_include_pad: bool, divisor_override: Option<isize>) => {
        let options = AvgPoolOptions { stride, padding, ceil_mode, count_include_pad, divisor_override };
        transpose(&grad_output, &this, |x| x.avg_pool2d_with(kernel_size, options))
    };
    "max_pool2d_with_indices_backward" (grad_output, this, _kernel_size: Value, _stride: Value,
        _padding: Value, _dilation: Value, _ceil_mode: Value, indices) => {
        let (places, values) = (indices.flatten(-2, -1)?, grad_output.flatten(-2, -1));
        this.zeros_like().flatten(-2, -1).scatter_add(-1, &places, values).reshape(this.shape())
    };
    "embedding_dense_backward" (grad_output, indices, num_weights: usize, padding_idx: i64,
        scale_grad_by_freq: bool) => {
        let shares = gradient_shares(&indices, num_weights, padding_idx, scale_grad_by_freq).to(&grad_output);
        let width = grad_output.size(-1)?;
        let rows = grad_output.mul(shares).reshape([indices.numel(), width]);
        Tensor::zeros_with([num_weights, width], &grad_output).index_add(0, &indices.reshape([-1])?, rows)
    };
    "native_layer_norm_backward" (grad_out, input, normalized_shape: Shape, mean, rstd,
        weight: Option<Tensor>, _bias: Value, output_mask: Vec<bool>) => {
        let (normal, dims) = (input.sub(mean).mul(&rstd)?, (-(normalized_shape.len() as isize)..0).collect());
        let scaled = weight.iter().try_fold(grad_out.clone(), |grad, weight| grad.mul(weight))?;
        masked(&output_mask, [
            &|| through_norm(&scaled, &normal, &rstd, &dims),
            &|| grad_out.mul(&normal).sum_to_size(&normalized_shape),
            &|| grad_out.sum_to_size(&normalized_shape),
        ])
    };
    "native_group_norm_backward" (grad_out, input, mean, rstd, weight: Option<Tensor>, N: usize, C: usize,
        HxW: usize, group: usize, output_mask: Vec<bool>) => {
        let (grad, rstd) = (grad_out.reshape([N, C, HxW])?, rstd.unsqueeze(-1)?);
        let grouped = |x: &Tensor| x.reshape([N, group, (C / group.max(1)).saturating_mul(HxW)]);
        let normal = grouped(&input).sub(mean.unsqueeze(-1)).mul(&rstd)?;
        let scaled = weight.iter().try_fold(grad.clone(), |grad, weight| grad.mul(weight.unsqueeze(1)))?;
        masked(&output_mask, [
            &|| through_norm(&grouped(&scaled)?, &normal, &rstd, &vec![2]).reshape(input.shape()),
            &|| per_channel(&grad.mul(normal.reshape(grad.shape()))?),
            &|| per_channel(&grad),
        ])
    };
}

/// The results that `mask` asks for.
fn masked(mask: &[bool], results: [&dyn Fn() -> Result<Tensor>; 3]) -> Result<Vec<Option<Tensor>>> {
    if mask.len() != results.len() {
        return refuse(format!("argument `output_mask`: got {mask:?}; it must be three truth values"));
    }
    mask.iter().zip(results).map(|(wanted, result)| wanted.then(result).transpose()).collect()
}

/// Takes `grad` back through `linear`, a linear function of tensors like `input`.
fn transpose(
    grad: &Tensor,
    input: &Tensor,
    linear: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let options = GradOptions::new().gradient(grad.clone()).create_graph(is_grad_enabled());
    let probe = input.detach().with_grad();
    let output = with_grad_enabled(true, || linear(&probe))?;
    Ok(grad_with(&output, &[&probe], options)?.remove(0))
}

fn per_channel(x: &Tensor) -> Result<Tensor> {
    x.sum_dim((0..x.dim() as isize).filter(|&dim| dim != 1).collect::<Dims>(), false)
}

/// The gradient for the input of a normalisation along `dims`, from that for its result `normal`.
fn through_norm(grad: &Tensor, normal: &Tensor, rstd: &Tensor, dims: &Dims) -> Result<Tensor> {
    grad.sub(grad.mean_dim(dims, true)).sub(normal.mul(grad.mul(normal).mean_dim(dims, true))).mul(rstd)
}

/// How much of its gradient each looked-up vector hands to a table of `rows`.
pub(super) fn gradient_shares(
    indices: &Tensor,
    rows: usize,
    padding: i64,
    by_frequency: bool,
) -> Result<Tensor> {
    let mut shares = indices.ne(padding).to(DType::F64)?;
    if by_frequency {
        let flat = indices.reshape([-1])?;
        let counts = Tensor::zeros_with([rows], &flat).index_add(0, &flat, flat.ones_like());
        shares = shares.div(counts.index(indices))?;
    }
    shares.unsqueeze(-1)
}
