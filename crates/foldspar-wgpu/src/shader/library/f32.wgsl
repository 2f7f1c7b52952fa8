// What `float.wgsl` needs of an f32.

// The exponential is 0 or infinite past this, and has lost 1 in its rounding past the second.
const EXP_LIMIT = 105.0f;
const EXP_FLAT = 17.0f;
// The logarithm of 2, in a part whose multiples are exact and the rest.
const LN2_HIGH = 0.693359375f;
const LN2_LOW = -2.12194440e-4f;

fn is_nan(x: T) -> bool { return f32_is_nan(x); }
fn is_nonzero(x: T) -> bool { return f32_is_nonzero(x); }
fn is_finite(x: T) -> bool { return (f32_to_bits(x) & 0x7f800000u) != 0x7f800000u; }
fn has_sign_bit(x: T) -> bool { return f32_to_bits(x) >= 0x80000000u; }
fn not_a_number() -> T { return f32_from_bits(0x7fc00000u); }
fn infinity() -> T { return f32_from_bits(0x7f800000u); }
fn with_sign_bit(x: T, is_set: bool) -> T { return f32_from_bits((f32_to_bits(x) & 0x7fffffffu) | (u32(is_set) << 31u)); }

// 2 to the `power`, which is that of a normal number.
fn two_to(power: i32) -> T { return f32_from_bits(u32(power + 127) << 23u); }

// The power of the highest bit of a finite number above 0.
fn exponent_of(x: T) -> i32 {
    let bits = f32_to_bits(x);
    return select(i32(bits >> 23u) - 127, i32(firstLeadingBit(bits)) - 149, bits < 0x800000u);
}

// That number, scaled to be from 1 up to 2.
fn mantissa_of(x: T) -> T {
    let bits = f32_to_bits(x) << u32(max(-126 - exponent_of(x), 0));
    return f32_from_bits((bits & 0x7fffffu) | 0x3f800000u);
}

// The number next to `x`, which is not 0, away from 0 or toward it.
fn neighbour(x: T, is_away: bool) -> T { return f32_from_bits(f32_to_bits(x) + select(0xffffffffu, 1u, is_away)); }
fn smallest() -> T { return f32_from_bits(1u); }

// A GPU divides by way of a reciprocal, which leaves 9 / 3 short of 3. One step of Newton's method mends that, given a
// fused multiply-add. Software adapters have none, and divide exactly.
fn op_div(a: T, b: T) -> T {
    if IS_SOFTWARE == 1u {
        return a / b;
    }
    // The reciprocal of a huge number would be flushed to 0.
    let scale = select(1.0f, 0.125f, abs(b) > 0x1p120f);
    let dividend = a * scale;
    let divisor = b * scale;
    let rough = dividend / divisor;
    let mended = fma(fma(-rough, divisor, dividend), 1.0 / divisor, rough);
    return select(rough, mended, is_finite(mended) & is_nonzero(rough));
}

fn op_sqrt(x: T) -> T {
    let rough = select(sqrt(x), not_a_number(), x < 0.0);
    if IS_SOFTWARE == 1u {
        return rough;
    }
    let mended = fma(fma(-rough, rough, x), 0.5 / rough, rough);
    return select(rough, mended, is_finite(mended));
}

// exp(x) - 1, for x within half the logarithm of 2.
fn small_expm1(x: T) -> T {
    var sum = 1.0f;
#for k in 7 6 5 4 3 2
    sum = fma(sum, x * (1.0 / $k.0), 1.0);
#end
    return sum * x;
}

// (atanh(x) / x - 1) / x², given x², for x below 0.18.
fn small_atanh_tail(square: T) -> T {
    var sum = 0.0f;
#for k in 9 7 5 3
    sum = fma(sum, square, 1.0 / $k.0);
#end
    return sum;
}
