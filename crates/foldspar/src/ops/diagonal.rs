//! Diagonals and triangles of matrices. Diagonal 0 is the main one, and positive ones lie above it.

use foldspar_core::op::Span;
use foldspar_core::{Layout, formula};
use foldspar_macros::chain;

use super::{Typing, labelled, named};
use crate::device::with_ambient;
use crate::{DType, Error, Result, Tensor};

#[chain]
impl Tensor {
    /// The matrices in the last two dimensions, with zeros above `diagonal`.
    pub fn tril(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle("tril", false, diagonal)
    }

    /// The matrices in the last two dimensions, with zeros below `diagonal`.
    pub fn triu(&self, diagonal: isize) -> Result<Tensor> {
        self.triangle("triu", true, diagonal)
    }

    /// A view of diagonal `offset` of the matrices in `dim1` and `dim2`, which make way for a new last dimension.
    pub fn diagonal(&self, offset: isize, dim1: isize, dim2: isize) -> Result<Tensor> {
        const NAME: &str = "diagonal";
        let (rows, cols) = (self.existing_axis(NAME, dim1)?, self.existing_axis(NAME, dim2)?);
        self.shape().axes(NAME, &[dim1, dim2])?;
        let [row, col] = [offset.min(0), offset.max(0)].map(isize::unsigned_abs);
        let length = self.shape()[rows].saturating_sub(row).min(self.shape()[cols].saturating_sub(col));
        let order = (0..self.dim()).filter(|&axis| axis != rows && axis != cols).chain([rows, cols]);
        let square = self.sliced(NAME, rows, Span { start: row, step: 1 }, length)?;
        let square = square.sliced(NAME, cols, Span { start: col, step: 1 }, length)?;
        square.permuted(NAME, order.collect())?.strided(NAME, |layout| {
            let last = layout.rank() - 1;
            let mut strides = foldspar_core::Strides::from_slice(&layout.strides[..last]);
            strides[last - 1] = strides[last - 1].wrapping_add(layout.strides[last]);
            Layout { shape: layout.shape[..last].into(), strides, offset: layout.offset }
        })
    }

    /// Matrices in `dim1` and `dim2` of the result, with this tensor's last dimension on their diagonal `offset`.
    pub fn diag_embed(&self, offset: isize, dim1: isize, dim2: isize) -> Result<Tensor> {
        named("diag_embed", || {
            let (length, shift) = (self.size(-1)?, offset.unsigned_abs());
            let mut shape = self.shape().with(self.dim() - 1, length);
            shape.dims_mut().push(length);
            // In a flat matrix, the main diagonal is a slice that steps by one more than a row.
            let spread = self.unsqueeze(-1)?.pad([0, length])?.flatten(-2, -1)?;
            let square = spread.narrow(-1, 0, length * length)?.reshape(shape)?;
            let pads = if offset > 0 { [shift, 0, 0, shift] } else { [0, shift, shift, 0] };
            let matrices = if offset == 0 { square } else { square.pad(pads)? };
            matrices.movedim([-2, -1], [dim1, dim2])
        })
    }

    /// The matrix with this vector on diagonal `offset`, or that diagonal of this matrix.
    pub fn diag(&self, offset: isize) -> Result<Tensor> {
        named("diag", || match self.dim() {
            1 => self.diag_embed(offset, 0, 1),
            2 => self.diagonal(offset, 0, 1)?.copy(),
            _ => Err(Error::shape("diag", format!("got {}; it takes a vector or a matrix", self.shape()))),
        })
    }

    /// The sum of a matrix's main diagonal.
    pub fn trace(&self) -> Result<Tensor> {
        if self.dim() != 2 {
            return Err(Error::shape("trace", format!("got {}; it takes a matrix", self.shape())));
        }
        labelled("trace", || self.diagonal(0, 0, 1)?.sum())
    }

    /// The rows and columns of the elements that [`Tensor::tril`] keeps, as an i64 matrix of two rows.
    pub fn tril_indices(rows: usize, cols: usize, diagonal: isize) -> Result<Tensor> {
        named("tril_indices", || triangle_mask(false, [rows, cols], diagonal)?.nonzero()?.t()?.contiguous())
    }

    /// The rows and columns of the elements that [`Tensor::triu`] keeps, as an i64 matrix of two rows.
    pub fn triu_indices(rows: usize, cols: usize, diagonal: isize) -> Result<Tensor> {
        named("triu_indices", || triangle_mask(true, [rows, cols], diagonal)?.nonzero()?.t()?.contiguous())
    }

    fn triangle(&self, name: &'static str, upper: bool, diagonal: isize) -> Result<Tensor> {
        let [.., rows, cols] = **self.shape() else {
            return Err(Error::shape(name, format!("got {}; it needs two dimensions or more", self.shape())));
        };
        if self.numel() == 0 {
            return Ok(self.clone());
        }
        let mask =
            named(name, || with_ambient(self.device(), || triangle_mask(upper, [rows, cols], diagonal)))?;
        self.map(name, Typing::Same, formula!(|x, mask| mask.select(x, 0.0)), &[&mask])
    }
}

/// A bool matrix that is true in a triangle. Each diagonal has one value, so it is a view of one vector.
fn triangle_mask(upper: bool, [rows, cols]: [usize; 2], diagonal: isize) -> Result<Tensor> {
    Layout::check("triangle", &[rows, cols].into())?;
    let (diagonals, diagonal) = (Tensor::arange_with(-(rows as i64), cols, 1, DType::I64)?, diagonal as i64);
    let kept = if upper { diagonals.ge(diagonal) } else { diagonals.le(diagonal) }?;
    kept.strided("triangle", |layout| Layout {
        shape: [rows, cols].into(),
        strides: [-1, 1].into_iter().collect(),
        offset: layout.offset + rows,
    })
}
