//! Copies and casts, between grids with any steps.

use foldspar_core::{DType, Element, with_element};
use half::{bf16, f16};
use num_complex::Complex64;

use super::{Body, Call, Grid, compiled_for};
use crate::simd::{Isa, MAX_LANES, Simd, with_vector_type};

#[inline]
pub(super) fn body(isa: Isa, from: DType, to: DType) -> Body {
    if from != to {
        return with_vector_type!(isa, V => common_cast::<V>(from, to)).unwrap_or_else(|| any_cast(from, to));
    }
    match from.element_size() {
        1 => copy::<u8, 32>,
        2 => copy::<i16, 16>,
        4 => with_vector_type!(isa, V => compiled_for!(V, |call| copy_words::<V>(call))),
        8 => copy::<i64, 8>,
        _ => copy::<Complex64, 2>,
    }
}

#[inline(never)]
fn copy<T: Element, const CHUNK: usize>(call: &Call<'_>) {
    call.chunks::<T, T, 1, CHUNK>(|[x]| x);
}

#[inline(never)]
fn cast<T: Element, U: Element>(call: &Call<'_>) {
    call.chunks::<T, U, 1, 4>(|[x]| x.cast());
}

fn any_cast(from: DType, to: DType) -> Body {
    with_element!(from, T => with_element!(to, U => cast::<T, U> as Body))
}

fn common_cast<V: Simd>(from: DType, to: DType) -> Option<Body> {
    macro_rules! chunked {
        ($from:ty, $to:ty) => {
            compiled_for!(V, |call| call.chunks::<$from, $to, 1, 32>(
                #[inline(always)]
                |[x]| x.cast()
            ))
        };
    }
    macro_rules! halves {
        ($from:ty, $to:ty, |$source:ident, $target:ident| $body:expr) => {
            compiled_for!(V, |call| by_vectors::<V, $from, $to>(
                call,
                #[inline(always)]
                |$source, $target| {
                    // SAFETY: `by_vectors` passes the addresses of a vector's worth of elements.
                    unsafe { $body }
                }
            ))
        };
    }
    use DType::*;
    Some(match (from, to) {
        (F16, F32) => halves!(f16, f32, |from, to| V::load_f16(from).store(to)),
        (F32, F16) => halves!(f32, f16, |from, to| V::load(from).store_f16(to)),
        (BF16, F32) => halves!(bf16, f32, |from, to| V::load_u16_bits(from.cast()).shl_bits(16).store(to)),
        (F32, BF16) => halves!(f32, bf16, |from, to| bf16_bits(V::load(from)).store_u16_bits(to.cast())),
        (Bool, F32) => chunked!(bool, f32),
        (F32, Bool) => chunked!(f32, bool),
        (U8, F32) => chunked!(u8, f32),
        (F64, F32) => chunked!(f64, f32),
        (F32, F64) => chunked!(f32, f64),
        (Bool, I64) => chunked!(bool, i64),
        (I64, Bool) => chunked!(i64, bool),
        _ => return None,
    })
}

/// Rounds to nearest, with ties to even.
#[inline(always)]
fn bf16_bits<V: Simd>(x: V) -> V {
    let odd = x.shr_bits(16) & V::splat_bits(1);
    let rounded = x.add_bits(V::splat_bits(0x7fff)).add_bits(odd);
    V::select(x.is_nan(), x | V::splat_bits(0x0040_0000), rounded).shr_bits(16)
}

#[inline(always)]
fn by_vectors<V: Simd, T: Element, U: Element>(call: &Call<'_>, vector: impl Fn(*const T, *mut U)) {
    let (rows, cols) = call.extent::<1>();
    let (out, arg) = (*call.out, *call.args[0]);
    if cols < V::LANES || arg.col != size_of::<T>() as isize || out.col != size_of::<U>() as isize {
        return cast::<T, U>(call);
    }
    for row in 0..rows {
        let (from, to) = (arg.pointer::<T>(row, 0), out.pointer::<U>(row, 0));
        let end = cols - V::LANES;
        for col in (0..end).step_by(V::LANES) {
            vector(from.wrapping_add(col), to.wrapping_add(col));
        }
        vector(from.wrapping_add(end), to.wrapping_add(end));
    }
}

/// Copies elements of four bytes. Vectors move their bits untouched, whatever type they are.
#[inline(always)]
fn copy_words<V: Simd>(call: &Call<'_>) {
    let (out, arg, rows, cols) = (*call.out, *call.args[0], call.rows, call.cols);
    let holds_square = rows.min(cols) >= V::LANES;
    // SAFETY: the grids are the call's, and the conditions are those that `transpose` asks for.
    unsafe {
        if out.col == 4 && arg.is_readable(4) && cols >= V::LANES {
            call.vectors::<V, 1, 4>(
                #[inline(always)]
                |[x]| x,
            );
        } else if holds_square && out.col == 4 && arg.row == 4 {
            transpose::<V>(out, arg, rows, cols);
        } else if holds_square && out.row == 4 && arg.col == 4 {
            transpose::<V>(out.transposed(), arg.transposed(), cols, rows);
        } else {
            copy::<i32, 4>(call);
        }
    }
}

/// # Safety
/// Both grids hold `rows` by `cols` words, at least a vector each way. The rows of `out` and the columns of `arg`
/// have no gaps.
#[inline(always)]
unsafe fn transpose<V: Simd>(out: Grid, arg: Grid, rows: usize, cols: usize) {
    for col in (0..cols).step_by(V::LANES) {
        // The last square in each direction overlaps its neighbour.
        let col = col.min(cols - V::LANES);
        for row in (0..rows).step_by(V::LANES) {
            let row = row.min(rows - V::LANES);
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
