//! What foldspar's benchmark binaries share with those of its Rust peers. `python/common.py` runs both, and times
//! Python peers in the same way.

pub mod cnn;
pub mod ops;

use std::hint::black_box;
use std::time::{Duration, Instant};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The seconds that one call of `work` takes: the median of batches that fill `budget`, after a warm-up.
pub fn time<R>(budget: Duration, mut work: impl FnMut() -> R) -> f64 {
    let mut batch = |calls: u32| {
        let start = Instant::now();
        (0..calls).for_each(|_| drop(black_box(work())));
        start.elapsed()
    };
    let mut calls = 1;
    while batch(calls) < budget / 16 {
        calls *= 2;
    }
    let (start, mut batches) = (Instant::now(), Vec::new());
    while batches.len() < 3 || start.elapsed() < budget {
        batches.push(batch(calls));
    }
    batches.sort();
    batches[batches.len() / 2].as_secs_f64() / f64::from(calls)
}

/// Prints one figure as `NAME<tab>VALUE`, which is what `common.run` collects.
pub fn report(name: &str, value: f64) {
    println!("{name}\t{value:e}");
}

/// Answers each line of the input with one line, as `common.Worker` expects.
pub fn answer_each(mut answer: impl FnMut(&str) -> Result<String>) -> Result<()> {
    for line in std::io::stdin().lines() {
        println!("{}", answer(&line?)?);
    }
    Ok(())
}

/// The answer to a request that needs something that the library does not have.
pub fn lacks(what: &str) -> String {
    format!("lacks {}", what.lines().next().unwrap_or_default())
}
