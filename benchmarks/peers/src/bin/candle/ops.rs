use candle_core::Device::Cpu;
use candle_core::{DType, Result, Tensor};
use candle_nn::ops::{log_softmax, sigmoid, softmax, softmax_last_dim};
use foldspar_harness::ops::{self, SIDE, Values};

struct Operands {
    a: Tensor,
    b: Tensor,
    positive: Tensor,
    row: Tensor,
    column: Tensor,
    mask: Tensor,
    rows: Tensor,
    picks: Tensor,
    small: Tensor,
}

impl Operands {
    fn new() -> Result<Operands> {
        let Values { a, b, rows, picks } = Values::scrambled();
        let (a, b) = (Tensor::from_vec(a, (SIDE, SIDE), &Cpu)?, Tensor::from_vec(b, (SIDE, SIDE), &Cpu)?);
        Ok(Operands {
            positive: (&b + 4.0)?,
            row: a.get(1)?.force_contiguous()?,
            column: (b.narrow(1, 0, 1)? + 4.0)?,
            mask: a.lt(&b)?,
            rows: Tensor::from_vec(rows, SIDE, &Cpu)?.to_dtype(DType::U32)?,
            picks: Tensor::from_vec(picks, (SIDE, SIDE), &Cpu)?.to_dtype(DType::U32)?,
            small: a.get(0)?.narrow(0, 0, 16)?.force_contiguous()?,
            a,
            b,
        })
    }
}

fn case(name: &str) -> Option<fn(&Operands) -> Result<Tensor>> {
    Some(match name {
        "add" => |x| &x.a + &x.b,
        "mul by a number" => |x| &x.a * 1.5,
        "div" => |x| &x.a / &x.positive,
        "add a row" => |x| x.a.broadcast_add(&x.row),
        "mul by a column" => |x| x.a.broadcast_mul(&x.column),
        "add transposed" => |x| &x.a + x.b.t()?,
        "contiguous of transposed" => |x| x.a.t()?.contiguous(),
        "less than" => |x| x.a.lt(&x.b),
        "where" => |x| x.mask.where_cond(&x.a, &x.b),
        "cast to bf16" => |x| x.a.to_dtype(DType::BF16),
        "relu" => |x| x.a.relu(),
        "sqrt" => |x| x.positive.sqrt(),
        "exp" => |x| x.a.exp(),
        "log" => |x| x.positive.log(),
        "tanh" => |x| x.a.tanh(),
        "sigmoid of transposed" => |x| sigmoid(&x.a.t()?),
        "gelu" => |x| x.a.gelu_erf(),
        "pow" => |x| x.positive.powf(1.7),
        "sum" => |x| x.a.sum_all(),
        "sum of each row" => |x| x.a.sum(1),
        "mean of each column" => |x| x.a.mean(0),
        "amax of transposed" => |x| x.a.t()?.max(1),
        "argmax of each row" => |x| x.a.argmax(1),
        "softmax of each row" => |x| softmax_last_dim(&x.a),
        "softmax of each column" => |x| softmax(&x.a, 0),
        "log_softmax of each row" => |x| log_softmax(&x.a, 1),
        "cat" => |x| Tensor::cat(&[&x.a, &x.b], 1),
        "index_select" => |x| x.a.index_select(&x.rows, 0),
        "gather" => |x| x.a.gather(&x.picks, 1),
        "randn" => |_| Tensor::randn(0f32, 1.0, (SIDE, SIDE), &Cpu),
        "small add" => |x| &x.small + &x.small,
        _ => return None,
    })
}

pub fn serve() -> foldspar_harness::Result<()> {
    ops::serve(&Operands::new()?, case, |result| {
        Ok(result?.to_dtype(DType::F64)?.flatten_all()?.to_vec1()?)
    })
}
