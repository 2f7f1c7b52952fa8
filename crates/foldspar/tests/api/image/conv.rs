use foldspar::nn::{self, ConvLayerOptions, ConvTransposeLayerOptions};
use foldspar::prelude::*;
use foldspar::{ErrorKind, MemoryFormat};

use super::ones;
use crate::support::golden::golden;
use crate::support::{assert_close, assert_error};

/// The layer's output with this weight and bias, whose names and shapes must be its own.
fn through(layer: Result<impl Layer>, x: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
    let layer = layer?;
    for ((name, param), (wanted, values)) in
        layer.named_parameters().iter().zip([("weight", weight), ("bias", bias)])
    {
        assert_eq!((name.as_str(), param.get().shape()), (wanted, values.shape()));
        param.set(values.clone());
    }
    layer.forward(x).map(|output| output.detach())
}

#[test]
fn convolutions_are_pytorchs() {
    use {
        ConvLayerOptions as L, ConvOptions as C, ConvTransposeLayerOptions as U, ConvTransposeOptions as T,
    };
    golden!("conv",
        "conv2d" => |x, w, b| x.conv2d(w, Some(b)),
        "conv_transpose2d" => |x, w, b| x.conv_transpose2d(w, Some(b)),
        "conv1d" => |x, w| x.conv1d_with(w, None, C::new().stride(2).padding(3).dilation(2)),
        "conv3d" => |x, w| x.conv3d_with(w, None, C::new().stride([1, 2, 1]).padding([1, 0, 1])),
        "strided" => |x, w| x.conv2d_with(w, None, C::new().stride([2, 3]).padding([1, 2]).dilation([2, 1])),
        "groups" => |x, w| x.conv2d_with(w, None, C::new().stride(2).padding(1).groups(2)),
        "same" => |x, w| x.conv2d_with(w, None, C::new().padding(Padding::Same).dilation([3, 1])),
        "conv_transpose1d" => |x, w| {
            x.conv_transpose1d_with(w, None, T::new().stride(3).padding(1).output_padding(2).groups(2))
        },
        "dilated transpose" => |x, w| x.conv_transpose1d_with(w, None, T::new().padding(2).output_padding(2).dilation(3)),
        "conv_transpose3d" => |x, w| x.conv_transpose3d_with(w, None, T::new().stride(2).padding(1)),
        "Conv1d" => |x, w, b| {
            let options = L::new().padding(Padding::Same).padding_mode(PadMode::Circular);
            through(nn::Conv1d::with(2, 3, 4, options), x, w, b)
        },
        "Conv2d" => |x, w, b| {
            let options = L::new().stride(2).padding([2, 1]).groups(2).padding_mode(PadMode::Reflect);
            through(nn::Conv2d::with(2, 4, [3, 2], options), x, w, b)
        },
        "Conv3d" => |x, w, b| {
            let options = L::new().padding(1).dilation(2).padding_mode(PadMode::Replicate);
            through(nn::Conv3d::with(1, 2, 2, options), x, w, b)
        },
        "ConvTranspose1d" => |x, w, b| through(nn::ConvTranspose1d::new(2, 3, 2), x, w, b),
        "ConvTranspose2d" => |x, w, b| {
            let options = U::new().stride(2).padding(1).output_padding(1).groups(2);
            through(nn::ConvTranspose2d::with(2, 4, 3, options), x, w, b)
        },
        "ConvTranspose3d" => |x, w, b| through(nn::ConvTranspose3d::with(1, 2, 2, U::new().dilation(2)), x, w, b),
    );
}

#[test]
fn channels_last_carries_over_to_results_and_gradients() -> Result<()> {
    type Function = fn(&Tensor) -> Result<Tensor>;
    let cases: [(&str, Function); 6] = [
        ("conv2d", |x| x.conv2d(&ones([3, 4, 2, 2]), None)),
        ("conv_transpose2d", |x| x.conv_transpose2d(&ones([4, 3, 2, 2]), None)),
        ("max_pool2d", |x| x.max_pool2d(2)),
        ("avg_pool2d", |x| x.avg_pool2d(2)),
        ("interpolate", |x| x.interpolate(InterpolateOptions::new().size(7).mode(InterpolateMode::Bicubic))),
        ("pixel_unshuffle", |x| x.pixel_unshuffle(2)),
    ];
    let values = Tensor::arange(0., 192., 1.).sin().reshape([2, 4, 4, 6])?;
    for (name, function) in cases {
        let [plain, last] = [MemoryFormat::Contiguous, MemoryFormat::ChannelsLast].map(|format| {
            let x = values.to(format)?.with_grad();
            let y = function(&x)?;
            assert!(y.is_contiguous_in(format), "{name} in {format:?}");
            y.square().sum().backward()?;
            Ok((y, x.grad().unwrap()))
        });
        let (plain, last): ((Tensor, Tensor), _) = (plain?, last?);
        assert_close(&last.0, &plain.0, name);
        assert_close(&last.1, &plain.1, name);
    }
    let weight = ones([3, 4, 2, 2]).to(MemoryFormat::ChannelsLast)?;
    assert_eq!(values.conv2d(&weight, None)?.memory_format(), MemoryFormat::ChannelsLast);
    Ok(())
}

#[test]
fn a_layer_sees_each_change_of_its_weight() -> Result<()> {
    let layer = nn::Conv2d::with(16, 16, 3, ConvLayerOptions::new().bias(false))?;
    for value in [1., 2.] {
        layer.weight.update(|weight| weight.fill_(value))?;
        // The sizes take different methods, each with its own packed weights.
        for size in [3, 16, 3, 16] {
            let output = layer.forward(&ones([1, 16, size, size]))?;
            assert_eq!(output, vec![144. * value; output.numel()]);
        }
    }
    Ok(())
}

/// The result and both gradients of a convolution that is large enough for each fast method.
fn passes(kernel: usize, size: usize, dtype: DType) -> Result<[Tensor; 3]> {
    let noise = |shape: [usize; 4], scale: f64| {
        let mut random = fastrand::Rng::with_seed(shape[0] as u64);
        let values = (0..shape.iter().product()).map(|_: usize| random.f32() - 0.5).collect();
        Tensor::from_vec(shape, values).mul(scale).to(dtype).map(Tensor::with_grad)
    };
    let (x, w) = (noise([6, 32, size, size], 2.)?, noise([48, 32, kernel, kernel], 0.1)?);
    let y = x.conv2d(&w, None)?;
    y.sin().mean_dim([0, 2], false).backward()?;
    Ok([y.detach(), x.grad().unwrap(), w.grad().unwrap()])
}

#[test]
fn single_precision_is_within_a_few_roundings_of_double() -> Result<()> {
    for (kernel, size) in [(3, 13), (5, 12), (4, 8)] {
        for (got, want) in passes(kernel, size, DType::F32)?.iter().zip(passes(kernel, size, DType::F64)?) {
            let error: f64 = got.sub(&want).abs().max().div(want.abs().max()).item()?;
            assert!(error < 1e-6, "an error of {error:e} with a kernel of {kernel}");
        }
    }
    Ok(())
}

#[test]
fn weights_start_within_one_over_the_root_of_the_fan() -> Result<()> {
    let weights = [
        (nn::Conv2d::new(4, 100, 3)?.weight, 1. / 6.),
        (nn::ConvTranspose2d::new(100, 9, 3)?.weight, 1. / 9.),
    ];
    for (weight, bound) in weights {
        let largest: f64 = weight.get().abs().max().item()?;
        assert!((0.95 * bound..=1.0001 * bound).contains(&largest), "{largest} for a bound of {bound}");
    }
    Ok(())
}

#[test]
fn vast_strides_and_dilations_cost_nothing() -> Result<()> {
    const FAR: usize = 1 << 30;
    let x = ones([1, 1, 2, 2]).with_grad();
    let y =
        x.conv2d_with(&ones([1, 1, 3, 3]), None, ConvOptions::new().stride(FAR).padding(FAR).dilation(FAR))?;
    y.backward()?;
    assert_eq!(y, [1.]);
    assert_eq!(x.grad().unwrap(), [1., 0., 0., 0.]);
    Ok(())
}

#[test]
fn bad_convolutions_are_refused() -> Result<()> {
    use ErrorKind::{DType as Type, Shape, Value};
    let (x, w, new) = (ones([1, 4, 5, 5]), ones([6, 4, 3, 3]), ConvOptions::new);
    let with = |options| x.conv2d_with(&w, None, options);
    let transposed = |options| x.conv_transpose2d_with(&ones([4, 1, 3, 3]), None, options);
    let vast = ones([1]).expand([1, 1, 1 << 30])?;
    let cases: [(_, _, &[&str]); _] = [
        (ones([5, 5]).conv2d(&w, None), Shape, &["conv2d", "[5, 5]", "height, width"]),
        (x.conv2d(&ones([6, 4, 3]), None), Shape, &["needs 4 dimensions"]),
        (ones([1, 3, 5, 5]).conv2d(&w, None), Shape, &["4 channels, not 3"]),
        (ones([1, 4, 2, 5]).conv2d(&w, None), Shape, &["spans 3", "must fit"]),
        (x.conv2d(&ones([6, 4, 0, 3]), None), Value, &["kernel size is [0, 3]"]),
        (x.conv2d(&w, Some(&ones([5]))), Shape, &["bias is [5]", "[6]"]),
        (x.conv2d(&w.to(DType::F64)?, None), Type, &["float32 and float64"]),
        (x.to(DType::Bool).conv2d(&w.to(DType::Bool)?, None), Type, &["bool"]),
        (with(new().groups(0)), Value, &["0 groups"]),
        (with(new().groups(4)), Shape, &["must divide"]),
        (with(new().stride(0)), Value, &["stride is [0, 0]"]),
        (with(new().stride([1, 2, 3])), Value, &["each of 2"]),
        (with(new().dilation(usize::MAX)), Value, &["dilation", "2147483647"]),
        (with(new().padding(i32::MAX as usize)), Shape, &["conv2d", "overflows"]),
        (with(new().padding(Padding::Same).stride(2)), Value, &["Same"]),
        (vast.conv1d(&vast, None), Shape, &["conv1d", "limit"]),
        (
            transposed(ConvTransposeOptions::new().output_padding(1)),
            Value,
            &["conv_transpose2d", "output padding"],
        ),
        (transposed(ConvTransposeOptions::new().padding(4)), Shape, &["no output"]),
        (transposed(ConvTransposeOptions::new().stride(i32::MAX as usize)), Shape, &["overflows"]),
    ];
    cases.into_iter().for_each(|(result, kind, words)| assert_error(result, kind, words));
    assert_error(
        nn::Conv2d::with(3, 4, 3, ConvLayerOptions::new().groups(2)),
        Value,
        &["Conv2d", "divide both"],
    );
    assert_error(nn::Conv1d::new(1, 1, 0), Value, &["Conv1d", "kernel size"]);
    assert_error(nn::ConvTranspose3d::new(usize::MAX, 2, 3), Shape, &["ConvTranspose3d", "overflows"]);
    Ok(())
}
