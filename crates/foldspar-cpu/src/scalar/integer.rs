//! Functions of integers. Cut to a narrower type, each result is what that type's own arithmetic gives.

use foldspar_core::op::{Binary, Unary};

#[inline]
pub(crate) fn unary(op: Unary, x: i64) -> i64 {
    use Unary::*;
    match op {
        Neg => x.wrapping_neg(),
        Abs => x.wrapping_abs(),
        Relu => x.max(0),
        Sign => x.signum(),
        SignBit => (x < 0).into(),
        Floor | Ceil | Trunc | Round | Conj | Real => x,
        Imag => 0,
        _ => unreachable!("{op:?} has a loop of its own, or takes no integers"),
    }
}

/// `None` for a division by zero.
#[inline]
pub(crate) fn binary(op: Binary, a: i64, b: i64) -> Option<i64> {
    use Binary::*;
    let rounds_up = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
    Some(match op {
        Div | FloorDiv | Remainder | Fmod if b == 0 => return None,
        Div => a.wrapping_div(b),
        FloorDiv => a.wrapping_div(b) - i64::from(rounds_up()),
        Remainder => a.wrapping_rem(b) + if rounds_up() { b } else { 0 },
        Fmod => a.wrapping_rem(b),
        Pow => power(a, b),
        Shl if (0..64).contains(&b) => a << b,
        Shl => 0,
        Shr => a >> if (0..64).contains(&b) { b } else { 63 },
        Gcd => gcd(a.unsigned_abs(), b.unsigned_abs()) as i64,
        _ => unreachable!("{op:?} has a loop of its own, or takes no integers"),
    })
}

fn power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base.unsigned_abs() != 1 {
        return 0;
    }
    let (mut result, mut bits) = (1i64, exponent.unsigned_abs());
    while bits != 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        bits >>= 1;
    }
    result
}

fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}
