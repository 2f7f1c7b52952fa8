//! Softmax and its gradient.

use foldspar_core::op::Reduction;
use foldspar_core::{Axes, formula};

use super::map;
use super::teams::{Teams, is_along};
use super::totals::reduced;
use crate::array::Array;
use crate::job::{Job, Outcome};
use crate::launch::Launch;
use crate::nest::Nest;
use crate::shader::{Number, source};

/// A line that would give each thread more elements than this is taken by reductions, which cut it.
pub const LONGEST_SHARE: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Log,
    /// As `Plain`, but a line of minus infinities gives zeros.
    Attention,
}

impl Kind {
    pub fn of(is_log: bool) -> Kind {
        if is_log { Kind::Log } else { Kind::Plain }
    }
}

/// `output` may be `x`.
pub fn forward(job: &Job, axis: usize, kind: Kind, x: &Array, output: &Array) -> Outcome {
    let lines = Nest::new(
        x.shape(),
        x.layout.order().into_iter().filter(|&other| other != axis),
        &[x.strides(), output.strides()],
    );
    let teams = Teams::new(lines.count(), x.shape()[axis], is_along(&x.layout, |inner| inner == axis));
    let blind = if kind == Kind::Attention { 0.0 } else { f64::NAN };
    if teams.share() > LONGEST_SHARE {
        return by_reductions(job, Axes::NONE.with(axis), kind, blind, x, output);
    }
    let mut launch = Launch::new(job, source!("softmax"), x.dtype);
    launch.read("x", x, x.strides()[axis]).write("out", output, output.strides()[axis]).nest("lines", &lines);
    teams.run(launch.flag("is_log", kind == Kind::Log).value("blind", blind.into()))
}

fn by_reductions(job: &Job, axes: Axes, kind: Kind, blind: f64, x: &Array, output: &Array) -> Outcome {
    let wide = Number::of(x.dtype)?.dtype();
    let (largest, powers) = (reduced(job, Reduction::Max, axes, x, wide)?, [job.temporary_like(x, wide)?]);
    map::apply(
        job,
        wide,
        formula!(|x, largest| (x - largest).exp()),
        &[x.into(), (&largest).into()],
        &powers,
    )?;
    let sum = reduced(job, Reduction::Sum, axes, &powers[0], wide)?;
    let program = match kind {
        Kind::Log => formula!(|x, largest, sum, _| x - largest - sum.log()),
        _ => formula!(|x, largest, sum, blind| largest
            .eq(f64::NEG_INFINITY)
            .select(blind, (x - largest).exp() / sum)),
    };
    map::apply(
        job,
        wide,
        program,
        &[x.into(), (&largest).into(), (&sum).into(), blind.into()],
        std::slice::from_ref(output),
    )
}

/// `output` may be `grad`.
pub fn backward(job: &Job, axis: usize, is_log: bool, grad: &Array, y: &Array, output: &Array) -> Outcome {
    let wide = Number::of(y.dtype)?.dtype();
    let (terms, program) = if is_log {
        (grad.clone(), formula!(|grad, y, sum| grad - y.exp() * sum))
    } else {
        let products = job.temporary_like(y, wide)?;
        map::apply(
            job,
            wide,
            formula!(|grad, y| grad * y),
            &[grad.into(), y.into()],
            std::slice::from_ref(&products),
        )?;
        (products, formula!(|grad, y, sum| y * (grad - sum)))
    };
    let sum = reduced(job, Reduction::Sum, Axes::NONE.with(axis), &terms, wide)?;
    map::apply(job, wide, program, &[grad.into(), y.into(), (&sum).into()], std::slice::from_ref(output))
}
