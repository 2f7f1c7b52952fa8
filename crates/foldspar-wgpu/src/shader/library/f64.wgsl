// What `float.wgsl` needs of an f64. `f32.wgsl` says what each is.

const EXP_LIMIT = 750.0lf;
const EXP_FLAT = 38.0lf;
const LN2_HIGH = 0.693147180369123816490lf;
const LN2_LOW = 1.90821492927058770002e-10lf;

fn is_nan(x: T) -> bool { return f64_is_nan(x); }
fn is_nonzero(x: T) -> bool { return f64_is_nonzero(x); }
fn is_finite(x: T) -> bool { return (f64_to_bits(x).y & 0x7ff00000u) != 0x7ff00000u; }
fn has_sign_bit(x: T) -> bool { return wide_is_negative(f64_to_bits(x)); }
fn not_a_number() -> T { return f64_from_bits(vec2(0u, 0x7ff80000u)); }
fn infinity() -> T { return f64_from_bits(vec2(0u, 0x7ff00000u)); }
fn with_sign_bit(x: T, is_set: bool) -> T {
    return f64_from_bits(vec2(f64_to_bits(x).x, (f64_to_bits(x).y & 0x7fffffffu) | (u32(is_set) << 31u)));
}

fn two_to(power: i32) -> T { return f64_from_bits(vec2(0u, u32(power + 1023) << 20u)); }

fn exponent_of(x: T) -> i32 {
    let bits = f64_to_bits(x);
    let highest = select(firstLeadingBit(bits.x), firstLeadingBit(bits.y) + 32u, bits.y != 0u);
    return select(i32(bits.y >> 20u) - 1023, i32(highest) - 1074, bits.y < 0x100000u);
}

fn mantissa_of(x: T) -> T {
    let bits = wide_shift_left(f64_to_bits(x), u32(max(-1022 - exponent_of(x), 0)));
    return f64_from_bits(vec2(bits.x, (bits.y & 0xfffffu) | 0x3ff00000u));
}

fn neighbour(x: T, is_away: bool) -> T {
    return f64_from_bits(wide_add(f64_to_bits(x), i64_from_i32(select(-1, 1, is_away))));
}
fn smallest() -> T { return f64_from_bits(vec2(1u, 0u)); }

fn op_div(a: T, b: T) -> T { return a / b; }
fn op_sqrt(x: T) -> T { return select(sqrt(x), not_a_number(), x < 0.0); }

fn small_expm1(x: T) -> T {
    var sum = 1.0lf;
#for k in 14 13 12 11 10 9 8 7 6 5 4 3 2
    sum = fma(sum, x * (1.0lf / $k.0lf), 1.0lf);
#end
    return sum * x;
}

fn small_atanh_tail(square: T) -> T {
    var sum = 0.0lf;
#for k in 23 21 19 17 15 13 11 9 7 5 3
    sum = fma(sum, square, 1.0lf / $k.0lf);
#end
    return sum;
}
