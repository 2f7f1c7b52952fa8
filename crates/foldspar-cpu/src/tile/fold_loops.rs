//! The loops that combine each row, or each column, of a tile.

use std::ops::Range;
use std::slice;

use foldspar_core::op::Binary;
use foldspar_core::{DType, Element};

use super::{Body, Call, Direction, Grid, compiled_for, with_type};
use crate::scalar::{Number, greater, lesser};
use crate::simd::{Isa, MAX_LANES, Simd, math, portable, with_vector_type};

pub(super) fn body(isa: Isa, lane: DType, op: Binary, direction: Direction) -> Body {
    match (lane, op) {
        (DType::F32, _) => with_vector_type!(isa, V => vectorised::<V>(op, direction)),
        (DType::F64, Binary::Add | Binary::Mul) => {
            with_vector_type!(isa, V => total::<V, f64>(op, direction))
        }
        (_, Binary::Add | Binary::Mul) => {
            with_type!(lane lane, T => total::<portable::Vector, T>(op, direction))
        }
        _ => with_type!(ordered lane, T => extreme::<portable::Vector, T>(op, direction)),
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

fn vectorised<V: Simd>(op: Binary, direction: Direction) -> Body {
    macro_rules! vectors {
        ($identity:expr, $f:expr) => {
            match direction {
                Direction::Across => compiled_for!(V, |call| vectors_across::<V>(call, $identity, $f)),
                Direction::Down => compiled_for!(V, |call| vectors_down::<V>(call, $identity, $f)),
            }
        };
    }
    match op {
        Binary::Add => vectors!(
            0.0,
            #[inline(always)]
            |a, b| a + b
        ),
        Binary::Mul => vectors!(
            1.0,
            #[inline(always)]
            |a, b| a * b
        ),
        Binary::Max => vectors!(
            f32::NEG_INFINITY,
            #[inline(always)]
            |a, b| math::maximum(a, b)
        ),
        _ => vectors!(
            f32::INFINITY,
            #[inline(always)]
            |a, b| math::minimum(a, b)
        ),
    }
}

/// Reads a band of rows at a time: few enough for the processor to see each as a stream.
#[inline(always)]
fn vectors_down<V: Simd>(call: &Call<'_>, identity: f32, f: impl Fn(V, V) -> V) {
    const BAND: usize = 8;
    let (x, rows, cols, out) = (*call.args[0], call.rows, call.cols, call.out.pointer::<f32>(0, 0));
    let (whole, identity) = (cols - cols % V::LANES, V::splat(identity));
    let mut rest = identity;
    for start in (0..rows).step_by(BAND) {
        let band = start..rows.min(start + BAND);
        // SAFETY: the rows have `cols` elements with no gaps, and the first band sets a result for each.
        unsafe {
            let mut col = 0;
            while col + 4 * V::LANES <= whole {
                strip::<V, 4>(out.add(col), x.at(0, col), band.clone(), identity, &f);
                col += 4 * V::LANES;
            }
            for col in (col..whole).step_by(V::LANES) {
                strip::<V, 1>(out.add(col), x.at(0, col), band.clone(), identity, &f);
            }
            if whole < cols {
                let mut total = identity;
                for row in band {
                    total = f(total, V::load_partial(x.pointer(row, whole), cols - whole));
                }
                rest = f(rest, total);
            }
        }
    }
    if whole < cols {
        // SAFETY: there is room for a result per column.
        unsafe { rest.store_partial(out.add(whole), cols - whole) };
    }
}

/// Combines `N` vectors of each row of `band` into `out`, which the band that starts at row 0 sets.
///
/// # Safety
/// `out` and those rows of `x` have `N` vectors.
#[inline(always)]
unsafe fn strip<V: Simd, const N: usize>(
    out: *mut f32,
    x: Grid,
    band: Range<usize>,
    identity: V,
    f: &impl Fn(V, V) -> V,
) {
    let (mut totals, is_first) = ([identity; N], band.start == 0);
    // SAFETY: the caller vouches for the elements.
    unsafe {
        for row in band {
            for (at, total) in totals.iter_mut().enumerate() {
                *total = f(*total, V::load(x.pointer::<f32>(row, 0).add(at * V::LANES)));
            }
        }
        for (at, &total) in totals.iter().enumerate() {
            let to = out.add(at * V::LANES);
            V::store(if is_first { total } else { f(V::load(to), total) }, to);
        }
    }
}

/// Combines each row into a vector. A square of those, transposed, gives a vector of results.
#[inline(always)]
fn vectors_across<V: Simd>(call: &Call<'_>, identity: f32, f: impl Fn(V, V) -> V) {
    let (x, cols, identity) = (*call.args[0], call.cols, V::splat(identity));
    for start in (0..call.rows).step_by(V::LANES) {
        let (count, mut square) = (V::LANES.min(call.rows - start), [identity; MAX_LANES]);
        // SAFETY: the rows have `cols` elements with no gaps, and there is room for a result per row.
        unsafe {
            for (row, total) in square[..count].iter_mut().enumerate() {
                let (from, mut totals, mut col) = (x.pointer::<f32>(start + row, 0), [identity; 4], 0);
                while col + 4 * V::LANES <= cols {
                    for (at, total) in totals.iter_mut().enumerate() {
                        *total = f(*total, V::load(from.add(col + at * V::LANES)));
                    }
                    col += 4 * V::LANES;
                }
                *total = f(f(totals[0], totals[1]), f(totals[2], totals[3]));
                while col < cols {
                    let len = V::LANES.min(cols - col);
                    *total = f(
                        *total,
                        V::select(V::first_lanes(len), V::load_partial(from.add(col), len), identity),
                    );
                    col += len;
                }
            }
            V::transpose(&mut square);
            let mut results = square[0];
            for &lanes in &square[1..V::LANES] {
                results = f(results, lanes);
            }
            let to = call.out.pointer::<f32>(0, 0).add(start);
            if count == V::LANES { results.store(to) } else { results.store_partial(to, count) }
        }
    }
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
        let result = if const { matches!(T::DTYPE, DType::F64) } && row.len() >= 16 {
            interleaved::<T, 16>(row, f)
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
