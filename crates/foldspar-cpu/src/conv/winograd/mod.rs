//! Winograd's method: a tile of 2×2 outputs from 16 multiplications per channel in place of 36 for a 3×3 kernel, and
//! from 49 in place of 100 for a 5×5 one.
//!
//! A tile of the output is `Aᵀ [Σ (G w Gᵀ) ⊙ (Bᵀ x B)] A`, and the gradient of the weight follows by transposing `A`
//! and `G`. The sum over channels, or over tiles, is one matrix product for each point. The matrices hold only 0, ±1
//! and ±½, so the result is about as accurate as a direct sum, and exact for small integers.
//!
//! A fused convolution of few channels may take tiles of 4×4, from 36 multiplications in place of 144, which are not exact.

mod matrices;
mod transform;

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};

use foldspar_core::op::{Conv, Slide};
use foldspar_core::{Result, View};
use matrices::{Five, Matrix, Method, Three, Transposed, Wide};
use transform::Tiles;

use super::filters::Packed;
use super::passes::{Blocking, Pass, Task};
use super::problem::Problem;
use super::product::{Addend, Product};
use crate::image::{Side, pixel_stride};
use crate::work;

/// What the transforms cost for each point and channel, in multiply-adds.
const TRANSFORM_COST: f64 = 7.0;

/// The rounding of 4×4 tiles grows with the number of channels summed. Up to this many it is that of a direct sum.
/// With 256, it doubles the error of a ResNet-101, for a gain of a few percent.
const MOST_WIDE_CHANNELS: usize = 16;

/// Computes the pass, unless a direct sum would be faster, and says whether it has. A result that is not finite does
/// not count, since the method's differences turn an infinity into NaN.
///
/// # Safety
/// The problem's tensors exist, and nothing else uses the result meanwhile.
pub(super) unsafe fn attempt(conv: &Conv, problem: Problem<'_, f32>) -> Result<bool> {
    let is_square = |size: usize| {
        let has_size = |slide: &Slide| (slide.kernel, slide.stride, slide.dilation) == (size, 1, 1);
        conv.slides.len() == 2 && conv.slides.iter().all(has_size)
    };
    if !(is_square(3) || is_square(5)) {
        return Ok(false);
    }
    let may_be_wide = problem.epilogue.is_some() && problem.filters.shape.channels <= MOST_WIDE_CHANNELS;
    let methods: [(bool, f64, Run); 3] = [
        (is_square(3), cost::<Three>(&problem), run::<Three>),
        (is_square(3) && may_be_wide, cost::<Wide>(&problem), run::<Wide>),
        (is_square(5), cost::<Five>(&problem), run::<Five>),
    ];
    match methods.into_iter().filter(|method| method.0).min_by(|a, b| a.1.total_cmp(&b.1)) {
        // SAFETY: the conditions are the same, and the kernel has the method's size.
        Some((_, cost, run)) if cost < direct_cost(&problem) => unsafe { run(problem) },
        _ => Ok(false),
    }
}

type Run = unsafe fn(Problem<'_, f32>) -> Result<bool>;

/// For how many more positions a weight is multiplied in the time that it takes to fetch `taps` of them.
fn fetch_cost(problem: &Problem<'_, f32>, taps: usize) -> f64 {
    let shape = &problem.filters.shape;
    if (shape.groups * shape.columns).saturating_mul(shape.channels).saturating_mul(taps) > 1 << 19 {
        8.0
    } else {
        0.0
    }
}

/// The time of a pass, in multiply-adds for each pair of channels.
fn direct_cost(problem: &Problem<'_, f32>) -> f64 {
    let (positions, taps) = (problem.positions().iter().product::<usize>(), problem.order.len());
    let share = if problem.weight.is_some() { problem.unpadded_cost().min(1.0) } else { 1.0 };
    (positions as f64 * share + fetch_cost(problem, taps)) * taps as f64
}

/// [`direct_cost`] for a method.
fn cost<M: Method>(problem: &Problem<'_, f32>) -> f64 {
    let ([images, _, rows, columns], shape) = (problem.positions(), &problem.filters.shape);
    let tiles = (images * rows.div_ceil(M::TILE) * columns.div_ceil(M::TILE)) as f64;
    let transforms = TRANSFORM_COST / shape.channels as f64 + TRANSFORM_COST / shape.columns as f64;
    // With few tiles, the time goes to the larger weights.
    if tiles < 16.0 {
        return f64::INFINITY;
    }
    (tiles + 4.0 + fetch_cost(problem, M::POINTS)) * M::POINTS as f64 * (1.0 + transforms)
}

unsafe fn run<M: Method>(mut problem: Problem<'_, f32>) -> Result<bool> {
    for axis in 2..4 {
        let first = problem.source_sides[axis].shifts[0];
        problem.source_sides[axis] =
            Side { step: M::TILE, shifts: (first..).take(M::Input::COLUMNS).collect() };
        problem.target_sides[axis] = Side::tiled(M::TILE);
    }
    // A block's points take several times the room of its pixels.
    let blocking =
        Blocking { bytes: (1 << 18) * M::TILE.pow(2) / M::POINTS, least: 1024 / M::POINTS.min(32) };
    let pass = Pass::new(&problem, blocking, problem.filters.shape.lanes);
    let (method, shape) = (Winograd::<M>::new(&pass), &problem.filters.shape);
    work::note([
        problem.positions().iter().product(),
        M::POINTS,
        shape.groups,
        shape.channels,
        shape.columns,
    ]);
    // SAFETY: the caller vouches for the tensors.
    unsafe {
        match problem.weight {
            Some(weight) => method.convolve(weight)?,
            None if const { M::TILE == 2 } => method.weight_gradient()?,
            None => unreachable!("the gradient of a weight is never fused"),
        }
    }
    Ok(method.is_finite.into_inner())
}

/// The offsets within a row of matrices, one for each point.
struct Points {
    rows: Vec<isize>,
    points: Vec<isize>,
    stride: usize,
    len: usize,
}

impl Points {
    /// `gap` elements lie between the matrices.
    fn new(count: usize, rows: usize, stride: usize, gap: usize) -> Points {
        let multiples = |count: usize, step: usize| (0..count).map(|at| (at * step) as isize).collect();
        let matrix = rows * stride + gap;
        Points {
            rows: multiples(rows, stride),
            points: multiples(count, matrix),
            stride,
            len: count * matrix,
        }
    }

    /// Matrices that start in different cache sets.
    fn apart(count: usize, rows: usize, stride: usize) -> Points {
        Points::new(count, rows, stride, ((rows * stride).div_ceil(16) | 1) * 16 - rows * stride)
    }

    fn tiles(&self, first: *const f32) -> Tiles<'_> {
        Tiles { first: first.cast_mut(), tiles: &self.rows, elements: &self.points }
    }
}

struct Winograd<'a, M> {
    pass: &'a Pass<'a, f32>,
    /// In the scratch: a block's source, and then one panel of its target, with a row for each tile.
    source: Points,
    target: Points,
    /// A panel of packed filters, with a row for each channel. Before the transform it has a matrix for each tap.
    filters: Points,
    channels: Vec<isize>,
    is_finite: AtomicBool,
    method: PhantomData<fn() -> M>,
}

impl<'a, M: Method> Winograd<'a, M> {
    fn new(pass: &'a Pass<'a, f32>) -> Self {
        let (shape, tiles) = (&pass.problem.filters.shape, pass.grid.positions());
        Winograd {
            pass,
            source: Points::apart(
                M::POINTS,
                tiles,
                pixel_stride::<f32>(shape.channels.next_multiple_of(shape.lanes)),
            ),
            target: Points::apart(M::POINTS, tiles, shape.width),
            filters: Points::new(M::POINTS, shape.channels, shape.width, 0),
            channels: (0..shape.channels as isize).collect(),
            is_finite: AtomicBool::new(true),
            method: PhantomData,
        }
    }

    unsafe fn convolve(&self, weight: View<'_>) -> Result<()> {
        let Problem { isa, filters, .. } = self.pass.problem;
        let shape = &filters.shape;
        // SAFETY: the caller vouches for the tensors, and the scratch holds both sets of matrices.
        unsafe {
            let packed = filters.kept(weight, M::POINTS, &|| {
                self.transform_filters::<M::Filter>(&filters.pack()?, M::POINTS)
            })?;
            let bias = self.pass.bias();
            self.pass.write_target(self.source.len + self.target.len, &|task| {
                let (source, target) = self.transform_source(&task);
                for (panel, columns) in shape.each_panel(task.section.group, task.section.columns.clone()) {
                    for point in 0..M::POINTS {
                        let product = Product {
                            a: source.offset(self.source.points[point]),
                            rows: &self.source.rows[..task.positions],
                            terms: &self.channels,
                            b: packed.panel(panel).offset(self.filters.points[point]),
                            b_stride: shape.width,
                            b_is_packed: true,
                            columns: columns.len(),
                            out: target.offset(self.target.points[point]),
                            outs: &self.target.rows,
                            addend: Addend::Zero,
                            is_lanewise: false,
                        };
                        product.run(*isa);
                    }
                    let (sums, pixels) = (self.target.tiles(target), self.target_tiles(&task, columns.start));
                    self.note(transform::apply::<M::Output>(
                        *isa,
                        sums,
                        pixels,
                        task.positions,
                        columns.len(),
                        bias.as_ref().map(|bias| &bias[panel * shape.width..]),
                    ));
                }
            })
        }
    }

    unsafe fn weight_gradient(&self) -> Result<()> {
        let Problem { isa, filters, .. } = self.pass.problem;
        // SAFETY: as above.
        unsafe {
            let sums =
                self.pass.sum_filters(M::POINTS, self.source.len + self.target.len, &|task, sum| {
                    let (source, target) = self.transform_source(&task);
                    for (panel, columns) in
                        filters.shape.each_panel(task.section.group, task.section.columns.clone())
                    {
                        let (pixels, points) =
                            (self.target_tiles(&task, columns.start), self.target.tiles(target));
                        transform::apply::<Transposed<M::Output>>(
                            *isa,
                            pixels,
                            points,
                            task.positions,
                            columns.len(),
                            None,
                        );
                        for point in 0..M::POINTS {
                            let product = Product {
                                a: source.offset(self.source.points[point]),
                                rows: &self.channels,
                                terms: &self.source.rows[..task.positions],
                                b: target.offset(self.target.points[point]),
                                b_stride: self.target.stride,
                                b_is_packed: false,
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
            filters.unpack(&self.transform_filters::<Transposed<M::Filter>>(&sums, M::TAPS)?);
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
            transform::apply::<M::Input>(
                problem.isa,
                pixels,
                points,
                task.positions,
                self.channels.len(),
                None,
            );
            (task.scratch, task.scratch.add(self.source.len))
        }
    }

    fn target_tiles(&self, task: &Task<'_, f32>, column: usize) -> Tiles<'_> {
        let first = task.target.wrapping_add(column - task.section.columns.start);
        Tiles { first, tiles: &self.pass.target.positions, elements: &self.pass.target.shifts }
    }

    unsafe fn transform_filters<G: Matrix>(&self, from: &Packed<f32>, taps: usize) -> Result<Packed<f32>> {
        let Problem { isa, filters, .. } = self.pass.problem;
        let to = Packed::new(&filters.shape, taps)?;
        to.for_each_panel(&|panel| {
            let (from, to) = (self.filters.tiles(from.panel(panel)), self.filters.tiles(to.panel(panel)));
            // SAFETY: the caller vouches for the number of taps on each side, and each task writes its own panel.
            self.note(unsafe {
                transform::apply::<G>(*isa, from, to, self.channels.len(), filters.shape.width, None)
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
