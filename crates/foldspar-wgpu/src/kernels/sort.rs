//! Sorting, and searching what is sorted.

use foldspar_core::DType;

use super::{map, totals};
use crate::array::Array;
use crate::job::{Job, Outcome};
use crate::launch::{Access, Launch};
use crate::nest::Nest;
use crate::shader::source;

/// How many runs a pass merges. Those of the first have one element, and are quick to search.
const FIRST_WAYS: usize = 64;
const WAYS: usize = 4;

/// Gives the first values of a stable sort of `x`, and their places, as many as `outputs` hold.
pub fn sort(job: &Job, axis: usize, is_descending: bool, x: &Array, outputs: &[Array]) -> Outcome {
    let (length, mut width, mut inputs) = (x.shape()[axis], 1, vec![x.clone()]);
    let order: Vec<usize> = (0..x.rank()).filter(|&other| other != axis).collect();
    // Between passes, each line has no gaps.
    let like = x.with(foldspar_core::Layout::ordered(x.shape().clone(), order.iter().copied().chain([axis])));
    loop {
        let ways = if width == 1 { FIRST_WAYS } else { WAYS };
        let is_last = width * ways >= length;
        let results = if is_last {
            outputs.to_vec()
        } else {
            vec![job.temporary_like(&like, x.dtype)?, job.temporary_like(&like, DType::I64)?]
        };
        let lines = Nest::new(x.shape(), order.iter().copied(), &[inputs[0].strides(), results[0].strides()]);
        let mut launch = Launch::new(job, source!("sort"), x.dtype);
        totals::bind(&mut launch, ["x", "x_places"], &inputs, inputs[0].strides()[axis], false);
        totals::bind(&mut launch, ["out", "out_places"], &results, results[0].strides()[axis], true);
        launch.nest("lines", &lines).count("length", length).count("kept", results[0].shape()[axis]);
        launch.count("width", width).count("ways", ways).count("runs", length.div_ceil(width));
        launch
            .count("is_descending", is_descending.into())
            .check(x.numel() < 1 << 31)
            .run_threads(x.numel())?;
        if is_last {
            return Ok(());
        }
        (inputs, width) = (results, width * ways);
    }
}

pub fn search(job: &Job, is_right: bool, sorted: &Array, values: &Array, output: &Array) -> Outcome {
    if sorted.numel() == 0 {
        return map::fill(job, 0, output);
    }
    let cells =
        Nest::new(values.shape(), 0..2, &[&[sorted.strides()[0], 0], values.strides(), output.strides()]);
    let mut launch = Launch::new(job, source!("search"), sorted.dtype);
    launch.read("sorted", sorted, sorted.strides()[1]).read("values", values, 0).nest("cells", &cells);
    launch.bind("out", output, Access { dtype: DType::I32, step: 0, is_wide: false }, true);
    launch.count("length", sorted.shape()[1]).count("is_right", is_right.into()).run_threads(cells.count())
}
