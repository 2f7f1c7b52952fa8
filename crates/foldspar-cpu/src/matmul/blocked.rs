//! The general route: strips of `a`, in the L1 cache, sweep over a block of `b`, in L2.

use std::ops::Range;

use super::cache::{LINE, level_2_bytes};
use super::matrix::{even_step, pieces, strips};
use super::scratch::{Scratch, padded};
use super::tile::Strip;
use super::{Matrix, Number, Operand, Panels, Product};

/// The most terms summed in registers before they are added to the result.
const DEPTH: usize = 384;

/// The rows of `a` that are copied at once: whole strips and whole vectors for every tile shape.
const BAND: usize = 48;

/// The most rows of `a` for which `b` is read too few times to repay packing it.
const FEW_ROWS: usize = 32;

/// How a block of `b` reaches the kernel.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Feed {
    /// Through panels, packed now or beforehand.
    Packed,
    /// In place, a panel at a time.
    InPlace,
    /// In place, a few long rows at a time, so that memory is read in order. Such shallow blocks round differently.
    Streamed,
}

/// How a product is cut into blocks, and which operands are copied.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub(super) feed: Feed,
    /// The rows of a block of `b`. Unlike the rest, this shows in the rounding of the result.
    depth: usize,
    /// The most columns of a block of `b`.
    columns: usize,
}

impl Blocking {
    pub(super) fn new<T: Number>(product: &Product<'_, T>) -> Blocking {
        let Product { kernels, m, k, .. } = *product;
        let feed = Blocking::feed(product);
        let depth = match feed {
            // Fewer rows stream faster, but each block costs a pass over the result.
            Feed::Streamed if m <= 2 => 8,
            Feed::Streamed if m <= 8 => 16,
            Feed::Streamed => 32,
            _ => even_step(k, DEPTH, 16).min(k.max(1)),
        };
        // The rest of the cache is for `a` and the result as they pass through.
        let columns = (level_2_bytes() / 8 * 5 / size_of::<T>() / depth).clamp(kernels.width, 4096);
        Blocking { feed, depth, columns }
    }

    fn feed<T: Number>(product: &Product<'_, T>) -> Feed {
        let Product { kernels, m, n, k, b, b_is_weight, .. } = *product;
        let Operand::Strided(Matrix { first, row_stride, column_stride: 1 }) = b else { return Feed::Packed };
        let row_bytes = row_stride.unsigned_abs() * size_of::<T>();
        // Rows that lie further apart than this defeat the prefetchers, and often share their cache sets.
        let is_compact = row_bytes < 2048 || k <= 8;
        let is_small = k * row_bytes.max(n * size_of::<T>()) <= 64 << 10;
        // The address chooses only between feeds that round alike.
        let splits_vectors = !(row_bytes | first.addr()).is_multiple_of(kernels.lanes * size_of::<T>());
        if is_compact && m <= FEW_ROWS || is_small && (m <= 2 * FEW_ROWS || !splits_vectors) {
            Feed::InPlace
        } else if m <= if b_is_weight { 4 } else { FEW_ROWS.min(3 * kernels.lanes) } {
            Feed::Streamed
        } else {
            Feed::Packed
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
        // Strided rows take a cache line for each element, which only a small part can afford.
        let a_in_place = match a {
            Operand::Strided(a) if a.column_stride == 1 || rows.len() <= 16 || columns.len() <= 64 => Some(a),
            _ => None,
        };
        let packs_b = self.feed == Feed::Packed && !matches!(b, Operand::Packed(_));
        let b_scratch = Scratch::new(if packs_b { self.depth * step } else { 0 });
        let a_scratch =
            Scratch::new(if a_in_place.is_some() { 0 } else { BAND * padded(kernels, self.depth) });
        for columns in pieces(columns, step) {
            // An empty sum still has to write its zeros.
            for depth in pieces(0..k.max(1), self.depth).map(|depth| depth.start..depth.end.min(k)) {
                // SAFETY: the caller vouches for the matrices, and each scratch holds the block copied to it.
                unsafe {
                    let panels = match b {
                        Operand::Packed(b) => b.panels().from(depth.start, columns.start),
                        Operand::Strided(b) if !packs_b => {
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
                        self.sweep(product, a, panels, band, &columns, &depth);
                    }
                }
            }
        }
    }

    /// Adds the terms `depth` to a part of the result. `a` and `b` start at the elements that it needs first.
    unsafe fn sweep<T: Number>(
        self,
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
        let ahead =
            if self.feed == Feed::Streamed { (4 * LINE / size_of::<T>()) as isize } else { 8 * b.row_stride };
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
}
