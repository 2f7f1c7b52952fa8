//! Convolution as it is defined: one multiplication for each tap.

use foldspar_core::{Result, View};

use super::passes::{Blocking, Pass};
use super::problem::Problem;
use super::product::{Addend, Product};
use super::unpadded::{Reach, reaches};
use crate::matmul::Number;

const BLOCKING: Blocking = Blocking { bytes: 160 << 10, least: 64 };

/// # Safety
/// The problem's tensors exist, and nothing else uses the result meanwhile.
pub(super) unsafe fn run<T: Number>(problem: Problem<'_, T>) -> Result<()> {
    let shape = &problem.filters.shape;
    let pass = Pass::new(&problem, BLOCKING, if problem.is_lanewise { shape.lanes } else { 1 });
    let mut taps = Vec::new();
    // A tensor that repeats one element can have more channels than there is memory to list.
    taps.try_reserve(problem.order.len().saturating_mul(shape.channels))
        .map_err(|error| foldspar_core::Error::memory("conv", error.to_string()))?;
    for &tap in &problem.order {
        taps.extend((0..shape.channels as isize).map(|channel| pass.source.shifts[tap] + channel));
    }
    // SAFETY: the conditions are the same.
    unsafe {
        match problem.weight {
            Some(weight) => convolve(&pass, &taps, weight),
            None => weight_gradient(&pass, &taps),
        }
    }
}

/// `taps` has the offset in the source of each row of the filters.
unsafe fn convolve<T: Number>(pass: &Pass<'_, T>, taps: &[isize], weight: View<'_>) -> Result<()> {
    let Problem { isa, filters, phases, is_lanewise, .. } = pass.problem;
    let shape = &filters.shape;
    // SAFETY: the caller vouches for the tensors. The frames hold every offset of their tables, for whole vectors.
    unsafe {
        let (packed, bias) = (filters.kept(weight, shape.taps.len(), &|| filters.pack())?, pass.bias());
        let reaches = reaches(pass);
        pass.write_target(0, &|task| {
            for (panel, columns) in shape.each_panel(task.section.group, task.section.columns.clone()) {
                let column = columns.start - task.section.columns.start;
                for (phase, &pixel) in phases.iter().zip(&pass.target.shifts) {
                    let product = Product {
                        a: task.source.wrapping_add(if *is_lanewise { column } else { 0 }),
                        rows: &pass.source.positions[..task.positions],
                        terms: &taps[phase.start * shape.channels..phase.end * shape.channels],
                        b: packed.panel(panel).add(phase.start * shape.channels * shape.width),
                        b_stride: shape.width,
                        b_is_packed: true,
                        columns: columns.len(),
                        out: task.target.offset(pixel).add(column),
                        outs: &pass.target.positions,
                        addend: bias
                            .as_ref()
                            .map_or(Addend::Zero, |bias| Addend::Bias(bias[panel * shape.width..].as_ptr())),
                        is_lanewise: *is_lanewise,
                    };
                    match &reaches {
                        Some(reaches) => {
                            tap_by_tap(pass, product, reaches, &pass.problem.order[phase.clone()])
                        }
                        None => product.run(*isa),
                    }
                }
            }
        })
    }
}

/// Computes `product`, whose terms are those of `shifts`, without the padding.
unsafe fn tap_by_tap<T: Number>(
    pass: &Pass<'_, T>,
    product: Product<'_, T>,
    reaches: &[Reach],
    shifts: &[usize],
) {
    let (isa, channels) = (pass.problem.isa, pass.problem.filters.shape.channels);
    let (images, most) =
        (product.rows.len() * pass.grid.extents[0] / pass.grid.positions(), pass.grid.extents[0]);
    // SAFETY: the caller vouches for the product, of which each of these is a part.
    unsafe {
        Product { terms: &[], ..product }.run(isa);
        for (tap, Reach { rows, outs }) in shifts.iter().map(|&shift| &reaches[shift]).enumerate() {
            let (rows, terms) =
                (&rows[..rows.len() / most * images], &product.terms[tap * channels..][..channels]);
            let b = product.b.add(tap * channels * product.b_stride);
            Product { rows, terms, b, outs, addend: Addend::Output, ..product }.run(isa);
        }
    }
}

unsafe fn weight_gradient<T: Number>(pass: &Pass<'_, T>, taps: &[isize]) -> Result<()> {
    let Problem { isa, filters, is_lanewise, .. } = pass.problem;
    let shape = &filters.shape;
    let outs: Vec<isize> = (0..taps.len()).map(|row| (row * shape.width) as isize).collect();
    // SAFETY: as above. The target is staged, so its positions are one pixel apart.
    unsafe {
        let gradient = pass.sum_filters(shape.taps.len(), 0, &|task, sum| {
            for (panel, columns) in shape.each_panel(task.section.group, task.section.columns.clone()) {
                let column = columns.start - task.section.columns.start;
                let product = Product {
                    a: task.source.wrapping_add(if *is_lanewise { column } else { 0 }),
                    rows: taps,
                    terms: &pass.source.positions[..task.positions],
                    b: task.target.add(column),
                    b_stride: pass.target.strides[3] as usize,
                    b_is_packed: false,
                    columns: columns.len(),
                    out: sum.panel(panel),
                    outs: &outs,
                    addend: Addend::Output,
                    is_lanewise: *is_lanewise,
                };
                product.run(*isa);
            }
        })?;
        filters.unpack(&gradient);
    }
    Ok(())
}
