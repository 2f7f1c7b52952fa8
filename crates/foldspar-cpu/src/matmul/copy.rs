//! Copies blocks of an operand into the order that a kernel reads.

use std::ops::Range;

use super::cache::LINE;
use super::matrix::pieces;
use super::vector::Vector;
use super::{Kernels, Matrix, Number, Operand, Panels};
use crate::scratch::Scratch;
use crate::simd::MAX_LANES;

impl<T: Number> Operand<'_, T> {
    /// Writes a block to `to`, whose rows have room up to a whole panel.
    pub(super) unsafe fn read(
        &self,
        kernels: &Kernels<T>,
        rows: Range<usize>,
        columns: Range<usize>,
        to: Panels<T>,
    ) {
        // SAFETY: the caller vouches for the block and for `to`; the scratch holds a panel's transpose.
        unsafe {
            match *self {
                Operand::Strided(matrix) => {
                    (kernels.copy)(matrix.from(rows.start, columns.start), rows.len(), columns.len(), to);
                }
                Operand::Source(source) => source.read(rows, columns, to),
                Operand::TransposedSource(source) => {
                    let stride = padded(kernels, rows.len());
                    let scratch = Scratch::new(to.width * stride);
                    let band = Matrix::row_major(scratch.first(), stride);
                    for panel in pieces(columns.clone(), to.width) {
                        source.read(panel.clone(), rows.clone(), Panels::within(band, to.width));
                        let to = to.from(0, panel.start - columns.start);
                        (kernels.copy)(band.transposed(), rows.len(), panel.len(), to);
                    }
                }
                Operand::Packed(_) => unreachable!("a packed operand is read where it lies"),
            }
        }
    }

    /// Copies a block into `scratch` with contiguous rows, [`padded`] apart.
    pub(super) unsafe fn read_rows(
        &self,
        kernels: &Kernels<T>,
        rows: Range<usize>,
        columns: Range<usize>,
        scratch: &Scratch<T>,
    ) -> Matrix<T> {
        let copy = Matrix::row_major(scratch.first(), padded(kernels, columns.len()));
        // SAFETY: the caller vouches for the block and the size of the scratch.
        unsafe { self.read(kernels, rows, columns, Panels::within(copy, kernels.width)) };
        copy
    }
}

/// The stride for copied rows of `len` elements: room for whole panels, and an odd number of cache lines, so that
/// rows fall in different cache sets.
pub(super) fn padded<T>(kernels: &Kernels<T>, len: usize) -> usize {
    let line = LINE / size_of::<T>();
    (len.next_multiple_of(kernels.width).div_ceil(line) | 1) * line
}

/// Copies `rows` by `columns` elements into panels of `W` vectors. It may write on to the end of a vector.
pub(super) unsafe fn copy<V: Vector, const W: usize>(
    from: Matrix<V::Item>,
    rows: usize,
    columns: usize,
    to: Panels<V::Item>,
) {
    V::vectorize(
        #[inline(always)]
        || {
            let to = Panels { width: W * V::LANES, ..to };
            // SAFETY: the caller vouches for both blocks.
            unsafe {
                if from.column_stride == 1 {
                    copy_rows::<V, W>(Matrix { column_stride: 1, ..from }, rows, columns, to);
                } else if from.row_stride == 1 {
                    copy_columns::<V>(Matrix { row_stride: 1, ..from }, rows, columns, to);
                } else {
                    for row in 0..rows {
                        for column in 0..columns {
                            *to.at(row, column) = *from.at(row, column);
                        }
                    }
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn copy_rows<V: Vector, const W: usize>(
    from: Matrix<V::Item>,
    rows: usize,
    columns: usize,
    to: Panels<V::Item>,
) {
    let whole = columns - columns % to.width;
    // A few rows at a time: reads stay sequential, and writes fill neighbouring lines.
    for rows in pieces(0..rows, 8) {
        // SAFETY: every access lies within the blocks, but for the end of a last vector in `to`.
        unsafe {
            for panel in 0..whole / to.width {
                for row in rows.clone() {
                    let (from, to) = (from.at(row, panel * to.width), to.at(row, panel * to.width));
                    for vector in 0..W {
                        V::load(from.add(vector * V::LANES)).store(to.add(vector * V::LANES));
                    }
                }
            }
            for lanes in pieces(whole..columns, V::LANES) {
                for row in rows.clone() {
                    V::load_partial(from.at(row, lanes.start), lanes.len()).store(to.at(row, lanes.start));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn copy_columns<V: Vector>(from: Matrix<V::Item>, rows: usize, columns: usize, to: Panels<V::Item>) {
    for columns in pieces(0..columns, V::LANES) {
        let (from, to) = (from.from(0, columns.start), to.from(0, columns.start));
        let whole = if columns.len() == V::LANES { rows - rows % V::LANES } else { 0 };
        // SAFETY: every access lies within the blocks, but for the end of a last vector in `to`.
        unsafe {
            for square in 0..whole / V::LANES {
                let row = square * V::LANES;
                transpose::<V, false>(from.from(row, 0), V::LANES, V::LANES, to.from(row, 0));
            }
            for rows in pieces(whole..rows, V::LANES) {
                transpose::<V, true>(
                    from.from(rows.start, 0),
                    rows.len(),
                    columns.len(),
                    to.from(rows.start, 0),
                );
            }
        }
    }
}

/// Copies at most one vector's length of rows and of columns.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn transpose<V: Vector, const RAGGED: bool>(
    from: Matrix<V::Item>,
    rows: usize,
    columns: usize,
    to: Panels<V::Item>,
) {
    let mut square = [V::zero(); MAX_LANES];
    // SAFETY: the caller vouches for the columns read and the rows written.
    unsafe {
        for column in 0..V::LANES {
            if !RAGGED {
                square[column] = V::load(from.at(0, column));
            } else if column < columns {
                square[column] = V::load_partial(from.at(0, column), rows);
            }
        }
        V::transpose(&mut square);
        for row in 0..V::LANES {
            if row < rows {
                square[row].store(to.at(row, 0));
            }
        }
    }
}
