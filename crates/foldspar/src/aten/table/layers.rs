//! Normalisations, recurrent and transformer layers, and losses.

use super::*;
use crate::nn::recurrent::{Kind, Nonlinearity, Sequence, run_cell, run_layers};

table! {
    "layer_norm" (input, normalized_shape: Shape, weight: Maybe, bias: Maybe, eps: f64 = 1e-5,
        _cudnn_enable: Value) =>
        input.layer_norm(normalized_shape, weight.as_ref(), bias.as_ref(), eps);
    "rms_norm" (input, normalized_shape: Shape, weight: Maybe, eps: Option<f64>) =>
        input.rms_norm(normalized_shape, weight.as_ref(), eps);
    "group_norm" (input, num_groups: usize, weight: Maybe, bias: Maybe, eps: f64 = 1e-5,
        _cudnn_enabled: Value) =>
        input.group_norm(num_groups, weight.as_ref(), bias.as_ref(), eps);
    "native_layer_norm" (input, normalized_shape: Shape, weight: Maybe, bias: Maybe, eps: f64) => {
        let dims = (-(normalized_shape.len() as isize)..0).collect();
        let output = input.layer_norm(normalized_shape, weight.as_ref(), bias.as_ref(), eps)?;
        with_statistics(output, &input, dims, true, eps)
    };
    "native_group_norm" (input, weight: Maybe, bias: Maybe, N: usize, _C: Value, _HxW: Value, group: usize,
        eps: f64) => {
        let output = input.group_norm(group, weight.as_ref(), bias.as_ref(), eps)?;
        let sets = input.reshape([N, group, input.numel() / N.saturating_mul(group).max(1)])?;
        with_statistics(output, &sets, vec![2], false, eps)
    };
    "batch_norm" (input, weight: Maybe, bias: Maybe, running_mean: Running, running_var: Running,
        training: bool, momentum: f64, eps: f64, _cudnn_enabled: Value) => {
        let options = ChannelNormOptions { weight, bias, training, momentum, eps };
        by_channel(Tensor::batch_norm_with, &input, running_mean.zip(running_var), options)
    };
    "instance_norm" (input, weight: Maybe, bias: Maybe, running_mean: Running, running_var: Running,
        use_input_stats: bool, momentum: f64, eps: f64, _cudnn_enabled: Value) => {
        let options = ChannelNormOptions { weight, bias, training: use_input_stats, momentum, eps };
        by_channel(Tensor::instance_norm_with, &input, running_mean.zip(running_var), options)
    };
    "native_batch_norm _native_batch_norm_legit" (input, weight: Maybe, bias: Maybe, running_mean: Running,
        running_var: Running, training: bool, momentum: f64, eps: f64) => {
        let options = ChannelNormOptions { weight, bias, training, momentum, eps };
        native_batch_norm(&input, running_mean.zip(running_var), options)
    };
    "_native_batch_norm_legit.no_stats" (input, weight: Maybe, bias: Maybe, training: bool, momentum: f64,
        eps: f64) =>
        native_batch_norm(&input, None, ChannelNormOptions { weight, bias, training, momentum, eps });
    "_native_batch_norm_legit_no_training" (input, weight: Maybe, bias: Maybe, running_mean: Handle,
        running_var: Handle, momentum: f64, eps: f64) => {
        let options = ChannelNormOptions { weight, bias, training: false, momentum, eps };
        native_batch_norm(&input, Some((running_mean, running_var)), options)
    };
    "_native_batch_norm_legit_functional" (input, weight: Maybe, bias: Maybe, running_mean, running_var,
        training: bool, momentum: f64, eps: f64) => {
        let (mean, variance) = (Handle::new(running_mean.copy()?), Handle::new(running_var.copy()?));
        let options = ChannelNormOptions { weight, bias, training, momentum, eps };
        let results = native_batch_norm(&input, Some((mean.clone(), variance.clone())), options)?;
        [results, vec![mean.get()?, variance.get()?]].concat()
    };
    "_weight_norm" (v, g, dim: isize = 0) => {
        // A `dim` of -1 stands for none.
        let others: Dims = (0..v.dim() as isize).filter(|&other| other != dim).collect();
        v.mul(g.div(if others.is_empty() { v.abs() } else { v.norm_dim(2.0, others, true) }))
    };

    "lstm.input" (input, hx: Vec<Tensor>, params: Vec<Tensor>, has_biases: bool, num_layers: usize,
        dropout: f64, train: bool, bidirectional: bool, batch_first: bool) => {
        let sequence = Sequence { has_biases, num_layers, dropout, train, bidirectional, batch_first };
        run_layers(Kind::Lstm, &input, hx, &params, sequence)
    };
    "gru.input" (input, hx, params: Vec<Tensor>, has_biases: bool, num_layers: usize, dropout: f64,
        train: bool, bidirectional: bool, batch_first: bool) => {
        let sequence = Sequence { has_biases, num_layers, dropout, train, bidirectional, batch_first };
        run_layers(Kind::Gru, &input, vec![hx], &params, sequence)
    };
    "rnn_tanh.input" (input, hx, params: Vec<Tensor>, has_biases: bool, num_layers: usize, dropout: f64,
        train: bool, bidirectional: bool, batch_first: bool) => {
        let sequence = Sequence { has_biases, num_layers, dropout, train, bidirectional, batch_first };
        run_layers(Kind::Plain(Nonlinearity::Tanh), &input, vec![hx], &params, sequence)
    };
    "rnn_relu.input" (input, hx, params: Vec<Tensor>, has_biases: bool, num_layers: usize, dropout: f64,
        train: bool, bidirectional: bool, batch_first: bool) => {
        let sequence = Sequence { has_biases, num_layers, dropout, train, bidirectional, batch_first };
        run_layers(Kind::Plain(Nonlinearity::Relu), &input, vec![hx], &params, sequence)
    };
    "lstm_cell" (input, hx: Vec<Tensor>, w_ih, w_hh, b_ih: Maybe, b_hh: Maybe) =>
        run_cell(Kind::Lstm, &input, hx, [w_ih, w_hh], [b_ih, b_hh]);
    "gru_cell" (input, hx, w_ih, w_hh, b_ih: Maybe, b_hh: Maybe) =>
        run_cell(Kind::Gru, &input, vec![hx], [w_ih, w_hh], [b_ih, b_hh])?.remove(0);
    "rnn_tanh_cell" (input, hx, w_ih, w_hh, b_ih: Maybe, b_hh: Maybe) =>
        run_cell(Kind::Plain(Nonlinearity::Tanh), &input, vec![hx], [w_ih, w_hh], [b_ih, b_hh])?.remove(0);
    "rnn_relu_cell" (input, hx, w_ih, w_hh, b_ih: Maybe, b_hh: Maybe) =>
        run_cell(Kind::Plain(Nonlinearity::Relu), &input, vec![hx], [w_ih, w_hh], [b_ih, b_hh])?.remove(0);

    // `torch.nn` takes these two short cuts in a strict export with gradients off.
    "_native_multi_head_attention" (query, key, value, _embed_dim: Value, num_head: isize, qkv_weight, qkv_bias,
        proj_weight, proj_bias, mask: Maybe, need_weights: bool = true, average_attn_weights: bool = true,
        mask_type: Option<i64>) => {
        let hidden = hidden_keys(mask, mask_type)?;
        let (mixed, weights) = attend([&query, &key, &value], num_head, [&qkv_weight, &qkv_bias], hidden)?;
        let weights = if average_attn_weights { weights.mean_dim(1, false)? } else { weights };
        (Some(mixed.linear(&proj_weight, Some(&proj_bias))?), need_weights.then_some(weights))
    };
    "_transformer_encoder_layer_fwd" (src, _embed_dim: Value, num_heads: isize, qkv_weight, qkv_bias,
        proj_weight, proj_bias, use_gelu: bool, norm_first: bool, eps: f64, norm_weight_1, norm_bias_1,
        norm_weight_2, norm_bias_2, ffn_weight_1, ffn_bias_1, ffn_weight_2, ffn_bias_2, mask: Maybe,
        mask_type: Option<i64>) => {
        let hidden = hidden_keys(mask, mask_type)?;
        let x = residual(&src, [&norm_weight_1, &norm_bias_1], eps, norm_first, |x| {
            let (mixed, _) = attend([x; 3], num_heads, [&qkv_weight, &qkv_bias], hidden)?;
            mixed.linear(&proj_weight, Some(&proj_bias))
        })?;
        residual(&x, [&norm_weight_2, &norm_bias_2], eps, norm_first, |x| {
            let wide = x.linear(&ffn_weight_1, Some(&ffn_bias_1));
            if use_gelu { wide.gelu() } else { wide.relu() }.linear(&ffn_weight_2, Some(&ffn_bias_2))
        })
    };

    "cross_entropy_loss" (this, target, weight: Maybe, reduction: Reduction, ignore_index: i64 = -100,
        label_smoothing: f64 = 0.0) =>
        this.cross_entropy(&target, ClassLossOptions { reduction, weight, ignore_index, label_smoothing });
    "nll_loss nll_loss_nd" (this, target, weight: Maybe, reduction: Reduction, ignore_index: i64 = -100) =>
        this.nll_loss(&target, ClassLossOptions { reduction, weight, ignore_index, label_smoothing: 0.0 });
    "mse_loss" (this, target, reduction: Reduction) => this.mse_loss(&target, reduction);
    "l1_loss" (this, target, reduction: Reduction) => this.l1_loss(&target, reduction);
    "soft_margin_loss" (this, target, reduction: Reduction) => this.soft_margin_loss(&target, reduction);
    "smooth_l1_loss" (this, target, reduction: Reduction, beta: f64 = 1.0) =>
        this.smooth_l1_loss(&target, beta, reduction);
    "huber_loss" (this, target, reduction: Reduction, delta: f64 = 1.0) =>
        this.huber_loss(&target, delta, reduction);
    "kl_div" (this, target, reduction: Reduction, log_target: bool = false) =>
        this.kl_div(&target, log_target, reduction);
    "binary_cross_entropy" (this, target, weight: Maybe, reduction: Reduction) =>
        this.binary_cross_entropy(&target, BinaryLossOptions { reduction, weight, pos_weight: None });
    "binary_cross_entropy_with_logits" (this, target, weight: Maybe, pos_weight: Maybe,
        reduction: Reduction) =>
        this.binary_cross_entropy_with_logits(&target, BinaryLossOptions { reduction, weight, pos_weight });
    "margin_ranking_loss" (input1, input2, target, margin: f64 = 0.0, reduction: Reduction) =>
        input1.margin_ranking_loss(&input2, &target, margin, reduction);
    "hinge_embedding_loss" (this, target, margin: f64 = 1.0, reduction: Reduction) =>
        this.hinge_embedding_loss(&target, margin, reduction);
    "cosine_embedding_loss" (input1, input2, target, margin: f64 = 0.0, reduction: Reduction) =>
        input1.cosine_embedding_loss(&input2, &target, margin, reduction);
    "triplet_margin_loss" (anchor, positive, negative, margin: f64 = 1.0, p: f64 = 2.0, eps: f64 = 1e-6,
        swap: bool = false, reduction: Reduction) => {
        let options = TripletLossOptions { reduction, margin, p, eps, swap };
        anchor.triplet_margin_loss(&positive, &negative, options)
    };
}

type Maybe = Option<Tensor>;
type Running = Option<Handle>;
type ChannelNorm = fn(&Tensor, Option<(&mut Tensor, &mut Tensor)>, ChannelNormOptions) -> Result<Tensor>;

readers! {
    Reduction, "0 (none), 1 (mean) or 2 (sum)" {
        Value::Int(0) => Reduction::None,
        Value::Int(1) | Value::None => Reduction::Mean,
        Value::Int(2) => Reduction::Sum,
    }
}

/// Where `mask` is not zero, lined up with the scores. Type 1 has a row for each sample, not for each query.
fn hidden_keys(mask: Maybe, kind: Option<i64>) -> Result<Maybe> {
    mask.map(|mask| if kind == Some(1) { mask.ne(0).unsqueeze(1).unsqueeze(1) } else { mask.ne(0) })
        .transpose()
}

/// Attention over `[batch, tokens, width]` up to its last projection, and the weights of each head.
fn attend(
    inputs: [&Tensor; 3],
    heads: isize,
    [weight, bias]: [&Tensor; 2],
    hidden: Maybe,
) -> Result<(Tensor, Tensor)> {
    let third = |packed: &Tensor, at: usize| packed.unflatten(0, [3, -1]).select(0, at as isize);
    let project = |at: usize| {
        inputs[at]
            .linear(&third(weight, at)?, Some(&third(bias, at)?))
            .unflatten(2, [heads, -1])
            .transpose(1, 2)
    };
    let queries = project(0)?;
    let scores = queries.div((queries.size(3)? as f64).sqrt()).matmul(&project(1).transpose(2, 3)?)?;
    let weights = hidden
        .iter()
        .try_fold(scores, |all, hidden| all.masked_fill(hidden, f64::NEG_INFINITY))
        .softmax(3)?;
    Ok((weights.matmul(&project(2)?).transpose(1, 2).flatten(2, 3)?, weights))
}

/// `x` plus its `branch`, with a layer norm before the branch or after the sum.
fn residual(
    x: &Tensor,
    [weight, bias]: [&Tensor; 2],
    eps: f64,
    norm_first: bool,
    branch: impl FnOnce(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let norm = |x: &Tensor| x.layer_norm(weight.shape(), Some(weight), Some(bias), eps);
    if norm_first { x.add(branch(&norm(x)?)) } else { norm(&x.add(branch(x))?) }
}

/// `output`, then the mean of `input` along `dims` and the reciprocal of its deviation. A plan drops the two
/// if nothing reads them.
fn with_statistics(
    output: Tensor,
    input: &Tensor,
    dims: Dims,
    keepdim: bool,
    eps: f64,
) -> Result<Vec<Tensor>> {
    let wide = input.detach().to(compute_type(input)?)?;
    let (variance, mean) = wide.var_mean_with(dims, VarOptions { correction: 0.0, keepdim })?;
    Ok(vec![output, mean.to(input)?, variance.add(eps).rsqrt().to(input)?])
}

fn by_channel(
    norm: ChannelNorm,
    input: &Tensor,
    running: Option<(Handle, Handle)>,
    options: ChannelNormOptions,
) -> Result<Tensor> {
    let Some((mean, variance)) = running else { return norm(input, None, options) };
    let (training, mut new) = (options.training, (mean.get()?.detach(), variance.get()?.detach()));
    let output = norm(input, Some((&mut new.0, &mut new.1)), options)?;
    if training {
        crate::no_grad(|| mean.set(&new.0).and_then(|()| variance.set(&new.1)))?;
    }
    Ok(output)
}

fn native_batch_norm(
    input: &Tensor,
    running: Option<(Handle, Handle)>,
    options: ChannelNormOptions,
) -> Result<Vec<Tensor>> {
    let (training, eps) = (options.training, options.eps);
    let output = by_channel(Tensor::batch_norm_with, input, running, options)?;
    if training {
        let dims = (0..input.dim() as isize).filter(|&dim| dim != 1).collect();
        return with_statistics(output, input, dims, false, eps);
    }
    let nothing = Tensor::zeros_with([0], input)?;
    Ok(vec![output, nothing.clone(), nothing])
}
