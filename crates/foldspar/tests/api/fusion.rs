//! What `compile` does to networks: the results stay, and the steps are fewer.

use foldspar::nn::Param;
use foldspar::prelude::*;
use foldspar::{ChannelNormOptions, ConvOptions, Device, MaxPoolOptions, compile, manual_seed, memory};

use crate::support::{alone, assert_within, case_count, seeds};

const ATTENTION: &str = "scaled_dot_product_attention";

/// Asserts that `function` gives the same values and strides compiled as not, and returns the compiled steps.
#[track_caller]
fn steps<const I: usize>(
    function: impl Fn([&Tensor; I]) -> Result<Tensor> + Send + Sync,
    inputs: [&Tensor; I],
    case: &str,
) -> Vec<&'static str> {
    no_grad(|| {
        let (want, compiled) = (function(inputs).unwrap(), compile(&function));
        let largest = want.nan_to_num().abs().max().item::<f64>().unwrap();
        // Weights are packed in the second call.
        for _ in 0..2 {
            let [got] = compiled.call(inputs).unwrap();
            assert_within(&got, &want, 0.0, 1e-5 * largest, case);
            assert_eq!(got.strides(), want.strides(), "{case}");
        }
        compiled.steps(inputs).unwrap()
    })
}

/// Numbers that are the same in a trace and outside one.
fn numbers(random: &mut fastrand::Rng, shape: &[usize], scale: f32) -> Result<Tensor> {
    let values = (0..shape.iter().product()).map(|_| (2.0 * random.f32() - 1.0) * scale).collect();
    Tensor::from_vec(shape, values)
}

fn conv(
    random: &mut fastrand::Rng,
    x: &Tensor,
    outputs: usize,
    kernel: usize,
    groups: usize,
) -> Result<Tensor> {
    let inputs = x.shape()[1] / groups;
    let weight =
        numbers(random, &[outputs, inputs, kernel, kernel], 2.0 / (kernel as f32 * (inputs as f32).sqrt()))?;
    let bias = random.bool().then(|| numbers(random, &[outputs], 1.0)).transpose()?;
    x.conv2d_with(
        &weight.to(x)?,
        bias.map(|bias| bias.to(x)).transpose()?.as_ref(),
        ConvOptions::new().padding(kernel / 2).groups(groups),
    )
}

fn batch_norm(random: &mut fastrand::Rng, x: &Tensor) -> Result<Tensor> {
    let [mean, variance, weight, bias] = [(); 4].map(|()| numbers(random, &x.shape()[1..2], 0.5).to(x));
    let options = ChannelNormOptions::new().training(false).weight(weight.add(1)?).bias(bias?);
    x.batch_norm_with(Some((&mut mean?, &mut variance.add(1)?)), options)
}

/// Random layers on images of 16 channels, with every kind of view between them.
fn random_network(seed: u64, x: &Tensor) -> Result<Tensor> {
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut values = vec![x.clone(), conv(random, x, 16, 1, 1)?];
    for _ in 0..random.usize(1..12) {
        let [x, y] = [2, 4].map(|most| &values[values.len() - 1 - random.usize(..values.len().min(most))]);
        let next = match random.u8(..20) {
            0..=2 => conv(random, x, 16, 1, 1),
            3 | 4 => conv(random, x, 16, 3, 1),
            5 => conv(random, x, 16, 3, 16),
            6 | 7 => batch_norm(random, x),
            8 => x.add(y).relu(),
            9 => x.relu6(),
            10 => x.silu(),
            11 => Tensor::cat(&[conv(random, x, 8, 1, 1).relu()?, y.narrow(1, 3, 8).tanh()?], 1),
            12 => x.max_pool2d_with(3, MaxPoolOptions::new().stride(1).padding(1)),
            13 => x.mul(y.mean_dim([2, 3], true).sigmoid()),
            14 => x.unflatten(1, [2, 8]).transpose(1, 2).flatten(1, 2),
            15 => x.permute([0, 2, 3, 1]).layer_norm([16], None, None, 1.0).permute([0, 3, 1, 2]),
            16 => x.group_norm(4, None, None, 1.0),
            17 => x.flatten(1, -1).softmax(1).reshape(x.shape()).add(y),
            18 => x.adaptive_avg_pool2d(1).add(y),
            _ => x.flip(3).roll([1], [0]),
        };
        values.push(next?);
    }
    Ok(values.swap_remove(values.len() - 1))
}

#[test]
fn random_networks_give_what_they_give_uncompiled() -> Result<()> {
    for (seed, device) in seeds(60) {
        manual_seed(seed);
        let [batch, height, width] = [[1, 1, 1], [1, 5, 9], [3, 8, 1], [2, 13, 14]][seed as usize % 4];
        let x = Tensor::randn_with([batch, 16, height, width], device)?;
        steps(|[x]| random_network(seed, x), [&x], &format!("seed {seed} on {device}"));
    }
    Ok(())
}

#[test]
fn large_batches_of_images_give_the_same_in_pieces() -> Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from).clamp(2, 8);
    let x = Tensor::randn([5, 16, 60 * cores, 128])?;
    let network = |[x]: [&Tensor; 1]| residual_block(&x.narrow(1, 0, 3)?);
    let convolutions = steps(network, [&x], "block").into_iter().filter(|step| *step == "conv2d").count();
    assert!(convolutions > 6 || cores == 8);
    for seed in 0..case_count(2) {
        steps(|[x]| random_network(seed, x).amax([2, 3], false), [&x], &format!("seed {seed}"));
    }
    Ok(())
}

fn residual_block(x: &Tensor) -> Result<Tensor> {
    let random = &mut fastrand::Rng::with_seed(0);
    let mut layer =
        |x: &Tensor, kernel, groups| conv(random, x, 16, kernel, groups).and_then(|y| batch_norm(random, &y));
    let stem = layer(x, 3, 1).relu()?;
    let hidden = layer(&stem, 3, 16).hardswish()?;
    let sum = layer(&hidden, 1, 1).add(layer(&stem, 1, 1)).relu6()?;
    Tensor::cat(&[layer(&sum, 1, 1).relu()?, layer(&sum, 3, 1).relu()?], 1).mean_dim([2, 3], false)
}

#[test]
fn batch_norms_residuals_activations_and_joins_take_no_step_of_their_own() -> Result<()> {
    let x = Tensor::randn([2, 3, 16, 16])?;
    assert_eq!(steps(|[x]| residual_block(x), [&x], "images"), [&["conv2d"; 6][..], &["mean_dim"]].concat());

    let (x, weight, bias) =
        (Tensor::randn([2, 7, 24])?, Param::new(Tensor::randn([24, 24])?), Tensor::randn([24])?);
    let layer = |x: &Tensor| x.linear(&weight.get(), Some(&bias));
    assert_eq!(steps(|[x]| layer(&layer(x).gelu()?).add(x), [&x], "rows"), ["linear"; 2]);
    Ok(())
}

#[test]
fn bounds_in_a_product_pass_nan_on() -> Result<()> {
    let x = Tensor::randn([9, 20]).masked_fill(&Tensor::eye(9).narrow(1, 0, 1).gt(0)?, f64::NAN)?;
    assert_eq!(steps(|[x]| x.matmul(&x.t()?).clamp(0, 6), [&x], "NaN"), ["matmul"]);
    Ok(())
}

#[test]
fn one_product_can_scale_or_shift_another() -> Result<()> {
    let [first, second] = [(); 2].map(|()| Tensor::randn([12, 12]).unwrap());
    for rows in [1, 3] {
        let x = Tensor::randn([rows, 12])?;
        steps(|[x]| x.matmul(&first).mul(x).add(x.matmul(&second)), [&x], "shift");
        steps(|[x]| x.matmul(&first).mul(x.matmul(&second)).add(x), [&x], "scale");
    }
    Ok(())
}

#[test]
fn copies_of_one_weight_keep_their_own_layouts() -> Result<()> {
    let (weight, x) = (Param::new(Tensor::randn([2, 3])?), Tensor::randn([3, 2])?);
    steps(|[x]| x.mul(weight.get().t().contiguous()).add(weight.get().t().copy()), [&x], "copies");
    Ok(())
}

#[test]
fn a_filled_mask_hides_scores_that_are_not_finite() -> Result<()> {
    let (q, hidden) = (Tensor::randn([5, 8])?, Tensor::arange(0, 5, 1).eq(2)?);
    let k = q.masked_fill(&hidden.unsqueeze(1)?, f64::NAN)?;
    let attention =
        |[q, k]: [&Tensor; 2]| q.matmul(&k.t()?).masked_fill(&hidden, f64::NEG_INFINITY).softmax(1).matmul(q);
    assert!(steps(attention, [&q, &k], "NaN").contains(&ATTENTION));
    Ok(())
}

#[test]
fn attention_that_is_written_out_becomes_one_step() -> Result<()> {
    let [q, k, v] = [5, 7, 7].map(|length| Tensor::randn([2, length, 3, 8]).transpose(1, 2).unwrap());
    // The first query sees no key.
    let hidden = Tensor::ones([5, 7]).triu(0).gt(0)?;
    let terms = Tensor::zeros([2, 1, 5, 7]).masked_fill(&hidden, f64::NEG_INFINITY)?;
    let guarded = |scores: Tensor| {
        let is_blind = scores.eq(f64::NEG_INFINITY).logical_not().any_dim(-1, true).logical_not()?;
        is_blind.where_cond(scores.zeros_like(), scores.softmax(-1))
    };
    type Weights<'a> = &'a (dyn Fn(Tensor) -> Result<Tensor> + Sync);
    let cases: [(&str, Weights<'_>, bool); 7] = [
        ("plain", &|scores| scores.softmax(-1), true),
        ("scaled", &|scores| scores.div(3).softmax(-1), true),
        ("added mask", &|scores| scores.mul(0.3).add(&terms).softmax(-1), true),
        ("filled mask", &|scores| scores.masked_fill(&hidden, f64::NEG_INFINITY).softmax(-1), true),
        ("decomposed", &|scores| guarded(scores.add(&terms)?), true),
        ("along the queries", &|scores| scores.softmax(-2), false),
        ("finite fill", &|scores| scores.masked_fill(&hidden, -1).softmax(-1), false),
    ];
    for (case, weights, is_fused) in cases {
        let attention = |[q, k, v]: [&Tensor; 3]| {
            weights(q.mul(0.5).matmul(&k.transpose(2, 3)?)?).matmul(v).transpose(1, 2).flatten(2, 3)
        };
        let steps = steps(attention, [&q, &k, &v], case);
        assert_eq!(
            (steps.contains(&ATTENTION), steps.contains(&"softmax")),
            (is_fused, !is_fused),
            "{case}: {steps:?}"
        );
    }
    Ok(())
}

#[test]
fn a_warm_call_allocates_only_its_outputs() -> Result<()> {
    let weights = [[16, 3, 3, 3], [16, 16, 3, 3], [16, 1, 3, 3], [16, 16, 1, 1]]
        .map(|shape| Tensor::randn(shape).unwrap());
    let compiled = compile(|[x]| {
        let layer = |x: Tensor, weight: &Tensor| {
            x.conv2d_with(weight, None, ConvOptions::new().groups(x.shape()[1] / weight.shape()[1])).relu()
        };
        let tokens = weights.iter().try_fold(x.clone(), layer).max_pool2d(2).flatten(2, 3).transpose(1, 2)?;
        tokens
            .scaled_dot_product_attention(&tokens, &tokens)
            .layer_norm([16], None, None, 1e-5)
            .mean_dim([0, 1], false)
            .softmax(0)
    });
    alone(|| {
        let x = Tensor::randn([2, 3, 40, 40])?;
        (0..2).try_for_each(|_| compiled.call([&x]).map(drop))?;
        let before = memory::stats(Device::Cpu).allocations;
        compiled.call([&x])?;
        assert_eq!(memory::stats(Device::Cpu).allocations, before + 1);
        Ok(())
    })
}
