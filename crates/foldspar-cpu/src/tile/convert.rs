//! Copies and casts, between grids with any steps.

use foldspar_core::{DType, Element, with_element};
use half::{bf16, f16};
use num_complex::Complex64;

use super::{Body, Call, Grid, compiled_for, line_by_line};
use crate::simd::{Isa, MAX_LANES, Simd, portable, stored, with_vector_type};

#[inline]
pub(super) fn body(isa: Isa, from: DType, to: DType) -> Body {
    if from == to { copy_body(isa, from.element_size()) } else { cast_body(isa, from, to) }
}

/// A copy of elements of `size` bytes.
#[inline]
pub(super) fn copy_body(isa: Isa, size: usize) -> Body {
    match size {
        1 => copy::<u8>,
        2 => copy::<i16>,
        4 => with_vector_type!(isa, V => compiled_for!(V, |call| copy_words::<V>(call))),
        8 => copy::<i64>,
        _ => copy::<Complex64>,
    }
}

#[inline(never)]
fn copy<T: Element>(call: &Call<'_>) {
    let (rows, cols) = call.extent(1);
    let (out, arg, size) = (*call.out, *call.args[0], size_of::<T>() as isize);
    for row in 0..rows {
        let (to, from) = (out.pointer::<T>(row, 0), arg.pointer::<T>(row, 0));
        // SAFETY: a call's grids have `cols` elements in each row.
        unsafe {
            if out.col == size && arg.col == size {
                to.copy_from(from, cols);
            } else if out.col == size && arg.col == 0 {
                let value = *from;
                (0..cols).for_each(|col| *to.add(col) = value);
            } else {
                (0..cols).for_each(|col| *out.pointer::<T>(row, col) = *arg.pointer::<T>(row, col));
            }
        }
    }
}

fn cast_body(isa: Isa, from: DType, to: DType) -> Body {
    let any_cast = || with_element!(from, T => with_element!(to, U => cast::<portable::Vector, T, U>()));
    with_vector_type!(isa, V => common_cast::<V>(from, to)).unwrap_or_else(any_cast)
}

fn cast<V: Simd, T: Element, U: Element>() -> Body {
    line_by_line!(V, T => U, 1, |x, _, _| x.cast())
}

fn common_cast<V: Simd>(from: DType, to: DType) -> Option<Body> {
    use DType::*;
    Some(match (from, to) {
        (F16, F32) => float_cast::<V, f16, f32>,
        (F32, F16) => float_cast::<V, f32, f16>,
        (BF16, F32) => float_cast::<V, bf16, f32>,
        (F32, BF16) => float_cast::<V, f32, bf16>,
        (Bool, F32) => cast::<V, bool, f32>(),
        (F32, Bool) => cast::<V, f32, bool>(),
        (U8, F32) => cast::<V, u8, f32>(),
        (F64, F32) => cast::<V, f64, f32>(),
        (F32, F64) => cast::<V, f32, f64>(),
        (Bool, I64) => cast::<V, bool, i64>(),
        (I64, Bool) => cast::<V, i64, bool>(),
        _ => return None,
    })
}

/// A cast between `f32` and a half type.
fn float_cast<V: Simd, T: Element, U: Element>(call: &Call<'_>) {
    call.lines(V::ISA, 1, [size_of::<T>(), size_of::<U>()], |out, [arg, ..], len| {
        let (from, to) = (arg.cast::<T>(), out.cast::<U>());
        V::vectorize(
            #[inline(always)]
            // SAFETY: `lines` passes rows of these types that do not overlap, and every access ends by `len`.
            || unsafe {
                let Some(end) = len.checked_sub(V::LANES) else {
                    return (0..len).for_each(|at| *to.add(at) = (*from.add(at)).cast());
                };
                for at in (0..end).step_by(V::LANES) {
                    stored::store(stored::load::<V, T>(from.add(at)), to.add(at));
                }
                stored::store(stored::load::<V, T>(from.add(end)), to.add(end));
            },
        )
    })
}

/// Copies elements of four bytes. Vectors move their bits untouched, whatever type they are.
#[inline(always)]
fn copy_words<V: Simd>(call: &Call<'_>) {
    let (out, arg, rows, cols) = (*call.out, *call.args[0], call.rows, call.cols);
    let holds_square = rows.min(cols) >= V::LANES;
    // SAFETY: the grids are the call's, and the conditions are those that `transpose` asks for.
    unsafe {
        // The C library copies long rows without first reading the lines that it overwrites.
        let is_long = arg.col == 4 && cols > 1024;
        if out.col == 4 && arg.is_readable(4) && cols >= V::LANES && !is_long {
            call.vectors::<V, 1, 4>(
                #[inline(always)]
                |[x]| x,
            );
        } else if holds_square && out.col == 4 && arg.row == 4 {
            transpose::<V>(out, arg, rows, cols);
        } else if holds_square && out.row == 4 && arg.col == 4 {
            transpose::<V>(out.transposed(), arg.transposed(), cols, rows);
        } else {
            copy::<i32>(call);
        }
    }
}

/// # Safety
/// Both grids hold `rows` by `cols` words, at least a vector each way. The rows of `out` and the columns of `arg`
/// have no gaps.
#[inline(always)]
unsafe fn transpose<V: Simd>(out: Grid, arg: Grid, rows: usize, cols: usize) {
    // Squares that share cache lines of the output follow each other.
    let across = MAX_LANES / V::LANES;
    for band in (0..cols).step_by(MAX_LANES) {
        for at in 0..rows.div_ceil(V::LANES) * across {
            let (row, col) = (at / across * V::LANES, band + at % across * V::LANES);
            // The last square in each direction overlaps its neighbour.
            let (row, col) = (row.min(rows - V::LANES), col.min(cols - V::LANES));
            let mut square = [V::zero(); MAX_LANES];
            // SAFETY: the square lies within both grids.
            unsafe {
                for (at, vector) in square[..V::LANES].iter_mut().enumerate() {
                    *vector = V::load(arg.pointer(row, col + at));
                }
                V::transpose(&mut square);
                for (at, vector) in square[..V::LANES].iter().enumerate() {
                    vector.store(out.pointer(row + at, col));
                }
            }
        }
    }
}
