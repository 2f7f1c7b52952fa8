//! Times common operations through the public API, one request at a time, for `python/ops.py`.
//!
//! A request is a line `SECONDS CASE`, and the answer is a line with the seconds per call. `check CASE` asks for a
//! checksum of the result instead.

use std::error::Error;
use std::time::Duration;

use foldspar::prelude::*;
use foldspar::{DType, Result};
use foldspar_benchmarks::time;

const SIDE: usize = 2048;

/// `count` whole numbers below `bound`, in no simple order.
fn scrambled(count: usize, factor: i64, bound: i64) -> Result<Tensor> {
    Tensor::from_vec([count], (0..count as i64).map(|at| (at * factor + at * at / 7) % bound).collect())
}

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
        let matrix = |factor| scrambled(SIDE * SIDE, factor, 8191).div(1024).sub(3.5).reshape([SIDE, SIDE]);
        let (a, b) = (matrix(31)?, matrix(57)?);
        Ok(Operands {
            positive: b.add(4)?,
            row: a.select(0, 1).copy()?,
            column: b.narrow(1, 0, 1).add(4)?,
            mask: a.lt(&b)?,
            rows: scrambled(SIDE, 13, SIDE as i64)?,
            picks: scrambled(SIDE * SIDE, 13, SIDE as i64).reshape([SIDE, SIDE])?,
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

/// A sum in which the position of each element counts.
fn checksum(result: &Tensor) -> Result<f64> {
    let values = result.to(DType::F64)?.to_vec::<f64>()?;
    Ok(values.iter().enumerate().map(|(at, value)| value.abs() * (at % 7 + 1) as f64).sum())
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let operands = Operands::new()?;
    for line in std::io::stdin().lines() {
        let line = line?;
        let (seconds, name) =
            line.split_once(' ').ok_or_else(|| format!("cannot read the request {line:?}"))?;
        let work = case(name).ok_or_else(|| format!("no case is called {name}"))?;
        let answer = match seconds {
            "check" => checksum(&work(&operands)?)?,
            _ => time(Duration::try_from_secs_f64(seconds.parse()?)?, || work(&operands)),
        };
        println!("{answer}");
    }
    Ok(())
}
