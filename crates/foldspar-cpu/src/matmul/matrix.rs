//! The ways in which a product finds the elements of its operands.

use std::ops::Range;

use foldspar_core::{DType, Element};

/// Where the elements of a matrix are. Its sizes are the product's. Strides count elements.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Matrix<T> {
    pub first: *mut T,
    pub row_stride: isize,
    pub column_stride: isize,
}

// SAFETY: it is only an address, and each use of that is unsafe.
unsafe impl<T> Sync for Matrix<T> {}

impl<T> Matrix<T> {
    /// Contiguous rows that start `row_stride` apart.
    #[inline(always)]
    pub fn row_major(first: *const T, row_stride: usize) -> Matrix<T> {
        Matrix { first: first.cast_mut(), row_stride: row_stride as isize, column_stride: 1 }
    }

    /// The same elements, with rows and columns swapped.
    #[inline(always)]
    pub fn transposed(self) -> Matrix<T> {
        Matrix { first: self.first, row_stride: self.column_stride, column_stride: self.row_stride }
    }

    /// The same addresses, as those of another type of the same size.
    #[inline(always)]
    pub(super) fn cast<U>(self) -> Matrix<U> {
        Matrix { first: self.first.cast(), row_stride: self.row_stride, column_stride: self.column_stride }
    }

    /// The address of one element.
    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> *mut T {
        self.first.wrapping_offset(row as isize * self.row_stride + column as isize * self.column_stride)
    }

    /// Every `step`th column.
    #[inline(always)]
    pub(super) fn step_by(self, step: usize) -> Matrix<T> {
        Matrix { column_stride: self.column_stride * step as isize, ..self }
    }

    /// The part that starts at one element.
    #[inline(always)]
    pub fn from(&self, row: usize, column: usize) -> Matrix<T> {
        Matrix { first: self.at(row, column), ..*self }
    }
}

/// A [`Matrix`] whose type is known at run time.
#[derive(Clone, Copy)]
pub struct Stored {
    /// Its strides still count elements.
    matrix: Matrix<u8>,
    pub(super) dtype: DType,
}

impl Stored {
    pub(super) fn new<S: Element>(matrix: Matrix<S>) -> Stored {
        Stored { matrix: matrix.cast(), dtype: S::DTYPE }
    }

    /// The matrix, if `S` is its type.
    #[inline(always)]
    pub(super) fn of<S>(self) -> Matrix<S> {
        self.matrix.cast()
    }

    #[inline(always)]
    pub(super) fn step_by(self, step: usize) -> Stored {
        Stored { matrix: self.matrix.step_by(step), ..self }
    }

    #[inline(always)]
    pub(super) fn from(self, row: usize, column: usize) -> Stored {
        let Matrix { first, row_stride, column_stride } = self.matrix;
        let elements = row as isize * row_stride + column as isize * column_stride;
        let first = first.wrapping_offset(elements * self.dtype.element_size() as isize);
        Stored { matrix: Matrix { first, ..self.matrix }, ..self }
    }
}

/// A matrix cut into panels: bands of columns, as wide as a tile, within which each row is contiguous.
#[derive(Clone, Copy)]
pub struct Panels<T> {
    pub(super) first: *mut T,
    /// A power of two, and a multiple of the vector length.
    pub(super) width: usize,
    pub(super) row_stride: isize,
    pub(super) panel_stride: usize,
}

// SAFETY: it is only an address, and each use of that is unsafe.
unsafe impl<T> Sync for Panels<T> {}

impl<T> Panels<T> {
    /// Panels of `rows` rows that follow each other in memory.
    pub(super) fn packed(first: *mut T, width: usize, rows: usize) -> Panels<T> {
        Panels { first, width, row_stride: width as isize, panel_stride: width * rows }
    }

    /// The panels of a matrix whose rows are contiguous, where they lie.
    pub(super) fn within(matrix: Matrix<T>, width: usize) -> Panels<T> {
        Panels { first: matrix.first, width, row_stride: matrix.row_stride, panel_stride: width }
    }

    /// How many columns a panel has: a multiple of the vector length.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    /// The address of one element. The rest of its row follows it, up to the next multiple of the width.
    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> *mut T {
        let across =
            (column >> self.width.trailing_zeros()) * self.panel_stride + (column & (self.width - 1));
        self.first.wrapping_offset(row as isize * self.row_stride + across as isize)
    }

    /// The part that starts at `column`, which is the first of a panel.
    #[inline(always)]
    pub(super) fn from(&self, row: usize, column: usize) -> Panels<T> {
        Panels { first: self.at(row, column), ..*self }
    }
}

/// A matrix that is worked out a block at a time, such as the patches of an image or the widened form of halves.
pub trait Source<T>: Sync {
    /// Writes a block so that its first element is at `to.at(0, 0)`. Each row has room up to a whole panel.
    ///
    /// # Safety
    /// The block lies within the matrix, and `to` has room for it.
    unsafe fn read(&self, rows: Range<usize>, columns: Range<usize>, to: Panels<T>);

    /// The matrix where it lies, if it is of a half type and has contiguous rows.
    fn halves(&self) -> Option<Stored> {
        None
    }
}

/// A factor of a product.
#[derive(Clone, Copy)]
pub enum Operand<'a, T> {
    /// Elements in memory, with any strides.
    Strided(Matrix<T>),
    /// Elements on demand.
    Source(&'a dyn Source<T>),
    /// The transpose of elements on demand.
    TransposedSource(&'a dyn Source<T>),
    /// Elements packed beforehand, for the same kernels. Only the right factor may be.
    Packed(Panels<T>),
}

impl<T: Element> Operand<'_, T> {
    /// The elements where they lie, if the kernels of thin products can read them there.
    pub(super) fn stored(&self) -> Option<Stored> {
        match *self {
            Operand::Strided(matrix) => Some(Stored::new(matrix)),
            Operand::Source(source) => source.halves(),
            Operand::TransposedSource(source) => {
                source.halves().map(|halves| Stored { matrix: halves.matrix.transposed(), ..halves })
            }
            Operand::Packed(_) => None,
        }
    }

    /// Whether the elements of a row come more cheaply together than apart.
    pub(super) fn has_contiguous_rows(&self) -> bool {
        matches!(self, Operand::Strided(Matrix { column_stride: 1, .. }) | Operand::Source(_))
    }

    /// Whether the elements of a column come more cheaply together than apart.
    pub(super) fn has_contiguous_columns(&self) -> bool {
        matches!(self, Operand::Strided(Matrix { row_stride: 1, .. }) | Operand::TransposedSource(_))
    }

    pub(super) fn transposed(self) -> Self {
        match self {
            Operand::Strided(matrix) => Operand::Strided(matrix.transposed()),
            Operand::Source(source) => Operand::TransposedSource(source),
            Operand::TransposedSource(source) => Operand::Source(source),
            Operand::Packed(_) => unreachable!("a packed operand stays on the right"),
        }
    }
}

/// `range` in consecutive pieces of `step`, of which the last may be shorter.
#[inline(always)]
pub(super) fn pieces(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = start..range.end.min(start + step);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// As [`pieces`], but the last two share their length evenly: a tile of few rows cannot keep the processor busy.
#[inline(always)]
pub(super) fn strips(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let left = range.end - start;
        let strip =
            start..start + if left > step && left < 2 * step { left.div_ceil(2) } else { left.min(step) };
        start = strip.end;
        (left > 0).then_some(strip)
    })
}

/// The step, a multiple of `unit`, that cuts `len` into the fewest even pieces of about `most` or less.
#[inline(always)]
pub(super) fn even_step(len: usize, most: usize, unit: usize) -> usize {
    let step = if len <= most { len.max(1) } else { len.div_ceil(len.div_ceil(most)) };
    step.next_multiple_of(unit)
}

/// Part `index` of `0..len` cut into `parts` at multiples of `unit`.
pub(super) fn share(len: usize, unit: usize, index: usize, parts: usize) -> Range<usize> {
    let edge = |index: usize| len.min((len.div_ceil(unit) * index).div_ceil(parts) * unit);
    edge(index)..edge(index + 1)
}
