// Finds the elements of the factors `a` and `b`. A line is a row of `a` or a column of `b`, and a depth is a position
// along it. The parts of a position that follow from each are found apart, so that either can be reused.

// `spot` has coordinates in an image, for patches.
struct Part { at: u32, spot: vec3<u32> }
struct Found { at: u32, exists: bool }

#for s in a b
#if !$s_has_patches
fn $s_line(start: u32, line: u32) -> Part { return Part(start + line * p.$s_line_step, vec3(0u)); }
fn $s_depth(depth: u32) -> Part { return Part(depth * p.$s_depth_step, vec3(0u)); }
fn $s_find(line: Part, depth: Part) -> Found { return Found(line.at + depth.at, true); }
#end
#end

#if a_has_patches
// The last coordinate of a position that is `left`, which keeps the rest.
fn take(left: ptr<function, u32>, size: u32) -> u32 {
    if size == 1u {
        return 0u;
    }
    let before = *left;
    *left = before / size;
    return before - *left * size;
}

fn take_three(left: ptr<function, u32>, sizes: vec3<u32>) -> vec3<u32> {
    let last = take(left, sizes.z);
    let middle = take(left, sizes.y);
    return vec3(take(left, sizes.x), middle, last);
}

fn pixel(position: u32) -> Part {
    var left = position;
    let spot = take_three(&left, pixels()) * pixel_scale() + pixel_shift();
    return Part(left * p.image_step, spot);
}

fn tap(position: u32) -> Part {
    var left = position;
    let channel = take(&left, p.channels);
    return Part(channel * p.channel_step, take_three(&left, taps()) * tap_scale());
}

#if has_tap_lines
fn a_line(start: u32, line: u32) -> Part { return Part(start + tap(line).at, tap(line).spot); }
fn a_depth(depth: u32) -> Part { return pixel(depth); }
#else
fn a_line(start: u32, line: u32) -> Part { return Part(start + pixel(line).at, pixel(line).spot); }
fn a_depth(depth: u32) -> Part { return tap(depth); }
#end

// A coordinate below 0 has wrapped, and so is past the extent too.
fn a_find(line: Part, depth: Part) -> Found {
    let sum = line.spot + depth.spot;
#if is_divided
    let spot = sum / stride();
    let exists = all(spot * stride() == sum) & all(sum < vec3(0x80000000u)) & all(spot < extent());
#else
    let spot = sum;
    let exists = all(spot < extent());
#end
    return Found(line.at + depth.at + dot(spot, spot_steps()), exists);
}
#end

#for s in a b
#if $s_is_wide
fn $s_values(line: Part, depth: Part, is_wanted: bool) -> vec4<T> {
    let found = $s_find(line, depth);
    if found.exists & is_wanted {
        return $s_4(found.at);
    }
    return vec4<T>();
}
#else
fn $s_value(line: Part, depth: Part, is_wanted: bool) -> T {
    let found = $s_find(line, depth);
    if found.exists & is_wanted {
        return $s(found.at);
    }
    return T();
}
#end
#end

// The position of each of the formula's operands in a row of the results.
fn row_of(piece: u32, batch: u32, row: u32) -> array<u32, OPERANDS> {
    return results((piece * p.batches_count + batch) * p.rows + row);
}
