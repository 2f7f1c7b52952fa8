//! Normalisations and their gradients.
//!
//! A variance is always a sum of squared distances from a mean found first, so a large mean does not spoil it. The
//! order of every sum follows from the shape alone, not from the number of threads.

mod channels;
mod rows;

use foldspar_core::op::Norm;
use foldspar_core::{Layout, Result, View};

use crate::matmul::Matrix;
use crate::scratch::Temporary;
use crate::simd::Simd;
use crate::simd::line::sum_parts;

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 14;

/// Numbers with no gaps.
#[derive(Clone, Copy)]
struct Floats(Matrix<f32>);

impl Floats {
    fn of(view: View<'_>) -> Floats {
        Floats(Matrix::row_major(view.first().cast(), 0))
    }

    #[inline(always)]
    fn at(self, position: usize) -> *mut f32 {
        self.0.at(0, position)
    }
}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn forward(norm: Norm, eps: f64, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()> {
    let (layout, mut copies) = (outputs[0].layout, Vec::new());
    // SAFETY: the op's rule fixes the size of each operand, and the outputs are new.
    unsafe {
        let inputs = packed(inputs, 1, layout, &mut copies)?;
        let outputs = [0, 1, 2].map(|at| Floats::of(outputs[at]));
        match norm {
            Norm::Layer | Norm::Rms => rows::Rows::new(norm, eps, layout).forward(inputs, outputs),
            Norm::Group(_) | Norm::Batch => {
                channels::Cells::new(norm, eps, layout).forward(inputs, outputs)?
            }
        }
    }
    Ok(())
}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn backward(norm: Norm, eps: f64, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()> {
    let (layout, mut copies) = (outputs[0].layout, Vec::new());
    // SAFETY: the op's rule fixes the size of each operand, and the outputs are new.
    unsafe {
        let inputs = packed(inputs, 2, layout, &mut copies)?;
        let outputs = [0, 1, 2].map(|at| Floats::of(outputs[at]));
        match norm {
            Norm::Layer | Norm::Rms => rows::Rows::new(norm, eps, layout).backward(inputs, outputs),
            Norm::Group(_) | Norm::Batch => channels::Cells::new(norm, eps, layout).backward(inputs, outputs),
        }
    }
}

/// The first `large` inputs in `layout`, and the vectors after them with no gaps. `copies` keeps those that moved.
unsafe fn packed<const N: usize>(
    inputs: &[View<'_>],
    large: usize,
    layout: &Layout,
    copies: &mut Vec<Temporary>,
) -> Result<[Floats; N]> {
    let mut found = std::array::from_fn(|at| Floats::of(inputs[at]));
    for (at, &input) in inputs.iter().enumerate() {
        let wanted = if at < large { layout } else { &Layout::contiguous(input.shape().clone()) };
        if !input.layout.is_ordered(wanted.order().into_iter()) {
            let copy = Temporary::new(input.shape().clone(), input.dtype)?;
            let layout = &Layout { offset: 0, ..wanted.clone() };
            // SAFETY: the copy is new, and a layout with no gaps or offset fills it exactly.
            unsafe { crate::map::copy(input, View { layout, ..copy.view() })? };
            found[at] = Floats::of(copy.view());
            copies.push(copy);
        }
    }
    Ok(found)
}

/// The mean of a line, or 0 unless it `is_centred`, and the sum of the squared distances from that.
#[inline(always)]
unsafe fn moments<V: Simd>(line: *const f32, length: usize, is_centred: bool) -> (f32, f32) {
    // SAFETY: the caller's line has `length` elements, and at least one.
    unsafe {
        let mut mean = 0.0;
        if is_centred {
            // Measured from one of them, equal elements give exactly their value.
            let [offset] = sum_parts!(V, length, |part| [part.load(line) - V::splat(*line)]);
            mean = *line + offset / length as f32;
        }
        let [squares, residue] = sum_parts!(V, length, |part| {
            let distance = part.load(line) - V::splat(mean);
            [distance * distance, distance]
        });
        // The first sum is large when the first element is far from the mean. This one is small, and mends it.
        (if is_centred && residue.is_finite() { mean + residue / length as f32 } else { mean }, squares)
    }
}

/// The sum of `term(row, column)` down each of `width` columns.
fn column_sums(rows: std::ops::Range<usize>, width: usize, term: impl Fn(usize, usize) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; width];
    for row in rows {
        sums.iter_mut().enumerate().for_each(|(column, sum)| *sum += term(row, column));
    }
    sums
}
