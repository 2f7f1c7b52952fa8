//! Thin products as dot products, which read the columns of `b` where they lie.

use std::ops::Range;

use foldspar_core::Element;

use super::cache::{LINE, prefetch};
use super::copy::padded;
use super::matrix::{Stored, even_step, pieces, strips};
use super::vector::Vector;
use super::{Matrix, Number, Operand, Product};
use crate::scalar::Number as _;
use crate::scratch::Scratch;

/// The most rows for which this beats transposing `b`.
pub(super) const MOST: usize = 32;

/// The columns of a tile.
const COLUMNS: usize = 4;

/// The most bytes of `a` that are read for each column. The more of a column is read at once, the faster it streams.
const BLOCK_BYTES: usize = 128 << 10;

/// Computes a part of `product`, whose `b` has contiguous columns. Its `out` and addend may have any strides.
pub(super) unsafe fn run<T: Number>(product: &Product<'_, T>, rows: Range<usize>, columns: Range<usize>) {
    let Product { kernels, m, k, a, b, .. } = *product;
    let step = even_step(k, BLOCK_BYTES / size_of::<T>() / m.max(8), kernels.lanes);
    // A copy of a few rows is aligned and spread over the cache sets, which repays it if it is read often.
    let a_in_place = match a {
        Operand::Strided(a) if a.column_stride == 1 && columns.len() < 128 => Some(a),
        _ => None,
    };
    let stride = padded(kernels, step);
    let a_scratch = Scratch::new(if a_in_place.is_some() { 0 } else { rows.len() * stride });
    let b_in_place = b.stored();
    let b_scratch = Scratch::new(if b_in_place.is_some() { 0 } else { COLUMNS * stride });
    let dots = &kernels.thin(b_in_place.map_or(T::DTYPE, |b| b.dtype)).dots;
    for depth in pieces(0..k, step) {
        let addend = if depth.start == 0 { product.addend } else { Some(product.out) };
        // SAFETY: the caller vouches for the matrices, and each scratch holds the rows copied to it.
        unsafe {
            let a = match a_in_place {
                Some(a) => a.from(rows.start, depth.start),
                None => a.read_rows(kernels, rows.clone(), depth.clone(), &a_scratch),
            };
            for (first, count, apart) in tiles(columns.clone(), b_in_place.is_some()) {
                let b = match b_in_place {
                    Some(b) => b.from(depth.start, first).step_by(apart),
                    None => {
                        let copy = b.transposed().read_rows(
                            kernels,
                            first..first + count,
                            depth.clone(),
                            &b_scratch,
                        );
                        Stored::new(copy.transposed())
                    }
                };
                for strip in strips(rows.clone(), kernels.dot_rows) {
                    let part = |matrix: Matrix<T>| matrix.from(strip.start, first).step_by(apart);
                    dots[strip.len() - 1].expect("a strip fits a tile")(&Dots {
                        a: a.from(strip.start - rows.start, 0),
                        b,
                        depth: depth.len(),
                        columns: count,
                        out: part(product.out),
                        scale: product.scale,
                        addend: addend.map(part),
                    });
                }
            }
        }
    }
}

/// The first column of each tile, how many it has, and how far apart they are. If they `may_spread`, each goes on in
/// memory where that of the tile before ended: four such streams measured 27 GB/s, and four neighbours 17.
#[inline(always)]
fn tiles(columns: Range<usize>, may_spread: bool) -> impl Iterator<Item = (usize, usize, usize)> {
    let apart = if may_spread { columns.len() / COLUMNS } else { 0 };
    let rest = pieces(columns.start + apart * COLUMNS..columns.end, COLUMNS);
    let spread = (columns.start..columns.start + apart).map(move |first| (first, COLUMNS, apart));
    spread.chain(rest.map(|tile| (tile.start, tile.len(), 1)))
}

/// The operands of one tile. The rows of `a` and the columns of `b` are contiguous.
pub(super) struct Dots<T> {
    a: Matrix<T>,
    b: Stored,
    depth: usize,
    columns: usize,
    out: Matrix<T>,
    scale: Option<T>,
    addend: Option<Matrix<T>>,
}

/// Computes a tile of `R` rows, for a `b` of `S`.
#[allow(clippy::needless_range_loop)]
pub(super) unsafe fn dots<V: Vector, S: Element, const R: usize>(tile: &Dots<V::Item>) {
    V::vectorize(
        #[inline(always)]
        || {
            let Dots { a, b, depth, columns, out, scale, addend } = *tile;
            let a: [_; R] = std::array::from_fn(|row| a.at(row, 0));
            // A narrow tile repeats its last column.
            let b: [_; COLUMNS] = std::array::from_fn(|column| b.of::<S>().at(0, column.min(columns - 1)));
            let mut sums = [[V::zero(); COLUMNS]; R];
            // SAFETY: the caller vouches for `depth` elements of each row and column, and for the tile of `out`.
            unsafe {
                let pair = 2 * V::LANES;
                for at in (0..depth / pair).map(|index| index * pair) {
                    for column in b {
                        prefetch(
                            column.add(at).wrapping_byte_add(if size_of::<S>() > 2 { 4 } else { 16 } * LINE),
                        );
                    }
                    accumulate::<V, S, R, false>(&mut sums, a, b, at, V::LANES);
                    accumulate::<V, S, R, false>(&mut sums, a, b, at + V::LANES, V::LANES);
                }
                for left in pieces(depth - depth % pair..depth, V::LANES) {
                    accumulate::<V, S, R, true>(&mut sums, a, b, left.start, left.len());
                }
                let mut totals = [[V::Item::default(); COLUMNS]; R];
                for row in 0..R {
                    totals[row] = V::sums(sums[row]);
                }
                for row in 0..R {
                    for column in 0..columns {
                        let total = totals[row][column % COLUMNS];
                        let base = addend.map_or(V::Item::default(), |addend| *addend.at(row, column));
                        *out.at(row, column) =
                            scale.map_or(total.plus(base), |scale| total.times(scale).plus(base));
                    }
                }
            }
        },
    );
}

/// Adds the `count` terms that start at `at`, which fill a vector unless `RAGGED`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn accumulate<V: Vector, S: Element, const R: usize, const RAGGED: bool>(
    sums: &mut [[V; COLUMNS]; R],
    a: [*mut V::Item; R],
    b: [*mut S; COLUMNS],
    at: usize,
    count: usize,
) {
    let mut left = [V::zero(); R];
    // SAFETY: the caller vouches for the terms.
    unsafe {
        for row in 0..R {
            left[row] = if RAGGED { V::load_partial(a[row].add(at), count) } else { V::load(a[row].add(at)) };
        }
        for column in 0..COLUMNS {
            let from = b[column].add(at);
            let right = if RAGGED { V::load_partial_from(from, count) } else { V::load_from(from) };
            for row in 0..R {
                sums[row][column] = left[row].mul_add(right, sums[row][column]);
            }
        }
    }
}
