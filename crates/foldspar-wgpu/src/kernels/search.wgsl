// A binary search for each value. The nest gives the start of its row, its own position, and that of its result.

fn run(group: u32, thread: u32) {
    let visit = group * THREADS + thread;
    if visit >= p.cells_count {
        return;
    }
    let at = cells(visit);
    let value = values(at[1]);
    var low = 0u;
    var high = p.length;
    while low < high {
        let middle = low + (high - low) / 2u;
        let found = sorted(at[0] + middle * p.sorted_step);
        if is_nan(value) || less(found, value) || (p.is_right == 1u && equal(found, value)) {
            low = middle + 1u;
        } else {
            high = middle;
        }
    }
    set_out(at[2], i32(low));
}
