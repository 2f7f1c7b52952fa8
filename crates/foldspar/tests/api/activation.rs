use foldspar::ErrorKind;
use foldspar::autograd::grad;
use foldspar::prelude::*;

use crate::support::golden::golden;
use crate::support::{assert_error, assert_within};

#[test]
fn activations_and_distances_are_pytorchs() {
    golden!("activation",
        "relu" => |x| x.relu(),
        "sigmoid" => |x| x.sigmoid(),
        "gelu" => |x| x.gelu(),
        "gelu_tanh" => |x| x.gelu_tanh(),
        "silu" => |x| x.silu(),
        "leaky_relu" => |x| x.leaky_relu(0.2),
        "elu" => |x| x.elu(0.7),
        "selu" => |x| x.selu(),
        "celu" => |x| x.celu(0.7),
        "hardtanh" => |x| x.hardtanh(-1.0, 3.0),
        "relu6" => |x| x.relu6(),
        "hardsigmoid" => |x| x.hardsigmoid(),
        "hardswish" => |x| x.hardswish(),
        "softplus" => |x| x.softplus(),
        "softplus_with" => |x| x.softplus_with(SoftplusOptions::new().beta(2.0).threshold(5.0)),
        "softsign" => |x| x.softsign(),
        "mish" => |x| x.mish(),
        "log_sigmoid" => |x| x.log_sigmoid(),
        "hardshrink" => |x| x.hardshrink(1.0),
        "softshrink" => |x| x.softshrink(1.0),
        "tanhshrink" => |x| x.tanhshrink(),
        "threshold" => |x| x.threshold(1.0, -7.0),
        "prelu" => |x, slopes| x.prelu(slopes),
        "glu" => |x| x.glu(-2),
        "softmax" => |x| Ok((x.softmax(0)?, x.softmax(-1)?)),
        "log_softmax" => |x| Ok((x.log_softmax(0)?, x.log_softmax(-1)?)),
        "softmin" => |x| Ok((x.softmin(0)?, x.softmin(-1)?)),
        "normalize" => |x| Ok((x.normalize(2.0, 1, 1e-12)?, x.normalize(1.0, 0, 1e-12)?)),
        "cosine_similarity" => |a, b| a.cosine_similarity(b, -1, 1e-8),
        "pairwise_distance" => |a, b| a.pairwise_distance(b, 3.0, 1e-6),
    );
}

#[test]
fn gelu_and_its_slope_in_f32_are_close_to_their_formula_everywhere() -> Result<()> {
    let x = Tensor::arange(-16.0, 16.0, 0.003)?.with_grad();
    let wide = x.to(DType::F64)?;
    let (got, want) = (x.gelu()?, wide.div(2f64.sqrt()).erf().add(1).mul(&wide).div(2).to(DType::F32)?);
    assert_within(&got, &want, 4e-7, 4e-7, "gelu");
    assert_within(&grad(&got, &[&x])?[0], &grad(&want, &[&x])?[0], 0.0, 4e-7, "its slope");
    Ok(())
}

#[test]
fn bad_activations_are_refused() -> Result<()> {
    use ErrorKind::{DType as Type, Index, Shape, Value};
    let (x, whole, two) = (Tensor::ones([2, 3])?, Tensor::arange(0, 4, 1)?, Tensor::ones([2])?);
    #[rustfmt::skip]
    let cases: [(_, _, &[&str]); _] = [
        (whole.leaky_relu(0.1), Type, &["leaky_relu", "int64"]),
        (whole.gelu(), Type, &["gelu", "int64"]),
        (whole.softmax(0), Type, &["softmax", "int64"]),
        (x.softmin(2), Index, &["softmin", "2"]),
        (x.prelu(&two), Shape, &["prelu", "[2]", "[2, 3]"]),
        (x.celu(0.0), Value, &["celu", "alpha"]),
        (x.hardtanh(1.0, 0.0), Value, &["hardtanh", "1 to 0"]),
        (x.softshrink(-1.0), Value, &["softshrink", "-1"]),
        (x.glu(1), Shape, &["glu", "[2, 3]", "2 equal parts"]),
        (x.normalize(2.0, 2, 1e-12), Index, &["normalize"]),
        (x.cosine_similarity(&two, 1, 1e-8), Shape, &["cosine_similarity", "[2, 3]", "[2]"]),
    ];
    cases.into_iter().for_each(|(result, kind, words)| assert_error(result, kind, words));
    Ok(())
}

#[test]
fn activations_work_in_place() -> Result<()> {
    let mut x = Tensor::new([2], [-1., 100.])?;
    x.relu_()?;
    x.sigmoid_()?;
    assert_eq!(x, [0.5, 1.]);
    x.zero_()?;
    assert_eq!(x, [0, 0]);
    Ok(())
}
