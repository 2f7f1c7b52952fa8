use burn::prelude::*;
use burn::tensor::activation::{gelu, log_softmax, relu, sigmoid, softmax};
use burn::tensor::{DType, Distribution};
use foldspar_harness::Result;
use foldspar_harness::ops::{self, SIDE, Values};

use Output::{Indices, Mask, Matrix, Vector};

/// burn's operations take their operands by value. A clone shares the memory, which keeps it from being overwritten.
struct Operands {
    a: Tensor<2>,
    b: Tensor<2>,
    positive: Tensor<2>,
    row: Tensor<2>,
    column: Tensor<2>,
    mask: Tensor<2, Bool>,
    rows: Tensor<1, Int>,
    picks: Tensor<2, Int>,
    small: Tensor<1>,
}

impl Operands {
    fn new(device: &Device) -> Operands {
        let Values { a, b, rows, picks } = Values::scrambled();
        let matrix =
            |values: &[f32], shape| Tensor::from_data(TensorData::new(values.to_vec(), shape), device);
        let (row, small) = (matrix(&a[SIDE..2 * SIDE], [1, SIDE]), Tensor::from_data(&a[..16], device));
        let (a, b): (Tensor<2>, Tensor<2>) = (matrix(&a, [SIDE, SIDE]), matrix(&b, [SIDE, SIDE]));
        Operands {
            positive: b.clone() + 4,
            column: b.clone().narrow(1, 0, 1) + 4,
            mask: a.clone().lower(b.clone()),
            rows: Tensor::from_data(&rows[..], device),
            picks: Tensor::from_data(TensorData::new(picks, [SIDE, SIDE]), device),
            a,
            b,
            row,
            small,
        }
    }
}

/// The rank and the kind of a tensor are part of its type.
enum Output {
    Matrix(Tensor<2>),
    Vector(Tensor<1>),
    Mask(Tensor<2, Bool>),
    Indices(Tensor<2, Int>),
}

fn case(name: &str) -> Option<fn(&Operands) -> Output> {
    Some(match name {
        "add" => |x| Matrix(x.a.clone() + x.b.clone()),
        "mul by a number" => |x| Matrix(x.a.clone() * 1.5),
        "div" => |x| Matrix(x.a.clone() / x.positive.clone()),
        "add a row" => |x| Matrix(x.a.clone() + x.row.clone()),
        "mul by a column" => |x| Matrix(x.a.clone() * x.column.clone()),
        "add transposed" => |x| Matrix(x.a.clone() + x.b.clone().t()),
        // burn has no `contiguous`. This reshape makes the same copy.
        "contiguous of transposed" => |x| Vector(x.a.clone().t().reshape([SIDE * SIDE])),
        "less than" => |x| Mask(x.a.clone().lower(x.b.clone())),
        "where" => |x| Matrix(x.b.clone().mask_where(x.mask.clone(), x.a.clone())),
        "cast to bf16" => |x| Matrix(x.a.clone().cast(DType::BF16)),
        "relu" => |x| Matrix(relu(x.a.clone())),
        "sqrt" => |x| Matrix(x.positive.clone().sqrt()),
        "exp" => |x| Matrix(x.a.clone().exp()),
        "log" => |x| Matrix(x.positive.clone().log()),
        "tanh" => |x| Matrix(x.a.clone().tanh()),
        "sigmoid of transposed" => |x| Matrix(sigmoid(x.a.clone().t())),
        "gelu" => |x| Matrix(gelu(x.a.clone())),
        "pow" => |x| Matrix(x.positive.clone().powf_scalar(1.7)),
        "sum" => |x| Vector(x.a.clone().sum()),
        "sum of each row" => |x| Matrix(x.a.clone().sum_dim(1)),
        "mean of each column" => |x| Matrix(x.a.clone().mean_dim(0)),
        "amax of transposed" => |x| Matrix(x.a.clone().t().max_dim(1)),
        "argmax of each row" => |x| Indices(x.a.clone().argmax(1)),
        "softmax of each row" => |x| Matrix(softmax(x.a.clone(), 1)),
        "softmax of each column" => |x| Matrix(softmax(x.a.clone(), 0)),
        "log_softmax of each row" => |x| Matrix(log_softmax(x.a.clone(), 1)),
        "cat" => |x| Matrix(Tensor::cat(vec![x.a.clone(), x.b.clone()], 1)),
        "index_select" => |x| Matrix(x.a.clone().select(0, x.rows.clone())),
        "gather" => |x| Matrix(x.a.clone().gather(1, x.picks.clone())),
        "randn" => |x| Matrix(x.a.random_like(Distribution::Normal(0.0, 1.0))),
        "small add" => |x| Vector(x.small.clone() + x.small.clone()),
        _ => return None,
    })
}

pub fn serve() -> Result<()> {
    ops::serve(&Operands::new(&Device::flex()), case, |output| {
        let data = match output {
            Matrix(tensor) => tensor.into_data(),
            Vector(tensor) => tensor.into_data(),
            Mask(tensor) => tensor.float().into_data(),
            Indices(tensor) => tensor.into_data(),
        };
        Ok(data.iter().collect())
    })
}
