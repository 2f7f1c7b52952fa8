//! [`Op::Fused`]: a product's result gets its elementwise work a part at a time, before it leaves the cache.

use std::ops::Range;

use foldspar_core::op::{Fused, FusedInputs, Op};
use foldspar_core::{Result, View};
use smallvec::SmallVec;

use crate::matmul::{Matrix, Tail, Vector};
use crate::simd::{Isa, with_simd};
use crate::{conv, map, matmul};

/// What follows the product. Rows and columns are those of [`Fused::matrix`].
pub(crate) struct Epilogue<'a> {
    isa: Isa,
    out: Matrix<f32>,
    /// A kernel that can, applies this itself and then calls [`Epilogue::map`]. Others call [`Epilogue::apply`].
    pub tail: Tail<f32>,
    map: Option<&'a map::Parts<'a>>,
}

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn run(fused: &Fused, inputs: &[View<'_>], output: View<'_>) -> Result<()> {
    let FusedInputs { factors, scale_and_shift, residual, others } = fused.inputs(inputs);
    let layout = &Fused::matrix(&fused.product, output.layout).expect("the product can be fused");
    let (isa, out) = (Isa::current(), View { layout, ..output });
    let matrix = |view: View<'_>| Matrix {
        first: view.first().cast(),
        row_stride: view.layout.strides[0],
        column_stride: 1,
    };
    let tail = Tail {
        scale_and_shift: scale_and_shift.map(|views| views.map(matrix)),
        residual: residual.copied().map(matrix),
        bounds: fused.bounds,
    };
    let product = |map: Option<&map::Parts<'_>>| {
        let epilogue = Some(&Epilogue { isa, out: matrix(out), tail, map });
        // SAFETY: the caller vouches for the views.
        unsafe {
            match &fused.product {
                Op::Conv { conv, result } => conv::run(conv, *result, factors, output, epilogue),
                _ => matmul::run(factors, output, epilogue),
            }
        }
    };
    let Some((map, position)) = &fused.map else { return product(None) };
    let mut operands: SmallVec<[View<'_>; 4]> = others.into();
    operands.insert(*position, out);
    // SAFETY: the operands are matrices of the output's shape, and the one that shares its memory is the very same view.
    unsafe { map::in_parts(isa, map, &operands, out, |parts| product(Some(parts))) }
}

impl Epilogue<'_> {
    /// Turns a part of the product into the result.
    ///
    /// # Safety
    /// The output has that part, which is not empty, and no other thread uses it.
    pub unsafe fn apply(&self, rows: Range<usize>, columns: Range<usize>) {
        let Tail { scale_and_shift, residual, bounds } = self.tail;
        // SAFETY: the conditions are the same.
        unsafe {
            if scale_and_shift.is_some() || residual.is_some() || bounds.is_some() {
                with_simd!(self.isa, V => for row in rows.clone() {
                    let column = self.apply_tail::<V, 4>(row, columns.clone());
                    let column = self.apply_tail::<V, 1>(row, column..columns.end);
                    if column < columns.end {
                        self.tile::<V, 1>(row, column, columns.end - column);
                    }
                });
            }
            self.map(rows, columns);
        }
    }

    /// [`Epilogue::apply`] for a part that has had the tail.
    ///
    /// # Safety
    /// As for that.
    #[inline]
    pub unsafe fn map(&self, rows: Range<usize>, columns: Range<usize>) {
        if let Some(map) = self.map {
            // SAFETY: the conditions are the same.
            unsafe { map.run(rows, columns) };
        }
    }

    /// Takes whole tiles of `W` vectors from the start of `columns`, and gives the first column that is left.
    #[inline(always)]
    unsafe fn apply_tail<V: Vector<Item = f32>, const W: usize>(
        &self,
        row: usize,
        mut columns: Range<usize>,
    ) -> usize {
        while columns.len() >= W * V::LANES {
            // SAFETY: the caller vouches for the columns.
            unsafe { self.tile::<V, W>(row, columns.start, V::LANES) };
            columns.start += W * V::LANES;
        }
        columns.start
    }

    #[inline(always)]
    unsafe fn tile<V: Vector<Item = f32>, const W: usize>(&self, row: usize, column: usize, last: usize) {
        let (out, mut sums) = (self.out.at(row, column), [[[V::zero(); W]]]);
        // SAFETY: the caller vouches for the tile.
        unsafe {
            for (vector, sum) in sums[0][0].iter_mut().enumerate() {
                *sum = V::load_lanes(out.add(vector * V::LANES), last);
            }
            self.tail.apply(&mut sums, [row, column], last);
            for (vector, sum) in sums[0][0].iter().enumerate() {
                sum.store_lanes(out.add(vector * V::LANES), last);
            }
        }
    }
}
