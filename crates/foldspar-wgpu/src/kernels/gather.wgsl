// Checks each index and, if there is an `out`, copies the element that it names.

fn run(group: u32, thread: u32) {
    let visit = group * THREADS + thread;
    if visit >= p.cells_count {
        return;
    }
    let at = cells(visit);
    let index = indices(at[0]);
    let fits = is_in_range(index);
#if out
    let value = x(at[1] + select(0u, index.x, fits) * p.x_step);
    set_out(at[2], select(poison(), value, fits));
#end
}
