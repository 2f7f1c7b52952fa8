//! Matrix products, with the elementwise work that follows them. Convolutions and attention are made of these.

mod epilogue;

pub use epilogue::fused;
use foldspar_core::op::Reduction;
use foldspar_core::{Axes, Layout, Shape, Strides};
use smallvec::SmallVec;

use super::conv::Patches;
use super::formula::Formula;
use super::teams::Teams;
use super::{map, totals};
use crate::array::Array;
use crate::job::{Job, Outcome};
use crate::launch::{Access, Launch};
use crate::nest::Nest;
use crate::shader::{Number, Part, Source, source};

/// A product with fewer rows or columns than this would leave most of a tile empty.
const THINNEST: usize = 8;

/// The workgroup memory of one stage of `tiled.wgsl`.
const STAGE_BYTES: usize = 2 * 520 * 16;

/// This many workgroups keep a large GPU busy.
const ENOUGH_TILES: usize = 256;

/// The least depth that is worth a workgroup of its own, and the most that one takes.
const SHALLOWEST: usize = 128;
const DEEPEST: usize = 1 << 13;

/// The most pieces that the epilogue adds up by itself.
const MOST_PIECES: usize = 64;

/// `left @ right`, and then `epilogue`, into `output`.
///
/// `right` is `[batch.., depth, columns]`. `left` starts with those batch dimensions, and is then a matrix or the image
/// that has `patches`. `output` is `[batch.., rows.., columns]`, and the inputs of `epilogue` broadcast to that.
pub struct Product {
    pub left: Array,
    pub patches: Option<Patches>,
    pub right: Array,
    pub epilogue: Formula,
    pub output: Array,
}

pub fn matmul(job: &Job, left: &Array, right: &Array, epilogue: Formula, output: &Array) -> Outcome {
    Product { left: left.clone(), patches: None, right: right.clone(), epilogue, output: output.clone() }
        .run(job)
}

#[derive(Clone, Copy)]
struct Sizes {
    batches: usize,
    rows: usize,
    columns: usize,
    depth: usize,
}

impl Product {
    fn batch_rank(&self) -> usize {
        self.right.rank() - 2
    }

    fn sizes(&self) -> Sizes {
        let (batch, matrix) = self.right.shape().split_at(self.batch_rank());
        let batches = batch.iter().product();
        Sizes {
            batches,
            rows: self.output.numel() / batches / matrix[1],
            columns: matrix[1],
            depth: matrix[0],
        }
    }

    pub fn run(mut self, job: &Job) -> Outcome {
        let shape = self.output.shape().clone();
        self.epilogue = self.epilogue.viewed(|input| input.expand(&shape));
        let sizes = self.sizes();
        if sizes.depth == 0 {
            return map::run(job, self.epilogue, None, &[self.output]);
        }
        let has_tiles =
            Number::of(self.epilogue.dtype)? == Number::F32 && job.adapter().shared_bytes >= STAGE_BYTES;
        if has_tiles && sizes.rows.min(sizes.columns) >= THINNEST {
            self.tiled(job, sizes)
        } else {
            self.direct(job, sizes)
        }
    }

    /// Has `multiply` run an epilogue into an output. If the depth is in several `pieces`, that only stores the sum of
    /// each, and a map adds them up and runs the real one.
    fn in_pieces(
        &self,
        job: &Job,
        pieces: usize,
        multiply: impl FnOnce(&Formula, &Array) -> Outcome,
    ) -> Outcome {
        if pieces == 1 {
            return multiply(&self.epilogue, &self.output);
        }
        let (wide, shape) = (Number::of(self.epilogue.dtype)?.dtype(), self.output.shape());
        let mut parts = job.temporary([pieces].iter().chain(&shape[..]).copied().collect::<Shape>(), wide)?;
        multiply(&Formula::new(wide), &parts)?;
        if pieces > MOST_PIECES {
            parts = totals::reduced(job, Reduction::Sum, Axes::NONE.with(0), &parts, wide)?;
        }
        map::run(job, self.epilogue.clone(), Some(&parts), std::slice::from_ref(&self.output))
    }

    /// A launch of `kernel` with `factors.wgsl` and the formula. If it `is_tiled`, it moves vectors where it can.
    fn launch<'a>(
        &self,
        job: &'a Job,
        kernel: &'static Source,
        is_tiled: bool,
        formula: &Formula,
        output: &Array,
    ) -> Outcome<Launch<'a>> {
        let (Sizes { rows, columns, depth, .. }, last) = (self.sizes(), output.rank() - 1);
        let mut launch = Launch::new(job, kernel, formula.dtype);
        launch
            .add(Part::Source(source!("factors")))
            .count("rows", rows)
            .count("columns", columns)
            .count("depth", depth);
        launch.nest(
            "batches",
            &Nest::new(
                self.right.shape(),
                0..self.batch_rank(),
                &[self.left.strides(), self.right.strides()],
            ),
        );
        let [a, b] =
            [(&A, &self.left, self.patches.as_ref(), rows), (&B, &self.right.transposed(), None, columns)];
        for (names, factor, patches, lines) in [a, b] {
            names.declare(&mut launch, factor, patches, lines, is_tiled, formula.dtype);
        }
        let access = |_, array: &Array| (array.strides()[last], array.is_wide_along(last));
        formula.declare(
            &mut launch,
            std::slice::from_ref(output),
            is_tiled && columns.is_multiple_of(4),
            access,
        )?;
        let strides: SmallVec<[&[isize]; 8]> =
            formula.inputs.iter().chain([output]).map(Array::strides).collect();
        launch
            .constant("operands", strides.len())
            .nest("results", &Nest::new(output.shape(), 0..last, &strides));
        Ok(launch)
    }

    fn tiled(&self, job: &Job, Sizes { batches, rows, columns, depth }: Sizes) -> Outcome {
        let adapter = job.adapter();
        let tiles = |quads: usize| [rows, columns].map(|size| size.div_ceil(64 * quads));
        let count = |quads: usize| batches * tiles(quads).iter().product::<usize>();
        let enough = if adapter.is_software { 4 } else { ENOUGH_TILES };
        // A large tile reads half as much for each sum, if there are enough of them and they are not half empty.
        let quads = if count(2) >= enough * 3 / 4 && 10 * count(1) > 32 * count(2) { 2 } else { 1 };
        let wanted = (enough / count(quads)).min(depth / SHALLOWEST).max(depth.div_ceil(DEEPEST));
        let piece_depth = depth.div_ceil(wanted).next_multiple_of(32);
        let pieces = depth.div_ceil(piece_depth);
        let stages = (adapter.shared_bytes / STAGE_BYTES).min(2);
        self.in_pieces(job, pieces, |formula, output| {
            let mut launch = self.launch(job, source!("tiled"), true, formula, output)?;
            launch.constant("quads", quads).constant("stages", stages).flag("has_two_stages", stages == 2);
            // A software adapter takes seconds to compile long code, and gains nothing by it.
            launch.constant("unrolled", if adapter.is_software { 1 } else { 16 });
            launch.count("row_tiles", tiles(quads)[0]).count("column_tiles", tiles(quads)[1]);
            launch.count("piece_depth", piece_depth).run(count(quads) * pieces)
        })
    }

    fn direct(&self, job: &Job, Sizes { rows, columns, depth, .. }: Sizes) -> Outcome {
        let (shape, last) = (self.output.shape(), self.output.rank() - 1);
        // Strides whose position is the number of a cell among these dimensions.
        let numbering = |start: usize, end: usize| -> Strides {
            let within = Layout::contiguous(shape[start..end].into()).strides;
            (0..=last)
                .map(|axis| if (start..end).contains(&axis) { within[axis - start] } else { 0 })
                .collect()
        };
        let strides = [
            &numbering(0, self.batch_rank())[..],
            &numbering(self.batch_rank(), last),
            &numbering(last, last + 1),
        ];
        let cells = Nest::new(shape, self.output.layout.order().into_iter(), &strides);
        // The larger factor decides how neighbouring threads read.
        let larger = if columns >= rows { self.right.transposed() } else { self.left.clone() };
        let is_along = self.patches.is_none() && larger.strides()[larger.rank() - 1] == 1;
        let teams = Teams::new(cells.count(), depth, is_along).in_pieces();
        self.in_pieces(job, teams.pieces, |formula, output| {
            let mut launch = self.launch(job, source!("direct"), false, formula, output)?;
            teams.run(
                launch
                    .nest("cells", &cells)
                    .constant("unrolled", if job.adapter().is_software { 1 } else { 4 }),
            )
        })
    }
}

/// What the kernels call one factor and the facts about it.
struct Names {
    array: &'static str,
    has_patches: &'static str,
    /// Whether neighbours in memory are along a line.
    is_deep: &'static str,
    line_step: &'static str,
    depth_step: &'static str,
    /// The last line that a fetch may start at.
    last_line: &'static str,
}

macro_rules! names {
    ($array:literal) => {
        Names {
            array: $array,
            has_patches: concat!($array, "_has_patches"),
            is_deep: concat!($array, "_is_deep"),
            line_step: concat!($array, "_line_step"),
            depth_step: concat!($array, "_depth_step"),
            last_line: concat!($array, "_last_line"),
        }
    };
}

const A: Names = names!("a");
const B: Names = names!("b");

impl Names {
    /// `factor` ends in its lines and its depth, unless it has `patches`.
    fn declare(
        &self,
        launch: &mut Launch<'_>,
        factor: &Array,
        patches: Option<&Patches>,
        lines: usize,
        is_tiled: bool,
        dtype: foldspar_core::DType,
    ) {
        let (last, steps) = (factor.rank() - 1, factor.strides());
        let (is_deep, innermost) = match patches {
            Some(patches) => (patches.declare(launch, factor) == (steps[last] == 1), last),
            None => {
                launch
                    .words(self.line_step, &[steps[last - 1] as u32])
                    .words(self.depth_step, &[steps[last] as u32]);
                let is_deep = steps[last].abs() <= steps[last - 1].abs();
                (is_deep, if is_deep { last } else { last - 1 })
            }
        };
        let is_wide = is_tiled && factor.is_wide_along(innermost);
        launch.flag(self.has_patches, patches.is_some()).flag(self.is_deep, is_tiled && is_deep);
        launch.count(self.last_line, if is_wide && !is_deep { lines - 4 } else { lines - 1 });
        launch.bind(self.array, factor, Access { dtype, step: 0, is_wide }, false);
    }
}
