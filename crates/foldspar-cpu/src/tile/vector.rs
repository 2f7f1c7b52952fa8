//! The f32 kernels that are written with vectors.

use foldspar_core::op::{Binary, Unary};

use super::{Body, Call, compiled_for};
use crate::simd::lanewise::Pair;
use crate::simd::{Simd, math};

/// A kernel of a few instructions per vector, which is worth unrolling.
macro_rules! cheap {
    (|$($arg:ident),+| $body:expr) => {
        compiled_for!(V, |call| call.vectors::<V, _, 4>(#[inline(always)] |[$($arg),+]| $body))
    };
}

/// A kernel of a long formula.
macro_rules! costly {
    (|$($arg:ident),+| $body:expr) => {
        compiled_for!(V, |call| call.vectors::<Pair<V>, _, 1>(#[inline(always)] |[$($arg),+]| $body))
    };
}

/// A kernel that is rare, or whose time goes to one instruction.
macro_rules! simple {
    (|$($arg:ident),+| $body:expr) => {
        compiled_for!(V, |call| call.vectors::<V, _, 1>(#[inline(always)] |[$($arg),+]| $body))
    };
}

#[inline(always)]
fn truth<V: Simd>(mask: V::Mask) -> V {
    V::select(mask, V::splat(1.0), V::zero())
}

#[inline]
pub(super) fn unary<V: Simd>(op: Unary) -> Option<Body> {
    Some(match op {
        Unary::Neg => cheap!(|x| -x),
        Unary::Abs => cheap!(|x| x.abs()),
        Unary::Relu => cheap!(|x| V::zero().max(x)),
        Unary::Sign => simple!(|x| truth::<V>(V::zero().lt(x)) - truth(x.lt(V::zero()))),
        Unary::Floor => simple!(|x| x.floor()),
        Unary::Ceil => simple!(|x| -(-x).floor()),
        Unary::Trunc => simple!(|x| x.trunc()),
        Unary::Round => simple!(|x| x.round()),
        Unary::Sqrt => simple!(|x| x.sqrt()),
        Unary::Exp => costly!(|x| math::exp(x)),
        Unary::Exp2 => costly!(|x| math::exp2(x)),
        Unary::Expm1 => costly!(|x| math::expm1(x)),
        Unary::Log => costly!(|x| math::log(x)),
        Unary::Log2 => costly!(|x| math::log2(x)),
        Unary::Log1p => costly!(|x| math::log1p(x)),
        Unary::Sigmoid => costly!(|x| math::sigmoid(x)),
        Unary::Tanh => costly!(|x| math::tanh(x)),
        Unary::Erf => costly!(|x| math::erf(x)),
        Unary::Silu => costly!(|x| math::silu(x)),
        Unary::Hardswish => cheap!(|x| math::hardswish(x)),
        Unary::Gelu => costly!(|x| math::gelu(x)),
        Unary::GeluSlope => costly!(|x| math::gelu_slope(x)),
        Unary::Sin => costly!(|x| math::sin(x)),
        Unary::Cos => costly!(|x| math::cos(x)),
        _ => return None,
    })
}

#[inline]
pub(super) fn binary<V: Simd>(op: Binary) -> Option<Body> {
    Some(match op {
        Binary::Add => cheap!(|a, b| a + b),
        Binary::Sub => cheap!(|a, b| a - b),
        Binary::Mul => cheap!(|a, b| a * b),
        Binary::Div => simple!(|a, b| a / b),
        Binary::Max => cheap!(|a, b| math::maximum(a, b)),
        Binary::Min => cheap!(|a, b| math::minimum(a, b)),
        Binary::CopySign => simple!(|a, b| a.abs() | b.sign_bit()),
        Binary::Eq => simple!(|a, b| truth(a.eq(b))),
        Binary::Ne => simple!(|a, b| truth(!a.eq(b))),
        Binary::Lt => cheap!(|a, b| truth(a.lt(b))),
        Binary::Le => cheap!(|a, b| truth(a.le(b))),
        Binary::Pow => power::<V>,
        _ => return None,
    })
}

pub(super) fn select<V: Simd>() -> Body {
    cheap!(|test, a, b| V::select(test.eq(V::zero()), b, a))
}

/// The exponents with a short cut are those that PyTorch has one for, which shows at -0 and -infinity.
fn power<V: Simd>(call: &Call<'_>) {
    let body = match call.uniform::<f32>(1) {
        Some(1.0) => simple!(|x| x),
        Some(2.0) => cheap!(|x| x * x),
        Some(3.0) => simple!(|x| x * x * x),
        Some(0.5) => simple!(|x| x.sqrt()),
        Some(-0.5) => simple!(|x| V::splat(1.0) / x.sqrt()),
        Some(-1.0) => simple!(|x| V::splat(1.0) / x),
        Some(-2.0) => simple!(|x| V::splat(1.0) / (x * x)),
        _ => costly!(|x, y| math::pow(x, y)),
    };
    body(call);
}
