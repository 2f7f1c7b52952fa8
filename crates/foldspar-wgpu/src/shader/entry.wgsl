// What every shader has.

@group(0) @binding(0) var<uniform> p: Params;
@group(0) @binding(1) var<storage, read> tables: array<u32>;

fn table(at: u32) -> u32 { return tables[p.table + at]; }

const THREADS = 256u;

#if has_subgroups
// Threads whose numbers differ only below this power of two are in one subgroup.
var<private> subgroup_width: u32;
#end

// An axis may allow no more than 65,535 workgroups, so they come in rows.
@compute @workgroup_size(THREADS)
fn main(
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) counts: vec3<u32>,
    @builtin(local_invocation_index) index: u32,
#if has_subgroups
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_size) size: u32,
    @builtin(subgroup_invocation_id) lane: u32,
#end
) {
#if has_subgroups
    // A driver may deal threads to subgroups in any order, and need not fill them.
    let are_full = subgroups * size == THREADS;
    subgroup_width = select(1u, size, are_full);
    let thread = select(index, subgroup * size + lane, are_full);
#else
    let thread = index;
#end
    let group = id.y * counts.x + id.x;
    if group < p.groups {
        run(group, thread);
    }
}
