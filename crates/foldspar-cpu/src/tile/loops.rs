//! The three shapes of loop that elementwise kernels have.

use std::array::from_fn;

use foldspar_core::Element;

use super::{Call, Grid};
use crate::simd::Simd;

impl Call<'_> {
    /// The rows and columns to loop over: one long row, if the output and `N` arguments allow it.
    #[inline(always)]
    pub(super) fn extent<const N: usize>(&self) -> (usize, usize) {
        let runs_on = |grid: &Grid| grid.row == grid.col * self.cols as isize;
        if self.rows > 1 && runs_on(self.out) && self.args[..N].iter().all(|grid| runs_on(grid)) {
            (1, self.rows * self.cols)
        } else {
            (self.rows, self.cols)
        }
    }

    /// Applies `f` to vectors of f32, `UNROLL` at a time.
    #[inline(always)]
    pub(super) fn vectors<V: Simd, const N: usize, const UNROLL: usize>(&self, f: impl Fn([V; N]) -> V) {
        let (rows, cols) = self.extent::<N>();
        let (out, args): (Grid, [Grid; N]) = (*self.out, from_fn(|at| *self.args[at]));
        let repeats = args.map(|arg| arg.col == 0);
        for row in 0..rows {
            let (to, from) = (out.pointer(row, 0), args.map(|arg| arg.pointer::<f32>(row, 0).cast_const()));
            // SAFETY: a call's grids have `cols` elements in each row.
            unsafe {
                if cols < V::LANES {
                    Row { from, repeats }.short(to, cols, &f);
                } else if UNROLL > 1 && repeats == [false; N] {
                    Row { from, repeats: [false; N] }.long::<V, UNROLL>(to, cols, &f);
                } else {
                    Row { from, repeats }.long::<V, UNROLL>(to, cols, &f);
                }
            }
        }
    }

    /// Applies a cheap `f` to arrays of `CHUNK` elements, which the compiler turns into vectors. It would not
    /// vectorise a simple loop whose output is one of its arguments.
    #[inline(always)]
    pub(super) fn chunks<T: Element, U: Element, const N: usize, const CHUNK: usize>(
        &self,
        f: impl Fn([T; N]) -> U,
    ) {
        let (rows, cols) = self.extent::<N>();
        let (out, args): (Grid, [Grid; N]) = (*self.out, from_fn(|at| *self.args[at]));
        let is_gapless =
            out.col == size_of::<U>() as isize && args.iter().all(|arg| arg.is_readable(size_of::<T>()));
        let whole = if is_gapless { cols - cols % CHUNK } else { 0 };
        for row in 0..rows {
            // SAFETY: a call's grids have `cols` elements in each row, and `whole` is zero if they have gaps.
            unsafe {
                for col in (0..whole).step_by(CHUNK) {
                    let mut chunks = [[T::default(); CHUNK]; N];
                    for (chunk, arg) in chunks.iter_mut().zip(&args) {
                        let from = arg.pointer::<T>(row, col);
                        *chunk = if arg.col == 0 {
                            [from.read(); CHUNK]
                        } else {
                            from.cast::<[T; CHUNK]>().read()
                        };
                    }
                    let mut results = [U::default(); CHUNK];
                    for (lane, result) in results.iter_mut().enumerate() {
                        *result = f(from_fn(|at| chunks[at][lane]));
                    }
                    out.pointer::<[U; CHUNK]>(row, col).write(results);
                }
                for col in whole..cols {
                    out.pointer::<U>(row, col).write(f(from_fn(|at| args[at].pointer::<T>(row, col).read())));
                }
            }
        }
    }

    /// Applies `f` to one element at a time.
    #[inline(always)]
    pub(super) fn elements<T: Element, const N: usize>(&self, f: impl Fn([T; N]) -> T) {
        let (out, args): (Grid, [Grid; N]) = (*self.out, from_fn(|at| *self.args[at]));
        for row in 0..self.rows {
            for col in 0..self.cols {
                // SAFETY: a call's grids have this element.
                unsafe {
                    out.pointer::<T>(row, col).write(f(args.map(|arg| arg.pointer::<T>(row, col).read())))
                };
            }
        }
    }

    /// The value of an argument, if it is the same everywhere.
    #[inline(always)]
    pub(super) fn uniform<T: Element>(&self, at: usize) -> Option<T> {
        let arg = self.args[at];
        // SAFETY: a call's grids are not empty.
        (arg.row == 0 && arg.col == 0).then(|| unsafe { arg.pointer::<T>(0, 0).read() })
    }
}

/// One row of each argument. Those that repeat have a single element.
struct Row<const N: usize> {
    from: [*const f32; N],
    repeats: [bool; N],
}

impl<const N: usize> Row<N> {
    /// # Safety
    /// The rows have `cols` elements, fewer than a vector.
    #[inline(always)]
    unsafe fn short<V: Simd>(&self, to: *mut f32, cols: usize, f: &impl Fn([V; N]) -> V) {
        let mut args = [V::zero(); N];
        // SAFETY: the caller vouches for the elements.
        unsafe {
            for (at, arg) in args.iter_mut().enumerate() {
                let from = self.from[at];
                *arg = if self.repeats[at] { V::splat(*from) } else { V::load_partial(from, cols) };
            }
            let result = f(args);
            if cols == 1 { to.write(result.to_array()[0]) } else { result.store_partial(to, cols) }
        }
    }

    /// # Safety
    /// The rows have `cols` elements, at least a vector.
    #[inline(always)]
    unsafe fn long<V: Simd, const UNROLL: usize>(&self, to: *mut f32, cols: usize, f: &impl Fn([V; N]) -> V) {
        // SAFETY: every vector ends at or before `cols`.
        unsafe {
            let mut firsts = [V::zero(); N];
            for (first, from) in firsts.iter_mut().zip(self.from) {
                *first = V::splat(*from);
            }
            // The last vector overlaps its neighbour, since a masked store takes AMD processors some twenty cycles.
            // It is computed first, while an argument that is also the output is still whole.
            let end = cols - V::LANES;
            let last = f(self.load(firsts, end));
            let mut col = 0;
            while UNROLL > 1 && col + (UNROLL - 1) * V::LANES < end {
                let mut results = [last; UNROLL];
                for (at, result) in results.iter_mut().enumerate() {
                    *result = f(self.load(firsts, col + at * V::LANES));
                }
                for (at, result) in results.into_iter().enumerate() {
                    result.store(to.add(col + at * V::LANES));
                }
                col += UNROLL * V::LANES;
            }
            while col < end {
                f(self.load(firsts, col)).store(to.add(col));
                col += V::LANES;
            }
            last.store(to.add(end));
        }
    }

    /// # Safety
    /// The rows have a vector at `col`.
    #[inline(always)]
    unsafe fn load<V: Simd>(&self, firsts: [V; N], col: usize) -> [V; N] {
        let mut args = firsts;
        for (at, arg) in args.iter_mut().enumerate() {
            if !self.repeats[at] {
                // SAFETY: the caller vouches for the elements.
                *arg = unsafe { V::load(self.from[at].add(col)) };
            }
        }
        args
    }
}
