// Functions of integers. They wrap.

fn is_nan(x: T) -> bool { return false; }
fn is_nonzero(x: T) -> bool { return !equal(x, whole(0)); }
fn is_negative(x: T) -> bool { return less(x, whole(0)); }
fn multiply_add(a: T, b: T, total: T) -> T { return op_add(op_mul(a, b), total); }

fn op_sub(a: T, b: T) -> T { return op_add(a, op_neg(b)); }
fn op_abs(x: T) -> T { return select(x, op_neg(x), is_negative(x)); }
fn op_signbit(x: T) -> T { return truth(is_negative(x)); }
fn op_bitnot(x: T) -> T { return ~x; }
fn op_bitand(a: T, b: T) -> T { return a & b; }
fn op_bitor(a: T, b: T) -> T { return a | b; }
fn op_bitxor(a: T, b: T) -> T { return a ^ b; }
#for f in floor ceil trunc round
fn op_$f(x: T) -> T { return x; }
#end

fn is_shift(count: T) -> bool { return !is_negative(count) && less(count, whole(i32(BITS))); }
fn op_shl(a: T, b: T) -> T { return select(whole(0), shift_left(a, low_word(b) % BITS), is_shift(b)); }
fn op_shr(a: T, b: T) -> T {
    let signs = whole(-i32(is_negative(a)));
    return shift_right(a ^ signs, select(BITS - 1u, low_word(b), is_shift(b))) ^ signs;
}

// The quotient toward zero, and the remainder with the sign of `a`.
fn truncated(a: T, b: T) -> array<T, 2> {
    if !is_nonzero(b) {
        report(false, 0u, 0u, vec2(0u));
        return array<T, 2>(whole(-1), whole(-1));
    }
    let sizes = divided(op_abs(a), op_abs(b));
    let quotient = select(sizes[0], op_neg(sizes[0]), is_negative(a) != is_negative(b));
    return array<T, 2>(quotient, select(sizes[1], op_neg(sizes[1]), is_negative(a)));
}

// The quotient rounded down, and the remainder with the sign of `b`.
fn floored(a: T, b: T) -> array<T, 2> {
    let near = truncated(a, b);
    let was_rounded_up = is_nonzero(near[1]) && is_negative(a) != is_negative(b);
    return array<T, 2>(op_sub(near[0], truth(was_rounded_up)), select(near[1], op_add(near[1], b), was_rounded_up));
}

fn op_div(a: T, b: T) -> T { return truncated(a, b)[0]; }
fn op_fmod(a: T, b: T) -> T { return truncated(a, b)[1]; }
fn op_floordiv(a: T, b: T) -> T { return floored(a, b)[0]; }
fn op_remainder(a: T, b: T) -> T { return floored(a, b)[1]; }

fn op_pow(base: T, exponent: T) -> T {
    var result = truth(!is_negative(exponent) || equal(op_abs(base), whole(1)));
    var square = base;
    for (var bits = op_abs(exponent); is_nonzero(bits); bits = shift_right(bits, 1u)) {
        result = select(result, op_mul(result, square), (low_word(bits) & 1u) == 1u);
        square = op_mul(square, square);
    }
    return result;
}

fn op_pow_by_number(base: T, exponent: T) -> T { return op_pow(base, exponent); }

fn op_gcd(a: T, b: T) -> T {
    var pair = array<T, 2>(op_abs(a), op_abs(b));
    while is_nonzero(pair[1]) {
        pair = array<T, 2>(pair[1], divided(pair[0], pair[1])[1]);
    }
    return pair[0];
}
