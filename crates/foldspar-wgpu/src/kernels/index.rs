//! Reading and updating the elements that an index names. A list of slices is a grid of indices that repeats along the
//! other axes.

use foldspar_core::num_complex::Complex64;
use foldspar_core::op::{Combine, Running};
use foldspar_core::{DType, Scalar, Shape, Strides};

use super::{map, sort, totals};
use crate::array::Array;
use crate::job::{Job, Outcome};
use crate::launch::{Access, Launch};
use crate::nest::Nest;
use crate::shader::{Part, source};

/// The positions along the axis that one pass of a scatter takes. They may all go to one thread.
const LONGEST_PASS: usize = 1 << 14;

const INDEX: Access = Access { dtype: DType::I64, step: 0, is_wide: false };

fn as_grid(index: &Array, axis: usize, shape: &Shape) -> Array {
    if index.rank() == shape.len() { index.clone() } else { index.spread(axis, shape) }
}

/// The strides of `array`, with none along `axis`.
pub fn strides_without(array: &Array, axis: usize) -> Strides {
    (0..array.rank()).map(|at| if at == axis { 0 } else { array.strides()[at] }).collect()
}

/// Strides whose position is the index along `axis`.
pub fn strides_of_axis(rank: usize, axis: usize) -> Strides {
    (0..rank).map(|at| isize::from(at == axis)).collect()
}

/// A launch that reports any of `index` that is outside `axis` of `x`.
fn checking<'a>(job: &'a Job, dtype: DType, index: &Array, x: &Array, axis: usize) -> Launch<'a> {
    let mut launch = Launch::new(job, source!("gather"), dtype);
    launch
        .may_fault()
        .bind("indices", index, INDEX, false)
        .count("axis", axis)
        .count("size", x.shape()[axis]);
    launch
}

fn check(job: &Job, index: &Array, x: &Array, axis: usize) -> Outcome {
    if index.numel() == 0 {
        return Ok(());
    }
    let cells = Nest::new(index.shape(), 0..index.rank(), &[index.strides()]);
    checking(job, DType::I64, index, x, axis).nest("cells", &cells).run_threads(cells.count())
}

pub fn gather(job: &Job, axis: usize, x: &Array, index: &Array, output: &Array) -> Outcome {
    // An index out of range gives NaN, -1 or true, so that it is never mistaken for a zero.
    let poison = match output.dtype {
        DType::Bool => Scalar::Int(1),
        DType::C128 => Complex64::new(f64::NAN, f64::NAN).into(),
        _ => Scalar::Int(-1),
    };
    let (x, output) = (x.bits(), output.bits());
    if output.numel() == 0 || x.numel() == 0 {
        return check(job, index, &x, axis).and_then(|()| map::fill(job, poison, &output));
    }
    let index = as_grid(index, axis, output.shape());
    let cells = Nest::new(
        output.shape(),
        0..output.rank(),
        &[index.strides(), &strides_without(&x, axis), output.strides()],
    );
    let mut launch = checking(job, x.dtype, &index, &x, axis);
    launch.read("x", &x, x.strides()[axis]).write("out", &output, 0).value("poison", poison);
    launch.nest("cells", &cells).run_threads(cells.count())
}

/// `inputs` are the base, the index and the source. If an index is out of range, the output is the base.
pub fn scatter(job: &Job, axis: usize, combine: Combine, inputs: &[Array], output: &Array) -> Outcome {
    let (index, source) = (&inputs[1], &inputs[2]);
    if source.shape()[axis] > LONGEST_PASS && output.numel() > 0 && inputs[0].starts_with(output) {
        // If a later pass cannot be launched, the CPU starts again from the base.
        let result = job.temporary_like(output, output.dtype)?;
        return scatter(job, axis, combine, inputs, &result).and_then(|()| map::copy(job, &result, output));
    }
    check(job, index, output, axis)?;
    map::start_from(job, &inputs[0], output)?;
    if source.numel() == 0 || output.numel() == 0 {
        return Ok(());
    }
    let (length, along) = (source.shape()[axis], if index.rank() == 1 { 0 } else { axis });
    for start in (0..length).step_by(LONGEST_PASS) {
        let count = LONGEST_PASS.min(length - start);
        let (index, source) = (index.narrow(along, start, count), source.narrow(axis, start, count));
        let sorted = [job.temporary(index.shape(), DType::I64)?, job.temporary(index.shape(), DType::I64)?];
        sort::sort(job, along, false, &index, &sorted)?;
        scatter_sorted(
            job,
            axis,
            combine,
            sorted.map(|array| as_grid(&array, axis, source.shape())),
            &source,
            output,
        )?;
    }
    Ok(())
}

fn scatter_sorted(
    job: &Job,
    axis: usize,
    combine: Combine,
    [sorted, order]: [Array; 2],
    source: &Array,
    output: &Array,
) -> Outcome {
    let (part, [source, output]) = match combine {
        Combine::Replace => (Part::Constant("is_replacing", 1), [source.bits(), output.bits()]),
        Combine::Add => (Part::Combine("op_add"), [source.clone(), output.clone()]),
        Combine::Mul => (Part::Combine("op_mul"), [source.clone(), output.clone()]),
        Combine::Max => (Part::Combine("op_max"), [source.clone(), output.clone()]),
        Combine::Min => (Part::Combine("op_min"), [source.clone(), output.clone()]),
    };
    let [a, b, c] = [&sorted, &source, &output].map(|array| strides_without(array, axis));
    let cells = Nest::new(
        source.shape(),
        source.layout.order().into_iter(),
        &[&a, &b, &c, &strides_of_axis(source.rank(), axis)],
    );
    let mut launch = Launch::new(job, source!("scatter"), output.dtype);
    launch
        .may_fault()
        .add(part)
        .nest("cells", &cells)
        .count("size", output.shape()[axis])
        .count("length", source.shape()[axis]);
    launch.bind("sorted", &sorted, Access { step: sorted.strides()[axis], ..INDEX }, false);
    launch.bind("order", &order, Access { dtype: DType::I32, ..INDEX }, false);
    launch.read("source", &source, source.strides()[axis]).write("out", &output, output.strides()[axis]);
    launch.run_threads(cells.count())
}

pub fn nonzero(job: &Job, mask: &Array, output: &Array) -> Outcome {
    map::fill(job, -1, output)?;
    if mask.numel() == 0 {
        return Ok(());
    }
    let counts = job.temporary([mask.numel()], DType::I32)?;
    map::copy(job, mask, &counts.unflatten(0, mask.shape()))?;
    totals::scan(job, Running::Sum, 0, &counts, &counts)?;
    let sizes: Vec<u32> = mask.shape().iter().map(|&size| size as u32).collect();
    let mut launch = Launch::new(job, source!("nonzero"), DType::I32);
    launch.table(&sizes).read("counts", &counts, 1).write("out", output, 1).count("length", mask.numel());
    launch.count("rows", output.shape()[0]).count("rank", mask.rank()).run_threads(mask.numel())
}
