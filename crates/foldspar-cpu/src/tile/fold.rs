//! Kernels that combine each row, or each column, into one element.

use std::ops::Range;
use std::slice;

use foldspar_core::op::Binary;
use foldspar_core::{DType, Element};

use super::{Body, Call, Grid, Kernel, compiled_for, with_type};
use crate::scalar::{Number, greater, lesser};
use crate::scratch::Buffer;
use crate::simd::{Isa, Simd, portable, with_vector_type};

/// Which elements of a grid are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// Those of each row.
    Across,
    /// Those of each column.
    Down,
}

impl Direction {
    /// The faster way to combine `length` elements that lie `step` apart, for `width` results `result_step` apart.
    pub fn choose((length, step): (usize, isize), (width, result_step): (usize, isize)) -> Direction {
        const SHORT: usize = 16;
        let is_across = if length.min(width) < SHORT {
            length > width
        } else {
            result_step == 0 || (step != 0 && step.unsigned_abs() <= result_step.unsigned_abs())
        };
        if is_across { Direction::Across } else { Direction::Down }
    }

    /// Puts what belongs to the results and what belongs to the combined elements in the order of rows and columns.
    #[inline]
    pub fn arrange<T>(self, results: T, combined: T) -> [T; 2] {
        match self {
            Direction::Across => [results, combined],
            Direction::Down => [combined, results],
        }
    }
}

/// Combines many elements by `Add`, `Mul`, `Max` or `Min`, in an order that depends on their number alone.
#[derive(Clone, Copy)]
pub(crate) struct Fold {
    many: Kernel,
    two: Kernel,
    direction: Direction,
    size: usize,
    /// The most elements that `many` can add before its rounding errors grow.
    run: usize,
}

impl Fold {
    /// The most bytes of results that one call gives.
    pub const MAX_BYTES: usize = 8192;

    /// `lane` is no half type.
    pub fn new(isa: Isa, lane: DType, op: Binary, direction: Direction) -> Fold {
        let body = match (lane, op) {
            (DType::F32, Binary::Add | Binary::Mul) => {
                with_vector_type!(isa, V => total::<V, f32>(op, direction))
            }
            (DType::F64, Binary::Add | Binary::Mul) => {
                with_vector_type!(isa, V => total::<V, f64>(op, direction))
            }
            (DType::F32, _) => with_vector_type!(isa, V => extreme::<V, f32>(op, direction)),
            (_, Binary::Add | Binary::Mul) => {
                with_type!(lane lane, T => total::<portable::Vector, T>(op, direction))
            }
            _ => with_type!(ordered lane, T => extreme::<portable::Vector, T>(op, direction)),
        };
        Fold {
            many: Kernel::fixed(body),
            two: Kernel::binary(isa, lane, op),
            direction,
            size: lane.element_size(),
            run: if direction == Direction::Across && !lane.is_complex() { 2048 } else { 128 },
        }
    }

    /// Writes `width` results to `out`, each of `length` elements of `x`.
    ///
    /// # Safety
    /// `x` has those elements, at least one, in rows with no gaps. `out` has room for the results, which take at most
    /// [`Fold::MAX_BYTES`], and does not overlap `x`.
    pub unsafe fn run(&self, out: *mut u8, x: Grid, width: usize, length: usize) {
        let run = self.run;
        let leaf = |at: usize, out: *mut u8| {
            let [row, col] = self.direction.arrange(0, at * run);
            let extent = self.direction.arrange(width, run.min(length - at * run));
            // SAFETY: this is a part of `x`, and `pairwise` gives room for the results.
            unsafe { self.many.run(&Grid::uniform(out), [&x.at(row, col)], extent) };
        };
        // SAFETY: the caller vouches for `out`.
        unsafe { self.pairwise(out, width, 0..length.div_ceil(run), &leaf) };
    }

    /// Combines the `width` results that `leaf` writes for each of `parts`, as a balanced tree.
    ///
    /// # Safety
    /// `parts` is not empty, and `out` has room for the results, which take at most [`Fold::MAX_BYTES`].
    #[inline]
    pub unsafe fn pairwise(
        &self,
        out: *mut u8,
        width: usize,
        parts: Range<usize>,
        leaf: &dyn Fn(usize, *mut u8),
    ) {
        if parts.len() == 1 {
            return leaf(parts.start, out);
        }
        // SAFETY: the conditions are the same.
        unsafe { self.halves(out, width, parts, leaf) }
    }

    unsafe fn halves(&self, out: *mut u8, width: usize, parts: Range<usize>, leaf: &dyn Fn(usize, *mut u8)) {
        let middle = parts.start + parts.len() / 2;
        let mut buffer = Buffer::<{ Fold::MAX_BYTES }>::new();
        let [left, right] = [out, buffer.pointer()].map(|first| Grid::dense(first, width, self.size));
        // SAFETY: neither half is empty, and both places have room for the results.
        unsafe {
            self.pairwise(left.first, width, parts.start..middle, leaf);
            self.pairwise(right.first, width, middle..parts.end, leaf);
            self.two.run(&left, [&left, &right], [1, width]);
        }
    }
}

macro_rules! folding {
    ($direction:expr, $f:expr) => {
        match $direction {
            Direction::Across => compiled_for!(V, |call| across::<T>(call, $f)),
            Direction::Down => compiled_for!(V, |call| down::<T>(call, $f)),
        }
    };
}

fn total<V: Simd, T: Number>(op: Binary, direction: Direction) -> Body {
    if op == Binary::Add { folding!(direction, T::plus) } else { folding!(direction, T::times) }
}

fn extreme<V: Simd, T: Element + PartialOrd>(op: Binary, direction: Direction) -> Body {
    if op == Binary::Max { folding!(direction, greater) } else { folding!(direction, lesser) }
}

/// The results, and a function that gives a row of the argument.
#[inline(always)]
fn parts<'a, T: 'a>(call: &Call<'a>, results: usize) -> (*mut [T], impl Fn(usize) -> &'a [T]) {
    let (x, cols) = (*call.args[0], call.cols);
    // SAFETY: `Fold::run` is given rows with no gaps, which nothing writes meanwhile.
    let row = move |at| unsafe { slice::from_raw_parts(x.pointer::<T>(at, 0).cast_const(), cols) };
    (std::ptr::slice_from_raw_parts_mut(call.out.pointer(0, 0), results), row)
}

#[inline(always)]
fn across<T: Element>(call: &Call<'_>, f: impl Fn(T, T) -> T + Copy) {
    let (out, row) = parts::<T>(call, call.rows);
    for at in 0..call.rows {
        let row = row(at);
        // The compiler may reorder integer arithmetic by itself.
        let result = if const { matches!(T::DTYPE, DType::F32 | DType::F64) } && row.len() >= 32 {
            interleaved::<T, 32>(row, f)
        } else {
            row[1..].iter().fold(row[0], |total, &x| f(total, x))
        };
        // SAFETY: there is room for a result per row.
        unsafe { out.cast::<T>().add(at).write(result) };
    }
}

/// Combines at least `N` elements through `N` running totals, which the compiler keeps in vectors.
#[inline(always)]
fn interleaved<T: Element, const N: usize>(row: &[T], f: impl Fn(T, T) -> T + Copy) -> T {
    let (chunks, rest) = row.as_chunks::<N>();
    let mut totals = chunks[0];
    for chunk in &chunks[1..] {
        for (total, &x) in totals.iter_mut().zip(chunk) {
            *total = f(*total, x);
        }
    }
    let mut width = N;
    while width > 1 {
        width /= 2;
        for at in 0..width {
            totals[at] = f(totals[at], totals[at + width]);
        }
    }
    rest.iter().fold(totals[0], |total, &x| f(total, x))
}

#[inline(always)]
fn down<T: Element>(call: &Call<'_>, f: impl Fn(T, T) -> T + Copy) {
    let (out, row) = parts::<T>(call, call.cols);
    // SAFETY: there is room for a result per column, apart from the argument, and the copy fills it.
    let out = unsafe {
        out.cast::<T>().copy_from_nonoverlapping(row(0).as_ptr(), call.cols);
        &mut *out
    };
    let mut at = 1;
    while at + 4 <= call.rows {
        let (a, b, c, d) = (row(at), row(at + 1), row(at + 2), row(at + 3));
        for (col, total) in out.iter_mut().enumerate() {
            *total = f(*total, f(f(a[col], b[col]), f(c[col], d[col])));
        }
        at += 4;
    }
    for at in at..call.rows {
        for (total, &x) in out.iter_mut().zip(row(at)) {
            *total = f(*total, x);
        }
    }
}
