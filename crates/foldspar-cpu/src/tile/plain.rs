//! Kernels for every element type, in plain Rust. Cheap functions have a loop each, which the compiler vectorises.
//! The others share one loop per type, which computes in the widest type of its family.

use std::ops::{BitAnd, BitOr, BitXor, Not};

use foldspar_core::op::{Binary, Unary};
use foldspar_core::{DType, Element, Kind};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::{Body, Call, Function, lane_type, line_by_line, with_type};
use crate::scalar::{self, Number, greater, lesser};
use crate::simd::{Isa, Simd, portable, with_vector_type};

/// Looks up a kernel for the best instruction set if its type is a common one. Rare types have one copy of each.
macro_rules! specialised {
    ($isa:expr, $lane:expr, $family:ident [$($name:ident $type:ty),*], $lookup:ident $arguments:tt) => {
        match $lane {
            $(DType::$name => with_vector_type!($isa, V => $lookup::<V, $type> $arguments),)*
            lane => with_type!($family lane, T => $lookup::<portable::Vector, T> $arguments),
        }
    };
}

macro_rules! cheap {
    (|$x:ident| $body:expr) => {
        line_by_line!(V, T => T, 1, |$x, _, _| $body)
    };
    (|$a:ident, $b:ident| $body:expr) => {
        line_by_line!(V, T => T, 2, |$a, $b, _| $body)
    };
}

pub(super) fn unary(isa: Isa, compute: DType, op: Unary) -> Body {
    let lane = lane_type(compute);
    let cheap = match (Kind::of(lane), op) {
        (Kind::Integer, Unary::BitNot) => {
            Some(with_type!(integer lane, T => bit_not::<portable::Vector, T>()))
        }
        _ if lane == DType::F64 => with_vector_type!(isa, V => unary_f64::<V>(op)),
        _ => None,
    };
    cheap.unwrap_or_else(|| shared(lane))
}

pub(super) fn binary(isa: Isa, compute: DType, op: Binary) -> Body {
    use Binary::*;
    let lane = lane_type(compute);
    match (op, compute) {
        (Add | Sub | Mul | Eq | Ne, _) => specialised!(isa, lane, lane [F64 f64, I64 i64], arithmetic(op)),
        (Max | Min | Lt | Le, _) => specialised!(isa, lane, ordered [F64 f64, I64 i64], ordering(op)),
        (BitAnd | BitOr | BitXor, DType::Bool) => bitwise::<portable::Vector, u8>(op),
        (BitAnd | BitOr | BitXor, _) => with_type!(integer lane, T => bitwise::<portable::Vector, T>(op)),
        (Div, DType::F64) => with_vector_type!(isa, V => divide_f64::<V>()),
        (Pow, DType::F64) => power_f64,
        (NextAfter, DType::F16) => |call| call.elements(|[a, b]| scalar::next_half::<f16>(a, b)),
        (NextAfter, DType::BF16) => |call| call.elements(|[a, b]| scalar::next_half::<bf16>(a, b)),
        (NextAfter, DType::F32) => |call| call.elements(|[a, b]| libm::nextafterf(a, b)),
        _ => shared(lane),
    }
}

pub(super) fn select(isa: Isa, lane: DType) -> Body {
    fn select<V: Simd, T: Element>() -> Body {
        line_by_line!(V, T => T, 3, |test, a, b| if test == T::default() { b } else { a })
    }
    specialised!(isa, lane, lane [F64 f64], select())
}

fn arithmetic<V: Simd, T: Number>(op: Binary) -> Body {
    match op {
        Binary::Add => cheap!(|a, b| a.plus(b)),
        Binary::Sub => cheap!(|a, b| a.minus(b)),
        Binary::Mul => cheap!(|a, b| a.times(b)),
        Binary::Eq => cheap!(|a, b| (a == b).cast()),
        _ => cheap!(|a, b| (a != b).cast()),
    }
}

fn ordering<V: Simd, T: Element + PartialOrd>(op: Binary) -> Body {
    match op {
        Binary::Max => cheap!(|a, b| greater(a, b)),
        Binary::Min => cheap!(|a, b| lesser(a, b)),
        Binary::Lt => cheap!(|a, b| (a < b).cast()),
        _ => cheap!(|a, b| (a <= b).cast()),
    }
}

fn bitwise<V: Simd, T>(op: Binary) -> Body
where
    T: Element + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>,
{
    match op {
        Binary::BitAnd => cheap!(|a, b| a & b),
        Binary::BitOr => cheap!(|a, b| a | b),
        _ => cheap!(|a, b| a ^ b),
    }
}

fn bit_not<V: Simd, T: Element + Not<Output = T>>() -> Body {
    cheap!(|x| !x)
}

fn unary_f64<V: Simd>(op: Unary) -> Option<Body> {
    type T = f64;
    Some(match op {
        Unary::Neg => cheap!(|x| -x),
        Unary::Abs => cheap!(|x| x.abs()),
        Unary::Relu => cheap!(|x| if x < 0.0 { 0.0 } else { x }),
        Unary::Sqrt => cheap!(|x| x.sqrt()),
        _ => return None,
    })
}

fn divide_f64<V: Simd>() -> Body {
    type T = f64;
    cheap!(|a, b| a / b)
}

/// It has the short cuts of the f32 kernel.
fn power_f64(call: &Call<'_>) {
    type T = f64;
    type V = portable::Vector;
    let body = match call.uniform::<f64>(1) {
        Some(2.0) => cheap!(|x| x * x),
        Some(3.0) => cheap!(|x| x * x * x),
        Some(0.5) => cheap!(|x| x.sqrt()),
        Some(-0.5) => cheap!(|x| 1.0 / x.sqrt()),
        Some(-1.0) => cheap!(|x| 1.0 / x),
        Some(-2.0) => cheap!(|x| 1.0 / (x * x)),
        _ => real::<f64>,
    };
    body(call);
}

fn shared(lane: DType) -> Body {
    match lane {
        DType::Bool => integer::<bool>,
        DType::F32 => real::<f32>,
        DType::F64 => real::<f64>,
        DType::C64 => complex::<Complex32>,
        DType::C128 => complex::<Complex64>,
        _ => with_type!(integer lane, T => integer::<T>),
    }
}

fn integer<T: Element>(call: &Call<'_>) {
    widened::<T, i64>(call, scalar::integer::unary, |op, a, b| {
        scalar::integer::binary(op, a, b).unwrap_or_else(|| {
            call.divided_by_zero.set(true);
            0
        })
    });
}

fn real<T: Element>(call: &Call<'_>) {
    widened::<T, f64>(call, scalar::real::unary, scalar::real::binary);
}

fn complex<T: Element>(call: &Call<'_>) {
    widened::<T, Complex64>(call, scalar::complex::unary, scalar::complex::binary);
}

fn widened<T: Element, W: Element>(
    call: &Call<'_>,
    unary: impl Fn(Unary, W) -> W,
    binary: impl Fn(Binary, W, W) -> W,
) {
    match call.kernel.function {
        Function::Unary(op) => call.elements::<T, 1>(|[x]| unary(op, x.cast()).cast()),
        Function::Binary(op) => call.elements::<T, 2>(|[a, b]| binary(op, a.cast(), b.cast()).cast()),
        Function::Fixed => unreachable!("a shared loop is told its function"),
    }
}
