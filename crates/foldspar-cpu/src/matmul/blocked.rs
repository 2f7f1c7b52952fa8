//! The general route: strips of `a`, in the L1 cache, sweep over a block of `b`, in L2.

use std::ops::Range;

use super::matrix::{even_step, pieces, strips};
use super::scratch::{Scratch, padded};
use super::vector::{LINE, Vector, prefetch};
use super::{Matrix, Number, Operand, Panels, Product};

/// The most terms summed in registers before they are added to the result.
const DEPTH: usize = 384;

/// The rows of `a` that are copied at once: whole strips and whole vectors for every tile shape.
const BAND: usize = 48;

/// The bytes of `b` that stay in the L1 cache while the strips pass.
const L1_SHARE: usize = 16 << 10;

/// How a product is cut into blocks, and which operands are copied.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    /// The rows of a block of `b`. Unlike the rest, this shows in the rounding of the result.
    depth: usize,
    /// The most columns of a block of `b`.
    columns: usize,
    pub(super) packs_b: bool,
}

impl Blocking {
    pub(super) fn new<T: Number>(product: &Product<'_, T>) -> Blocking {
        let Product { kernels, m, n, k, b, .. } = *product;
        let depth = even_step(k, DEPTH, 1);
        let columns = ((256 << 10) / size_of::<T>() / depth).max(kernels.width);
        match b {
            Operand::Strided(Matrix { column_stride: 1, .. }) if k * n * size_of::<T>() <= L1_SHARE => {
                Blocking { depth, columns, packs_b: false }
            }
            Operand::Strided(Matrix { column_stride: 1, .. }) if m <= 32 => {
                Blocking { depth: even_step(k, 16, 1), columns: 2048, packs_b: false }
            }
            _ => Blocking { depth, columns, packs_b: !matches!(b, Operand::Packed(_)) },
        }
    }

    /// Computes a part of `product` that starts at the edge of a panel.
    pub(super) unsafe fn run<T: Number>(
        self,
        product: &Product<'_, T>,
        rows: Range<usize>,
        columns: Range<usize>,
    ) {
        let Product { kernels, k, a, b, .. } = *product;
        let step = even_step(columns.len(), self.columns, kernels.width);
        let a_in_place = match a {
            Operand::Strided(a) if a.column_stride == 1 || rows.len() <= 16 || columns.len() <= 64 => Some(a),
            _ => None,
        };
        let b_scratch = Scratch::new(if self.packs_b { self.depth * step } else { 0 });
        let a_scratch =
            Scratch::new(if a_in_place.is_some() { 0 } else { BAND * padded(kernels, self.depth) });
        for columns in pieces(columns, step) {
            // An empty sum still has to write its zeros.
            for depth in pieces(0..k.max(1), self.depth).map(|depth| depth.start..depth.end.min(k)) {
                // SAFETY: the caller vouches for the matrices, and each scratch holds the block copied to it.
                unsafe {
                    let panels = match b {
                        Operand::Packed(b) => b.panels().from(depth.start, columns.start),
                        Operand::Strided(b) if !self.packs_b => {
                            Panels::within(b.from(depth.start, columns.start), kernels.width)
                        }
                        _ => {
                            let panels = Panels::packed(b_scratch.first(), kernels.width, depth.len());
                            b.read(kernels, depth.clone(), columns.clone(), panels);
                            panels
                        }
                    };
                    for band in pieces(rows.clone(), if a_in_place.is_some() { rows.len() } else { BAND }) {
                        let a = match a_in_place {
                            Some(a) => a.from(band.start, depth.start),
                            None => a.read_rows(kernels, band.clone(), depth.clone(), &a_scratch),
                        };
                        sweep(product, a, panels, band, &columns, &depth);
                    }
                }
            }
        }
    }
}

/// Adds the terms `depth` to a part of the result. `a` and `b` start at the elements that it needs first.
unsafe fn sweep<T: Number>(
    product: &Product<'_, T>,
    a: Matrix<T>,
    b: Panels<T>,
    rows: Range<usize>,
    columns: &Range<usize>,
    depth: &Range<usize>,
) {
    let kernels = product.kernels;
    let ragged = columns.len() & (kernels.width - 1);
    let whole = columns.len() - ragged;
    let vectors = ragged.div_ceil(kernels.lanes);
    let is_packed = b.row_stride == b.width as isize;
    let ahead = if is_packed { 16 * b.row_stride } else { 2 * b.width as isize };
    for strip in strips(rows.clone(), kernels.rows) {
        let operands = |skip: usize, count: usize| Strip {
            a: a.from(strip.start - rows.start, 0),
            b: b.from(0, skip),
            depth: depth.len(),
            columns: count,
            ahead,
            out: product.out.from(strip.start, columns.start + skip),
            scale: product.scale,
            addend: product
                .addend_at(depth.start)
                .map(|addend| addend.from(strip.start, columns.start + skip)),
        };
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            if whole > 0 {
                kernels.whole[strip.len() - 1].expect("a strip fits a tile")(&operands(0, whole));
            }
            if ragged > 0 {
                kernels.ragged[strip.len() - 1][vectors - 1].expect("a strip fits a tile")(&operands(
                    whole, ragged,
                ));
            }
        }
        if let Some(finish) = product.finish
            && depth.end == product.k
        {
            finish(strip, columns.clone());
        }
    }
}

/// The operands of a row of tiles.
pub(super) struct Strip<T> {
    a: Matrix<T>,
    b: Panels<T>,
    depth: usize,
    columns: usize,
    /// How far past each row of a panel to prefetch.
    ahead: isize,
    out: Matrix<T>,
    scale: Option<T>,
    addend: Option<Matrix<T>>,
}

/// Computes tiles of `R` rows by `W` vectors: whole ones, or if `RAGGED`, one whose last vector may not be full.
pub(super) unsafe fn strip<V: Vector, const R: usize, const W: usize, const RAGGED: bool>(
    strip: &Strip<V::Item>,
) {
    V::vectorize(
        #[inline(always)]
        || {
            let width = W * V::LANES;
            let (tiles, last) = if RAGGED {
                (1, strip.columns + V::LANES - width)
            } else {
                (strip.columns / width, V::LANES)
            };
            for tile in 0..tiles {
                // SAFETY: the caller vouches for the matrices.
                unsafe {
                    let sums = multiply::<V, R, W, RAGGED>(strip, tile, last);
                    write::<V, R, W>(strip, sums, tile * width, last);
                }
            }
        },
    );
}

/// The product of the strip and one panel, whose last vector has `last` elements.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn multiply<V: Vector, const R: usize, const W: usize, const RAGGED: bool>(
    strip: &Strip<V::Item>,
    panel: usize,
    last: usize,
) -> [[V; W]; R] {
    let lines = (W * size_of::<V>()).div_ceil(LINE);
    for row in 0..R {
        for line in 0..lines {
            prefetch(strip.out.at(row, panel * W * V::LANES).wrapping_byte_add(line * LINE));
        }
    }
    let mut sums = [[V::zero(); W]; R];
    let (mut a, mut b) = (strip.a, strip.b.first.wrapping_add(panel * strip.b.panel_stride));
    for _ in 0..strip.depth {
        let mut right = [V::zero(); W];
        // SAFETY: the caller vouches for `depth` columns of the strip and rows of the panel.
        unsafe {
            for vector in 0..W {
                let from = b.add(vector * V::LANES);
                right[vector] =
                    if RAGGED && vector == W - 1 { V::load_partial(from, last) } else { V::load(from) };
            }
            for line in 0..lines {
                prefetch(b.wrapping_offset(strip.ahead).wrapping_byte_add(line * LINE));
            }
            for row in 0..R {
                let left = V::splat(*a.at(row, 0));
                for vector in 0..W {
                    sums[row][vector] = left.mul_add(right[vector], sums[row][vector]);
                }
            }
        }
        (a, b) = (a.from(0, 1), b.wrapping_offset(strip.b.row_stride));
    }
    sums
}

/// Scales a tile, adds the addend and stores it at `column`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn write<V: Vector, const R: usize, const W: usize>(
    strip: &Strip<V::Item>,
    mut sums: [[V; W]; R],
    column: usize,
    last: usize,
) {
    // Unrolled, so that the sums stay in registers.
    macro_rules! for_each_sum {
        (|$sum:ident, $row:pat_param, $offset:pat_param, $is_full:pat_param| $body:expr) => {
            for row in 0..R {
                for vector in 0..W {
                    let ($row, $offset, $is_full) =
                        (row, column + vector * V::LANES, vector < W - 1 || last == V::LANES);
                    let $sum = &mut sums[row][vector];
                    $body;
                }
            }
        };
    }
    let Strip { out, scale, addend, .. } = *strip;
    if let Some(scale) = scale {
        for_each_sum!(|sum, _, _, _| *sum = sum.mul_add(V::splat(scale), V::zero()));
    }
    // SAFETY: the caller vouches for the tile of `out` and of the addend.
    unsafe {
        match addend {
            Some(addend) if addend.column_stride == 0 => {
                for_each_sum!(|sum, row, _, _| *sum = sum.add(V::splat(*addend.at(row, 0))));
            }
            Some(addend) => for_each_sum!(|sum, row, offset, is_full| {
                let from = addend.at(row, 0).add(offset);
                *sum = sum.add(if is_full { V::load(from) } else { V::load_partial(from, last) });
            }),
            None => {}
        }
        for_each_sum!(|sum, row, offset, is_full| {
            let to = out.at(row, 0).add(offset);
            if is_full { sum.store(to) } else { sum.store_partial(to, last) }
        });
    }
}
