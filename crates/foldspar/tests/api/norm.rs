use foldspar::ErrorKind;
use foldspar::autograd::grad;
use foldspar::nn::{BatchNorm2d, GroupNorm, InstanceNorm1d, LayerNorm};
use foldspar::prelude::*;

use crate::support::golden::golden;
use crate::support::{assert_error, assert_fused, assert_within, case_count};

type ChannelNorm = fn(&Tensor, Option<(&mut Tensor, &mut Tensor)>, ChannelNormOptions) -> Result<Tensor>;

/// The output, and running statistics that start as 0.5, 1 and so on.
fn running(function: ChannelNorm, training: bool, [x, weight, bias]: [&Tensor; 3]) -> Result<Vec<Tensor>> {
    let mut mean = Tensor::arange(1, weight.numel() + 1, 1).to(weight).div(2)?;
    let mut variance = mean.clone();
    let options = ChannelNormOptions::new().weight(weight.clone()).bias(bias.clone());
    let y =
        function(x, Some((&mut mean, &mut variance)), options.training(training).momentum(0.3).eps(1e-3))?;
    // As whole numbers, since they have no gradient for finite differences to confirm.
    Ok(vec![y, Tensor::cat(&[mean, variance], 0).mul(1000).round().to(DType::I64)?])
}

#[test]
fn normalisations_are_pytorchs() {
    golden!("norm",
        "layer_norm" => |x, w, b| x.layer_norm(w.shape(), Some(w), Some(b), 1e-2),
        "rms_norm" => |x, w| x.rms_norm(w.shape(), Some(w), Some(1e-2)),
        "group_norm" => |x, w, b| x.group_norm(2, Some(w), Some(b), 1e-1),
        "batch_norm" => |x, w, b| running(Tensor::batch_norm_with, true, [x, w, b]),
        "batch_norm in evaluation" => |x, w, b| running(Tensor::batch_norm_with, false, [x, w, b]),
        "instance_norm" => |x, w, b| running(Tensor::instance_norm_with, true, [x, w, b]),
        "instance_norm in evaluation" => |x, w, b| running(Tensor::instance_norm_with, false, [x, w, b]),
        "plain layer_norm" => |x| x.layer_norm([4], None, None, 1e-5),
        "plain rms_norm" => |x| x.rms_norm([4], None, None),
        "plain batch_norm" => |x| x.batch_norm(None),
    );
}

#[test]
fn the_fused_kernels_agree_with_f64_on_random_shapes_and_layouts() -> Result<()> {
    for seed in 0..case_count(12) {
        let mut random = fastrand::Rng::with_seed(seed);
        manual_seed(seed);
        let (groups, plane) = (random.usize(1..4), [2, 7, 70, 2100][seed as usize % 4]);
        let (batch, channels) = (random.usize(1..4 + 200 / plane), groups * random.usize(1..8 + 40 / plane));
        let mut x = Tensor::randn([batch, channels, plane])?;
        if seed % 8 >= 4 {
            x = x.transpose(1, 2).contiguous().transpose(1, 2)?;
        }
        let what = format!("{} with strides {:?}", x.shape(), x.strides());
        let inputs = [x.clone(), Tensor::randn([channels])?, Tensor::randn([channels])?];
        assert_fused(&what, &inputs, &|x| x[0].group_norm(groups, Some(&x[1]), Some(&x[2]), 0.1))?;
        assert_fused(&what, &inputs, &|x| {
            x[0].batch_norm_with(
                None,
                ChannelNormOptions::new().weight(x[1].clone()).bias(x[2].clone()).eps(0.1),
            )
        })?;
        let inputs = [x, Tensor::randn([plane])?, Tensor::randn([plane])?];
        assert_fused(&what, &inputs, &|x| x[0].layer_norm([plane], Some(&x[1]), Some(&x[2]), 0.1))?;
        assert_fused(&what, &inputs[..2], &|x| x[0].rms_norm([plane], Some(&x[1]), Some(0.1)))?;
    }
    Ok(())
}

#[test]
fn a_recorded_pass_keeps_apart_inputs_that_depend_on_each_other() -> Result<()> {
    manual_seed(0);
    assert_fused("one input thrice", &[Tensor::randn([5])?], &|x| {
        x[0].layer_norm([5], Some(&x[0].exp()?), Some(&x[0]), 0.1)
    })
}

#[test]
fn a_large_mean_does_not_spoil_the_variance() -> Result<()> {
    let signs = Tensor::arange(0, 40_000, 1).remainder(2).mul(2.0).sub(1)?;
    let x = signs.add(1e6)?;
    let pair = Tensor::stack(&[&x, &x], 1)?;
    let results = [
        x.layer_norm([40_000], None, None, 0.0)?,
        x.reshape([100, 1, 400]).batch_norm_with(None, ChannelNormOptions::new().eps(0.0)).flatten(0, -1)?,
        pair.batch_norm_with(None, ChannelNormOptions::new().eps(0.0)).select(1, 1)?,
    ];
    results.iter().for_each(|y| assert_within(y, &signs, 0.0, 1e-6, "a mean of a million"));
    Ok(())
}

#[test]
fn channels_stay_last_in_the_output_and_the_gradient() -> Result<()> {
    let format = foldspar::MemoryFormat::ChannelsLast;
    let (x, layer) = (Tensor::randn([2, 4, 3, 5]).to(format)?.with_grad(), BatchNorm2d::new(4)?);
    let trained = layer.forward(&x)?;
    layer.eval();
    for y in [trained, layer.forward(&x)?, GroupNorm::new(2, 4)?.forward(&x)?] {
        assert!(y.is_contiguous_in(format) && grad(&y.mul(x.detach())?, &[&x])?[0].is_contiguous_in(format));
    }
    Ok(())
}

#[test]
fn bad_normalisations_are_refused() -> Result<()> {
    use ErrorKind::{DType as Type, Shape, Value};
    let (x, three, plain) = (Tensor::ones([2, 4])?, Tensor::ones([3])?, ChannelNormOptions::new);
    let (wide, mut short) = (Tensor::ones_with([4], DType::F64)?, [three.clone(), three.clone()]);
    let [mean, variance] = &mut short;
    #[rustfmt::skip]
    let cases: [(_, _, &[&str]); _] = [
        (x.layer_norm([3], None, None, 1e-5), Shape, &["layer_norm", "[3]", "[2, 4]"]),
        (x.layer_norm([usize::MAX, 2, 4], None, None, 1e-5), Shape, &["layer_norm", "[2, 4]"]),
        (x.layer_norm([], None, None, 1e-5), Shape, &["layer_norm", "one or more"]),
        (x.layer_norm([4], None, Some(&three), 1e-5), Shape, &["layer_norm", "bias", "[3]", "[4]"]),
        (x.rms_norm([4], Some(&wide), None), Type, &["rms_norm", "float32", "float64"]),
        (x.to(DType::I64).rms_norm([4], None, None), Type, &["rms_norm", "int64"]),
        (x.group_norm(0, None, None, 1e-5), Shape, &["group_norm", "0 groups", "4 channels"]),
        (x.group_norm(3, None, None, 1e-5), Shape, &["group_norm", "3 groups"]),
        (three.group_norm(1, None, None, 1e-5), Shape, &["group_norm", "[batch, channels, ..]"]),
        (x.batch_norm_with(None, plain().weight(three.clone())), Shape, &["batch_norm", "weight", "[4]"]),
        (x.batch_norm_with(Some((mean, variance)), plain()), Shape, &["batch_norm", "running mean", "[4]"]),
        (x.batch_norm_with(None, plain().training(false)), Value, &["batch_norm", "running statistics"]),
        (x.narrow(0, 0, 1).batch_norm_with(None, plain()), Shape, &["batch_norm", "more than one value"]),
        (x.instance_norm(None), Shape, &["instance_norm", "more than one value"]),
        (BatchNorm2d::new(4)?.forward(&x), Shape, &["BatchNorm2d", "[2, 4]", "height"]),
        (InstanceNorm1d::new(3)?.forward(&three), Shape, &["InstanceNorm1d", "[3]"]),
    ];
    cases.into_iter().for_each(|(result, kind, words)| assert_error(result, kind, words));
    assert_error(GroupNorm::new(3, 4), Shape, &["GroupNorm", "3 groups"]);
    assert_error(LayerNorm::new([usize::MAX]), Shape, &["LayerNorm", "overflows"]);
    Ok(())
}
