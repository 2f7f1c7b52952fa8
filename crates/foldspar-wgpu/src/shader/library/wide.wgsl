// 64-bit integers as two words, the low one first.

fn wide_is_negative(x: vec2<u32>) -> bool { return x.y >= 0x80000000u; }

fn wide_add(a: vec2<u32>, b: vec2<u32>) -> vec2<u32> { return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }

fn wide_negate(x: vec2<u32>) -> vec2<u32> { return wide_add(~x, vec2(1u, 0u)); }

// Without signs.
fn wide_less(a: vec2<u32>, b: vec2<u32>) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

// The whole product of two words.
fn wide_product(a: u32, b: u32) -> vec2<u32> {
    let low = (a & 0xffffu) * (b & 0xffffu);
    let across = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
    let back = (a & 0xffffu) * (b >> 16u) + (across & 0xffffu);
    return vec2(a * b, (a >> 16u) * (b >> 16u) + (across >> 16u) + (back >> 16u));
}

// Both shifts take counts below 64, and fill with zeros.
fn wide_shift_left(x: vec2<u32>, count: u32) -> vec2<u32> {
    let bits = count & 31u;
    let near = vec2(x.x << bits, (x.y << bits) | ((x.x >> 1u) >> (31u - bits)));
    return select(near, vec2(0u, near.x), count >= 32u);
}

fn wide_shift_right(x: vec2<u32>, count: u32) -> vec2<u32> {
    let bits = count & 31u;
    let near = vec2((x.x >> bits) | ((x.y << 1u) << (31u - bits)), x.y >> bits);
    return select(near, vec2(near.y, 0u), count >= 32u);
}
