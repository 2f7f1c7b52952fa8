// The circular functions and their inverses, for f32.

const PI = 3.14159265358979323846;

// The binary digits of 2 / π, after a word of zeros.
var<private> two_over_pi: array<u32, 8> = array(
    0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu,
);

// An angle of `quarters` right angles and a `rest` of half a right angle at most.
struct Angle { quarters: u32, rest: T }

// Payne and Hanek's reduction: the digits of 2 / π that matter at this exponent, times the mantissa, as integers.
fn angle_of(size: T) -> Angle {
    if size < 0.25 * PI || !is_finite(size) {
        return Angle(0u, select(not_a_number(), size, is_finite(size)));
    }
    let start = u32(exponent_of(size) + 7);
    let mantissa = (f32_to_bits(size) & 0x7fffffu) | 0x800000u;
    var digits = vec3(0u);
#for w from 0 below 3
    digits[$w] = wide_shift_left(vec2(two_over_pi[start / 32u + $wu + 1u], two_over_pi[start / 32u + $wu]), start % 32u).y;
#end
    // Whole turns fall off the top, which leaves two bits of right angles and 62 of a fraction.
    let middle = wide_add(wide_product(mantissa, digits[1]), vec2(wide_product(mantissa, digits[2]).y, 0u));
    let turned = middle + vec2(0u, mantissa * digits[0]);
    let rest = f32_from_i64(wide_shift_left(turned, 2u)) * 0x1p-64f;
    return Angle((turned.y + 0x20000000u) >> 30u, rest * (0.5 * PI));
}

fn sine_of(quarters: u32, rest: T) -> T {
    let square = -rest * rest;
    var sine = 1.0f;
    var cosine = 1.0f;
#for k in 10 8 6 4 2
    sine = fma(sine, square * (1.0 / ($k.0 * ($k.0 + 1.0))), 1.0);
    cosine = fma(cosine, square * (1.0 / ($k.0 * ($k.0 - 1.0))), 1.0);
#end
    let result = select(sine * rest, cosine, quarters % 2u == 1u);
    return select(result, -result, quarters % 4u >= 2u);
}

fn op_sin(x: T) -> T {
    let angle = angle_of(op_abs(x));
    let result = sine_of(angle.quarters, angle.rest);
    return select(result, op_neg(result), has_sign_bit(x));
}

fn op_cos(x: T) -> T {
    let angle = angle_of(op_abs(x));
    return sine_of(angle.quarters + 1u, angle.rest);
}

fn op_tan(x: T) -> T { return op_div(op_sin(x), op_cos(x)); }

// The sine and the cosine of π times `x`, which is exact where they are 0.
fn half_turns(x: T) -> vec2<f32> {
    let within = x - 2.0 * round(0.5 * x);
    let quarters = round(2.0 * within);
    let rest = (within - 0.5 * quarters) * PI;
    return vec2(sine_of(u32(quarters + 4.0), rest), sine_of(u32(quarters + 5.0), rest));
}

fn op_atan2(y: T, x: T) -> T {
    let near = min(abs(x), abs(y));
    let far = max(abs(x), abs(y));
    let slope = select(select(op_div(near, far), 1.0, near == far), 0.0, far == 0.0);
    // Past the tangent of π / 8, the series starts from π / 4.
    let is_steep = slope > 0.41421356;
    let small = select(slope, (slope - 1.0) / (slope + 1.0), is_steep);
    var sum = 0.0f;
#for k in 19 17 15 13 11 9 7 5 3 1
    sum = fma(sum, -small * small, 1.0 / $k.0);
#end
    let octant = fma(sum, small, select(0.0, 0.25 * PI, is_steep));
    let quadrant = select(octant, 0.5 * PI - octant, abs(y) > abs(x));
    return unless_nan(x, unless_nan(y, op_copysign(select(quadrant, PI - quadrant, has_sign_bit(x)), y)));
}

fn op_atan(x: T) -> T { return op_atan2(x, 1.0); }
fn op_asin(x: T) -> T { return op_atan2(x, op_sqrt((1.0 - x) * (1.0 + x))); }
fn op_acos(x: T) -> T { return op_atan2(op_sqrt((1.0 - x) * (1.0 + x)), x); }
