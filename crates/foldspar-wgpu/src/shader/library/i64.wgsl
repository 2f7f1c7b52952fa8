// What `any.wgsl` and `integer.wgsl` need of an i64.

const BITS = 64u;

fn whole(x: i32) -> T { return i64_from_i32(x); }
fn low_word(x: T) -> u32 { return x.x; }
fn less(a: T, b: T) -> bool { return wide_less(a ^ vec2(0u, 0x80000000u), b ^ vec2(0u, 0x80000000u)); }
fn equal(a: T, b: T) -> bool { return all(a == b); }
fn op_add(a: T, b: T) -> T { return wide_add(a, b); }
fn op_neg(x: T) -> T { return wide_negate(x); }
fn op_mul(a: T, b: T) -> T { return wide_product(a.x, b.x) + vec2(0u, a.x * b.y + a.y * b.x); }
fn shift_left(x: T, count: u32) -> T { return wide_shift_left(x, count); }
fn shift_right(x: T, count: u32) -> T { return wide_shift_right(x, count); }

// The quotient and the remainder, without signs. Neither number is above 2 to the 63.
fn divided(a: T, b: T) -> array<T, 2> {
    if (a.y | b.y) == 0u {
        return array<T, 2>(vec2(a.x / b.x, 0u), vec2(a.x % b.x, 0u));
    }
    var quotient = a;
    var rest = vec2(0u);
    for (var bit = 0u; bit < BITS; bit++) {
        rest = shift_left(rest, 1u) | vec2(quotient.y >> 31u, 0u);
        let goes = !wide_less(rest, b);
        rest = select(rest, op_sub(rest, b), goes);
        quotient = shift_left(quotient, 1u) | vec2(u32(goes), 0u);
    }
    return array<T, 2>(quotient, rest);
}
