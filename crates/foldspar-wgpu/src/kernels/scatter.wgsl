// A thread for each source element, in the order of a stable sort of the indices. The first of those that go to one
// place combines them all, so no atomics are needed and the result is that of the CPU's order.

fn run(group: u32, thread: u32) {
    let visit = group * THREADS + thread;
    if visit >= p.cells_count || has_faulted() {
        return;
    }
    let at = cells(visit);
    let first = at[3];
    let index = sorted(at[0] + first * p.sorted_step);
    let is_first = first == 0u || any(sorted(at[0] + (first - 1u) * p.sorted_step) != index);
    if !is_first || index.y != 0u || index.x >= p.size {
        return;
    }
    let place = at[2] + index.x * p.out_step;
    var total = out(place);
    for (var next = first; next < p.length; next++) {
        if any(sorted(at[0] + next * p.sorted_step) != index) {
            break;
        }
        let value = source(at[1] + u32(order(at[0] + next * p.sorted_step)) * p.source_step);
#if is_replacing
        total = value;
#else
        total = combine(total, value);
#end
    }
    set_out(place, total);
}
