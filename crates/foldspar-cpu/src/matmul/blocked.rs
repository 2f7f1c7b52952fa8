//! The general route: strips of `a`, in the L1 cache, sweep over a block of `b`, in L2.

use std::ops::Range;

use super::cache::{LINE, Upcoming, level_2_bytes};
use super::copy::padded;
use super::matrix::{even_step, pieces, strips};
use super::tile::Strip;
use super::{Matrix, Number, Operand, Panels, Product};
use crate::scratch::Scratch;

/// The most terms summed in registers before they are added to the result.
const DEPTH: usize = 384;

/// The same where a strip this deep fits the L1 cache, and several panels fit L2.
const GREAT_DEPTH: usize = 768;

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
    /// Whether `b` is packed and too large to stay in L2, so that each block fetches the next.
    looks_ahead: bool,
}

impl Blocking {
    pub(super) fn new<T: Number>(product: &Product<'_, T>) -> Blocking {
        let Product { kernels, m, n, k, a, b, .. } = *product;
        let feed = Blocking::feed(product);
        // Deeper blocks are narrower, and an `a` that is not read in place is copied for each of them.
        let may_be_deep = size_of::<T>() <= 4
            && kernels.width * size_of::<T>() <= LINE
            && matches!(a, Operand::Strided(Matrix { column_stride: 1, .. }));
        let depth = match feed {
            // Fewer rows stream faster, but each block costs a pass over the result.
            Feed::Streamed if m <= 2 => 8,
            Feed::Streamed if m <= 8 => 16,
            Feed::Streamed => 32,
            _ => even_step(k, if may_be_deep { GREAT_DEPTH } else { DEPTH }, 16).min(k.max(1)),
        };
        let looks_ahead = matches!(b, Operand::Packed(_)) && k * n * size_of::<T>() > level_2_bytes();
        // The rest of the cache is for `a` and the result as they pass through.
        let bytes = level_2_bytes() / 8 * 5 / if looks_ahead { 2 } else { 1 };
        let columns =
            (bytes / size_of::<T>() / depth / kernels.width * kernels.width).clamp(kernels.width, 4096);
        Blocking { feed, depth, columns, looks_ahead }
    }

    fn feed<T: Number>(product: &Product<'_, T>) -> Feed {
        let Product { kernels, m, n, k, b, b_is_weight, .. } = *product;
        let Operand::Strided(Matrix { first, row_stride, column_stride: 1 }) = b else { return Feed::Packed };
        let row_bytes = row_stride.unsigned_abs() * size_of::<T>();
        // Rows that lie further apart than this defeat the prefetchers, and often share their cache sets.
        // One row of `a` has a kernel of its own for streaming, which wins from much shorter rows of `b`.
        let is_compact = row_bytes < if m == 1 { 512 } else { 2048 } || k <= 8;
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
        let Product { kernels, n, k, b, .. } = *product;
        let step = even_step(columns.len(), self.columns, kernels.width);
        let packs_b = self.feed == Feed::Packed && !matches!(b, Operand::Packed(_));
        let b_scratch = Scratch::new(if packs_b { self.depth * step } else { 0 });
        // Shallow blocks pass over their sums so often that these are kept apart from `out`, where the prefetcher
        // would keep taking the cache lines of the next thread's part.
        let sums_stride =
            if self.feed == Feed::Streamed && k > self.depth { padded(kernels, step) } else { 0 };
        let sums_scratch = Scratch::new(rows.len() * sums_stride);
        for columns in pieces(columns, step) {
            let out = product.out.from(rows.start, columns.start);
            let sums =
                if sums_stride > 0 { Matrix::row_major(sums_scratch.first(), sums_stride) } else { out };
            let mut addend = product.addend.map(|addend| addend.from(rows.start, columns.start));
            // An empty sum still has to write its zeros.
            for depth in pieces(0..k.max(1), self.depth).map(|depth| depth.start..depth.end.min(k)) {
                let next = match b {
                    Operand::Packed(b) if self.looks_ahead && depth.end < k => {
                        Some(b.at(depth.end, columns.start))
                    }
                    Operand::Packed(b) if self.looks_ahead && columns.end < n => Some(b.at(0, columns.end)),
                    _ => None,
                };
                let (b, ahead) = match b {
                    Operand::Packed(b) => self.with_lead(b.from(depth.start, columns.start)),
                    Operand::Strided(b) if !packs_b => {
                        self.with_lead(Panels::within(b.from(depth.start, columns.start), kernels.width))
                    }
                    _ => {
                        let panels = Panels::packed(b_scratch.first(), kernels.width, depth.len());
                        // SAFETY: the caller vouches for `b`, and the scratch holds a block.
                        unsafe { b.read(kernels, depth.clone(), columns.clone(), panels) };
                        self.with_lead(panels)
                    }
                };
                let upcoming = next.map_or(Upcoming::none(b.first), |next| {
                    Upcoming::new(next, kernels.width, rows.len().div_ceil(kernels.rows))
                });
                let out = if depth.end == k { out } else { sums };
                let block = Block {
                    rows: rows.clone(),
                    columns: columns.clone(),
                    depth,
                    b,
                    ahead,
                    upcoming,
                    out,
                    addend,
                };
                // SAFETY: the caller vouches for the matrices, and the scratch holds the sums.
                unsafe { block.run(product) };
                addend = Some(sums);
            }
        }
    }

    /// `b`, and how far ahead in it to prefetch: along the rows if it is streamed, and otherwise down the panel.
    fn with_lead<T: Copy>(self, b: Panels<T>) -> (Panels<T>, isize) {
        let along = b.width.max(3 * LINE / size_of::<T>()) as isize;
        (b, if self.feed == Feed::Streamed { along } else { 8 * b.row_stride })
    }
}

/// The terms `depth` of a part of the result. The matrices start at the elements that it needs first.
struct Block<T> {
    rows: Range<usize>,
    columns: Range<usize>,
    depth: Range<usize>,
    b: Panels<T>,
    ahead: isize,
    /// Through the next block's first panel, over all the strips.
    upcoming: Upcoming,
    out: Matrix<T>,
    addend: Option<Matrix<T>>,
}

impl<T: Number> Block<T> {
    unsafe fn run(&self, product: &Product<'_, T>) {
        let (kernels, rows, depth) = (product.kernels, self.rows.clone(), self.depth.clone());
        // SAFETY: the caller vouches for the matrices, and the scratch holds a band.
        unsafe {
            match product.a {
                // Strided rows take a cache line for each element, which only a small part can afford.
                Operand::Strided(a)
                    if a.column_stride == 1 || rows.len() <= FEW_ROWS / 2 || self.columns.len() <= 64 =>
                {
                    self.sweep(product, a.from(rows.start, depth.start), rows);
                }
                a => {
                    let scratch = Scratch::new(BAND * padded(kernels, depth.len()));
                    for band in pieces(rows, BAND) {
                        self.sweep(
                            product,
                            a.read_rows(kernels, band.clone(), depth.clone(), &scratch),
                            band,
                        );
                    }
                }
            }
        }
    }

    /// Computes `rows`, the first of which is the first of `a`.
    unsafe fn sweep(&self, product: &Product<'_, T>, a: Matrix<T>, rows: Range<usize>) {
        let kernels = product.kernels;
        let ragged = self.columns.len() & (kernels.width - 1);
        let whole = self.columns.len() - ragged;
        let vectors = ragged.div_ceil(kernels.lanes);
        let tail = product.tail.filter(|_| self.depth.end == product.k);
        for strip in strips(rows.clone(), kernels.rows) {
            let row = strip.start - self.rows.start;
            let upcoming = self.upcoming.after(row.div_ceil(kernels.rows) * self.depth.len());
            let operands = |column: usize, columns: usize| Strip {
                a: a.from(strip.start - rows.start, 0),
                b: self.b.from(0, column),
                depth: self.depth.len(),
                columns,
                ahead: self.ahead,
                upcoming: upcoming.beside(self.b.at(0, column).addr() - self.b.first.addr()),
                out: self.out.from(row, column),
                scale: product.scale,
                addend: self.addend.map(|addend| addend.from(row, column)),
                tail: tail.map(|tail| (tail, [strip.start, self.columns.start + column])),
            };
            // SAFETY: the caller vouches for the matrices.
            unsafe {
                if whole > 0 {
                    kernels.whole[strip.len() - 1].expect("a strip fits a tile")(&operands(0, whole));
                }
                if ragged > 0 {
                    let kernel = kernels.ragged[strip.len() - 1][vectors - 1];
                    kernel.expect("a strip fits a tile")(&operands(whole, ragged));
                }
            }
            if let Some(finish) = product.finish
                && self.depth.end == product.k
            {
                finish(strip, self.columns.clone());
            }
        }
    }
}
