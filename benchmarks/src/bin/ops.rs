//! Times common operations through the public API, one request at a time, for `python/ops.py`.

use foldspar::prelude::*;
use foldspar::{DType, Result};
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
        let (a, b) = (Tensor::from_vec([SIDE, SIDE], a)?, Tensor::from_vec([SIDE, SIDE], b)?);
        Ok(Operands {
            positive: b.add(4)?,
            row: a.select(0, 1).copy()?,
            column: b.narrow(1, 0, 1).add(4)?,
            mask: a.lt(&b)?,
            rows: Tensor::from_vec([SIDE], rows)?,
            picks: Tensor::from_vec([SIDE, SIDE], picks)?,
            small: a.select(0, 0).narrow(0, 0, 16).copy()?,
            a,
            b,
        })
    }
}

fn case(name: &str) -> Option<fn(&Operands) -> Result<Tensor>> {
    Some(match name {
        "add" => |x| x.a.add(&x.b),
        "mul by a number" => |x| x.a.mul(1.5),
        "div" => |x| x.a.div(&x.positive),
        "add a row" => |x| x.a.add(&x.row),
        "mul by a column" => |x| x.a.mul(&x.column),
        "add transposed" => |x| x.a.add(x.b.t()),
        "contiguous of transposed" => |x| x.a.t().contiguous(),
        "less than" => |x| x.a.lt(&x.b),
        "where" => |x| x.mask.where_cond(&x.a, &x.b),
        "cast to bf16" => |x| x.a.to(DType::BF16),
        "relu" => |x| x.a.relu(),
        "sqrt" => |x| x.positive.sqrt(),
        "exp" => |x| x.a.exp(),
        "log" => |x| x.positive.log(),
        "tanh" => |x| x.a.tanh(),
        "sigmoid of transposed" => |x| x.a.t().sigmoid(),
        "gelu" => |x| x.a.gelu(),
        "pow" => |x| x.positive.pow(1.7),
        "sum" => |x| x.a.sum(),
        "sum of each row" => |x| x.a.sum_dim(1, false),
        "mean of each column" => |x| x.a.mean_dim(0, false),
        "amax of transposed" => |x| x.a.t().amax(1, false),
        "argmax of each row" => |x| x.a.argmax_dim(1, false),
        "softmax of each row" => |x| x.a.softmax(1),
        "softmax of each column" => |x| x.a.softmax(0),
        "log_softmax of each row" => |x| x.a.log_softmax(1),
        "cat" => |x| Tensor::cat(&[&x.a, &x.b], 1),
        "index_select" => |x| x.a.index_select(0, &x.rows),
        "gather" => |x| x.a.gather(1, &x.picks),
        "randn" => |_| Tensor::randn([SIDE, SIDE]),
        "small add" => |x| x.small.add(&x.small),
        _ => return None,
    })
}

fn main() -> foldspar_harness::Result<()> {
    ops::serve(&Operands::new()?, case, |result| Ok(result?.to(DType::F64)?.to_vec()?))
}
