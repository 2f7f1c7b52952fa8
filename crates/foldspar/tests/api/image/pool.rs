use foldspar::prelude::*;
use foldspar::{ErrorKind, nn};

use super::ones;
use crate::support::assert_error;
use crate::support::golden::golden;

#[test]
fn pooling_is_pytorchs() {
    use {AvgPoolOptions as A, MaxPoolOptions as M};
    golden!("pool",
        "max_pool2d" => |x| nn::MaxPool2d::new(2).forward(x),
        "avg_pool2d" => |x| nn::AvgPool2d::new(2).forward(x),
        "max_pool1d" => |x| x.max_pool1d_with_indices(3, M::new().stride(2).padding(1)),
        "dilated" => |x| x.max_pool2d_with_indices([3, 2], M::new().stride(2).padding(1).dilation([2, 1]).ceil_mode(true)),
        "max_pool3d" => |x| nn::MaxPool3d::with(2, M::new().stride(1)).forward_with_indices(x),
        "adaptive_max_pool1d" => |x| nn::AdaptiveMaxPool1d::new(3).forward(x),
        "adaptive_max_pool2d" => |x| x.adaptive_max_pool2d_with_indices([2, 4]),
        "adaptive_max_pool3d" => |x| x.adaptive_max_pool3d(2),
        "overhang" => |x| x.avg_pool1d_with(3, A::new().stride(2).padding(1).ceil_mode(true)),
        "padding left out" => |x| x.avg_pool2d_with(3, A::new().stride(2).padding(1).ceil_mode(true).count_include_pad(false)),
        "divisor" => |x| x.avg_pool3d_with(2, A::new().stride([1, 2, 1]).padding([0, 1, 1]).divisor_override(-3)),
        "adaptive_avg_pool1d" => |x| x.adaptive_avg_pool1d(5),
        "adaptive_avg_pool2d" => |x| nn::AdaptiveAvgPool2d::new([3, 2]).forward(x),
        "adaptive_avg_pool3d" => |x| x.adaptive_avg_pool3d(1),
        "max_unpool1d" => |x| {
            let (values, indices) = x.max_pool1d_with_indices(2, M::new())?;
            nn::MaxUnpool1d::new(2).forward(&values, &indices)
        },
        "max_unpool2d" => |x| {
            let (values, indices) = x.max_pool2d_with_indices(2, M::new())?;
            values.max_unpool2d_with(&indices, 2, MaxUnpoolOptions::new().output_size([5, 3]))
        },
        "max_unpool3d" => |x| {
            let (values, indices) = x.max_pool3d_with_indices(2, M::new())?;
            values.max_unpool3d(&indices, 2)
        },
    );
}

#[test]
fn bad_poolings_are_refused() -> Result<()> {
    use ErrorKind::{DType as Type, Index, Shape, Value};
    let x = ones([1, 2, 4, 4]);
    let indices = |value: i64| Tensor::full([1, 2, 4, 4], value);
    let cases: [(_, _, &[&str]); _] = [
        (ones([4, 4]).max_pool2d(2), Shape, &["max_pool2d", "[4, 4]"]),
        (ones([1, 2, 0, 4]).adaptive_avg_pool2d(1), Shape, &["adaptive_avg_pool2d", "must not be 0"]),
        (x.max_pool2d(0), Value, &["kernel size is [0, 0]"]),
        (x.max_pool2d(5), Shape, &["spans 5"]),
        (x.max_pool2d([2, 2, 2]), Value, &["each of 2"]),
        (x.max_pool2d_with(2, MaxPoolOptions::new().padding(2)), Value, &["half of the kernel"]),
        (x.to(DType::C64).max_pool2d(2), Type, &["complex64"]),
        (x.avg_pool2d_with(2, AvgPoolOptions::new().stride(0)), Value, &["avg_pool2d", "stride"]),
        (x.avg_pool2d_with(2, AvgPoolOptions::new().divisor_override(0)), Value, &["divisor is 0"]),
        (x.to(DType::I32).avg_pool2d(2), Type, &["avg_pool2d", "int32"]),
        (x.adaptive_max_pool2d(usize::MAX), Shape, &["adaptive_max_pool2d", "overflows"]),
        (x.adaptive_avg_pool2d(1 << 40), Shape, &["adaptive_avg_pool2d", "overflows"]),
        (x.max_unpool2d(&indices(64)?, 2), Index, &["max_unpool2d", "64"]),
        (x.max_unpool2d(&x, 2), Type, &["int64"]),
        (x.max_unpool2d(&indices(0).select(0, 0)?, 2), Shape, &["one shape"]),
        (x.max_unpool2d_with(&indices(0)?, 2, MaxUnpoolOptions::new().output_size(10)), Value, &["[8, 8]"]),
    ];
    cases.into_iter().for_each(|(result, kind, words)| assert_error(result, kind, words));
    Ok(())
}
