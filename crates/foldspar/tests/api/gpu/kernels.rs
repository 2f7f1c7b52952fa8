//! Compares the GPU with the CPU at sizes that take the kernels' other paths: vectors, tiles, pieces and passes.

use foldspar::prelude::*;
use foldspar::{AttentionOptions, ConvOptions, MaxPoolOptions, MemoryFormat, compile, gpu, manual_seed};

use super::GPU;
use crate::support::{alone_with, assert_close, assert_within, gradients};

/// A name, the shapes of normal random inputs, and a function of them.
type Case = (&'static str, &'static [&'static [usize]], fn(&[Tensor]) -> Result<Tensor>);

fn last(x: &Tensor) -> Result<Tensor> {
    x.to(MemoryFormat::ChannelsLast)
}

/// Numbers below `count`, with repeats.
fn indices(x: &Tensor, count: usize) -> Result<Tensor> {
    x.detach().mul(1000).to(DType::I64).remainder(count)
}

#[rustfmt::skip]
const MAPS: &[Case] = &[
    ("vectors, a row and a column", &[&[96, 64], &[64], &[96, 1]], |x| x[0].mul(&x[1]).add(&x[2])),
    ("an odd start", &[&[8193]], |x| x[0].narrow(0, 1, 8192).tanh()),
    ("an odd end", &[&[(1 << 20) + 3]], |x| x[0].neg()),
    ("a transpose", &[&[3, 48, 64]], |x| x[0].transpose(1, 2).contiguous()),
    ("narrow vectors", &[&[8192]], |x| x[0].gt(0).where_cond(x[0].to(DType::F16)?, x[0].mul(9).to(DType::I8)?)),
    ("six dimensions", &[&[2, 3, 2, 3, 2, 3]], |x| x[0].permute([5, 3, 1, 4, 2, 0]).contiguous()),
    ("large angles", &[&[4096]], |x| x[0].detach().mul(20).floor().exp2().mul(x[0].detach()).sin()),
];

#[rustfmt::skip]
const TOTALS: &[Case] = &[
    ("a long sum", &[&[300_001]], |x| x[0].sum()),
    ("long columns", &[&[9000, 37]], |x| x[0].mean_dim(0, false)),
    ("two axes apart", &[&[70, 5, 300]], |x| x[0].amax([0, 2], false)),
    ("a long search with ties", &[&[2, 70_000]], |x| indices(&x[0], 50).argmax_dim(1, false)),
    ("a long scan", &[&[3, 9000]], |x| x[0].cumsum(1)),
    ("running extremes with ties", &[&[5000, 2]], |x| Ok(indices(&x[0], 900).cummax(0)?.1)),
    ("softmax of rows", &[&[37, 1000]], |x| x[0].softmax(1)),
    ("softmax of long columns", &[&[3000, 40]], |x| x[0].log_softmax(0)),
    ("layer norm", &[&[33, 770], &[770], &[770]], |x| x[0].add(5).layer_norm([770], Some(&x[1]), Some(&x[2]), 1e-5)),
    ("a long layer norm", &[&[2, 70_000]], |x| x[0].layer_norm([70_000], None, None, 1e-5)),
    ("group norm", &[&[3, 12, 9, 11], &[12]], |x| last(&x[0]).group_norm(4, Some(&x[1]), None, 1e-5)),
    ("a stable sort", &[&[2, 5000]], |x| Ok(indices(&x[0], 300).sort(1, true)?.1)),
    ("the top few", &[&[1000, 3]], |x| Ok(x[0].topk(7, 0, true)?.0)),
    ("nonzero", &[&[70, 90]], |x| x[0].gt(1).nonzero()),
    ("many rows added to few", &[&[20_000, 3], &[20_000]], |x| x[0].narrow(0, 0, 5).index_add(0, &indices(&x[1], 5)?, &x[0])),
    ("the last write wins", &[&[4, 300], &[4, 300]], |x| x[0].scatter(1, &indices(&x[1], 40)?, x[1].detach())),
];

#[rustfmt::skip]
const PRODUCTS: &[Case] = &[
    ("large tiles", &[&[256, 64], &[64, 256]], |x| x[0].matmul(&x[1])),
    ("odd tiles", &[&[2, 131, 67], &[2, 67, 75]], |x| x[0].matmul(&x[1])),
    ("a deep product", &[&[12, 20_000], &[20, 20_000], &[20]], |x| x[0].linear(&x[1], Some(&x[2]))),
    ("a row", &[&[1, 500], &[500, 300]], |x| x[0].matmul(&x[1])),
    ("a long dot", &[&[1_100_000]], |x| x[0].dot(&x[0])),
    ("half factors", &[&[40, 64], &[64, 24]], |x| indices(&x[0], 5).to(DType::BF16).matmul(&indices(&x[1], 5).to(DType::BF16)?)),
    ("integer factors", &[&[9, 70], &[70, 9]], |x| indices(&x[0], 1 << 40).matmul(&indices(&x[1], 1000)?)),
    ("convolution", &[&[2, 8, 13, 11], &[16, 8, 3, 3], &[16]], |x| {
        last(&x[0]).conv2d_with(&x[1], Some(&x[2]), ConvOptions::new().padding(1).stride(2))
    }),
    ("grouped convolution", &[&[2, 18, 9, 10], &[20, 9, 2, 3]], |x| x[0].conv2d_with(&x[1], None, ConvOptions::new().groups(2).dilation(2))),
    ("depthwise convolution", &[&[2, 12, 30, 30], &[12, 1, 3, 3]], |x| last(&x[0]).conv2d_with(&x[1], None, ConvOptions::new().groups(12).padding(1))),
    ("pointwise convolution", &[&[2, 16, 6, 6], &[24, 16, 1, 1]], |x| last(&x[0]).conv2d(&x[1], None)),
    ("max pooling", &[&[2, 5, 21, 22]], |x| x[0].max_pool2d_with(3, MaxPoolOptions::new().stride(2).padding(1))),
    ("a large window", &[&[1, 2, 300, 300]], |x| x[0].adaptive_max_pool2d(1)),
    ("more windows than a table", &[&[1, 1, 40_000]], |x| x[0].avg_pool1d(2)),
    ("causal attention", &[&[2, 3, 70, 16], &[2, 3, 70, 16], &[2, 3, 70, 24]], |x| {
        x[0].scaled_dot_product_attention_with(&x[1], &x[2], AttentionOptions::new().is_causal(true))
    }),
];

/// Asserts that the GPU runs each case itself, and gives the CPU's values and gradients.
fn compare(cases: &[Case]) -> Result<()> {
    for (name, shapes, function) in cases {
        manual_seed(1);
        let inputs: Vec<Tensor> = shapes.iter().map(|&shape| Tensor::randn(shape)).collect::<Result<_>>()?;
        let results = |device: Device| {
            let inputs: Vec<Tensor> =
                inputs.iter().map(|input| Ok(input.to(device)?.with_grad())).collect::<Result<_>>()?;
            let outputs = vec![function(&inputs)?];
            Ok([gradients(&inputs, &outputs, false)?, outputs].concat())
        };
        let (got, profile): (Result<Vec<Tensor>>, _) = foldspar::profile::record(|| results(GPU));
        assert!(!profile.events().iter().any(|event| event.is_fallback), "{name}:\n{profile}");
        for (at, (got, want)) in
            got.map_err(|error| error.context(name))?.iter().zip(results(Device::Cpu)?).enumerate()
        {
            let largest =
                if want.is_floating_point() { want.detach().abs().max().item::<f64>()? } else { 0.0 };
            assert_eq!(got.device(), GPU, "{name}");
            assert_within(got, &want, 0.0, 1e-5 * largest, &format!("{name}: result {at}"));
        }
    }
    Ok(())
}

#[test]
fn maps_match_the_cpu() -> Result<()> {
    compare(MAPS)
}

#[test]
fn totals_match_the_cpu() -> Result<()> {
    compare(TOTALS)
}

#[test]
fn products_match_the_cpu() -> Result<()> {
    compare(PRODUCTS)
}

#[test]
fn tensors_may_span_several_buffers() -> Result<()> {
    #[rustfmt::skip]
    const CASES: &[Case] = &[
        ("a map", &[&[96, 512], &[512]], |x| x[0].gt(&x[1]).where_cond(&x[0], 1.0).flip(0)),
        ("an embedding", &[&[3000, 16], &[50]], |x| indices(&x[1], 3000).embedding(&x[0])),
        ("a product", &[&[20, 16], &[3000, 16]], |x| x[0].linear(&x[1], None).softmax(1)),
    ];
    let body = || {
        compare(CASES)?;
        // Together these lie in more buffers than a launch can bind.
        let x = Tensor::randn([1 << 20])?;
        assert!(x.to(GPU).flip(0).add(x.to(GPU)).to_cpu().equal(&x.flip(0).add(&x)?)?);
        assert_eq!(gpu::counts(GPU).fallbacks, 0);
        Ok(())
    };
    alone_with(&[("FOLDSPAR_GPU_BUFFER_BYTES", "65536")], body).map(drop)
}

#[test]
fn kernels_agree_with_the_cpu_without_subgroups() -> Result<()> {
    alone_with(&[("FOLDSPAR_GPU_SUBGROUPS", "0")], || compare(TOTALS).and_then(|()| compare(PRODUCTS)))
        .map(drop)
}

#[test]
fn a_launch_may_have_more_workgroups_than_one_axis_allows() -> Result<()> {
    let count: usize = 65_536 * 256 + 7;
    assert_eq!(Tensor::arange_with(0, count, 1, GPU).narrow(0, -2, 2)?, [count as i64 - 2, count as i64 - 1]);
    Ok(())
}

#[test]
fn random_numbers_are_the_cpus() -> Result<()> {
    type Draw = fn(Device) -> Result<Tensor>;
    let cases: [(&str, Draw); 6] = [
        ("uniform", |device| Tensor::rand_with([1001], device)),
        ("uniform halves", |device| Tensor::rand_with([1001], (DType::F16, device))),
        ("uniform doubles", |device| Tensor::rand_with([1001], (DType::F64, device))),
        ("integers", |device| Tensor::randint_with(i64::MIN, i64::MAX / 3, [1001], device)),
        ("dropout", |device| Tensor::ones_with([1001], device).dropout(0.3, true)),
        ("normal", |device| Tensor::randn_with([1001], device)),
    ];
    for (name, draw) in cases {
        let [got, want] = [GPU, Device::Cpu].map(|device| {
            manual_seed(u64::MAX - 5);
            draw(device).and_then(|_| draw(device)).to_cpu()
        });
        if name == "normal" {
            assert_close(&got?, &want?, name)
        } else {
            assert!(got.equal(&want?)?, "{name}")
        }
    }
    Ok(())
}

#[test]
fn a_compiled_chain_is_one_shader() -> Result<()> {
    let chain = compile(|[x, y]| x.sigmoid().mul(y.tanh()).add(x.gt(0).where_cond(y, 2.0)));
    let x = Tensor::randn([5])?;
    assert_eq!(chain.steps([&x.to(GPU)?; 2])?, ["fused"]);
    assert_close(&chain.call([&x.to(GPU)?; 2])?[0], &chain.call([&x; 2])?[0], "chain");
    Ok(())
}
