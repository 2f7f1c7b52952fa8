//! Attention, a block of queries at a time, so that its weights never leave the cache. The gradient works them out
//! again.

mod rows;

use std::ops::Range;

use foldspar_core::op::Attention;
use foldspar_core::{DType, Result, View};
use rows::{exponentiate, hide, largest, softmax_grad};

use crate::matmul::{Matrix, Number, Operand, Panels, Product};
use crate::scratch::{Scratch, Temporary, with_scratch};
use crate::simd::line::for_parts;
use crate::simd::{Isa, MAX_LANES, Simd, with_simd};
use crate::{pool, work};

/// The multiply-adds that are worth a thread.
const GRAIN: usize = 1 << 17;

/// The scores of a block that fit any second-level cache beside their gradients.
const BLOCK_SCORES: usize = 1 << 15;

/// The rows of a tile of a product.
const STRIP: usize = 6;

/// The most queries in a block.
const MOST_ROWS: usize = 22 * STRIP;

/// The matrices of `[batch, heads, rows, columns]`.
#[derive(Clone, Copy)]
struct Heads {
    first: Matrix<f32>,
    steps: [isize; 2],
}

impl Heads {
    fn of(view: View<'_>) -> Heads {
        let strides = &view.layout.strides;
        let column_stride = if view.shape()[3] == 1 { 1 } else { strides[3] };
        let first = Matrix { first: view.first().cast(), row_stride: strides[2], column_stride };
        Heads { first, steps: [strides[0], strides[1]] }
    }

    fn at(&self, batch: usize, head: usize) -> Matrix<f32> {
        let offset = batch as isize * self.steps[0] + head as isize * self.steps[1];
        Matrix { first: self.first.first.wrapping_offset(offset), ..self.first }
    }

    /// The rows of `block`'s queries.
    fn rows(&self, block: &Block) -> Matrix<f32> {
        self.at(block.batch, block.head).from(block.queries.start, 0)
    }

    /// The rows of `block`'s keys.
    fn group(&self, block: &Block) -> Matrix<f32> {
        self.at(block.batch, block.group)
    }
}

/// Some queries of one head.
struct Block {
    batch: usize,
    head: usize,
    group: usize,
    queries: Range<usize>,
    /// The keys that any of them can see.
    keys: usize,
}

struct Problem {
    isa: Isa,
    scale: f32,
    is_causal: bool,
    /// The weights of a query that sees no key.
    blind: f32,
    is_mask_filling: bool,
    q: Heads,
    k: Heads,
    v: Heads,
    mask: Option<Heads>,
    dropout: Option<Heads>,
    heads: usize,
    heads_per_group: usize,
    queries: usize,
    keys: usize,
    /// The columns of `q` and of `v`.
    widths: [usize; 2],
    block_rows: usize,
    blocks_per_head: usize,
    /// The distance between rows of scores, which has room for whole vectors.
    pitch: usize,
}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn forward(op: &Attention, inputs: &[View<'_>], output: View<'_>) -> Result<()> {
    let mut copies = Vec::new();
    // SAFETY: the caller vouches for the inputs.
    let (problem, out) = (unsafe { Problem::new(op, inputs, &mut copies)? }, Heads::of(output));
    let blocks = output.shape()[0] * problem.heads * problem.blocks_per_head;
    let visible: usize = (0..problem.blocks_per_head)
        .map(|at| problem.block(at))
        .map(|block| block.queries.len() * block.keys)
        .sum();
    work::note([output.shape()[0], problem.heads, visible, problem.widths[0] + problem.widths[1]]);
    // SAFETY: no other thread has these rows of the output.
    pool::try_split(blocks, GRAIN.div_ceil(problem.block_work()), |blocks| unsafe {
        problem.attend(blocks, out)
    })
}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn backward(op: &Attention, inputs: &[View<'_>], outputs: &[View<'_>]) -> Result<()> {
    let mut copies = Vec::new();
    // SAFETY: the caller vouches for the inputs.
    let problem = unsafe { Problem::new(op, inputs, &mut copies)? };
    let (grad, grads) = (Heads::of(inputs[inputs.len() - 1]), [0, 1, 2].map(|at| Heads::of(outputs[at])));
    // All blocks of a group add to the gradients of its keys and values, so one task takes them in order.
    let (groups, per_group) =
        (inputs[1].shape()[0] * inputs[1].shape()[1], problem.heads_per_group * problem.blocks_per_head);
    let bytes = problem.scores_bytes();
    pool::try_split(groups, GRAIN.div_ceil(problem.block_work().saturating_mul(per_group)), |groups| {
        with_scratch(bytes.saturating_mul(2), |scratch| {
            let scratch = [scratch.cast(), scratch.wrapping_add(bytes).cast()];
            for at in groups.start * per_group..groups.end * per_group {
                // SAFETY: each half of the scratch holds a block's scores, and no other thread has this group.
                unsafe {
                    problem.differentiate(&problem.block(at), at % per_group == 0, scratch, grad, grads)
                };
            }
        })
    })
}

impl Problem {
    /// `copies` keeps the masks whose rows had gaps.
    unsafe fn new(op: &Attention, inputs: &[View<'_>], copies: &mut Vec<Temporary>) -> Result<Problem> {
        let [mask, dropout] = op.optional(inputs).map(|view| {
            let Some(view) = view.filter(|&view| Heads::of(view).first.column_stride != 1) else {
                return Ok(view.map(Heads::of));
            };
            // SAFETY: the caller vouches for the inputs.
            copies.push(unsafe { Temporary::copy_of(view, DType::F32)? });
            Ok(copies.last().map(|copy| Heads::of(copy.view())))
        });
        let [q, k, v] = [0, 1, 2].map(|at| inputs[at].shape());
        // Shorter blocks skip more of what a causal mask hides, but each packs the keys again.
        let most_rows = if op.is_causal { q[2] / 4 } else { q[2] };
        let block_rows = (BLOCK_SCORES / k[2]).min(most_rows).clamp(8 * STRIP, MOST_ROWS);
        let block_rows = q[2].div_ceil(q[2].div_ceil(block_rows)).next_multiple_of(STRIP).min(q[2]);
        Ok(Problem {
            isa: Isa::current(),
            scale: op.scale as f32,
            is_causal: op.is_causal,
            blind: if op.is_nan_if_blind { f32::NAN } else { 0.0 },
            is_mask_filling: op.is_mask_filling,
            q: Heads::of(inputs[0]),
            k: Heads::of(inputs[1]),
            v: Heads::of(inputs[2]),
            mask: mask?,
            dropout: dropout?,
            heads: q[1],
            heads_per_group: q[1] / k[1],
            queries: q[2],
            keys: k[2],
            widths: [q[3], v[3]],
            block_rows,
            blocks_per_head: q[2].div_ceil(block_rows),
            // An odd number of cache lines, so that a column of scores spreads over the cache's sets.
            pitch: (k[2].div_ceil(MAX_LANES) | 1) * MAX_LANES,
        })
    }

    fn scores_bytes(&self) -> usize {
        self.pitch.saturating_mul(self.block_rows * size_of::<f32>())
    }

    fn block_work(&self) -> usize {
        self.pitch.saturating_mul(self.block_rows).saturating_mul(self.widths[0] + self.widths[1])
    }

    fn block(&self, at: usize) -> Block {
        let (matrix, start) = (at / self.blocks_per_head, at % self.blocks_per_head * self.block_rows);
        let (head, end) = (matrix % self.heads, self.queries.min(start + self.block_rows));
        let (group, keys) = (head / self.heads_per_group, self.visible(end - 1));
        Block { batch: matrix / self.heads, head, group, queries: start..end, keys }
    }

    /// How many keys a causal mask leaves to `query`.
    #[inline(always)]
    fn visible(&self, query: usize) -> usize {
        if self.is_causal { self.keys.min(query + 1) } else { self.keys }
    }

    fn product(
        &self,
        sizes: [usize; 3],
        a: Matrix<f32>,
        b: Matrix<f32>,
        out: Matrix<f32>,
    ) -> Product<'_, f32> {
        Product::new(self.isa, sizes, Operand::Strided(a), Operand::Strided(b), out)
    }

    /// Writes the exponentials of `block`'s scores to `scratch`, and gives the factor of each row that makes them
    /// weights. Each step takes all the rows, so that the processor overlaps their long waits.
    unsafe fn powers(
        &self,
        block: &Block,
        keys: Operand<'_, f32>,
        scratch: *mut f32,
    ) -> (Matrix<f32>, [f32; MOST_ROWS]) {
        let (rows, scores) = (block.queries.len(), Matrix::row_major(scratch, self.pitch));
        let (sizes, queries) = ([rows, block.keys, self.widths[0]], Operand::Strided(self.q.rows(block)));
        let (product, mut numbers) = (Product::new(self.isa, sizes, queries, keys, scores), [0.0; MOST_ROWS]);
        let mask = self.mask.map(|mask| mask.rows(block));
        let visible = |row: usize| self.visible(block.queries.start + row);
        // SAFETY: the scratch has a row for each query, and the mask's rows have no gaps.
        unsafe {
            Product { scale: Some(self.scale), addend: mask.filter(|_| !self.is_mask_filling), ..product }
                .run_serial();
            with_simd!(self.isa, V => {
                for (row, number) in numbers[..rows].iter_mut().enumerate() {
                    if let Some(mask) = mask.filter(|_| self.is_mask_filling) {
                        hide::<V>(scores.at(row, 0), mask.at(row, 0), block.keys);
                    }
                    *number = largest::<V>(scores.at(row, 0), visible(row));
                }
                for (row, number) in numbers[..rows].iter_mut().enumerate() {
                    let total = exponentiate::<V>(scores.at(row, 0), *number, visible(row), block.keys);
                    *number = if total == 0.0 { self.blind } else { 1.0 / total };
                }
            });
        }
        (scores, numbers)
    }

    /// Multiplies each row of `matrix`, which has `columns`, by its factor.
    unsafe fn scale_rows(&self, matrix: Matrix<f32>, factors: &[f32], columns: usize) {
        with_simd!(self.isa, V => for (row, &factor) in factors.iter().enumerate() {
            let row = matrix.at(row, 0);
            // SAFETY: the caller vouches for the rows.
            for_parts!(V, columns, |part| unsafe { part.store(row, part.load(row) * V::splat(factor)) });
        })
    }

    /// The transposed keys and the values of `block`'s group.
    fn factors(&self, block: &Block) -> [Operand<'static, f32>; 2] {
        [self.k.group(block).transposed(), self.v.group(block)].map(Operand::Strided)
    }

    /// Computes `blocks`. Those of one group share one packed copy of its keys and values.
    unsafe fn attend(&self, blocks: Range<usize>, out: Heads) -> Result<()> {
        let (kernels, per_group) = (f32::kernels(self.isa), self.heads_per_group * self.blocks_per_head);
        let is_packed = per_group > 1 && self.block_rows >= 2 * STRIP;
        let sizes = [[self.widths[0], self.keys], [self.keys, self.widths[1]]];
        let room =
            |[k, n]: [usize; 2]| Scratch::try_new(if is_packed { Panels::room(kernels, k, n) } else { 0 });
        let scores = Scratch::try_new(self.scores_bytes() / size_of::<f32>())?;
        let (rooms, mut factors) =
            ([room(sizes[0])?, room(sizes[1])?], self.factors(&self.block(blocks.start)));
        for at in blocks.clone() {
            let block = &self.block(at);
            // SAFETY: the caller vouches for the output, and each scratch has the room that it is used for.
            unsafe {
                if at == blocks.start || at % per_group == 0 {
                    factors = self.factors(block);
                    for side in (0..2).filter(|_| is_packed) {
                        factors[side] = Operand::Packed(Panels::pack(
                            kernels,
                            factors[side],
                            sizes[side],
                            rooms[side].first(),
                        ));
                    }
                }
                let ((powers, shares), rows) =
                    (self.powers(block, factors[0], scores.first()), block.queries.len());
                if let Some(dropout) = self.dropout.map(|dropout| dropout.rows(block)) {
                    with_simd!(self.isa, V => for row in 0..rows {
                        let (powers, kept) = (powers.at(row, 0), dropout.at(row, 0));
                        for_parts!(V, block.keys, |part| part.store(powers, part.load(powers) * part.load(kept)));
                    });
                }
                // The result has fewer columns to scale than the powers.
                let (sizes, out) = ([rows, self.widths[1], block.keys], out.rows(block));
                Product::new(self.isa, sizes, Operand::Strided(powers), factors[1], out).run_serial();
                self.scale_rows(out, &shares[..rows], self.widths[1]);
            }
        }
        Ok(())
    }

    /// Writes the gradient of `block`'s queries, and adds to those of its group, which the first block clears.
    unsafe fn differentiate(
        &self,
        block: &Block,
        is_first: bool,
        scratch: [*mut f32; 2],
        grad: Heads,
        [dq, dk, dv]: [Heads; 3],
    ) {
        let (rows, keys, [width, value_width]) = (block.queries.len(), block.keys, self.widths);
        let (grad, dk, dv) = (grad.rows(block), dk.group(block), dv.group(block));
        let (slopes, scale) = (Matrix::row_major(scratch[1], self.pitch), Some(self.scale));
        let dropout = self.dropout.map(|heads| heads.rows(block));
        // SAFETY: the caller vouches for the scratch and the outputs, whose rows have no gaps.
        unsafe {
            for key in keys..if is_first { self.keys } else { 0 } {
                dk.at(key, 0).write_bytes(0, width);
                dv.at(key, 0).write_bytes(0, value_width);
            }
            let (weights, shares) = self.powers(block, self.factors(block)[0], scratch[0]);
            self.scale_rows(weights, &shares[..rows], keys);
            self.product([rows, keys, value_width], grad, self.v.group(block).transposed(), slopes)
                .run_serial();
            with_simd!(self.isa, V => for row in 0..rows {
                softmax_grad::<V>(weights.at(row, 0), slopes.at(row, 0), keys, dropout.map(|factors| factors.at(row, 0)));
            });
            let to_values = self.product([keys, value_width, rows], weights.transposed(), grad, dv);
            Product { addend: (!is_first).then_some(dv), ..to_values }.run_serial();
            let to_keys = self.product([keys, width, rows], slopes.transposed(), self.q.rows(block), dk);
            Product { scale, addend: (!is_first).then_some(dk), ..to_keys }.run_serial();
            let to_queries = self.product([rows, width, keys], slopes, self.k.group(block), dq.rows(block));
            Product { scale, ..to_queries }.run_serial();
        }
    }
}
