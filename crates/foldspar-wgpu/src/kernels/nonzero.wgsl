// A thread for each element of a mask, whose running count is `counts`. The table has the mask's sizes.

fn run(group: u32, thread: u32) {
    let visit = group * THREADS + thread;
    if visit >= p.length {
        return;
    }
    let row = u32(select(counts(max(visit, 1u) - 1u), 0, visit == 0u));
    if u32(counts(visit)) == row || row >= p.rows {
        return;
    }
    var left = visit;
    for (var axis = p.rank; axis > 0u; axis--) {
        set_out(row * p.rank + axis - 1u, i32(left % table(axis - 1u)));
        left /= table(axis - 1u);
    }
}
