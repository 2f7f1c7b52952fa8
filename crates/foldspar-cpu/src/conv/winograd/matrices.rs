//! The constant matrices of each method.

use std::marker::PhantomData;

/// Unrolled, a matrix's zeros and ones cost nothing.
pub(super) trait Matrix {
    const ROWS: usize;
    const COLUMNS: usize;

    fn value(row: usize, column: usize) -> f32;
}

pub(super) struct Transposed<M>(PhantomData<M>);

impl<M: Matrix> Matrix for Transposed<M> {
    const ROWS: usize = M::COLUMNS;
    const COLUMNS: usize = M::ROWS;

    #[inline(always)]
    fn value(row: usize, column: usize) -> f32 {
        M::value(column, row)
    }
}

/// A way to find a few neighbouring outputs along one dimension.
pub(super) trait Method {
    /// `Bᵀ`.
    type Input: Matrix;
    /// `G`.
    type Filter: Matrix;
    /// `Aᵀ`.
    type Output: Matrix;

    /// The outputs along each side of a tile.
    const TILE: usize = Self::Output::ROWS;
    /// The numbers of points and of taps in two dimensions.
    const POINTS: usize = Self::Filter::ROWS.pow(2);
    const TAPS: usize = Self::Filter::COLUMNS.pow(2);
}

macro_rules! method {
    ($(#[$doc:meta])* $Method:ident { $($Part:ident = $Name:ident $values:expr,)* }) => {
        $(#[$doc])*
        pub(super) struct $Method;

        impl Method for $Method {
            $(type $Part = $Name;)*
        }

        $(pub(super) struct $Name;

        impl Matrix for $Name {
            const ROWS: usize = $values.len();
            const COLUMNS: usize = $values[0].len();

            #[inline(always)]
            fn value(row: usize, column: usize) -> f32 {
                (const { &$values })[row][column]
            }
        })*
    };
}

method! {
    /// F(2, 3).
    Three {
        Input = ThreeInput [[1., 0., -1., 0.], [0., 1., 1., 0.], [0., -1., 1., 0.], [0., -1., 0., 1.]],
        Filter = ThreeFilter [[1., 0., 0.], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0., 0., 1.]],
        Output = ThreeOutput [[1., 1., 1., 0.], [0., 1., -1., 1.]],
    }
}

/// The points of [`Wide`] are 0, ±A, ±B and infinity. These round several times less than the usual 1 and 2.
const A: f32 = 0.625;
const B: f32 = 1.5;
const AA: f32 = A * A;
const BB: f32 = B * B;

/// The row of `G` for point `p`, where the other pair of points is `±q`.
const fn powers(p: f32, q: f32) -> [f32; 3] {
    let norm = 2. * p * p * (p * p - q * q);
    [1. / norm, p / norm, p * p / norm]
}

method! {
    /// F(4, 3).
    Wide {
        Input = WideInput [
            [AA * BB, 0., -AA - BB, 0., 1., 0.],
            [0., -A * BB, -BB, A, 1., 0.],
            [0., A * BB, -BB, -A, 1., 0.],
            [0., -B * AA, -AA, B, 1., 0.],
            [0., B * AA, -AA, -B, 1., 0.],
            [0., AA * BB, 0., -AA - BB, 0., 1.],
        ],
        Filter = WideFilter [
            [1. / (AA * BB), 0., 0.],
            powers(A, B),
            powers(-A, B),
            powers(B, A),
            powers(-B, A),
            [0., 0., 1.],
        ],
        Output = WideOutput [
            [1., 1., 1., 1., 1., 0.],
            [0., A, -A, B, -B, 0.],
            [0., AA, AA, BB, BB, 0.],
            [0., A * AA, -A * AA, B * BB, -B * BB, 1.],
        ],
    }
}

method! {
    /// F(2, 3) on the first three taps and F(2, 2) on the last two. F(2, 5) would save a point, but needs thirds.
    Five {
        Input = FiveInput [
            [1., 0., -1., 0., 0., 0.],
            [0., 1., 1., 0., 0., 0.],
            [0., -1., 1., 0., 0., 0.],
            [0., -1., 0., 1., 0., 0.],
            [0., 0., 0., 1., -1., 0.],
            [0., 0., 0., 0., 1., 0.],
            [0., 0., 0., 0., -1., 1.],
        ],
        Filter = FiveFilter [
            [1., 0., 0., 0., 0.],
            [0.5, 0.5, 0.5, 0., 0.],
            [0.5, -0.5, 0.5, 0., 0.],
            [0., 0., 1., 0., 0.],
            [0., 0., 0., 1., 0.],
            [0., 0., 0., 1., 1.],
            [0., 0., 0., 0., 1.],
        ],
        Output = FiveOutput [[1., 1., 1., 0., 1., 1., 0.], [0., 1., -1., 1., 0., 1., 1.]],
    }
}
