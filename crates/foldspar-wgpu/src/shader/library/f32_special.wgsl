// The error function, the gamma function and their relatives, for f32.

const TWO_OVER_ROOT_PI = 1.12837916709551257390;
const ROOT_HALF = 0.707106781186547524401;

// For x of 0 or more. (1 + 2x) exp(x²) erfc(x) is a polynomial of (x - 2) / (x + 2) to within 3e-8, by a fit on
// Chebyshev nodes.
fn upper_erfc(x: T) -> T {
    let bounded = min(x, 10.5);
    let place = (bounded - 2.0) / (bounded + 2.0);
    var sum = -0.000401963927f;
#for c in -0.00122734401 0.00132108439 0.00863193403 -0.00806493302 -0.054205163 0.164056395 -0.166031274 -0.092764037 1.27697839
    sum = fma(sum, place, $c);
#end
    return sum / (1.0 + 2.0 * bounded) * op_exp(-x * x);
}

fn op_erfc(x: T) -> T { return select(upper_erfc(abs(x)), 2.0 - upper_erfc(abs(x)), x < 0.0); }

fn op_erf(x: T) -> T {
    var sum = 0.0f;
#for k in 7 6 5 4 3 2 1
    sum = (sum + 1.0 / (2.0 * $k.0 + 1.0)) * -x * x * (1.0 / $k.0);
#end
    return select(op_copysign(1.0 - upper_erfc(abs(x)), x), (1.0 + sum) * x * TWO_OVER_ROOT_PI, abs(x) < 0.6);
}

fn normal_cdf(x: T) -> T { return 0.5 * op_erfc(-x * ROOT_HALF); }
fn op_gelu(x: T) -> T { return x * normal_cdf(x); }
fn op_geluslope(x: T) -> T { return normal_cdf(x) + x * op_exp(-0.5 * x * x) * (0.5 * ROOT_HALF * TWO_OVER_ROOT_PI); }

fn op_erfinv(y: T) -> T {
    let size = abs(y);
    if !(size < 1.0) || is_nan(y) {
        return select(not_a_number(), op_copysign(infinity(), y), equal(size, 1.0));
    }
    // Winitzki's estimate has two or three digits, and each of Halley's steps triples them.
    let depth = op_log((1.0 - size) * (1.0 + size));
    let middle = 2.0 / (PI * 0.147) + 0.5 * depth;
    var x = select(sqrt(sqrt(middle * middle - depth / 0.147) - middle), size / TWO_OVER_ROOT_PI, size < 0.1);
    for (var round_at = 0; round_at < 2; round_at++) {
        let excess = select((1.0 - size) - upper_erfc(x), op_erf(x) - size, size < 0.5);
        x -= excess / (TWO_OVER_ROOT_PI * op_exp(-x * x) + x * excess);
    }
    return op_copysign(x, y);
}

// Stirling's series, after the recurrence has brought x up to 4. `x` is above 0.
fn upper_lgamma(x: T) -> T {
    var raised = x;
    var product = 1.0f;
    for (; raised < 4.0; raised += 1.0) {
        product *= raised;
    }
    let inverse = 1.0 / (raised * raised);
    let series = (1.0 / 12.0 + inverse * (-1.0 / 360.0 + inverse * (1.0 / 1260.0 - inverse / 1680.0))) / raised;
    return (raised - 0.5) * (op_log(raised) - 1.0) + (0.41893853320467274 + series) - op_log(product);
}

fn op_lgamma(x: T) -> T {
    if !is_finite(x) || x == 1.0 || x == 2.0 {
        return select(op_abs(x), 0.0, is_finite(x));
    }
    return select(op_log(PI / abs(half_turns(x).x)) - upper_lgamma(1.0 + abs(x)), upper_lgamma(abs(x)), x > 0.0);
}

fn op_digamma(x: T) -> T {
    if x == 0.0 || is_nan(x) || (x < 0.0 && x == floor(x)) {
        return select(not_a_number(), op_copysign(infinity(), op_neg(x)), equal(x, 0.0));
    }
    var raised = select(x, 1.0 - x, x < 0.0);
    var shift = select(0.0, PI * half_turns(x).y / half_turns(x).x, x < 0.0);
    for (; raised < 6.0; raised += 1.0) {
        shift += op_div(1.0, raised);
    }
    let inverse = 1.0 / (raised * raised);
    return op_log(raised) - 0.5 / raised - inverse * (1.0 / 12.0 - inverse * (1.0 / 120.0 - inverse / 252.0)) - shift;
}

// Hurwitz's sum of (q + k) to the power -s over all k from 0, for q above 0, by the Euler-Maclaurin formula.
fn upper_zeta(s: T, q: T) -> T {
    let rest = q + 12.0;
    let inverse = 1.0 / (rest * rest);
    let tail = 1.0 / 12.0 - (s + 1.0) * (s + 2.0) * inverse * (1.0 / 720.0 - (s + 3.0) * (s + 4.0) * inverse / 30240.0);
    var sum = op_pow(rest, 1.0 - s) * (1.0 / (s - 1.0) + 0.5 / rest + s * inverse * tail);
    for (var k = 11.0f; k >= 0.0; k -= 1.0) {
        sum += op_pow(q + k, -s);
    }
    return sum;
}

fn op_polygamma(order: T, x: T) -> T {
    if order == 0.0 {
        return op_digamma(x);
    }
    if !(order >= 1.0) || order != floor(order) || is_nan(x) || (order > 1.0 && equal(x, infinity())) {
        return not_a_number();
    }
    let s = order + 1.0;
    let alternating = 1.0 - 2.0 * (s - 2.0 * floor(0.5 * s));
    var sum = upper_zeta(s, select(x - floor(x), x, x > 0.0));
    if x <= 0.0 {
        sum = select(sum + alternating * (upper_zeta(s, ceil(x) - x) - upper_zeta(s, 1.0 - x)), infinity(), x == floor(x));
    }
    for (var k = 2.0f; k <= min(order, 64.0); k += 1.0) {
        sum *= k;
    }
    return alternating * sum;
}

// The modified Bessel function of the first kind, of order 0 or 1, for x of 0 or more.
fn bessel(order: T, x: T) -> T {
    let is_near = x <= 10.0;
    var sum = 1.0f;
    for (var k = select(14.0f, 22.0f, is_near); k >= 1.0; k -= 1.0) {
        let far = ((2.0 * k - 1.0) * (2.0 * k - 1.0) - 4.0 * order * order) / (8.0 * k * x);
        sum = fma(sum, select(far, op_div(x * x, 4.0 * k * (k + order)), is_near), 1.0);
    }
    return sum * select(op_exp(x) / sqrt(2.0 * PI * x), select(1.0, 0.5 * x, order == 1.0), is_near);
}

fn op_i0(x: T) -> T { return bessel(0.0, abs(x)); }
fn op_i1(x: T) -> T { return op_copysign(bessel(1.0, abs(x)), x); }
