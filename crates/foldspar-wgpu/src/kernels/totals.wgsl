// What a reduction, a scan or a pooling keeps: a combined value, or an extreme and its place.

struct Total { value: T, index: u32 }

const NOWHERE = 0xffffffffu;

// It changes no total that it is joined to.
fn nothing() -> Total { return Total(identity(), select(NOWHERE, 0u, LAST_WINS == 1u)); }

fn joined(a: Total, b: Total) -> Total {
#if is_search
    let is_later_better = LAST_WINS == 1u || (LAST_NAN_WINS == 1u && is_nan(a.value));
    let is_worse = beats(a.value, b.value, IS_LARGEST == 1u);
    let wins = beats(b.value, a.value, IS_LARGEST == 1u) | (!is_worse & ((b.index > a.index) == is_later_better));
    return Total(select(a.value, b.value, wins), select(a.index, b.index, wins));
#else
    return Total(combine(a.value, b.value), 0u);
#end
}

#if has_subgroups
fn total_of(own: Total, lane: u32) -> Total {
    return Total(subgroupShuffle(own.value, lane), subgroupShuffle(own.index, lane));
}
#end

#if x
// The element at `at`, which is number `position` of its line unless an earlier pass has given it a place.
fn element(at: u32, position: u32) -> Total {
#if x_places
    return Total(x(at), u32(x_places(at)));
#else
    return Total(x(at), position);
#end
}
#end

fn store(at: u32, total: Total) {
#if is_mean
    set_out(at, op_div(total.value, divisor()));
#else
    set_out(at, total.value);
#end
#if out_places
    set_out_places(at, i32(total.index));
#end
}
