// A thread for each block of Philox 4x32-10, which gives the elements that it does on the CPU.

fn philox(block: u32) -> vec4<u32> {
    var words = vec4(block, 0u, stream());
    var key = seed();
    for (var turn = 0; turn < 10; turn++) {
        let first = wide_product(words.x, 0xd2511f53u);
        let second = wide_product(words.z, 0xcd9e8d57u);
        words = vec4(second.y ^ words.y ^ key.x, second.x, first.y ^ words.w ^ key.y, first.x);
        key += vec2(0x9e3779b9u, 0xbb67ae85u);
    }
    return words;
}

#if is_integer
// The whole product of two 64-bit numbers, its low half first.
fn long_product(a: vec2<u32>, b: vec2<u32>) -> array<T, 2> {
    let low = wide_product(a.x, b.x);
    let across = wide_add(wide_product(a.y, b.x), vec2(low.y, 0u));
    let back = wide_add(wide_product(a.x, b.y), vec2(across.x, 0u));
    return array<T, 2>(vec2(low.x, back.x), wide_add(wide_add(wide_product(a.y, b.y), vec2(across.y, 0u)), vec2(back.y, 0u)));
}

// The range, scaled by the block as a fraction.
fn drawn(words: vec4<u32>) -> array<T, 1> {
    let upper = long_product(words.zw, range());
    let carries = wide_less(wide_add(upper[0], long_product(words.xy, range())[1]), upper[0]);
    return array<T, 1>(wide_add(wide_add(lowest(), upper[1]), vec2(u32(carries), 0u)));
}
#end

#if is_bernoulli
fn drawn(words: vec4<u32>) -> array<T, 4> {
    let hits = (words < vec4(p.limit)) | vec4(p.is_certain == 1u);
    return array<T, 4>(select(T(), hit(), hits.x), select(T(), hit(), hits.y), select(T(), hit(), hits.z), select(T(), hit(), hits.w));
}
#end

#if is_float
fn drawn(words: vec4<u32>) -> array<T, PER_BLOCK> {
#if is_double
    let first = f64_from_i64(wide_shift_right(words.xy, 11u));
    var numbers = array<T, PER_BLOCK>(first * 0x1p-53lf, f64_from_i64(wide_shift_right(words.zw, 11u)) * 0x1p-53lf);
#else
    let even = vec4<f32>(words >> vec4(32u - p.digits)) * two_to(-i32(p.digits));
    var numbers = array<T, PER_BLOCK>(even.x, even.y, even.z, even.w);
#end
#if is_normal
    // Box and Muller's transform of each pair.
    for (var at = 0u; at < PER_BLOCK; at += 2u) {
        let radius = op_sqrt(-2.0 * op_log(1.0 - numbers[at]));
        let turned = 6.28318530717958647692 * numbers[at + 1u];
        numbers[at] = radius * op_cos(turned);
        numbers[at + 1u] = radius * op_sin(turned);
    }
#end
    return numbers;
}
#end

fn run(group: u32, thread: u32) {
    let block = group * THREADS + thread;
    let numbers = drawn(philox(block));
#for j from 0 below per_block
    if block * PER_BLOCK + $ju < p.length {
        set_out(block * PER_BLOCK + $ju, numbers[$j]);
    }
#end
}
