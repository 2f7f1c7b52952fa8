// What every shader has.

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<storage, read> tables: array<u32>;

fn table(at: u32) -> u32 { return tables[p.table + at]; }

const THREADS = 256u;

// An axis may allow no more than 65,535 workgroups, so they come in rows.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let group = id.y * counts.x + id.x;
    if group < p.groups {
        run(group, thread);
    }
}
