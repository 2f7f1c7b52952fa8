//! Winograd's F(2×2, 3×3): a tile of four outputs from 16 multiplications per channel, in place of 36.
//!
//! A tile of the output is `Aᵀ [Σ (G w Gᵀ) ⊙ (Bᵀ x B)] A`, and the gradient of the weight follows by transposing `A`
//! and `G`. The sum over channels, or over tiles, is one matrix product for each of the 16 points. The matrices hold
//! only 0, ±1 and ±½, so the result is as accurate as a direct sum; that of larger tiles is not.

mod transform;

use std::sync::atomic::{AtomicBool, Ordering};

use foldspar_core::op::{Conv, Slide};
use foldspar_core::{Result, View};
use transform::{Filter, Input, Output, Tiles, Transposed};

use super::filters::Packed;
use super::passes::{Blocking, Pass, Task};
use super::problem::Problem;
use super::product::{Addend, Product};
use crate::image::{Side, pixel_stride};

const POINTS: usize = 16;

/// A block's transformed source takes four times its pixels.
const BLOCKING: Blocking = Blocking { bytes: 64 << 10, least: 64 };

/// Whether the multiplications saved outweigh the transforms of pixels and weights.
pub(super) fn suits(conv: &Conv) -> bool {
    let is_3 = |slide: &Slide| (slide.kernel, slide.stride, slide.dilation) == (3, 1, 1);
    let [rows, columns] = &conv.slides[..] else { return false };
    let (inputs, outputs) = (conv.inputs / conv.groups, conv.outputs / conv.groups);
    let tiles = rows.output.div_ceil(2) * columns.output.div_ceil(2);
    is_3(rows)
        && is_3(columns)
        && inputs.min(outputs) >= 12
        && rows.output.min(columns.output) >= 4
        && conv.batch * tiles >= 32
}

/// Computes the pass, and says whether all of the result is finite.
///
/// # Safety
/// The problem's tensors exist, nothing else uses the result meanwhile, and its convolution [`suits`].
pub(super) unsafe fn run(mut problem: Problem<'_, f32>) -> Result<bool> {
    for axis in 2..4 {
        let first = problem.source_sides[axis].shifts[0];
        problem.source_sides[axis] = Side { step: 2, shifts: (first..first + 4).collect() };
        problem.target_sides[axis] = Side::tiled(2);
    }
    let pass = Pass::new(&problem, BLOCKING, problem.filters.shape.lanes);
    let method = Winograd::new(&pass);
    // SAFETY: the conditions are the same.
    unsafe {
        match problem.weight {
            Some(weight) => method.convolve(weight)?,
            None => method.weight_gradient()?,
        }
    }
    Ok(method.is_finite.into_inner())
}

/// The offsets within 16 matrices, one for each point.
struct Points {
    rows: Vec<isize>,
    points: Vec<isize>,
    stride: usize,
    len: usize,
}

impl Points {
    /// `gap` elements lie between the matrices.
    fn new(rows: usize, stride: usize, gap: usize) -> Points {
        let multiples = |count: usize, step: usize| (0..count).map(|at| (at * step) as isize).collect();
        let matrix = rows * stride + gap;
        Points {
            rows: multiples(rows, stride),
            points: multiples(POINTS, matrix),
            stride,
            len: POINTS * matrix,
        }
    }

    /// Matrices that start in different cache sets.
    fn apart(rows: usize, stride: usize) -> Points {
        Points::new(rows, stride, ((rows * stride).div_ceil(16) | 1) * 16 - rows * stride)
    }

    fn tiles(&self, first: *const f32) -> Tiles<'_> {
        Tiles { first: first.cast_mut(), tiles: &self.rows, elements: &self.points }
    }
}

struct Winograd<'a> {
    pass: &'a Pass<'a, f32>,
    /// In the scratch: a block's source, and then one panel of its target, with a row for each tile.
    source: Points,
    target: Points,
    /// A panel of packed filters, with a row for each channel. Before the transform it has 9 of the matrices.
    filters: Points,
    channels: Vec<isize>,
    is_finite: AtomicBool,
}

impl<'a> Winograd<'a> {
    fn new(pass: &'a Pass<'a, f32>) -> Winograd<'a> {
        let (shape, tiles) = (&pass.problem.filters.shape, pass.grid.positions());
        Winograd {
            pass,
            source: Points::apart(tiles, pixel_stride::<f32>(shape.channels)),
            target: Points::apart(tiles, shape.width),
            filters: Points::new(shape.channels, shape.width, 0),
            channels: (0..shape.channels as isize).collect(),
            is_finite: AtomicBool::new(true),
        }
    }

    unsafe fn convolve(&self, weight: View<'_>) -> Result<()> {
        let Problem { isa, filters, .. } = self.pass.problem;
        let shape = &filters.shape;
        // SAFETY: the caller vouches for the tensors, and the scratch holds both sets of matrices.
        unsafe {
            let packed = filters
                .kept(weight, POINTS, &|| self.transform_filters::<Filter>(&filters.pack()?, POINTS))?;
            let bias = self.pass.bias();
            self.pass.write_target(self.source.len + self.target.len, &|task| {
                let (source, target) = self.transform_source(&task);
                for (panel, columns) in shape.each_panel(task.section.group, task.section.columns.clone()) {
                    for point in 0..POINTS {
                        // This point is added once to each pixel of the tile.
                        let bias = bias.as_ref().filter(|_| point == 5);
                        let product = Product {
                            a: source.offset(self.source.points[point]),
                            rows: &self.source.rows[..task.positions],
                            terms: &self.channels,
                            b: packed.panel(panel).offset(self.filters.points[point]),
                            b_stride: shape.width,
                            columns: columns.len(),
                            out: target.offset(self.target.points[point]),
                            outs: &self.target.rows,
                            addend: bias.map_or(Addend::Zero, |bias| {
                                Addend::Bias(bias[panel * shape.width..].as_ptr())
                            }),
                            is_lanewise: false,
                        };
                        product.run(*isa);
                    }
                    let (sums, pixels) = (self.target.tiles(target), self.target_tiles(&task, columns.start));
                    self.note(transform::apply::<Output>(*isa, sums, pixels, task.positions, columns.len()));
                }
            })
        }
    }

    unsafe fn weight_gradient(&self) -> Result<()> {
        let Problem { isa, filters, .. } = self.pass.problem;
        // SAFETY: as above.
        unsafe {
            let sums = self.pass.sum_filters(POINTS, self.source.len + self.target.len, &|task, sum| {
                let (source, target) = self.transform_source(&task);
                for (panel, columns) in
                    filters.shape.each_panel(task.section.group, task.section.columns.clone())
                {
                    let (pixels, points) =
                        (self.target_tiles(&task, columns.start), self.target.tiles(target));
                    transform::apply::<Transposed<Output>>(
                        *isa,
                        pixels,
                        points,
                        task.positions,
                        columns.len(),
                    );
                    for point in 0..POINTS {
                        let product = Product {
                            a: source.offset(self.source.points[point]),
                            rows: &self.channels,
                            terms: &self.source.rows[..task.positions],
                            b: target.offset(self.target.points[point]),
                            b_stride: self.target.stride,
                            columns: columns.len(),
                            out: sum.panel(panel).offset(self.filters.points[point]),
                            outs: &self.filters.rows,
                            addend: Addend::Output,
                            is_lanewise: false,
                        };
                        product.run(*isa);
                    }
                }
            })?;
            filters.unpack(&self.transform_filters::<Transposed<Filter>>(&sums, 9)?);
        }
        Ok(())
    }

    /// Transforms the task's source into the scratch, and gives the addresses of both sets of matrices there.
    unsafe fn transform_source(&self, task: &Task<'_, f32>) -> (*const f32, *mut f32) {
        let Pass { problem, source, .. } = self.pass;
        let pixels =
            Tiles { first: task.source.cast_mut(), tiles: &source.positions, elements: &source.shifts };
        // SAFETY: the caller vouches for the task.
        unsafe {
            let points = self.source.tiles(task.scratch);
            transform::apply::<Input>(problem.isa, pixels, points, task.positions, self.channels.len());
            (task.scratch, task.scratch.add(self.source.len))
        }
    }

    fn target_tiles(&self, task: &Task<'_, f32>, column: usize) -> Tiles<'_> {
        let first = task.target.wrapping_add(column - task.section.columns.start);
        Tiles { first, tiles: &self.pass.target.positions, elements: &self.pass.target.shifts }
    }

    unsafe fn transform_filters<M: transform::Matrix>(
        &self,
        from: &Packed<f32>,
        taps: usize,
    ) -> Result<Packed<f32>> {
        let Problem { isa, filters, .. } = self.pass.problem;
        let to = Packed::new(&filters.shape, taps)?;
        to.for_each_panel(&|panel| {
            let (from, to) = (self.filters.tiles(from.panel(panel)), self.filters.tiles(to.panel(panel)));
            // SAFETY: the caller vouches for the number of taps on each side, and each task writes its own panel.
            self.note(unsafe {
                transform::apply::<M>(*isa, from, to, self.channels.len(), filters.shape.width)
            });
        });
        Ok(to)
    }

    fn note(&self, is_finite: bool) {
        if !is_finite {
            self.is_finite.store(false, Ordering::Relaxed);
        }
    }
}
