// Reports to the host, which `runtime/faults.rs` reads. The first since the last read is kept.

struct Fault {
    count: atomic<u32>,
    // The job that reported last.
    serial: atomic<u32>,
    name: u32,
    is_index: u32,
    axis: u32,
    size: u32,
    index: vec2<u32>,
}

@group(0) @binding(2) var<storage, read_write> faults: array<Fault>;

fn report(is_index: bool, axis: u32, size: u32, index: vec2<u32>) {
    atomicStore(&faults[p.fault_slot].serial, p.serial);
    if atomicExchange(&faults[p.fault_slot].count, 1u) == 0u {
        faults[p.fault_slot].name = p.fault_name;
        faults[p.fault_slot].is_index = u32(is_index);
        faults[p.fault_slot].axis = axis;
        faults[p.fault_slot].size = size;
        faults[p.fault_slot].index = index;
    }
}

// Whether an earlier launch of this job has reported.
fn has_faulted() -> bool { return atomicLoad(&faults[p.fault_slot].serial) == p.serial; }

// Whether `index` is below `p.size`. If not, it is reported as out of range for `p.axis`.
fn is_in_range(index: vec2<u32>) -> bool {
    let fits = index.y == 0u && index.x < p.size;
    if !fits {
        report(true, p.axis, p.size, index);
    }
    return fits;
}
