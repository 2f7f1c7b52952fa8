// What `any.wgsl` and `integer.wgsl` need of an i32.

const BITS = 32u;

fn whole(x: i32) -> T { return x; }
fn low_word(x: T) -> u32 { return i32_to_bits(x); }
fn less(a: T, b: T) -> bool { return a < b; }
fn equal(a: T, b: T) -> bool { return a == b; }
fn op_add(a: T, b: T) -> T { return a + b; }
fn op_neg(x: T) -> T { return i32_from_bits(0u - i32_to_bits(x)); }
fn op_mul(a: T, b: T) -> T { return a * b; }
fn shift_left(x: T, count: u32) -> T { return x << count; }
fn shift_right(x: T, count: u32) -> T { return i32_from_bits(i32_to_bits(x) >> count); }

// The quotient and the remainder, without signs.
fn divided(a: T, b: T) -> array<T, 2> {
    let quotient = i32_from_bits(i32_to_bits(a) / i32_to_bits(b));
    return array<T, 2>(quotient, a - quotient * b);
}
