//! The tensor operations against PyTorch's recorded answers, plain references and bad input.

mod arrange;
mod bad_input;
mod casts;
mod elementwise;
mod indexing;
mod kernels;
mod odd_input;
mod products;
mod random;
mod reductions;

use foldspar::prelude::*;

/// The results of `function` for each of `cases`, in one list.
fn each<T>(
    cases: impl IntoIterator<Item = T>,
    function: impl Fn(T) -> Result<Tensor>,
) -> Result<Vec<Tensor>> {
    cases.into_iter().map(function).collect()
}

fn list<const N: usize>(results: [Result<Tensor>; N]) -> Result<Vec<Tensor>> {
    results.into_iter().collect()
}

fn vector<const N: usize>(values: [i64; N]) -> Tensor {
    Tensor::new([N], values).unwrap()
}
