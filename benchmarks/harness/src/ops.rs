//! The operands and the requests of `python/ops.py`.
//!
//! A request is a line `SECONDS CASE`, and the answer is a line with the seconds per call. `check CASE` asks for a
//! checksum of the result instead.

use std::time::Duration;

use crate::{Result, answer_each, lacks, time};

pub const SIDE: usize = 2048;

/// What each library makes its operands from. `rows` has `SIDE` elements, and the others are square.
pub struct Values {
    pub a: Vec<f32>,
    pub b: Vec<f32>,
    pub rows: Vec<i64>,
    pub picks: Vec<i64>,
}

impl Values {
    pub fn scrambled() -> Values {
        let matrix = |factor| scrambled(SIDE * SIDE, factor, 8191).map(|n| n as f32 / 1024.0 - 3.5).collect();
        let indices = |count| scrambled(count, 13, SIDE as i64).collect();
        Values { a: matrix(31), b: matrix(57), rows: indices(SIDE), picks: indices(SIDE * SIDE) }
    }
}

/// `count` whole numbers below `bound`, in no simple order.
fn scrambled(count: usize, factor: i64, bound: i64) -> impl Iterator<Item = i64> {
    (0..count as i64).map(move |at| (at * factor + at * at / 7) % bound)
}

/// A sum in which the position of each element counts.
fn checksum(values: &[f64]) -> f64 {
    values.iter().enumerate().map(|(at, value)| value.abs() * (at % 7 + 1) as f64).sum()
}

/// Answers the requests. `case` finds the work of that name, and `elements` lists its result row by row.
pub fn serve<X, R>(
    operands: &X,
    case: impl Fn(&str) -> Option<fn(&X) -> R>,
    elements: impl Fn(R) -> Result<Vec<f64>>,
) -> Result<()> {
    answer_each(|line| {
        let (seconds, name) =
            line.split_once(' ').ok_or_else(|| format!("cannot read the request {line:?}"))?;
        let Some(work) = case(name) else { return Ok(lacks(&format!("a case called {name}"))) };
        let answer = match seconds {
            "check" => checksum(&elements(work(operands))?),
            _ => time(Duration::try_from_secs_f64(seconds.parse()?)?, || work(operands)),
        };
        Ok(answer.to_string())
    })
}
