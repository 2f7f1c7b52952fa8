//! Elementwise programs.
//!
//! [`Tiling`] cuts the operands into rectangles that fit the first-level cache. [`Plan`] turns the program into a
//! list of kernel calls per rectangle. A small call of a single kernel needs neither, and takes the [`direct`] way.

mod direct;
mod plan;
mod tiling;

use std::ops::Range;
use std::sync::LazyLock;

use foldspar_core::op::{Binary, Map, Program, Step, Unary};
use foldspar_core::{DType, Error, Result, Scalar, View};
use plan::Plan;
use smallvec::smallvec;
use tiling::Tiling;

use crate::simd::Isa;
use crate::tile::{Kernel, lane_type};

/// The work that is worth a thread, counted in additions of one element.
const GRAIN: usize = 1 << 16;

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
#[inline(always)]
pub(crate) unsafe fn run(map: &Map, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()> {
    let isa = Isa::current();
    // SAFETY: the conditions are the same.
    unsafe {
        match direct::run(isa, map, inputs, outputs) {
            Some(true) => Ok(()),
            Some(false) => Err(division_by_zero()),
            None => run_tiled(isa, map, inputs, outputs),
        }
    }
}

#[inline(never)]
unsafe fn run_tiled(isa: Isa, map: &Map, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()> {
    if outputs.first().is_none_or(|output| output.shape().contains(&0)) {
        return Ok(());
    }
    let tiling = Tiling::new(inputs, outputs);
    let mut plan = Plan::new(isa, map, &tiling);
    // SAFETY: the tiling describes the views, for which the caller vouches.
    unsafe {
        plan.prepare(inputs, outputs)?;
        plan.run()
    }
}

/// A map of matrices of f32 that is ready to run on any part of them.
pub(crate) struct Parts<'a>(Plan<'a>);

impl Parts<'_> {
    /// # Safety
    /// The matrices have this part, which is not empty, and no other thread uses it.
    pub unsafe fn run(&self, rows: Range<usize>, columns: Range<usize>) {
        // SAFETY: the conditions are the same.
        unsafe { self.0.run_part(rows, columns) }
    }
}

/// Lends `body` the [`Parts`] of `map`. An input that is the output need not hold its values yet.
///
/// # Safety
/// As for [`run`], and the views are matrices of one shape. The output's rows have no gaps.
pub(crate) unsafe fn in_parts(
    isa: Isa,
    map: &Map,
    inputs: &[View<'_>],
    output: View<'_>,
    body: impl FnOnce(&Parts<'_>) -> Result<()>,
) -> Result<()> {
    let tiling =
        Tiling::of_matrices(inputs.iter().copied().chain([output]), [output.shape()[0], output.shape()[1]]);
    let mut plan = Plan::new(isa, map, &tiling);
    // SAFETY: the tiling describes the views. It never takes the output for uniform, so that is not read here.
    unsafe { plan.prepare(inputs, &[output])? };
    body(&Parts(plan))
}

static IDENTITY: LazyLock<Program> = LazyLock::new(|| Program::new(vec![Step::Operand(0)], vec![0]));

/// Copies `from` to `to`, with broadcasting and a cast.
///
/// # Safety
/// As for an [`Op::Map`](foldspar_core::op::Op::Map) with this input and output.
pub(crate) unsafe fn copy(from: View<'_>, to: View<'_>) -> Result<()> {
    let map = Map { program: &IDENTITY, compute: to.dtype, output: to.dtype, scalars: smallvec![] };
    // SAFETY: the conditions are the same.
    unsafe { run(&map, &[from], &[to]) }
}

/// Sets every element of `to`.
///
/// # Safety
/// As for an [`Op::Map`](foldspar_core::op::Op::Map) with this output.
pub(crate) unsafe fn fill(value: Scalar, to: View<'_>) -> Result<()> {
    let map = Map { program: &IDENTITY, compute: to.dtype, output: to.dtype, scalars: smallvec![(0, value)] };
    // SAFETY: the conditions are the same.
    unsafe { run(&map, &[], &[to]) }
}

#[cold]
fn division_by_zero() -> Error {
    Error::value("div", "an integer was divided by zero; every divisor must be nonzero")
}

/// The type that values have between steps. A program that only copies does not widen.
#[inline(always)]
fn value_type(map: &Map) -> DType {
    if map.program.steps().len() == map.program.operands() { map.compute } else { lane_type(map.compute) }
}

/// What fills an operand slot.
enum Operand<'a> {
    /// The input in this position.
    Input(usize),
    Number(&'a Scalar),
}

#[inline(always)]
fn operand(map: &Map, slot: u8) -> Operand<'_> {
    let mut input = usize::from(slot);
    for (taken, number) in &map.scalars {
        if *taken == slot {
            return Operand::Number(number);
        }
        input -= usize::from(*taken < slot);
    }
    Operand::Input(input)
}

/// The kernel of a step that computes, and the values that it reads. Those that it lacks repeat the last.
#[inline(always)]
fn kernel(isa: Isa, compute: DType, step: Step) -> Option<(Kernel, [usize; 3])> {
    let (kernel, [a, b, c]) = match step {
        Step::Operand(_) | Step::Constant(_) => return None,
        Step::Unary(op, a) => (Kernel::unary(isa, compute, op), [a, a, a]),
        Step::Binary(op, a, b) => (Kernel::binary(isa, compute, op), [a, b, b]),
        Step::Select(test, a, b) => (Kernel::select(isa, compute), [test, a, b]),
    };
    Some((kernel, [a.into(), b.into(), c.into()]))
}

const COSTLIEST: usize = 6;

/// Roughly how many additions a step is worth.
#[inline(always)]
fn cost(step: Step) -> usize {
    use {Binary::*, Unary::*};
    match step {
        Step::Operand(_) | Step::Constant(_) | Step::Select(..) => 1,
        Step::Unary(Neg | Abs | Relu | Sign | Floor | Ceil | Trunc | Round | BitNot, _) => 1,
        Step::Binary(Add | Sub | Mul | Max | Min | Eq | Ne | Lt | Le | BitAnd | BitOr | BitXor, ..) => 1,
        Step::Unary(Sqrt, _) | Step::Binary(Div, ..) => 2,
        Step::Unary(..) | Step::Binary(..) => COSTLIEST,
    }
}
