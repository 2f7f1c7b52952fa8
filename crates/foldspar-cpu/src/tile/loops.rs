//! The three shapes of loop that elementwise kernels have.
//!
//! There are hundreds of kernels, so each holds only its innermost loop. What is awkward about a call is dealt
//! with by code that they share.

use std::array::from_fn;
use std::mem::MaybeUninit;

use foldspar_core::Element;
use foldspar_core::memory::ALIGNMENT;

use super::{Call, Grid, Kernel, convert};
use crate::matmul::cache::prefetch;
use crate::scratch::Buffer;
use crate::simd::lanewise::Lanewise;
use crate::simd::{Isa, Simd};

/// Computes `len` elements with no gaps, into memory that no argument overlaps.
pub(super) type Line = unsafe fn(out: *mut u8, args: [*const u8; 3], len: usize);

/// The body of a [`Line`], which the compiler vectorises.
///
/// # Safety
/// The output and the arguments have `len` elements, and the output overlaps none of them.
#[inline(always)]
pub(super) unsafe fn line<T: Element, U: Element>(
    out: *mut u8,
    args: [*const u8; 3],
    len: usize,
    f: impl Fn(T, T, T) -> U,
) {
    let (out, a, b, c) = (out.cast::<U>(), args[0].cast::<T>(), args[1].cast::<T>(), args[2].cast::<T>());
    let mut at = 0;
    while at < len {
        // SAFETY: the caller vouches for the elements.
        unsafe { *out.add(at) = f(*a.add(at), *b.add(at), *c.add(at)) };
        at += 1;
    }
}

impl Call<'_> {
    /// The rows and columns to loop over: one long row, if the output and `arity` arguments allow it.
    #[inline(always)]
    pub(super) fn extent(&self, arity: usize) -> (usize, usize) {
        if self.rows > 1 && self.runs_on(arity) { (1, self.rows * self.cols) } else { (self.rows, self.cols) }
    }

    #[inline(never)]
    fn runs_on(&self, arity: usize) -> bool {
        let runs_on = |grid: &Grid| grid.row == grid.col * self.cols as isize;
        runs_on(self.out) && self.args[..arity].iter().all(|grid| runs_on(grid))
    }

    /// Applies `f` to vectors of f32, `UNROLL` at a time.
    #[inline(always)]
    pub(super) fn vectors<V: Lanewise, const N: usize, const UNROLL: usize>(&self, f: impl Fn([V; N]) -> V) {
        let (rows, cols) = self.extent(N);
        if cols < V::LANES {
            return self.short_rows::<V::Vector>(N, [rows, cols], V::LANES);
        }
        let mut repeated = [MaybeUninit::<[V; UNROLL]>::uninit(); N];
        let (mut out, mut args) = (*self.out, [*self.out; N]);
        let mut row = Row {
            to: std::ptr::null_mut(),
            from: [std::ptr::null(); N],
            masks: [0; N],
            upcoming: self.upcoming,
        };
        for (at, arg) in args.iter_mut().enumerate() {
            *arg = *self.args[at];
            row.masks[at] = if arg.col == 0 { 0 } else { usize::MAX };
        }
        for _ in 0..rows {
            // SAFETY: a call's grids have `cols` elements in each row, and `repeated` has `UNROLL` vectors.
            unsafe {
                for (at, arg) in args.iter_mut().enumerate() {
                    row.from[at] = arg.first.cast();
                    if row.masks[at] == 0 {
                        row.from[at] = repeated[at].write([V::splat(*row.from[at]); UNROLL]).as_ptr().cast();
                    }
                    *arg = arg.offset(arg.row);
                }
                row.to = out.first.cast();
                row.apply::<V, UNROLL>(cols, &f);
            }
            out = out.offset(out.row);
        }
    }

    /// Runs this call's kernel on rows that are shorter than it takes, by padding each to `width`: one vector or two.
    #[inline(never)]
    fn short_rows<V: Simd>(&self, arity: usize, [rows, cols]: [usize; 2], width: usize) {
        const BATCH: usize = 16;
        let mut buffers = [MaybeUninit::<[[V; 2]; BATCH]>::uninit(); 3];
        let padded: [Grid; 3] =
            from_fn(|at| Grid::dense(buffers[at].as_mut_ptr().cast(), width, size_of::<f32>()));
        let (whole, rest) = (cols - cols % V::LANES, cols % V::LANES);
        for start in (0..rows).step_by(BATCH) {
            let count = BATCH.min(rows - start);
            let mut args: [Grid; 3] = from_fn(|at| self.args[at].at(start, 0));
            V::vectorize(
                // SAFETY: the call's grids have `cols` elements in these rows, and the padded ones `width`.
                #[inline(always)]
                || unsafe {
                    for (arg, padded) in args[..arity].iter_mut().zip(&padded).filter(|(arg, _)| arg.col != 0)
                    {
                        for row in 0..count {
                            let (from, to) = (arg.pointer::<f32>(row, 0), padded.pointer::<f32>(row, 0));
                            if whole > 0 {
                                V::load(from).store(to)
                            } else {
                                V::zero().store(to.add(width - V::LANES))
                            }
                            V::load_partial(from.add(whole), rest).store(to.add(whole));
                        }
                        *arg = *padded;
                    }
                    self.kernel.run(&padded[0], [&args[0], &args[1], &args[2]], [count, width]);
                    for row in 0..count {
                        let (from, to) =
                            (padded[0].pointer::<f32>(row, 0), self.out.pointer::<f32>(start + row, 0));
                        if whole > 0 {
                            V::load(from).store(to);
                            V::load(from.add(rest)).store(to.add(rest));
                        } else if cols == 1 {
                            *to = *from;
                        } else {
                            V::load(from).store_partial(to, cols);
                        }
                    }
                },
            );
        }
    }

    /// Applies `line` to each row. Grids that it cannot use as they lie go through scratch memory.
    #[inline(never)]
    pub(super) fn lines(&self, isa: Isa, arity: usize, [arg_size, out_size]: [usize; 2], line: Line) {
        const STAGE_BYTES: usize = 4096;
        let (rows, cols) = self.extent(arity);
        let has_gaps = |grid: &Grid, size: usize| cols > 1 && grid.col != size as isize;
        let is_staged = self.args.map(|arg| has_gaps(arg, arg_size) || arg.first == self.out.first);
        let is_out_staged = has_gaps(self.out, out_size);
        let apply = |out: Grid, args: [Grid; 3], [rows, cols]: [usize; 2]| {
            for row in 0..rows {
                let args = from_fn(|at| args[at.min(arity - 1)].pointer::<u8>(row, 0).cast_const());
                // SAFETY: the rows have no gaps, and an argument that is the output has been staged.
                unsafe { line(out.pointer(row, 0), args, cols) };
            }
        };
        if !is_out_staged && !is_staged[..arity].contains(&true) {
            return apply(*self.out, self.args.map(|arg| *arg), [rows, cols]);
        }

        let capacity = STAGE_BYTES / arg_size.max(out_size);
        let width = cols.min(capacity / rows.min(16));
        let height = capacity / width;
        let mut buffers = [const { Buffer::<STAGE_BYTES>::new() }; 4];
        let stages: [Grid; 4] =
            from_fn(|at| Grid::dense(buffers[at].pointer(), width, if at < 3 { arg_size } else { out_size }));
        let [load, store] = [arg_size, out_size].map(|size| Kernel::fixed(convert::copy_body(isa, size)));
        for row in (0..rows).step_by(height) {
            for col in (0..cols).step_by(width) {
                let extent = [height.min(rows - row), width.min(cols - col)];
                let (out, mut args) = (self.out.at(row, col), self.args.map(|arg| arg.at(row, col)));
                for at in (0..arity).filter(|&at| is_staged[at]) {
                    // The first piece is the largest, so a uniform argument is staged once.
                    if row + col == 0 || args[at].row != 0 || args[at].col != 0 {
                        // SAFETY: the piece lies within the argument, and fits a stage.
                        unsafe { load.run(&stages[at], [&args[at]], extent) };
                    }
                    args[at] = stages[at];
                }
                apply(if is_out_staged { stages[3] } else { out }, args, extent);
                if is_out_staged {
                    // SAFETY: the piece lies within the output, and `apply` has filled the stage.
                    unsafe { store.run(&out, [&stages[3]], extent) };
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
                unsafe { *out.pointer::<T>(row, col) = f(from_fn(|at| *args[at].pointer::<T>(row, col))) };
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

/// One row of the output and of each argument. An argument's column is masked before it is read, so one
/// that repeats along the row is a few vectors of copies, with a mask of zero.
struct Row<const N: usize> {
    to: *mut f32,
    from: [*const f32; N],
    masks: [usize; N],
    upcoming: [*mut u8; 2],
}

impl<const N: usize> Row<N> {
    /// # Safety
    /// The rows have `cols` elements, at least a vector. One whose mask is zero has `UNROLL` vectors.
    #[inline(always)]
    unsafe fn apply<V: Lanewise, const UNROLL: usize>(&self, cols: usize, f: &impl Fn([V; N]) -> V) {
        // SAFETY: every vector ends at or before `cols`.
        unsafe {
            // The last vector overlaps its neighbour, since a masked store is slow on AMD processors. Its arguments
            // are read first, while one that is also the output is still whole.
            let end = cols - V::LANES;
            let last = self.load(end, 0);
            let mut col = 0;
            // Plain Rust's vectors are four times the code, for no gain.
            while const { UNROLL > 1 && !matches!(<V::Vector as Simd>::ISA, Isa::Scalar) }
                && col + (UNROLL - 1) * V::LANES < end
            {
                let mut results = [V::zero(); UNROLL];
                for (at, result) in results.iter_mut().enumerate() {
                    *result = f(self.load(col, at));
                }
                self.to.add(col).cast::<[V; UNROLL]>().write_unaligned(results);
                col += UNROLL * V::LANES;
            }
            loop {
                if V::LANES > <V::Vector as Simd>::LANES {
                    for line in 0..size_of::<V>().div_ceil(ALIGNMENT) {
                        prefetch(self.upcoming[0].wrapping_add(col * size_of::<f32>() + line * ALIGNMENT));
                        prefetch(self.upcoming[1].wrapping_add(col * size_of::<f32>() + line * ALIGNMENT));
                    }
                }
                let is_last = col >= end;
                let result = f(if is_last { last } else { self.load(col, 0) });
                self.to.add(col.min(end)).cast::<V>().write_unaligned(result);
                if is_last {
                    return;
                }
                col += V::LANES;
            }
        }
    }

    /// # Safety
    /// The rows have a vector that is `vectors` past `col`.
    #[inline(always)]
    unsafe fn load<V: Lanewise>(&self, col: usize, vectors: usize) -> [V; N] {
        let mut args = [V::zero(); N];
        for (at, arg) in args.iter_mut().enumerate() {
            // SAFETY: the caller vouches for the elements.
            *arg =
                unsafe { self.from[at].add(col & self.masks[at]).cast::<V>().add(vectors).read_unaligned() };
        }
        args
    }
}
