use std::sync::LazyLock;

use foldspar::ErrorKind;
use foldspar::nn::*;
use foldspar::prelude::*;

use crate::support::assert_error;
use crate::support::golden::{Outputs, cases, check};

/// Makes the first `inputs` the parameters of `layer`, whose names and shapes must be PyTorch's, and gives the rest.
fn bind<'a>(name: &str, layer: &impl Module, inputs: &'a [Tensor]) -> Result<&'a [Tensor]> {
    layer.to(inputs[0].device())?;
    static CASES: LazyLock<Vec<serde_json::Value>> = LazyLock::new(|| cases("layers"));
    let (names, params): (Vec<_>, Vec<_>) = layer.named_parameters().into_iter().unzip();
    assert_eq!(CASES.iter().find(|case| case["name"] == name).unwrap()["params"], serde_json::json!(names));
    for (param, input) in params.iter().zip(inputs) {
        assert_eq!(param.get().shape(), input.shape());
        param.update(|values| {
            *values = input.clone();
            Ok(())
        })?;
    }
    Ok(&inputs[params.len()..])
}

/// Each row is `name => constructor`, for a [`Layer`], or `name => constructor, |layer, inputs..| outputs`.
macro_rules! layers {
    ($($name:literal => $make:expr $(, |$($input:ident),*| $body:expr)?;)*) => {
        check("layers", &[$(($name, |inputs| layers!(@run inputs, $name, $make $(, |$($input),*| $body)?))),*])
    };
    (@run $inputs:ident, $name:literal, $make:expr) => {
        layers!(@run $inputs, $name, $make, |layer, x| layer.forward(x))
    };
    (@run $inputs:ident, $name:literal, $make:expr, |$layer:ident $(, $input:ident)*| $body:expr) => {{
        let $layer = $make?;
        let [$($input),*] = bind($name, &$layer, $inputs)? else { panic!("{} has other inputs", $name) };
        $body.map(Outputs::into_list)
    }};
}

macro_rules! train_then_eval {
    ($layer:ident, $x:ident) => {{
        let mut outputs = vec![$layer.forward($x)?, $layer.forward(&$x.mul(2).add(1)?)?];
        $layer.eval();
        let buffers = [&$layer.running_mean, &$layer.running_var, &$layer.num_batches_tracked];
        $layer.forward($x).map(|y| {
            outputs.extend([y].into_iter().chain(buffers.into_iter().flatten().map(Buffer::get)));
            outputs
        })
    }};
}

fn evaluating<M: Module>(module: Result<M>) -> Result<M> {
    module.inspect(M::eval)
}

fn flat((output, (hidden, cell)): (Tensor, (Tensor, Tensor))) -> Vec<Tensor> {
    vec![output, hidden, cell]
}

fn attend(layer: &MultiheadAttention, [q, k, v, hidden, padding]: [&Tensor; 5]) -> Result<Vec<Tensor>> {
    let masks = AttentionMasks::new().attn_mask(hidden.clone()).key_padding_mask(padding.clone());
    let (output, weights) = layer.forward_with_weights(q, k, v, &masks)?;
    Ok(vec![layer.forward(q, k, v, &masks)?, output, weights])
}

fn sequence() -> Result<Sequential> {
    let start = Sequential::new().then(Linear::new(3, 4)?).then(Prelu::new(2)?).then(Flatten::default());
    Ok(start.then(Unflatten::new(1, [4, -1])).then(Identity).then(Glu::default()).then(LogSoftmax::new(1)))
}

fn activations() -> Result<Sequential> {
    macro_rules! all {
        ($($layer:expr),*) => { Ok(Sequential::new()$(.then($layer))*) };
    }
    all! {
        Relu, Relu6, Selu, Gelu, GeluTanh, Silu, Mish, Sigmoid, LogSigmoid, Tanh, Hardsigmoid, Hardswish, Softsign,
        Tanhshrink, LeakyRelu::default(), Elu::default(), Celu::default(), Hardtanh::default(), Softplus::default(),
        Hardshrink::default(), Softshrink::default(), Threshold::new(1.0, 2.0), Softmax::new(0)
    }
}

fn bag(mode: BagMode) -> EmbeddingBagOptions {
    EmbeddingBagOptions::new().mode(mode)
}

fn two_layers() -> RnnOptions {
    RnnOptions::new().num_layers(2)
}

fn small() -> TransformerOptions {
    TransformerOptions::new().dim_feedforward(3).dropout(0.0)
}

fn norm_first() -> TransformerOptions {
    small()
        .dropout(0.5)
        .activation(Tensor::gelu)
        .layer_norm_eps(0.1)
        .batch_first(true)
        .norm_first(true)
        .bias(false)
}

#[test]
fn layers_have_pytorchs_parameters_outputs_and_gradients() {
    use AttentionMasks as Masks;
    layers! {
        "Linear" => Linear::new(3, 2);
        "Linear without bias" => Linear::with(3, 2, LinearOptions::new().bias(false));
        "Bilinear" => Bilinear::new(2, 3, 4), |f, a, b| f.forward(a, b);
        "Embedding" => Embedding::with(5, 2, EmbeddingOptions::new().padding_idx(-2));
        "EmbeddingBag mean" => EmbeddingBag::with(5, 2, bag(BagMode::Mean).padding_idx(3));
        "EmbeddingBag max" => EmbeddingBag::with(5, 2, bag(BagMode::Max)), |f, x, at| f.forward_with_offsets(x, at, None);
        "EmbeddingBag sum" => EmbeddingBag::with(5, 2, bag(BagMode::Sum).include_last_offset(true)),
            |f, x, at, weights| f.forward_with_offsets(x, at, Some(weights));
        "Sequential" => sequence();
        "activations" => activations(), |all, x| all.layers().map(|f| f.forward(x)).collect::<Result<Vec<_>>>();

        "LayerNorm" => LayerNorm::new([2, 3]);
        "LayerNorm without bias" => LayerNorm::with([3], LayerNormOptions::new().eps(0.1).bias(false));
        "RmsNorm" => RmsNorm::new([3]);
        "GroupNorm" => GroupNorm::new(2, 4);
        "BatchNorm1d" => BatchNorm1d::new(2), |f, x| train_then_eval!(f, x);
        "BatchNorm2d cumulative" => BatchNorm2d::with(2, BatchNormOptions::new().cumulative()),
            |f, x| train_then_eval!(f, x);
        "BatchNorm3d untracked" => BatchNorm3d::with(2, BatchNormOptions::new().affine(false).track_running_stats(false)),
            |f, x| train_then_eval!(f, x);
        "InstanceNorm1d tracked" => InstanceNorm1d::with(2, InstanceNormOptions::new().affine(true).track_running_stats(true)),
            |f, x| train_then_eval!(f, x);
        "InstanceNorm2d" => InstanceNorm2d::new(2);

        "RnnCell" => RnnCell::new(3, 2), |f, x, h| f.forward(x, Some(h));
        "RnnCell relu" => RnnCell::with(3, 4, RnnCellOptions::new().bias(false).nonlinearity(Nonlinearity::Relu)),
            |f, x| f.forward(x, None);
        "LstmCell" => LstmCell::new(3, 2), |f, x, h, c| f.forward(x, Some((h, c)));
        "GruCell" => GruCell::new(3, 2), |f, x, h| f.forward(x, Some(h));
        "Rnn" => Rnn::with(2, 3, two_layers().nonlinearity(Nonlinearity::Relu).batch_first(true)),
            |f, x, h| f.forward(x, Some(h));
        "Lstm" => Lstm::with(3, 2, two_layers().bidirectional(true)), |f, x, h, c| f.forward(x, Some((h, c))).map(flat);
        "Lstm projected" => Lstm::with(2, 3, two_layers().bias(false).proj_size(2).batch_first(true)),
            |f, x| f.forward(x, None).map(flat);
        "Gru" => evaluating(Gru::with(3, 2, two_layers().bidirectional(true).batch_first(true).dropout(0.5))),
            |f, x| f.forward(x, None);
        "Gru of one sequence" => Gru::new(3, 2), |f, x, h| f.forward(x, Some(h));

        "self-attention" => MultiheadAttention::new(4, 2), |f, x| f.forward(x, x, x, &Masks::new());
        "attention" => MultiheadAttention::new(4, 2), |f, q, k, v, mask, pad| attend(&f, [q, k, v, mask, pad]);
        "attention of other widths" =>
            MultiheadAttention::with(4, 2, MultiheadAttentionOptions::new().bias(false).kdim(3).vdim(2).batch_first(true)),
            |f, q, k, v, mask, pad| attend(&f, [q, k, v, mask, pad]);
        "TransformerEncoderLayer" => TransformerEncoderLayer::with(4, 2, small());
        "TransformerEncoder" => evaluating(TransformerEncoder::with(4, 1, 2, norm_first())),
            |f, x, pad| f.forward_with(x, &Masks::new().is_causal(true).key_padding_mask(pad.clone()));
        "Transformer" => Transformer::with(4, 2, 1, 1, small().layer_norm_eps(0.1)), |f, x, y, pad| {
            let padded = Masks::new().key_padding_mask(pad.clone());
            f.forward(x, y, &padded, &Masks::new().is_causal(true), &padded)
        };
    }
}

#[test]
fn dropout_zeroes_its_share_while_training_and_nothing_in_evaluation() -> Result<()> {
    manual_seed(0);
    let x = Tensor::ones([50, 40, 2, 3])?.with_grad();
    // Each layer, and how many neighbours share one draw.
    let cases: [(Box<dyn Layer>, usize); _] =
        [(Box::new(Dropout::new(0.75)?), 1), (Box::new(Dropout2d::new(0.75)?), 6)];
    for (layer, run) in cases {
        let y = layer.forward(&x)?;
        let values = y.to_vec::<f32>()?;
        assert!(values.chunks(run).all(|run| [0.0, 4.0].iter().any(|value| run.iter().all(|x| x == value))));
        assert!((y.mean().item::<f32>()? - 1.0).abs() < 0.15);
        assert_eq!(foldspar::autograd::grad(&y, &[&x])?[0], values);
        assert_ne!(layer.forward(&x)?, values);
        layer.eval();
        assert_eq!(layer.forward(&x)?.data_ptr(), x.data_ptr());
    }
    let channels = Dropout3d::new(0.5)?.forward(&x)?.sum_dim([1, 2, 3], false)?.to_vec::<f32>()?;
    assert!(channels.iter().all(|sum| [0.0, 480.0].contains(sum)));
    assert_eq!(Dropout1d::new(1.0)?.forward(&Tensor::ones([2, 1])?)?, [0.0, 0.0]);
    Ok(())
}

#[test]
fn dropout_within_layers_follows_the_mode() -> Result<()> {
    manual_seed(0);
    let (x, masks) = (Tensor::randn([5, 3, 4])?, AttentionMasks::new());
    let heads = MultiheadAttention::with(4, 2, MultiheadAttentionOptions::new().dropout(0.5))?;
    let (gru, encoder) = (Gru::with(4, 4, two_layers().dropout(0.5))?, TransformerEncoder::new(4, 2, 1)?);
    type Run<'a> = &'a dyn Fn() -> Result<Tensor>;
    let cases: [(&dyn Module, Run<'_>); _] = [
        (&heads, &|| heads.forward(&x, &x, &x, &masks)),
        (&gru, &|| Ok(gru.forward(&x, None)?.0)),
        (&encoder, &|| encoder.forward(&x)),
    ];
    for (module, run) in cases {
        assert!(!run()?.equal(&run()?)?);
        module.eval();
        assert!(run()?.equal(&run()?)?);
    }
    Ok(())
}

#[test]
fn bad_layers_are_refused() -> Result<()> {
    use ErrorKind::{Index, Memory, Shape, Value};
    #[rustfmt::skip]
    let cases: [(_, _, &[&str]); _] = [
        (Linear::new(usize::MAX, 2).map(drop), Shape, &["Linear", "overflows"]),
        (Embedding::new(1 << 40, 1 << 10).map(drop), Memory, &["Embedding"]),
        (EmbeddingBag::with(2, 2, bag(BagMode::Sum).padding_idx(2)).map(drop), Index, &["EmbeddingBag", "2"]),
        (Dropout2d::new(f64::NAN).map(drop), Value, &["Dropout2d", "NaN"]),
        (LstmCell::new(2, usize::MAX).map(drop), Shape, &["LstmCell", "overflows"]),
        (Gru::new(2, 0).map(drop), Value, &["Gru", "hidden size"]),
        (Gru::with(2, 3, two_layers().proj_size(2)).map(drop), Value, &["Gru", "proj_size"]),
        (Lstm::with(2, 3, two_layers().nonlinearity(Nonlinearity::Relu)).map(drop), Value, &["Lstm", "Relu"]),
        (Rnn::with(2, 3, RnnOptions::new().num_layers(usize::MAX)).map(drop), Value, &["Rnn", "65536"]),
        (MultiheadAttention::new(4, 3).map(drop), Value, &["MultiheadAttention", "3 heads"]),
        (TransformerEncoderLayer::new(4, 0).map(drop), Value, &["TransformerEncoderLayer", "0 heads"]),
        (Transformer::with(4, 2, 1, 0, small()).map(drop), Value, &["Transformer", "0 layers"]),
        (Sequential::new().then(Relu).then_named("0", Relu).map(drop), Value, &["Sequential", "\"0\""]),
    ];
    cases.into_iter().for_each(|(result, kind, words)| assert_error(result, kind, words));
    Ok(())
}

#[test]
fn bad_inputs_of_layers_are_refused() -> Result<()> {
    use ErrorKind::{DType as Type, Index, Shape, Value};
    let (x, row, indices) = (Tensor::ones([2, 3, 4])?, Tensor::ones([4])?, Tensor::new([3], [0i64, 2, 1])?);
    let (heads, masks) = (MultiheadAttention::new(4, 2)?, AttentionMasks::new);
    let (table, lstm) = (EmbeddingBag::new(3, 2)?, Lstm::new(4, 5)?);
    #[rustfmt::skip]
    let cases: [(_, _, &[&str]); _] = [
        (Linear::new(3, 2)?.forward(&x), Shape, &["linear", "[2, 3, 4]", "[2, 3]"]),
        (Bilinear::new(4, 4, 1)?.forward(&x, &row), Shape, &["Bilinear", "[2, 3, 4]", "[4]"]),
        (Embedding::new(2, 2)?.forward(&indices), Index, &["embedding", "2"]),
        (Embedding::new(2, 2)?.forward(&row), Type, &["embedding", "float32"]),
        (table.forward(&indices), Shape, &["EmbeddingBag", "offsets"]),
        (table.forward_with_offsets(&indices, &indices, None), Value, &["EmbeddingBag", "never fall"]),
        (table.forward_with_offsets(&indices, &indices, Some(&indices)), Value, &["EmbeddingBag", "Mean"]),
        (Dropout1d::new(0.5)?.forward(&row), Shape, &["Dropout1d", "[4]"]),
        (GruCell::new(4, 2)?.forward(&x, None), Shape, &["GruCell", "[2, 3, 4]"]),
        (RnnCell::new(4, 2)?.forward(&row, Some(&row)), Shape, &["RnnCell", "[4]", "[2]"]),
        (lstm.forward(&x, Some((&x, &x))).map(|all| all.0), Shape, &["Lstm", "[1, 3, 5]"]),
        (lstm.forward(&x.narrow(0, 0, 0)?, None).map(|all| all.0), Shape, &["Lstm", "length"]),
        (lstm.forward(&x.transpose(1, 2)?, None).map(|all| all.0), Shape, &["Lstm", "[2, 4, 3]"]),
        (heads.forward(&x, &x.narrow(1, 0, 1)?, &x, &masks()), Shape, &["MultiheadAttention", "[2, 1, 4]"]),
        (heads.forward(&row, &row, &row, &masks()), Shape, &["MultiheadAttention", "[4]"]),
        (heads.forward(&x, &x, &x, &masks().attn_mask(row.clone())), Shape, &["attn_mask", "[2, 2]"]),
        (heads.forward(&x, &x, &x, &masks().key_padding_mask(row.clone())), Shape, &["key_padding_mask", "[3, 2]"]),
        (TransformerEncoder::with(2, 1, 1, small())?.forward(&x), Shape, &["TransformerEncoder", "[2, 3, 4]"]),
    ];
    cases.into_iter().for_each(|(result, kind, words)| assert_error(result, kind, words));
    Ok(())
}
