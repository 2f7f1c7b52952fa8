//! Elementwise work, and the copies that are made of it.

use foldspar_core::num_complex::Complex32;
use foldspar_core::op::{Map, Program, Span, Step};
use foldspar_core::{DType, Scalar, formula};
use smallvec::SmallVec;

use super::formula::{Arg, Formula, args_of};
use crate::array::Array;
use crate::job::{Failure, Job, Outcome};
use crate::launch::{Access, Launch};
use crate::nest::{Loop, Nest};
use crate::shader::source;

/// From this many elements on, a thread takes four where it can. Fewer would not fill a GPU.
const FEWEST_FOR_QUADS: usize = 4096;

/// From this many on, it is worth a launch to take the last few apart.
const FEWEST_FOR_TAIL: usize = 1 << 20;

pub fn call(job: &Job, map: &Map, inputs: &[Array], outputs: &[Array]) -> Outcome {
    let args = args_of(map, inputs.iter().map(Arg::Array));
    if let ([result], [output]) = (map.program.results(), outputs)
        && let Step::Operand(slot) = map.program.steps()[usize::from(*result)]
        && output.dtype == map.compute
    {
        return match args[usize::from(slot)] {
            Arg::Number(number) => fill(job, number, output),
            Arg::Array(input) => copy(job, input, output),
            Arg::Previous => unreachable!("a map follows nothing"),
        };
    }
    apply(job, map.compute, map.program, &args, outputs)
}

/// Runs `program` in `dtype`.
pub fn apply(
    job: &Job,
    dtype: DType,
    program: &'static Program,
    args: &[Arg<'_>],
    outputs: &[Array],
) -> Outcome {
    run(job, Formula::new(dtype).then(program, args), None, outputs)
}

/// Copies `from` to `to`, to which it broadcasts, and casts it.
pub fn copy(job: &Job, from: &Array, to: &Array) -> Outcome {
    let (from, to) = if from.dtype == to.dtype && from.address().is_some() {
        (from.bits(), to.bits())
    } else {
        (from.clone(), to.clone())
    };
    apply(job, to.dtype, formula!(|x| x), &[Arg::Array(&from)], &[to])
}

pub fn fill(job: &Job, value: impl Into<Scalar>, to: &Array) -> Outcome {
    let value: Scalar = value.into();
    let pair = |Complex32 { re, im }| u64::from(im.to_bits()) << 32 | u64::from(re.to_bits());
    // Every adapter can store these as bits.
    let (value, to) = match to.dtype {
        DType::F64 => (Scalar::Int(value.to::<f64>().to_bits() as i64), to.bits()),
        DType::C64 => (Scalar::Int(pair(value.to()) as i64), to.bits()),
        _ => (value, to.clone()),
    };
    apply(job, to.dtype, formula!(|x| x), &[Arg::Number(value)], &[to])
}

/// `array` in new row-major memory.
pub fn contiguous(job: &Job, array: &Array) -> Outcome<Array> {
    let fresh = job.temporary(array.shape(), array.dtype)?;
    copy(job, array, &fresh).map(|()| fresh)
}

pub fn cat(job: &Job, axis: usize, inputs: &[Array], output: &Array) -> Outcome {
    let mut start = 0;
    for input in inputs {
        copy(job, input, &output.narrow(axis, start, input.shape()[axis]))?;
        start += input.shape()[axis];
    }
    Ok(())
}

/// Gives `output` the values of `base`, unless it is that.
pub fn start_from(job: &Job, base: &Array, output: &Array) -> Outcome {
    if base.starts_with(output) { Ok(()) } else { copy(job, base, output) }
}

pub fn place(job: &Job, spans: &[Span], add: bool, inputs: &[Array], output: &Array) -> Outcome {
    start_from(job, &inputs[0], output)?;
    let (source, window) = (&inputs[1], output.with(Span::window(spans, &output.layout, inputs[1].shape())));
    if !add {
        return copy(job, source, &window);
    }
    apply(
        job,
        window.dtype,
        formula!(|old, new| old + new),
        &[Arg::Array(&window), source.into()],
        std::slice::from_ref(&window),
    )
}

/// Runs `formula` into `outputs`. It is given 0, or the sum of `parts` over their first dimension.
pub fn run(job: &Job, formula: Formula, parts: Option<&Array>, outputs: &[Array]) -> Outcome {
    let shape = outputs[0].shape();
    if shape.numel() == 0 {
        return Ok(());
    }
    let formula = formula.viewed(|input| input.expand(shape));
    if parts.is_some() {
        return launch(job, &formula, parts, outputs);
    }
    let (count, tail) = (shape.numel(), shape.numel() % 4);
    if count >= FEWEST_FOR_TAIL
        && tail > 0
        && formula.inputs.iter().chain(outputs).all(|array| array.reshape([count]).is_some())
    {
        let flat = |array: &Array| array.reshape([count]).expect("each was tried");
        return in_two(
            job,
            formula.viewed(flat),
            &outputs.iter().map(flat).collect::<Vec<_>>(),
            0,
            count - tail,
        );
    }
    match launch(job, &formula, None, outputs) {
        Err(Failure::TooLarge)
            if formula.inputs.len() + outputs.len() <= job.adapter().bindings && count > 1 =>
        {
            // Half of the dimension that some operand reaches furthest along.
            let reach = |axis: usize| {
                let longest = formula
                    .inputs
                    .iter()
                    .chain(outputs)
                    .map(|array| array.strides()[axis].unsigned_abs())
                    .max();
                (shape[axis] - 1) * longest.unwrap_or(0)
            };
            let axis = (0..shape.len()).max_by_key(|&axis| reach(axis)).unwrap_or(0);
            in_two(job, formula, outputs, axis, shape[axis] / 2)
        }
        outcome => outcome,
    }
}

/// Runs the parts before and from `cut` along `axis` one after the other.
fn in_two(job: &Job, formula: Formula, outputs: &[Array], axis: usize, cut: usize) -> Outcome {
    [(0, cut), (cut, outputs[0].shape()[axis] - cut)].into_iter().try_for_each(|(start, count)| {
        let part = |array: &Array| array.narrow(axis, start, count);
        run(job, formula.clone().viewed(part), None, &outputs.iter().map(part).collect::<Vec<_>>())
    })
}

fn launch(job: &Job, formula: &Formula, parts: Option<&Array>, outputs: &[Array]) -> Outcome {
    let operands = formula.inputs.iter().chain(outputs).map(Array::strides);
    let strides: SmallVec<[&[isize]; 8]> = operands.chain(parts.map(|parts| &parts.strides()[1..])).collect();
    let mut nest = Nest::new(outputs[0].shape(), outputs[0].layout.order().into_iter(), &strides);
    let mut launch = Launch::new(job, source!("map"), formula.dtype);
    let inner =
        nest.loops.first().cloned().filter(|inner| inner.size % 4 == 0 && nest.count() >= FEWEST_FOR_QUADS);
    let inner = inner.filter(|_| launch.number().is_ok_and(|number| number.words() == 1));
    if let Some(inner) = &inner {
        nest.loops[0] = inner.coarser(4);
        tile_transposes(&mut nest);
    }
    let access = |at: usize, array: &Array| {
        let step = inner.as_ref().map_or(0, |inner| inner.steps[at]);
        (step, step == 1 && array.starts_aligned() && nest.loops.iter().all(|each| each.steps[at] % 4 == 0))
    };
    formula.declare(&mut launch, outputs, inner.is_some(), access)?;
    if let Some(parts) = parts {
        let (step, is_wide) = access(strides.len() - 1, parts);
        launch.bind("parts", parts, Access { dtype: formula.dtype, step, is_wide }, false);
        launch.count("part_count", parts.shape()[0]).count("part_step", parts.strides()[0] as usize);
    }
    launch.constant("operands", strides.len()).nest("cells", &nest).run_threads(nest.count())
}

/// If an input runs along another loop than the innermost, has each 32 threads take a tile of the two. Then their
/// reads as well as their writes use whole sectors of memory.
fn tile_transposes(nest: &mut Nest) {
    const ALONG: usize = 4;
    const ACROSS: usize = 8;
    let inner = nest.loops[0].clone();
    let is_crossed = |outer: &Loop| {
        outer.steps.iter().zip(&inner.steps).any(|(&outer, &inner)| outer == 1 && inner.abs() > 4)
    };
    let Some(at) = nest.loops.iter().position(is_crossed) else { return };
    let across = nest.loops[at].clone();
    if at > 0 && inner.size.is_multiple_of(ALONG) && across.size.is_multiple_of(ACROSS) {
        (nest.loops[0], nest.loops[at]) = (inner.coarser(ALONG), across.coarser(ACROSS));
        nest.loops.insert_many(0, [Loop { size: ALONG, ..inner }, Loop { size: ACROSS, ..across }]);
    }
}
