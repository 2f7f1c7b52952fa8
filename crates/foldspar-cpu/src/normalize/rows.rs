//! Layer and RMS normalisation: each row is finished while it is in the first-level cache.

use foldspar_core::op::Norm;
use foldspar_core::{DType, Layout, Result};

use super::{Floats, GRAIN, column_sums, moments};
use crate::pool;
use crate::scratch::Temporary;
use crate::simd::line::{for_parts, sum_parts};
use crate::simd::{Isa, Simd, with_simd};

pub(super) struct Rows {
    isa: Isa,
    count: usize,
    width: usize,
    is_centred: bool,
    eps: f32,
}

impl Rows {
    pub fn new(norm: Norm, eps: f64, layout: &Layout) -> Rows {
        let (count, width) = (layout.shape[0], layout.shape[1]);
        Rows { isa: Isa::current(), count, width, is_centred: norm == Norm::Layer, eps: eps as f32 }
    }

    /// # Safety
    /// The operands are those of [`Op::Normalize`](foldspar_core::op::Op::Normalize), in row-major order.
    pub unsafe fn forward(&self, [x, weight, bias]: [Floats; 3], [y, means, variances]: [Floats; 3]) {
        let width = self.width;
        pool::split(self.count, GRAIN.div_ceil(width), |rows| {
            // SAFETY: no other thread has these rows of the outputs.
            with_simd!(self.isa, V => unsafe {
                let (weight, bias) = (weight.at(0), bias.at(0));
                for row in rows {
                    let (x, y) = (x.at(row * width), y.at(row * width));
                    let (mean, squares) = moments::<V>(x, width, self.is_centred);
                    let variance = squares / width as f32;
                    (*means.at(row), *variances.at(row)) = (mean, variance);
                    let (mean, scale) = (V::splat(mean), V::splat(1.0 / (variance + self.eps).sqrt()));
                    for_parts!(V, width, |part| {
                        part.store(y, ((part.load(x) - mean) * scale).mul_add(part.load(weight), part.load(bias)))
                    });
                }
            })
        });
    }

    /// # Safety
    /// The operands are those of [`Op::NormalizeGrad`](foldspar_core::op::Op::NormalizeGrad), in row-major order.
    pub unsafe fn backward(&self, inputs: [Floats; 5], [dx, dweight, dbias]: [Floats; 3]) -> Result<()> {
        let width = self.width;
        let block_rows = (GRAIN / 2 / width).clamp(16, 128);
        let blocks = self.count.div_ceil(block_rows);
        // Each block of rows adds up its own share of the gradients of the weight and the bias.
        let shares = Temporary::new([blocks, 2 * width].into(), DType::F32)?;
        let shares = Floats::of(shares.view());
        pool::split(blocks, GRAIN.div_ceil(block_rows * width), |blocks| {
            // SAFETY: no other thread has these blocks' rows and shares.
            with_simd!(self.isa, V => unsafe {
                for block in blocks {
                    let share = shares.at(block * 2 * width);
                    share.write_bytes(0, 2 * width);
                    for row in block * block_rows..self.count.min((block + 1) * block_rows) {
                        self.backward_row::<V>(row, inputs, dx.at(row * width), share);
                    }
                }
            })
        });
        // SAFETY: every share is written, and each of the two gradients has `width` elements.
        unsafe {
            let sums =
                column_sums(0..blocks, 2 * width, |block, at| (*shares.at(block * 2 * width + at)).into());
            for at in 0..width {
                (*dweight.at(at), *dbias.at(at)) = (sums[at] as f32, sums[width + at] as f32);
            }
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn backward_row<V: Simd>(&self, row: usize, inputs: [Floats; 5], dx: *mut f32, share: *mut f32) {
        let ([x, grad, weight, means, variances], width) = (inputs, self.width);
        let (x, grad, weight) = (x.at(row * width), grad.at(row * width), weight.at(0));
        // SAFETY: each line has `width` elements, and `share` has twice that.
        unsafe {
            let mean = V::splat(*means.at(row));
            let scale = V::splat(1.0 / (*variances.at(row) + self.eps).sqrt());
            let [total, along] = sum_parts!(V, width, |part| {
                let (grad, unit) = (part.load(grad), (part.load(x) - mean) * scale);
                part.add_to(share, grad * unit);
                part.add_to(share.add(width), grad);
                let weighted = grad * part.load(weight);
                [weighted, weighted * unit]
            });
            let shift = V::splat(if self.is_centred { -total / width as f32 } else { 0.0 });
            let slope = V::splat(-along / width as f32) * scale;
            for_parts!(V, width, |part| {
                let direct = part.load(grad).mul_add(part.load(weight), shift);
                part.store(dx, (part.load(x) - mean).mul_add(slope, direct) * scale)
            });
        }
    }
}
