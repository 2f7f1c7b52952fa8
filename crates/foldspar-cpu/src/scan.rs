//! Running totals and running extremes along an axis. As in PyTorch, totals of f32 are kept in f64.

use foldspar_core::op::Running;
use foldspar_core::{DType, Element, Result, View};
use num_complex::{Complex32, Complex64};

use crate::block::{Block, Elements, reading, writing};
use crate::pool;
use crate::scalar::{Number, is_nan};
use crate::tile::{lane_type, with_type};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 15;

/// The most lines that advance together.
const WIDEST: usize = 512;

/// A longer sum is cut into parts of this length, whatever the number of threads, so that its result is fixed.
const PART: usize = 1 << 16;

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn totals(running: Running, axis: usize, x: View<'_>, output: View<'_>) -> Result<()> {
    if x.shape().contains(&0) {
        return Ok(());
    }
    let (block, lane) = (Block::new(x.shape(), axis), lane_type(x.dtype));
    // SAFETY: both views are row-major, of the lane type and of the block's shape.
    unsafe {
        reading(x, lane, |x| {
            writing(output, lane, |out| {
                match (lane, running) {
                    (DType::F32, Running::Sum) if block.inner == 1 => sums(block, x, out),
                    (DType::F32, Running::LogSumExp) => scan::<f32, f64>(block, x, out, log_add_exp),
                    (DType::F64, Running::LogSumExp) => scan::<f64, f64>(block, x, out, log_add_exp),
                    (DType::F32, _) => arithmetic::<f32, f64>(running, block, x, out),
                    (DType::F64, _) => arithmetic::<f64, f64>(running, block, x, out),
                    (DType::I64, _) => arithmetic::<i64, i64>(running, block, x, out),
                    (DType::C64, _) => arithmetic::<Complex32, Complex64>(running, block, x, out),
                    (DType::C128, _) => arithmetic::<Complex64, Complex64>(running, block, x, out),
                    _ => unreachable!("the rule of a scan refuses {lane}"),
                }
                Ok(())
            })
        })
    }
}

fn log_add_exp(a: f64, b: f64) -> f64 {
    let (high, low) = if a < b { (b, a) } else { (a, b) };
    if a == b && a.is_infinite() { a } else { high + (low - high).exp().ln_1p() }
}

unsafe fn arithmetic<T: Element, Total: Number>(running: Running, block: Block, x: View<'_>, out: View<'_>) {
    // SAFETY: the conditions are the same.
    unsafe {
        match running {
            Running::Sum => scan::<T, Total>(block, x, out, Total::plus),
            _ => scan::<T, Total>(block, x, out, Total::times),
        }
    }
}

unsafe fn scan<T: Element, Total: Element>(
    block: Block,
    x: View<'_>,
    out: View<'_>,
    combine: impl Fn(Total, Total) -> Total + Sync,
) {
    let (x, out) = (Elements::<T>::of(x), Elements::<T>::of(out));
    let advance = |total: &mut Total, value: T| {
        *total = combine(*total, value.cast());
        total.cast()
    };
    // SAFETY: the slices lie within a bundle, which no other thread has.
    block.bundles(WIDEST, GRAIN, &|start, width| unsafe {
        out.get_mut(start, width).copy_from_slice(x.get(start, width));
        if block.inner == 1 {
            let (x, out) = (x.get(start, block.length), out.get_mut(start, block.length));
            let mut total = x[0].cast();
            return out.iter_mut().zip(x).skip(1).for_each(|(out, &value)| *out = advance(&mut total, value));
        }
        let mut totals: smallvec::SmallVec<[Total; WIDEST]> =
            x.get(start, width).iter().map(|x| x.cast()).collect();
        for row in (1..block.length).map(|at| start + at * block.inner) {
            for ((out, &value), total) in
                out.get_mut(row, width).iter_mut().zip(x.get(row, width)).zip(&mut totals)
            {
                *out = advance(total, value);
            }
        }
    });
}

/// Sums of f32 lines. Their totals are wide enough to be regrouped, which lets vectors and threads work on one line.
unsafe fn sums(block: Block, x: View<'_>, out: View<'_>) {
    let (x, out) = (Elements::<f32>::of(x), Elements::<f32>::of(out));
    let per_line = block.length.div_ceil(PART);
    let span = |part: usize| {
        let at = part % per_line * PART;
        (part / per_line * block.length + at, PART.min(block.length - at))
    };
    let totals: Vec<std::sync::OnceLock<f64>> =
        (0..if per_line > 1 { block.outer * per_line } else { 0 }).map(|_| Default::default()).collect();
    // SAFETY: a part lies within its line, and no other thread writes it.
    unsafe {
        let total = |part: usize| *totals[part].get_or_init(|| sum(x.get(span(part).0, span(part).1)));
        pool::split(totals.len(), 1, |parts| parts.for_each(|part| _ = total(part)));
        pool::split(block.outer * per_line, GRAIN.div_ceil(block.length), |parts| {
            for part in parts {
                let (start, len) = span(part);
                let before = (part - part % per_line..part).map(total).fold(0.0, |a, b| a + b);
                running_sum(before, x.get(start, len), out.get_mut(start, len));
            }
        });
    }
}

fn sum(x: &[f32]) -> f64 {
    let (chunks, rest) = x.as_chunks::<16>();
    let mut totals = [0f64; 16];
    for chunk in chunks {
        totals.iter_mut().zip(chunk).for_each(|(total, &value)| *total += f64::from(value));
    }
    totals.into_iter().chain(rest.iter().map(|&value| value.into())).sum()
}

/// Four elements share one step of the chain of additions, whose latency sets the speed.
fn running_sum(mut total: f64, x: &[f32], out: &mut [f32]) {
    let ((chunks, rest), (out_chunks, out_rest)) = (x.as_chunks::<4>(), out.as_chunks_mut::<4>());
    for (chunk, out) in chunks.iter().zip(out_chunks) {
        let [a, b, c, d] = chunk.map(f64::from);
        let sums = [a, a + b, a + b + c, (a + b) + (c + d)].map(|local| total + local);
        (*out, total) = (sums.map(|sum| sum as f32), sums[3]);
    }
    for (&value, out) in rest.iter().zip(out_rest) {
        total += f64::from(value);
        *out = total as f32;
    }
}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn extremes(largest: bool, axis: usize, x: View<'_>, outputs: &[View<'_>]) -> Result<()> {
    if x.shape().contains(&0) {
        return Ok(());
    }
    let (block, lane) = (Block::new(x.shape(), axis), lane_type(x.dtype));
    // SAFETY: the views are row-major and of the block's shape, and those of values are of the lane type.
    unsafe {
        reading(x, lane, |x| {
            writing(outputs[0], lane, |values| {
                with_type!(ordered lane, T => leaders::<T>(largest, block, [x, values, outputs[1]]));
                Ok(())
            })
        })
    }
}

unsafe fn leaders<T: Element + PartialOrd>(largest: bool, block: Block, [x, values, indices]: [View<'_>; 3]) {
    let (x, values, indices) =
        (Elements::<T>::of(x), Elements::<T>::of(values), Elements::<i64>::of(indices));
    // SAFETY: the slices lie within a bundle, which no other thread has.
    block.bundles(16, GRAIN, &|start, width| unsafe {
        let mut best = [(T::default(), 0); 16];
        for at in 0..block.length {
            let row = start + at * block.inner;
            let (values, indices) = (values.get_mut(row, width), indices.get_mut(row, width));
            for (line, (&new, best)) in x.get(row, width).iter().zip(&mut best).enumerate() {
                if at == 0 || is_nan(new) || if largest { new >= best.0 } else { new <= best.0 } {
                    *best = (new, at as i64);
                }
                (values[line], indices[line]) = *best;
            }
        }
    });
}
