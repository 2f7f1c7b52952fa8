//! Loops over one small rectangle of elements. Every operation but matmul is built of these.
//!
//! A [`Kernel`] is looked up by function, dtype and instruction set, and then called through a pointer. So the code
//! that walks tensors exists once, however many element types there are.

mod convert;
mod fold;
mod fold_loops;
mod loops;
mod plain;
mod vector;

use std::cell::Cell;

pub(crate) use fold::{Direction, Fold};
use foldspar_core::op::{Binary, Unary};
use foldspar_core::{DType, Element, Scalar, with_element};

use crate::simd::{Isa, with_vector_type};

/// The type that arithmetic on `dtype` is done in.
#[inline]
pub(crate) fn lane_type(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        other => other,
    }
}

/// Where the elements of a rectangle lie. Steps are in bytes, and a step of zero repeats.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub first: *mut u8,
    pub row: isize,
    pub col: isize,
}

// SAFETY: a grid is only an address. Whoever runs a kernel on it vouches that no other thread writes there.
unsafe impl Send for Grid {}
// SAFETY: as above.
unsafe impl Sync for Grid {}

impl Grid {
    /// The one element at `first`, everywhere.
    #[inline]
    pub fn uniform(first: *mut u8) -> Grid {
        Grid { first, row: 0, col: 0 }
    }

    /// Rows of `cols` elements of `size` bytes, with no gaps.
    #[inline]
    pub fn dense(first: *mut u8, cols: usize, size: usize) -> Grid {
        Grid { first, row: (cols * size) as isize, col: size as isize }
    }

    /// This grid, `bytes` further on.
    #[inline(always)]
    pub fn offset(self, bytes: isize) -> Grid {
        Grid { first: self.first.wrapping_offset(bytes), ..self }
    }

    /// The part of this grid that starts at `row` and `col`.
    #[inline(always)]
    pub fn at(self, row: usize, col: usize) -> Grid {
        self.offset(self.row.wrapping_mul(row as isize)).offset(self.col.wrapping_mul(col as isize))
    }

    /// The address that follows a tile of this extent.
    #[inline(always)]
    pub fn end(self, [rows, cols]: [usize; 2]) -> *mut u8 {
        self.at(rows - 1, cols).first
    }

    /// This grid with rows for columns.
    #[inline]
    pub fn transposed(self) -> Grid {
        Grid { first: self.first, row: self.col, col: self.row }
    }

    /// Whether arithmetic kernels can read it, given that its elements have `size` bytes.
    #[inline]
    pub fn is_readable(&self, size: usize) -> bool {
        self.col == 0 || self.col == size as isize
    }

    #[inline(always)]
    fn pointer<T>(&self, row: usize, col: usize) -> *mut T {
        self.at(row, col).first.cast()
    }
}

/// Room for one element of any type.
#[derive(Clone, Copy, Default)]
#[repr(C, align(16))]
pub(crate) struct Slot([u8; 16]);

impl Slot {
    /// `value`, cast to `dtype`.
    #[inline]
    pub fn new(value: Scalar, dtype: DType) -> Slot {
        let mut slot = Slot::default();
        // SAFETY: a slot is large and aligned enough for any element.
        with_element!(dtype, T => unsafe { slot.0.as_mut_ptr().cast::<T>().write(value.to()) });
        slot
    }

    /// Whether the element, which is of `dtype`, is not zero.
    pub fn is_true(&self, dtype: DType) -> bool {
        // SAFETY: a slot is large and aligned enough for any element.
        with_element!(dtype, T => unsafe { self.0.as_ptr().cast::<T>().read() }.cast())
    }

    /// The element as an argument of a kernel.
    #[inline]
    pub fn grid(&self) -> Grid {
        Grid::uniform(self.0.as_ptr().cast_mut())
    }

    /// The element as the output of a kernel.
    #[inline]
    pub fn grid_mut(&mut self) -> Grid {
        Grid::uniform(self.0.as_mut_ptr())
    }
}

/// The function that a kernel computes, for loops that serve several.
#[derive(Clone, Copy)]
enum Function {
    Fixed,
    Unary(Unary),
    Binary(Binary),
}

/// The arguments of a running kernel. Only [`Kernel::run`] makes one, so its grids are valid.
struct Call<'a> {
    out: &'a Grid,
    args: [&'a Grid; 3],
    rows: usize,
    cols: usize,
    upcoming: [*mut u8; 2],
    kernel: Kernel,
    divided_by_zero: Cell<bool>,
}

type Body = fn(&Call<'_>);

/// One function, for one element type.
#[derive(Clone, Copy)]
pub(crate) struct Kernel {
    body: Body,
    function: Function,
}

impl Kernel {
    /// `op` on elements of the [`lane_type`] of `compute`.
    #[inline(always)]
    pub fn unary(isa: Isa, compute: DType, op: Unary) -> Kernel {
        let vectorised = match lane_type(compute) {
            DType::F32 => with_vector_type!(isa, V => vector::unary::<V>(op)),
            _ => None,
        };
        let body = if let Some(body) = vectorised { body } else { plain::unary(isa, compute, op) };
        Kernel { body, function: Function::Unary(op) }
    }

    /// `op` on elements of the [`lane_type`] of `compute`.
    #[inline(always)]
    pub fn binary(isa: Isa, compute: DType, op: Binary) -> Kernel {
        let vectorised = match lane_type(compute) {
            DType::F32 => with_vector_type!(isa, V => vector::binary::<V>(op)),
            _ => None,
        };
        let body = if let Some(body) = vectorised { body } else { plain::binary(isa, compute, op) };
        Kernel { body, function: Function::Binary(op) }
    }

    /// The second argument where the first is not zero, and the third elsewhere.
    pub fn select(isa: Isa, compute: DType) -> Kernel {
        Kernel::fixed(match lane_type(compute) {
            DType::F32 => with_vector_type!(isa, V => vector::select::<V>()),
            lane => plain::select(isa, lane),
        })
    }

    /// A copy or a cast. Unlike other kernels, it takes any steps.
    #[inline]
    pub fn convert(isa: Isa, from: DType, to: DType) -> Kernel {
        Kernel::fixed(convert::body(isa, from, to))
    }

    #[inline]
    fn fixed(body: Body) -> Kernel {
        Kernel { body, function: Function::Fixed }
    }

    /// Computes `[rows, cols]` elements of `out`. It returns false if it divided an integer by zero.
    ///
    /// # Safety
    /// - Each grid has that many elements, at least one, of the type that this kernel was made for.
    /// - Arguments are [readable](Grid::is_readable), and the output's rows have no gaps.
    /// - The output is an argument or does not overlap it, and no other thread uses it.
    #[inline(always)]
    pub unsafe fn run<const N: usize>(self, out: &Grid, args: [&Grid; N], extent: [usize; 2]) -> bool {
        // SAFETY: the conditions are the same.
        unsafe { self.run_before([out.first; 2], out, args, extent) }
    }

    /// [`Kernel::run`], given two addresses at which the next tile's memory probably starts. A kernel of a long formula
    /// fetches that meanwhile, so that the short steps around it need not wait for memory.
    ///
    /// # Safety
    /// As for [`Kernel::run`]. The addresses need not be valid.
    #[inline(always)]
    pub unsafe fn run_before<const N: usize>(
        self,
        upcoming: [*mut u8; 2],
        out: &Grid,
        args: [&Grid; N],
        [rows, cols]: [usize; 2],
    ) -> bool {
        let args = [args[0], args[1.min(N - 1)], args[N - 1]];
        let call = Call { out, args, rows, cols, upcoming, kernel: self, divided_by_zero: Cell::new(false) };
        (self.body)(&call);
        !call.divided_by_zero.get()
    }
}

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`, which is one of a family.
macro_rules! with_type {
    (integer $dtype:expr, $T:ident => $body:expr) => {
        foldspar_core::with_element!(@match $dtype, $T, $body, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64)
    };
    (ordered $dtype:expr, $T:ident => $body:expr) => {
        foldspar_core::with_element!(@match $dtype, $T, $body,
            Bool bool, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64, F32 f32, F64 f64)
    };
    (inexact $dtype:expr, $T:ident => $body:expr) => {
        foldspar_core::with_element!(@match $dtype, $T, $body,
            F32 f32, F64 f64, C64 num_complex::Complex32, C128 num_complex::Complex64)
    };
    (lane $dtype:expr, $T:ident => $body:expr) => {
        foldspar_core::with_element!(@match $dtype, $T, $body,
            Bool bool, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64, F32 f32, F64 f64,
            C64 num_complex::Complex32, C128 num_complex::Complex64)
    };
}

/// A kernel's body, compiled for the instruction set of `$V`.
macro_rules! compiled_for {
    ($V:ty, |$call:ident| $body:expr) => {
        (|$call: &$crate::tile::Call<'_>| {
            <$V as $crate::simd::Simd>::vectorize(
                #[inline(always)]
                || $body,
            )
        }) as $crate::tile::Body
    };
}

/// A kernel's body that maps elements of `$T` to `$U`, in a loop compiled for the instruction set of `$V`.
macro_rules! line_by_line {
    ($V:ty, $T:ty => $U:ty, $arity:literal, $f:expr) => {
        (|call: &$crate::tile::Call<'_>| {
            let sizes = [size_of::<$T>(), size_of::<$U>()];
            call.lines(<$V as $crate::simd::Simd>::ISA, $arity, sizes, |out, args, len| {
                <$V as $crate::simd::Simd>::vectorize(
                    // SAFETY: `lines` passes rows of these types that meet the conditions of `line`.
                    #[inline(always)]
                    || unsafe { $crate::tile::loops::line::<$T, $U>(out, args, len, $f) },
                )
            })
        }) as $crate::tile::Body
    };
}

pub(crate) use with_type;
use {compiled_for, line_by_line};
