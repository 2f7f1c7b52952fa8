// Casts between types, with PyTorch's answers. A float that no integer holds gives the nearest i64, and NaN gives 0.

fn f32_from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn f32_to_bits(x: f32) -> u32 { return bitcast<u32>(x); }
fn i32_from_bits(bits: u32) -> i32 { return bitcast<i32>(bits); }
fn i32_to_bits(x: i32) -> u32 { return bitcast<u32>(x); }
fn f64_from_bits(bits: vec2<u32>) -> f64 { return bitcast<f64>(u64(bits.x) | (u64(bits.y) << 32u)); }
fn f64_to_bits(x: f64) -> vec2<u32> { return vec2(u32(bitcast<u64>(x)), u32(bitcast<u64>(x) >> 32u)); }

// Tests of bits, since a compiler may assume that there is no NaN, and a GPU may take a tiny number for zero.
fn f32_is_nan(x: f32) -> bool { return (f32_to_bits(x) & 0x7fffffffu) > 0x7f800000u; }
fn f64_is_nan(x: f64) -> bool {
    let bits = f64_to_bits(x);
    return ((bits.y & 0x7fffffffu) | u32(bits.x != 0u)) > 0x7ff00000u;
}
fn f32_is_nonzero(x: f32) -> bool { return (f32_to_bits(x) << 1u) != 0u; }
fn f64_is_nonzero(x: f64) -> bool { return (f64_to_bits(x).x | (f64_to_bits(x).y << 1u)) != 0u; }
fn i32_is_nonzero(x: i32) -> bool { return x != 0; }
fn i64_is_nonzero(x: vec2<u32>) -> bool { return (x.x | x.y) != 0u; }

// The built-in packing functions may round either way, so the half types are converted by hand.
fn f16_from_bits(bits: u32) -> f32 {
    let size = bits & 0x7fffu;
    let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
    let tiny = f32_to_bits(f32(size) * 0x1p-24f);
    return f32_from_bits(select(normal, tiny, size < 0x400u) | ((bits & 0x8000u) << 16u));
}

fn f16_to_bits(x: f32) -> u32 {
    let size = f32_to_bits(x) & 0x7fffffffu;
    let normal = min((size - 0x38000000u + 0xfffu + ((size >> 13u) & 1u)) >> 13u, 0x7c00u);
    let tiny = u32(round(f32_from_bits(min(size, 0x38800000u)) * 0x1p24f));
    return select(select(normal, tiny, size < 0x38800000u), 0x7e00u, f32_is_nan(x)) | ((f32_to_bits(x) >> 16u) & 0x8000u);
}

fn bf16_to_bits(x: f32) -> u32 {
    let bits = f32_to_bits(x);
    return select(bits + 0x7fffu + ((bits >> 16u) & 1u), bits | 0x400000u, f32_is_nan(x)) >> 16u;
}

fn f32_from_i32(x: i32) -> f32 { return f32(x); }
fn f32_from_f64(x: f64) -> f32 { return f32(x); }
fn f32_from_i64(x: vec2<u32>) -> f32 {
    let size = select(x, wide_negate(x), wide_is_negative(x));
    // The top 32 bits, the last of which is set if any after them is, round as the whole number does.
    let excess = 32u - countLeadingZeros(size.y);
    let top = wide_shift_right(size, excess).x;
    let is_inexact = any(wide_shift_left(vec2(top, 0u), excess) != size);
    let rounded = f32(top | u32(is_inexact)) * f32_from_bits((127u + excess) << 23u);
    return select(rounded, -rounded, wide_is_negative(x));
}

fn f64_from_f32(x: f32) -> f64 { return f64(x); }
fn f64_from_i32(x: i32) -> f64 { return f64(x); }
fn f64_from_i64(x: vec2<u32>) -> f64 { return f64(i32_from_bits(x.y)) * 4294967296.0 + f64(x.x); }

fn i32_from_i64(x: vec2<u32>) -> i32 { return i32_from_bits(x.x); }
fn i32_from_f32(x: f32) -> i32 { return i32_from_i64(i64_from_f32(x)); }
fn i32_from_f64(x: f64) -> i32 { return i32_from_i64(i64_from_f64(x)); }

fn i64_from_i32(x: i32) -> vec2<u32> { return vec2(i32_to_bits(x), i32_to_bits(x >> 31u)); }
fn i64_from_f32(x: f32) -> vec2<u32> {
    let bits = f32_to_bits(x);
    let digits = vec2(0u, (bits << 8u) | 0x80000000u);
    return i64_from_parts(digits, i32((bits >> 23u) & 255u) - 127, bits >= 0x80000000u, f32_is_nan(x));
}
fn i64_from_f64(x: f64) -> vec2<u32> {
    let bits = f64_to_bits(x);
    let digits = wide_shift_left(bits, 11u) | vec2(0u, 0x80000000u);
    return i64_from_parts(digits, i32((bits.y >> 20u) & 2047u) - 1023, bits.y >= 0x80000000u, f64_is_nan(x));
}

// The top bit of `digits` is worth 2 to the power of `exponent`.
fn i64_from_parts(digits: vec2<u32>, exponent: i32, is_below_zero: bool, is_no_number: bool) -> vec2<u32> {
    if is_no_number || exponent < 0 {
        return vec2(0u);
    }
    if exponent >= 63 {
        return select(vec2(0xffffffffu, 0x7fffffffu), vec2(0u, 0x80000000u), is_below_zero);
    }
    let size = wide_shift_right(digits, u32(63 - exponent));
    return select(size, wide_negate(size), is_below_zero);
}
