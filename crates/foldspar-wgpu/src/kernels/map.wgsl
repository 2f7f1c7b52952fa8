// Elementwise work. With `parts`, which comes last in the nest, the formula is given their sum.

fn run(group: u32, thread: u32) {
    let visit = group * THREADS + thread;
    if visit >= p.cells_count {
        return;
    }
    let at = cells(visit);
    var given = Values();
#if parts
    for (var part = 0u; part < p.part_count; part++) {
        let first = at[OPERANDS - 1u] + part * p.part_step;
#if is_quad
        given += parts_4(first);
#else
        given = op_add(given, parts(first));
#end
    }
#end
    apply(at, 0u, given);
}
