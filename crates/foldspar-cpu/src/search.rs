//! Finds the true elements of a mask, and the places of numbers in sorted rows.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldspar_core::{DType, Element, Result, View};

use crate::block::{Elements, reading};
use crate::pool;
use crate::scalar::is_nan;
use crate::tile::{lane_type, with_type};

/// The elements of a mask that one thread takes at a time.
const PART: usize = 1 << 15;

/// The searches that are worth a thread.
const GRAIN: usize = 1 << 10;

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn nonzero(mask: View<'_>, output: View<'_>) -> Result<()> {
    let (shape, count, rank) = (mask.shape(), output.shape()[0], output.shape()[1]);
    if count * rank == 0 {
        return Ok(());
    }
    let (size, out) = (shape.numel(), Elements::<i64>::of(output));
    // SAFETY: the parts lie within the mask. Each writes its own rows, all of which are below `count`.
    unsafe {
        reading(mask, DType::Bool, |mask| {
            let mask = Elements::<u8>::of(mask);
            let part = |at: usize| mask.get(at * PART, PART.min(size - at * PART));
            let found: Vec<AtomicUsize> = (0..size.div_ceil(PART)).map(|_| 0.into()).collect();
            pool::split(found.len(), 4, |parts| {
                let trues = |at| part(at).iter().map(|&byte| u16::from(byte != 0)).sum::<u16>();
                parts.for_each(|at| found[at].store(trues(at).into(), Relaxed));
            });
            let mut starts = vec![0];
            found
                .iter()
                .for_each(|found| starts.push(count.min(starts[starts.len() - 1] + found.load(Relaxed))));
            pool::split(found.len(), 1, |parts| {
                for at in parts.filter(|&at| starts[at] < starts[at + 1]) {
                    let rows = out.get_mut(starts[at] * rank, (starts[at + 1] - starts[at]) * rank);
                    coordinates(part(at), at * PART, shape, rows);
                }
            });
            out.get_mut(0, count * rank)[starts[found.len()] * rank..].fill(-1);
            Ok(())
        })
    }
}

/// Fills `rows` from `mask`, whose first element is at the row-major position `first` of `shape`.
fn coordinates(mask: &[u8], first: usize, shape: &[usize], rows: &mut [i64]) {
    let (rank, width) = (shape.len(), shape[shape.len() - 1]);
    // Every position is written and only those of true elements are kept, so that no branch is mispredicted.
    let mut kept = 0;
    for (at, &byte) in mask.iter().enumerate() {
        let Some(slot) = rows.get_mut(kept + rank - 1) else { break };
        *slot = (first + at) as i64;
        kept += rank * usize::from(byte != 0);
    }
    let (mut line, mut end) = (foldspar_core::Dims::from_elem(0, rank), 0);
    for row in rows.chunks_exact_mut(rank).take_while(|_| rank > 1) {
        let position = row[rank - 1] as usize;
        if position >= end {
            let mut rest = position / width;
            end = (rest + 1) * width;
            for axis in (0..rank - 1).rev() {
                (line[axis], rest) = (rest % shape[axis], rest / shape[axis]);
            }
        }
        line[rank - 1] = position + width - end;
        row.iter_mut().zip(&line).for_each(|(to, &coordinate)| *to = coordinate as i64);
    }
}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn sorted(right: bool, rows: View<'_>, values: View<'_>, output: View<'_>) -> Result<()> {
    if output.shape().contains(&0) {
        return Ok(());
    }
    let lane = lane_type(rows.dtype);
    // SAFETY: the inputs are row-major and of the lane type.
    unsafe {
        reading(rows, lane, |rows| {
            reading(values, lane, |values| {
                with_type!(ordered lane, T => bisect::<T>(right, rows, values, output));
                Ok(())
            })
        })
    }
}

unsafe fn bisect<T: Element + PartialOrd>(right: bool, rows: View<'_>, values: View<'_>, output: View<'_>) {
    let (length, per_row) = (rows.shape()[1], values.shape()[1]);
    let (rows, values, out) =
        (Elements::<T>::of(rows), Elements::<T>::of(values), Elements::<i64>::of(output));
    // SAFETY: there is a row for each `per_row` values, and no other thread has this range of the output.
    pool::split(output.shape().numel(), GRAIN, |range| unsafe {
        let pairs =
            out.get_mut(range.start, range.len()).iter_mut().zip(values.get(range.start, range.len()));
        for (at, (out, &value)) in range.zip(pairs) {
            let row = if length == 0 { &[] } else { rows.get(at / per_row * length, length) };
            // NaN comes last, as it does in a sort.
            *out = row.partition_point(|&x| is_nan(value) | (x < value) | (right & (x == value))) as i64;
        }
    });
}
