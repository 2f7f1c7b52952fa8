//! One product: its route, and its division among threads.

use std::ops::Range;

use super::blocked::{Blocking, Feed};
use super::cache::level_2_bytes;
use super::matrix::share;
use super::{Kernels, Matrix, Number, Operand, Tail, dots, row};
use crate::pool;
use crate::simd::Isa;

/// The vector multiply-adds that repay handing work to another thread: a few microseconds' worth.
pub(super) const GRAIN: usize = 16_000;

/// Called with the rows and columns of each part of the result once it is final, while it is still in the cache.
pub type Finish<'a> = &'a (dyn Fn(Range<usize>, Range<usize>) + Sync);

/// `out = scale * (a @ b) + addend`, where `a` is `m` by `k` and `b` is `k` by `n`.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Product<'a, T: 'static> {
    pub kernels: &'static Kernels<T>,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub a: Operand<'a, T>,
    pub b: Operand<'a, T>,
    /// Whether to prefer a route that is fastest once `b` is packed.
    pub b_is_weight: bool,
    /// Its column stride is 1.
    pub out: Matrix<T>,
    pub scale: Option<T>,
    /// Its column stride is 0 or 1. It may be `out` itself, to accumulate.
    pub addend: Option<Matrix<T>>,
    /// It is applied before `finish`, and only if the product [takes one](Product::takes_tail).
    pub tail: Option<&'a Tail<T>>,
    pub finish: Option<Finish<'a>>,
}

/// How a product is computed.
#[derive(Clone, Copy)]
enum Route {
    Blocked(Blocking),
    /// Dot products of a few rows of `a` with many columns of `b`.
    FewRows,
    /// Dot products of many rows of `a` with a few columns of `b`.
    FewColumns,
    /// One row of `a` times long rows of `b`.
    OneRow,
}

impl<'a, T: Number> Product<'a, T> {
    /// `out = a @ b`. The other fields can be set afterwards.
    pub fn new(
        isa: Isa,
        [m, n, k]: [usize; 3],
        a: Operand<'a, T>,
        b: Operand<'a, T>,
        out: Matrix<T>,
    ) -> Self {
        Product {
            kernels: T::kernels(isa),
            m,
            n,
            k,
            a,
            b,
            b_is_weight: false,
            out,
            scale: None,
            addend: None,
            tail: None,
            finish: None,
        }
    }

    /// Computes the product on this thread.
    ///
    /// # Safety
    /// Each matrix has all the elements that the sizes name. Those of `out` are distinct, nothing else uses them
    /// meanwhile, and they are no part of an operand, nor of an addend other than `out` itself.
    pub unsafe fn run_serial(&self) {
        // SAFETY: the caller vouches for the matrices.
        unsafe { self.run_on(1) }
    }

    /// Computes the product on as many threads as it can keep busy. The result is that of [`Product::run_serial`].
    ///
    /// # Safety
    /// As for [`Product::run_serial`].
    pub unsafe fn run(&self) {
        // SAFETY: the caller vouches for the matrices.
        unsafe { self.run_on(pool::num_threads()) }
    }

    pub(super) unsafe fn run_on(&self, threads: usize) {
        assert!(
            self.out.column_stride == 1
                && self.addend.is_none_or(|addend| matches!(addend.column_stride, 0 | 1))
        );
        if self.m == 0 || self.n == 0 {
            return;
        }
        let route = self.route();
        let threads = threads.min(work([self.m, self.n, self.k], self.kernels) / GRAIN);
        if let Route::OneRow = route {
            // SAFETY: the caller vouches for the matrices.
            return unsafe { row::run(self, threads.max(1)) };
        } else if threads <= 1 {
            // SAFETY: the caller vouches for the matrices.
            return unsafe { self.part(route, 0..self.m, 0..self.n) };
        }
        let (down, across) = self.grid(threads);
        pool::run(down * across, &|task| {
            let rows = share(self.m, self.kernels.rows, task % down, down);
            let columns = share(self.n, self.kernels.width, task / down, across);
            // SAFETY: as above, and the parts do not overlap.
            unsafe { self.part(route, rows, columns) };
        });
    }

    fn route(&self) -> Route {
        let Product { m, n, k, a, b, .. } = *self;
        let lanes = self.kernels.lanes;
        // Each dot product ends in a sum across lanes, which only a long one repays: a very long one, if the other
        // route can have `b` packed for free.
        let dot_rows = if self.b_is_weight { 2.max(k / (32 * lanes)) } else { 1 + k / (2 * lanes) };
        if m <= dot_rows.min(dots::MOST).min(n) && b.has_contiguous_columns() && k > 0 {
            Route::FewRows
        } else if n < lanes && n * lanes <= k && a.has_contiguous_rows() && !matches!(b, Operand::Packed(_)) {
            Route::FewColumns
        } else if m == 1 && n >= self.kernels.width && self.has_rows_of_halves() {
            Route::OneRow
        } else {
            match Blocking::new(self) {
                Blocking { feed: Feed::Streamed, .. } if m == 1 && matches!(a, Operand::Strided(_)) => {
                    Route::OneRow
                }
                blocking => Route::Blocked(blocking),
            }
        }
    }

    /// Whether both factors are of a half type, and `b` is row-major.
    fn has_rows_of_halves(&self) -> bool {
        let types = [self.a, self.b].map(|factor| factor.stored().map(|stored| stored.dtype));
        matches!(self.b, Operand::Source(_)) && types[0].is_some() && types[0] == types[1]
    }

    pub(super) fn takes_tail(&self) -> bool {
        matches!(self.route(), Route::Blocked(_))
    }

    /// Whether the product would be faster with `b` packed beforehand, and yet round the same. The copy `is_free` if it
    /// takes the place of a mapped file's pages.
    pub(super) fn gains_by_packed_b(&self, is_free: bool) -> bool {
        let Route::Blocked(Blocking { feed, .. }) = self.route() else { return false };
        // With many rows, packing is so small a part of the work that a second copy is not worth its memory.
        match feed {
            Feed::Packed => is_free || self.m <= 256,
            Feed::InPlace => (3..=256).contains(&self.m) && self.k * self.n * size_of::<T>() > 64 << 10,
            Feed::Streamed => false,
        }
    }

    /// Into how many bands of rows and of columns to cut the result.
    fn grid(&self, threads: usize) -> (usize, usize) {
        let (strips, panels) = (self.m.div_ceil(self.kernels.rows), self.n.div_ceil(self.kernels.width));
        // The time of the largest part: its multiply-adds, the columns of `b` that it packs and the rows of `a`.
        let time = |&(down, across): &(usize, usize)| {
            let rows = self.m.min(strips.div_ceil(down) * self.kernels.rows);
            let columns = self.n.min(panels.div_ceil(across) * self.kernels.width);
            rows * columns + self.kernels.lanes * (2 * columns + rows)
        };
        let grids = (1..=threads.min(strips)).map(|down| (down, (threads / down).min(panels)));
        // With a small weight, a thread that keeps the same rows from layer to layer finds them in its own cache.
        let is_small = self.b_is_weight && self.k * self.n * size_of::<T>() <= level_2_bytes();
        let by_rows = (is_small && strips >= 8 * threads).then_some((threads, 1));
        let (mut down, mut across) = by_rows.or(grids.min_by_key(time)).unwrap_or((1, 1));
        // Smaller parts let a fast thread relieve a slow one, while they are large enough to repay their packing.
        let work = work([self.m, self.n, self.k], self.kernels);
        while down * across < 8 * threads && work / (down * across) > 32 * GRAIN {
            if by_rows.is_some() && self.m / down >= 16 * self.kernels.rows {
                down *= 2;
            } else if by_rows.is_none() && self.n / across >= 32 * self.kernels.lanes && self.m > dots::MOST {
                across *= 2;
            } else if self.m / down >= 64 * self.kernels.lanes {
                down *= 2;
            } else {
                break;
            }
        }
        (down, across)
    }

    unsafe fn part(&self, route: Route, rows: Range<usize>, columns: Range<usize>) {
        // SAFETY: the caller vouches for the matrices.
        unsafe {
            match route {
                Route::Blocked(blocking) => return blocking.run(self, rows, columns),
                Route::OneRow => unreachable!("it divides its own work"),
                Route::FewRows => dots::run(self, rows.clone(), columns.clone()),
                Route::FewColumns => dots::run(&self.transposed(), columns.clone(), rows.clone()),
            }
        }
        if let Some(finish) = self.finish {
            finish(rows, columns);
        }
    }

    /// The product that gives the same elements as `bᵀ @ aᵀ`.
    fn transposed(&self) -> Self {
        let (a, b) = (self.b.transposed(), self.a.transposed());
        let (out, addend) = (self.out.transposed(), self.addend.map(Matrix::transposed));
        Product { m: self.n, n: self.m, a, b, out, addend, finish: None, ..*self }
    }
}

/// About how many vector multiply-adds a product takes, counting a read from memory as a few.
pub(super) fn work<T>([m, n, k]: [usize; 3], kernels: &Kernels<T>) -> usize {
    (m + 3).saturating_mul(n + 3).saturating_mul(k + 3).div_ceil(kernels.lanes)
}
