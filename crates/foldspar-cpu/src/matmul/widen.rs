//! Operands whose products are summed in a wider type.

use std::ops::Range;

use foldspar_core::{DType, Element};

use super::matrix::{Stored, pieces};
use super::{Matrix, Number, Operand, Panels, Source};
use crate::simd::{Isa, Simd, stored, with_simd};

/// A matrix of `S`, read as a wider type.
pub(super) struct Widened<S> {
    /// It is stored so that its rows are the contiguous way, if either is.
    matrix: Matrix<S>,
    is_transposed: bool,
    isa: Isa,
}

impl<S: Element> Widened<S> {
    pub(super) fn new(isa: Isa, matrix: Matrix<S>) -> Widened<S> {
        let is_transposed = matrix.row_stride == 1 && matrix.column_stride != 1;
        Widened { matrix: if is_transposed { matrix.transposed() } else { matrix }, is_transposed, isa }
    }

    /// The matrix as a factor of a product in `T`, which reads it directly if it is of that type already.
    pub(super) fn operand<T: Number>(&self) -> Operand<'_, T> {
        let operand = if const { size_of::<S>() == size_of::<T>() } {
            Operand::Strided(self.matrix.cast())
        } else {
            Operand::Source(self)
        };
        if self.is_transposed { operand.transposed() } else { operand }
    }
}

impl<S: Element, T: Number> Source<T> for Widened<S> {
    unsafe fn read(&self, rows: Range<usize>, columns: Range<usize>, to: Panels<T>) {
        let from = self.matrix.from(rows.start, columns.start);
        let mut done = 0;
        // SAFETY: the caller vouches for both blocks, and halves are summed in f32.
        unsafe {
            if const { is_half::<S>() } && from.column_stride == 1 {
                let Panels { first, width, row_stride, panel_stride } = to;
                let to = Panels { first: first.cast(), width, row_stride, panel_stride };
                done = with_simd!(self.isa, V => widen_halves::<V, S>(from, rows.len(), columns.len(), to));
            }
            for row in 0..rows.len() {
                for column in done..columns.len() {
                    *to.at(row, column) = (*from.at(row, column)).cast();
                }
            }
        }
    }

    fn halves(&self) -> Option<Stored> {
        (is_half::<S>() && self.matrix.column_stride == 1).then(|| Stored::new(self.matrix))
    }
}

pub(super) const fn is_half<S: Element>() -> bool {
    matches!(S::DTYPE, DType::F16 | DType::BF16)
}

/// Rounds the sums at `from`, plus any `addend`, into the halves at `to`, as far as whole vectors go within `len`. It
/// returns how many those are.
pub(super) unsafe fn narrow<S: Element>(
    isa: Isa,
    from: *const f32,
    addend: Option<*mut S>,
    to: *mut S,
    len: usize,
) -> usize {
    with_simd!(isa, V => {
        let whole = len - len % V::LANES;
        for at in (0..whole).step_by(V::LANES) {
            // SAFETY: the caller vouches for `len` elements of each.
            unsafe {
                let mut sum = V::load(from.add(at));
                if let Some(addend) = addend {
                    sum = sum + stored::load::<V, S>(addend.add(at));
                }
                stored::store(sum, to.add(at));
            }
        }
        whole
    })
}

/// Widens the whole vectors of each row, and returns how many columns they cover.
#[inline(always)]
unsafe fn widen_halves<V: Simd, S: Element>(
    from: Matrix<S>,
    rows: usize,
    columns: usize,
    to: Panels<f32>,
) -> usize {
    let whole = columns - columns % V::LANES;
    for rows in pieces(0..rows, 4) {
        for column in (0..whole).step_by(V::LANES) {
            let (from, to) = (from.from(0, column), to.from(0, column));
            for row in rows.clone() {
                // SAFETY: the caller vouches for both blocks.
                unsafe { stored::load::<V, S>(from.at(row, 0)).store(to.at(row, 0)) };
            }
        }
    }
    whole
}
