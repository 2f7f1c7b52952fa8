// Functions of floats. WGSL's own promise little accuracy and nothing at the edges, so these use arithmetic alone.

const LN2 = 0.693147180559945309417;
const LOG2_E = 1.44269504088896340736;

fn whole(x: i32) -> T { return T(x); }
// Metal compiles as if there were no NaN.
fn less(a: T, b: T) -> bool { return (a < b) & !is_nan(a) & !is_nan(b); }
fn equal(a: T, b: T) -> bool { return (a == b) & !is_nan(a) & !is_nan(b); }
fn multiply_add(a: T, b: T, total: T) -> T { return fma(a, b, total); }

// `result`, unless `x` is NaN.
fn unless_nan(x: T, result: T) -> T { return select(result, x, is_nan(x)); }

fn op_add(a: T, b: T) -> T { return a + b; }
fn op_sub(a: T, b: T) -> T { return a - b; }
fn op_mul(a: T, b: T) -> T { return a * b; }
fn op_neg(x: T) -> T { return with_sign_bit(x, !has_sign_bit(x)); }
fn op_abs(x: T) -> T { return with_sign_bit(x, false); }
fn op_copysign(a: T, b: T) -> T { return with_sign_bit(a, has_sign_bit(b)); }
fn op_signbit(x: T) -> T { return truth(has_sign_bit(x)); }
#for f in floor ceil trunc round
fn op_$f(x: T) -> T { return op_copysign($f(x), x); }
#end

fn op_nextafter(a: T, b: T) -> T {
    let next = select(op_copysign(smallest(), b), neighbour(a, (a < b) != has_sign_bit(a)), is_nonzero(a));
    let is_there = select(!is_nonzero(b), equal(a, b), is_nonzero(a));
    return unless_nan(a, unless_nan(b, select(next, b, is_there)));
}

// `x` times 2 to the `power`, which may be twice that of a normal number.
fn scaled(x: T, power: i32) -> T {
    let part = x * two_to(power / 2);
    // A compiler that multiplied the two factors first would overflow.
    return op_copysign(part, x) * two_to(power - power / 2);
}

// exp(x) is `1 + excess`, times 2 to the `power`.
struct Exponential { excess: T, power: i32 }

fn exponential(x: T) -> Exponential {
    let bounded = clamp(x, -EXP_LIMIT, EXP_LIMIT);
    let power = round(bounded * LOG2_E);
    return Exponential(small_expm1(fma(power, -LN2_LOW, fma(power, -LN2_HIGH, bounded))), i32(power));
}

fn op_exp(x: T) -> T {
    let parts = exponential(x);
    return unless_nan(x, scaled(1.0 + parts.excess, parts.power));
}

fn op_expm1(x: T) -> T {
    let parts = exponential(x);
    let unit = two_to(clamp(parts.power, -64, 64));
    let near = select(fma(unit, parts.excess, unit - 1.0), parts.excess, parts.power == 0);
    return unless_nan(x, select(near, scaled(1.0 + parts.excess, parts.power), x > EXP_FLAT));
}

// 2 to the sum of a whole number and a `rest`.
fn exp2_of_sum(whole_part: T, rest: T) -> T {
    let carried = round(rest);
    let power = clamp(whole_part + carried, -EXP_LIMIT * LOG2_E, EXP_LIMIT * LOG2_E);
    return scaled(1.0 + small_expm1((rest - carried) * LN2), i32(power));
}

fn op_exp2(x: T) -> T { return unless_nan(x, exp2_of_sum(T(0.0), clamp(x, T(-4096.0), T(4096.0)))); }

// log(1 + x), for x from 0.7 - 1 to 1.42 - 1.
fn small_log1p(x: T) -> T {
    let ratio = x / (2.0 + x);
    return x - ratio * (x - 2.0 * ratio * ratio * small_atanh_tail(ratio * ratio));
}

// log(x) is `power * log(2) + rest`, for a finite x above 0.
struct Logarithm { power: T, rest: T }

fn logarithm(x: T) -> Logarithm {
    let mantissa = mantissa_of(x);
    let is_high = mantissa > 1.41421356;
    return Logarithm(T(exponent_of(x) + i32(is_high)), small_log1p(select(mantissa, 0.5 * mantissa, is_high) - 1.0));
}

// `result`, unless `x` is at an edge of the logarithm's domain or past it.
fn as_logarithm(x: T, result: T) -> T {
    let inside = select(select(x, result, is_finite(x)), not_a_number(), has_sign_bit(x));
    return select(op_neg(infinity()), inside, is_nonzero(x));
}

fn op_log(x: T) -> T {
    let parts = logarithm(x);
    return as_logarithm(x, fma(parts.power, LN2_HIGH, fma(parts.power, LN2_LOW, parts.rest)));
}

fn op_log2(x: T) -> T {
    let parts = logarithm(x);
    return as_logarithm(x, fma(parts.rest, LOG2_E, parts.power));
}

fn op_log10(x: T) -> T {
    let rough = op_log(x) * 0.434294481903251827651;
    // A power of ten gives a whole number.
    return select(rough, round(rough), is_finite(rough) && equal(whole_power(T(10.0), round(rough)), x));
}

fn op_log1p(x: T) -> T { return select(op_log(1.0 + x), small_log1p(x), (x > -0.29) & (x < 0.41)); }

fn log_add_exp(a: T, b: T) -> T {
    return select(op_max(a, b) + op_log1p(op_exp(-abs(a - b))), a, equal(a, b) & !is_finite(a));
}

// By squaring, for a whole `exponent` below 2 to the 31.
fn whole_power(base: T, exponent: T) -> T {
    var result = T(1.0);
    var square = base;
    for (var bits = u32(abs(exponent)); bits > 0u; bits /= 2u) {
        result = select(result, result * square, bits % 2u == 1u);
        square *= square;
    }
    return select(result, op_div(T(1.0), result), exponent < 0.0);
}

fn op_pow(base: T, exponent: T) -> T {
    let size = op_abs(base);
    let is_whole = equal(floor(exponent), exponent);
    if is_whole && abs(exponent) <= 8.0 {
        return whole_power(base, exponent);
    }
    if equal(base, T(1.0)) || (equal(size, T(1.0)) && !is_finite(exponent) && !is_nan(exponent)) {
        return T(1.0);
    }
    if is_nan(base) || is_nan(exponent) || (base < 0.0 && is_finite(base) && !is_whole) {
        return not_a_number();
    }
    var result = select(T(0.0), infinity(), (size > 1.0) == (exponent > 0.0));
    if is_nonzero(size) && is_finite(size) && abs(exponent) < 0x1p64 {
        // The exponent's upper digits times the power are exact, which keeps a large result accurate.
        let parts = logarithm(size);
        let upper = round(exponent * 256.0) / 256.0;
        let exact = upper * parts.power;
        let rest = (exact - round(exact)) + (exponent - upper) * parts.power + exponent * parts.rest * LOG2_E;
        result = exp2_of_sum(round(exact), rest);
    }
    return with_sign_bit(result, has_sign_bit(base) && is_whole && floor(0.5 * exponent) != 0.5 * exponent);
}

// PyTorch takes a root for these exponents, which differs at minus infinity and minus zero.
fn op_pow_by_number(base: T, exponent: T) -> T {
    if abs(exponent) == 0.5 {
        return select(op_sqrt(base), op_div(T(1.0), op_sqrt(base)), exponent < 0.0);
    }
    return op_pow(base, exponent);
}

fn op_sigmoid(x: T) -> T { return 1.0 / (1.0 + op_exp(-x)); }
fn op_silu(x: T) -> T { return x / (1.0 + op_exp(-x)); }
fn op_hardswish(x: T) -> T { return op_div(x * clamp(x + 3.0, T(0.0), T(6.0)), T(6.0)); }

fn op_tanh(x: T) -> T {
    let grown = op_expm1(2.0 * min(abs(x), EXP_FLAT));
    return unless_nan(x, op_copysign(select(grown / (grown + 2.0), T(1.0), abs(x) > 0.5 * EXP_FLAT + 1.0), x));
}

// exp(|x|) / 2, which is finite a little longer than the exponential.
fn half_exp(x: T) -> T {
    let parts = exponential(abs(x));
    return unless_nan(x, scaled(1.0 + parts.excess, parts.power - 1));
}

fn op_sinh(x: T) -> T {
    let grown = op_expm1(abs(x));
    return op_copysign(select(0.5 * (grown + grown / (grown + 1.0)), half_exp(x), abs(x) > EXP_FLAT), x);
}

fn op_cosh(x: T) -> T { return half_exp(x) + 0.25 / half_exp(x); }

fn op_asinh(x: T) -> T {
    let size = abs(x);
    let near = op_log1p(size + size * size / (1.0 + sqrt(1.0 + size * size)));
    return op_copysign(select(near, op_log(size) + LN2, size > 0x1p28), x);
}

fn op_acosh(x: T) -> T {
    let over = x - 1.0;
    let near = op_log1p(over + sqrt(over * (x + 1.0)));
    return select(select(near, op_log(x) + LN2, x > 0x1p28), not_a_number(), x < 1.0);
}

fn op_atanh(x: T) -> T {
    let size = abs(x);
    return select(op_copysign(0.5 * op_log1p(2.0 * size / (1.0 - size)), x), not_a_number(), size > 1.0);
}

fn op_hypot(a: T, b: T) -> T {
    let longer = op_max(abs(a), abs(b));
    // Scaling by a power of two is exact, and keeps the squares in range.
    let power = clamp(exponent_of(longer), -1000, 1000);
    let sides = vec2(scaled(a, -power), scaled(b, -power));
    let inside = select(longer, scaled(op_sqrt(dot(sides, sides)), power), is_nonzero(longer) & is_finite(longer));
    return select(inside, infinity(), equal(abs(a), infinity()) | equal(abs(b), infinity()));
}

// Long division, each step of which is exact. WGSL's `%` rounds a quotient.
fn op_fmod(a: T, b: T) -> T {
    if !is_finite(a) || is_nan(b) || b == 0.0 {
        return not_a_number();
    }
    let divisor = abs(b);
    var rest = abs(a);
    while rest >= divisor {
        let multiple = scaled(mantissa_of(divisor), exponent_of(rest));
        rest -= select(multiple, 0.5 * multiple, multiple > rest);
    }
    return op_copysign(rest, a);
}

fn has_other_sign(rest: T, divisor: T) -> bool { return is_nonzero(rest) && (rest < 0.0) != (divisor < 0.0); }

fn op_remainder(a: T, b: T) -> T {
    let rest = op_fmod(a, b);
    return select(rest, rest + b, has_other_sign(rest, b));
}

// Not `floor(a / b)`, whose quotient may round up to a whole number: 1 // 0.1 is 9.
fn op_floordiv(a: T, b: T) -> T {
    let rest = op_fmod(a, b);
    let quotient = round(op_div(a - rest, b) - truth(has_other_sign(rest, b)));
    return select(op_div(a, b), select(op_copysign(T(0.0), op_div(a, b)), quotient, is_nonzero(quotient)), is_nonzero(b));
}
