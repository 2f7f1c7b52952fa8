//! What is done to a tile of finished sums while it is still in registers.

// Index loops over constant bounds are what the compiler unrolls most surely, which keeps the sums in registers.
#![allow(clippy::needless_range_loop)]

use super::Matrix;
use super::vector::Vector;

/// `R` rows by `P` panels of `W` vectors.
pub(crate) type Sums<V, const R: usize, const W: usize, const P: usize> = [[[V; W]; P]; R];

/// Evaluates `$body` for each of `$sums`, with its row and its column. The last vector of a panel has `$last` lanes.
macro_rules! for_each_sum {
    ($sums:expr, $last:expr, |$sum:ident, $row:pat_param, $column:pat_param, $lanes:pat_param| $body:expr) => {
        for vector in 0..P * W {
            for row in 0..R {
                let $sum = &mut $sums[row][vector / W][vector % W];
                let ($row, $column) = (row, vector * V::LANES);
                let $lanes = if vector < W - 1 { V::LANES } else { $last };
                $body;
            }
        }
    };
}

pub(crate) use for_each_sum;

/// `clamp(sum * scale + shift + residual)`, for sums of `f32`. The column stride of each matrix is 1.
#[derive(Clone, Copy)]
pub struct Tail<T> {
    /// Each repeats one row.
    pub(crate) scale_and_shift: Option<[Matrix<T>; 2]>,
    pub(crate) residual: Option<Matrix<T>>,
    pub(crate) bounds: Option<[T; 2]>,
}

impl<T: Copy> Tail<T> {
    /// A tail that changes nothing.
    pub(crate) const NONE: Tail<T> = Tail { scale_and_shift: None, residual: None, bounds: None };

    /// Finishes the tile that starts at `top` and `left`.
    ///
    /// # Safety
    /// The matrices have that tile.
    #[inline(always)]
    pub(crate) unsafe fn apply<V: Vector<Item = T>, const R: usize, const W: usize, const P: usize>(
        &self,
        sums: &mut Sums<V, R, W, P>,
        [top, left]: [usize; 2],
        last: usize,
    ) {
        // SAFETY: the caller vouches for the tile.
        unsafe {
            if let Some([scale, shift]) = self.scale_and_shift {
                let (scale, shift) = (scale.first.add(left), shift.first.add(left));
                for_each_sum!(sums, last, |sum, _, column, lanes| {
                    *sum = sum.mul_add(
                        V::load_lanes(scale.add(column), lanes),
                        V::load_lanes(shift.add(column), lanes),
                    )
                });
            }
            if let Some(residual) = self.residual {
                for_each_sum!(sums, last, |sum, row, column, lanes| {
                    *sum = sum.add(V::load_lanes(residual.at(top + row, 0).add(left + column), lanes))
                });
            }
        }
        if let Some([low, high]) = self.bounds {
            for_each_sum!(sums, last, |sum, _, _, _| *sum = sum.clamp(low, high));
        }
    }
}
