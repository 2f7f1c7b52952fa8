// The functions of one operand. A cell is what one access of its buffer moves: an element, a word that several narrow
// ones share, or four elements if it is wide.

fn NAME_decode(bits: ELEMENT) -> SEEN { return DECODED; }
#if is_written
fn NAME_encode(value: SEEN) -> ELEMENT { return ENCODED; }
#end

// The buffer that a cell is in, and its place there.
fn NAME_locate(cell: u32) -> vec2<u32> {
#if is_split
    return vec2(cell / u32(#cells), cell % u32(#cells));
#else
    return vec2(0u, cell);
#end
}

fn NAME_load(cell: u32) -> CELL {
    let found = NAME_locate(cell);
#for w from 0 below windows
#if is_atomic
    if found.x == $wu { return atomicLoad(&NAME_buffer$w[found.y]); }
#else
    if found.x == $wu { return NAME_buffer$w[found.y]; }
#end
#end
    // With no buffer, an element is its own position.
    return CELL(cell);
}

#if is_written
// `mask` has the bits to change in a word that other threads write too.
fn NAME_store(cell: u32, bits: CELL, mask: u32) {
    let found = NAME_locate(cell);
#for w from 0 below windows
    if found.x == $wu {
#if is_atomic
        atomicAnd(&NAME_buffer$w[found.y], ~mask);
        atomicOr(&NAME_buffer$w[found.y], bits & mask);
#else
        NAME_buffer$w[found.y] = bits;
#end
    }
#end
}
#end

#if is_wide
fn NAME_4(at: u32) -> vec4<SEEN> {
    let cell = NAME_load((p.NAME_first + at) / 4u);
#if is_half
    let bits = cell.xxyy >> vec4(0u, 16u, 0u, 16u);
#else
#if is_narrow
    let bits = vec4(cell) >> vec4(0u, 8u, 16u, 24u);
#else
    let bits = cell;
#end
#end
    return vec4(NAME_decode(bits.x), NAME_decode(bits.y), NAME_decode(bits.z), NAME_decode(bits.w));
}
#if is_written
fn set_NAME_4(at: u32, values: vec4<SEEN>) {
    let bits = vec4(NAME_encode(values.x), NAME_encode(values.y), NAME_encode(values.z), NAME_encode(values.w));
#if is_half
    let cell = (bits.xz & vec2(0xffffu)) | (bits.yw << vec2(16u));
#else
#if is_narrow
    let cell = (bits.x & 255u) | ((bits.y & 255u) << 8u) | ((bits.z & 255u) << 16u) | (bits.w << 24u);
#else
    let cell = bits;
#end
#end
    NAME_store((p.NAME_first + at) / 4u, cell, 0u);
}
#end

#else
fn NAME(at: u32) -> SEEN {
    let element = p.NAME_first + at;
#if is_packed
    return NAME_decode(NAME_load(element / (32u / u32(#bits))) >> (element * u32(#bits) % 32u));
#else
    return NAME_decode(NAME_load(element));
#end
}
#if is_written
fn set_NAME(at: u32, value: SEEN) {
    let element = p.NAME_first + at;
#if is_packed
    let shift = element * u32(#bits) % 32u;
    NAME_store(element / (32u / u32(#bits)), NAME_encode(value) << shift, ((1u << u32(#bits)) - 1u) << shift);
#else
    NAME_store(element, NAME_encode(value), 0u);
#end
}
#end
#if has_vectors
fn NAME_4(at: u32) -> vec4<SEEN> {
    return vec4(NAME(at), NAME(at + p.NAME_step), NAME(at + 2u * p.NAME_step), NAME(at + 3u * p.NAME_step));
}
#if is_written
fn set_NAME_4(at: u32, values: vec4<SEEN>) {
#for l from 0 below 4
    set_NAME(at + $lu * p.NAME_step, values[$l]);
#end
}
#end
#end
#end
