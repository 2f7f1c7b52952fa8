//! Batch and group normalisation, with the channels first or last.
//!
//! A cell is the part of one channel that lies in one block: a sample's plane, or some rows when the channels are
//! last. One sweep sums each cell, those sums become a few numbers per channel, and a second sweep applies them.

use std::ops::Range;

use foldspar_core::op::Norm;
use foldspar_core::{DType, Layout, Result};

use super::{Floats, GRAIN, column_sums, moments};
use crate::pool;
use crate::scratch::Temporary;
use crate::simd::line::{for_parts, sum_parts};
use crate::simd::{Isa, Simd, with_simd};

/// The most rows that are added in f32, when the channels are last.
const BLOCK_ROWS: usize = 64;

pub(super) struct Cells {
    isa: Isa,
    eps: f64,
    is_channels_last: bool,
    channels: usize,
    /// The channels that share statistics.
    group: usize,
    /// The samples that have statistics of their own: one, for a whole batch.
    samples: usize,
    /// The elements of a channel in such a sample.
    positions: usize,
    /// Those in a whole block.
    block: usize,
    blocks_per_sample: usize,
}

/// `N` numbers for each channel of each block or sample.
struct Table<const N: usize> {
    numbers: Floats,
    channels: usize,
    _memory: Temporary,
}

impl<const N: usize> Table<N> {
    fn new(rows: usize, channels: usize) -> Result<Self> {
        let memory = Temporary::new([rows, N, channels].into(), DType::F32)?;
        Ok(Table { numbers: Floats::of(memory.view()), channels, _memory: memory })
    }

    /// Where each number of `channel` is. Those of the next channel follow them.
    #[inline(always)]
    fn at(&self, row: usize, channel: usize) -> [*mut f32; N] {
        std::array::from_fn(|number| self.numbers.at((row * N + number) * self.channels + channel))
    }

    #[inline(always)]
    unsafe fn get(&self, row: usize, channel: usize) -> [f64; N] {
        // SAFETY: the caller names numbers that have been set.
        self.at(row, channel).map(|number| unsafe { *number }.into())
    }

    #[inline(always)]
    unsafe fn set(&self, row: usize, channel: usize, values: [f32; N]) {
        for (to, value) in self.at(row, channel).into_iter().zip(values) {
            // SAFETY: the caller names numbers that exist, and that no other thread uses.
            unsafe { to.write(value) };
        }
    }
}

/// What one task of a sweep covers.
#[derive(Clone, Copy)]
struct Piece {
    block: usize,
    sample: usize,
    /// Its channel, unless the channels are last: then it has all.
    channel: usize,
    /// Where its elements start.
    start: usize,
    /// Its elements per channel.
    count: usize,
}

/// Evaluates `$body` for each [`Piece`], in parallel and compiled for the vector type `$V`.
macro_rules! sweep {
    ($cells:expr, $V:ident, |$piece:ident| $body:expr) => {{
        let (pieces, size) = $cells.pieces();
        pool::split(pieces, GRAIN.div_ceil(size), |range| {
            with_simd!($cells.isa, $V => for at in range {
                let $piece = $cells.piece(at);
                $body
            })
        })
    }};
}

/// Sets each element of `$out` to `$value`: a formula of that element of `$input`s and of its channel's numbers.
macro_rules! apply {
    ($cells:expr, $table:expr, $out:expr, |[$($input:ident),*], [$($number:ident),*]| $value:expr) => {
        sweep!($cells, V, |piece| {
            let [$($number),*] = $table.at(piece.sample, piece.channel);
            let (lines, length) =
                if $cells.is_channels_last { (piece.count, $cells.channels) } else { (1, piece.count) };
            for line in 0..lines {
                let start = piece.start + line * length;
                let (out, $($input),*) = ($out.at(start), $($input.at(start)),*);
                if $cells.is_channels_last {
                    for_parts!(V, length, |part| {
                        let [$($input,)* $($number),*] = [$(part.load($input),)* $(part.load($number)),*];
                        part.store(out, $value)
                    });
                } else {
                    let [$($number),*] = [$(V::splat(*$number)),*];
                    for_parts!(V, length, |part| {
                        let [$($input),*] = [$(part.load($input)),*];
                        part.store(out, $value)
                    });
                }
            }
        })
    };
}

impl Cells {
    pub fn new(norm: Norm, eps: f64, layout: &Layout) -> Cells {
        let [batch, channels, plane] = [0, 1, 2].map(|axis| layout.shape[axis]);
        let (samples, group) = match norm {
            Norm::Group(groups) => (batch, channels / groups),
            _ => (1, 1),
        };
        let is_channels_last = plane == 1 || !layout.is_contiguous();
        let (positions, block) = (batch / samples * plane, if is_channels_last { BLOCK_ROWS } else { plane });
        let (isa, blocks_per_sample) = (Isa::current(), positions.div_ceil(block));
        Cells { isa, eps, is_channels_last, channels, group, samples, positions, block, blocks_per_sample }
    }

    /// The number of pieces, and the elements of a whole one.
    fn pieces(&self) -> (usize, usize) {
        let blocks = self.samples * self.blocks_per_sample;
        if self.is_channels_last {
            (blocks, self.block * self.channels)
        } else {
            (blocks * self.channels, self.block)
        }
    }

    #[inline(always)]
    fn piece(&self, at: usize) -> Piece {
        if !self.is_channels_last {
            let (block, channel) = (at / self.channels, at % self.channels);
            let sample = if self.samples == 1 { 0 } else { block };
            return Piece { block, sample, channel, start: at * self.block, count: self.block };
        }
        let (sample, first) = (at / self.blocks_per_sample, at % self.blocks_per_sample * self.block);
        let start = (sample * self.positions + first) * self.channels;
        Piece { block: at, sample, channel: 0, start, count: self.block.min(self.positions - first) }
    }

    /// For each channel, the sum over `sample`'s cells of `term(channel, elements, numbers)`.
    unsafe fn totals(
        &self,
        cells: &Table<2>,
        sample: usize,
        term: impl Fn(usize, f64, [f64; 2]) -> f64,
    ) -> Vec<f64> {
        column_sums(0..self.blocks_per_sample, self.channels, |block, channel| {
            let count = self.block.min(self.positions - block * self.block);
            // SAFETY: the caller has filled the table.
            term(channel, count as f64, unsafe {
                cells.get(sample * self.blocks_per_sample + block, channel)
            })
        })
    }

    /// The position of the statistics of each of `sample`'s groups, and its channels.
    fn groups(&self, sample: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let (groups, size) = (self.channels / self.group, self.group);
        (0..groups).map(move |group| (sample * groups + group, group * size..(group + 1) * size))
    }

    /// The mean over a group's elements, from the total of each of its channels.
    fn average(&self, channels: &Range<usize>, total: impl Fn(usize) -> f64) -> f64 {
        channels.clone().map(total).sum::<f64>() / (self.group * self.positions) as f64
    }

    /// # Safety
    /// The operands are those of [`Op::Normalize`](foldspar_core::op::Op::Normalize), in the output's layout.
    pub unsafe fn forward(&self, [x, weight, bias]: [Floats; 3], outputs: [Floats; 3]) -> Result<()> {
        let [y, means, variances] = outputs;
        let cells = Table::new(self.samples * self.blocks_per_sample, self.channels)?;
        let table = Table::new(self.samples, self.channels)?;
        // SAFETY: each piece has its own cells and its own part of `y`, and tables are filled before they are read.
        unsafe {
            sweep!(self, V, |piece| self.cell_moments::<V>(piece, x.at(piece.start), &cells));
            for sample in 0..self.samples {
                let mut centres = self.totals(&cells, sample, |_, count, [mean, _]| count * mean);
                for (_, channels) in self.groups(sample) {
                    let mean = self.average(&channels, |channel| centres[channel]);
                    centres[channels].fill(mean);
                }
                let squares = self.totals(&cells, sample, |channel, count, [mean, squares]| {
                    squares + count * (mean - centres[channel]).powi(2)
                });
                for (at, channels) in self.groups(sample) {
                    let mean = centres[channels.start] as f32;
                    let variance = self.average(&channels, |channel| squares[channel]);
                    (*means.at(at), *variances.at(at)) = (mean, variance as f32);
                    let scale = (1.0 / (variance + self.eps).sqrt()) as f32;
                    channels
                        .for_each(|at| table.set(sample, at, [mean, scale * *weight.at(at), *bias.at(at)]));
                }
            }
            apply!(self, table, y, |[x], [mean, scale, bias]| (x - mean).mul_add(scale, bias));
        }
        Ok(())
    }

    /// Finds the mean of each cell of `piece`, and the sum of the squared distances from it.
    #[inline(always)]
    unsafe fn cell_moments<V: Simd>(&self, piece: Piece, x: *const f32, cells: &Table<2>) {
        let ([means, squares], width) = (cells.at(piece.block, piece.channel), self.channels);
        // SAFETY: `x` is where the piece starts, and its cells are this thread's.
        unsafe {
            if !self.is_channels_last {
                return (*means, *squares) = moments::<V>(x, piece.count, true);
            }
            means.write_bytes(0, 2 * width);
            for row in 1..piece.count {
                for_parts!(V, width, |part| part.add_to(means, part.load(x.add(row * width)) - part.load(x)));
            }
            let count = V::splat(piece.count as f32);
            for_parts!(V, width, |part| part.store(means, part.load(x) + part.load(means) / count));
            for row in 0..piece.count {
                for_parts!(V, width, |part| {
                    let distance = part.load(x.add(row * width)) - part.load(means);
                    part.add_to(squares, distance * distance)
                });
            }
        }
    }

    /// # Safety
    /// The operands are those of [`Op::NormalizeGrad`](foldspar_core::op::Op::NormalizeGrad), in the output's layout.
    pub unsafe fn backward(&self, inputs: [Floats; 5], [dx, dweight, dbias]: [Floats; 3]) -> Result<()> {
        let [x, grad, weight, means, variances] = inputs;
        let cells = Table::new(self.samples * self.blocks_per_sample, self.channels)?;
        let table = Table::new(self.samples, self.channels)?;
        let mut sums = vec![[0f64; 2]; self.channels];
        // SAFETY: each piece has its own cells and its own part of `dx`, and tables are filled before they are read.
        unsafe {
            for sample in 0..self.samples {
                for (at, channels) in self.groups(sample) {
                    let centre = self.centre(*means.at(at), *variances.at(at));
                    channels.for_each(|channel| table.set(sample, channel, [centre, 0.0, 0.0, 0.0]));
                }
            }
            sweep!(self, V, |piece| {
                let centres = table.at(piece.sample, piece.channel)[0];
                self.cell_products::<V>(piece, [x.at(piece.start), grad.at(piece.start), centres], &cells)
            });
            let weight = |channel: usize| f64::from(*weight.at(channel));
            for sample in 0..self.samples {
                let [totals, mut along] =
                    [0, 1].map(|number| self.totals(&cells, sample, |_, _, cell| cell[number]));
                for (at, channels) in self.groups(sample) {
                    let offset = f64::from(*means.at(at)) - table.get(sample, channels.start)[0];
                    channels.clone().for_each(|channel| along[channel] -= offset * totals[channel]);
                    let scale = 1.0 / (f64::from(*variances.at(at)) + self.eps).sqrt();
                    let shift = -scale * self.average(&channels, |at| weight(at) * totals[at]);
                    let slope = -scale.powi(3) * self.average(&channels, |at| weight(at) * along[at]);
                    for channel in channels {
                        let gain = (scale * weight(channel)) as f32;
                        table.set(sample, channel, [*means.at(at), gain, slope as f32, shift as f32]);
                        sums[channel][0] += along[channel] * scale;
                        sums[channel][1] += totals[channel];
                    }
                }
            }
            for (channel, sums) in sums.iter().enumerate() {
                (*dweight.at(channel), *dbias.at(channel)) = (sums[0] as f32, sums[1] as f32);
            }
            apply!(self, table, dx, |[x, grad], [mean, gain, slope, shift]| {
                grad.mul_add(gain, (x - mean).mul_add(slope, shift))
            });
        }
        Ok(())
    }

    /// A number near `mean` that has few bits. Distances from the mean itself would all round the same way, which
    /// adds up where the cells' sums cancel.
    fn centre(&self, mean: f32, variance: f32) -> f32 {
        // An eighth of the power of two below the deviation.
        let step =
            f64::from_bits((f64::from(variance) + self.eps).sqrt().to_bits() & f64::INFINITY.to_bits()) / 8.0;
        Some(((f64::from(mean) / step).round() * step) as f32)
            .filter(|centre| centre.is_finite())
            .unwrap_or(mean)
    }

    /// Sums `grad` and `grad * (x - centre)` over each cell of `piece`.
    #[inline(always)]
    unsafe fn cell_products<V: Simd>(
        &self,
        piece: Piece,
        [x, grad, centres]: [*mut f32; 3],
        cells: &Table<2>,
    ) {
        let ([totals, along], width) = (cells.at(piece.block, piece.channel), self.channels);
        // SAFETY: the pointers are where the piece starts, and its cells are this thread's.
        unsafe {
            if !self.is_channels_last {
                return [*totals, *along] = sum_parts!(V, piece.count, |part| {
                    let grad = part.load(grad);
                    [grad, grad * (part.load(x) - V::splat(*centres))]
                });
            }
            totals.write_bytes(0, 2 * width);
            for row in 0..piece.count {
                for_parts!(V, width, |part| {
                    let grad = part.load(grad.add(row * width));
                    part.add_to(totals, grad);
                    part.add_to(along, grad * (part.load(x.add(row * width)) - part.load(centres)))
                });
            }
        }
    }
}
