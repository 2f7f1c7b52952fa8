// A team for each window. The nest gives the image's start, the output's position, and the output's coordinates.

// As `Windows::window`: the first position and the count, less the padding.
fn window_of(at: vec3<u32>) -> array<vec3<u32>, 2> {
    let behind = at * stride();
    let first = min((max(padding(), behind) - behind + dilation() - 1u) / dilation(), kernel());
    let end = min((max(padding() + sizes(), behind) - behind + dilation() - 1u) / dilation(), kernel());
    let start = min(max(behind + first * dilation(), padding()) - padding(), sizes() - 1u);
    let is_adaptive = shares() != vec3(0u);
    let parts = max(shares(), vec3(1u));
    let low = at * sizes() / parts;
    let high = ((at + 1u) * sizes() + parts - 1u) / parts;
    return array(select(start, low, is_adaptive), select(end - first, high - low, is_adaptive));
}

fn flattened(spot: vec3<u32>) -> u32 { return (spot.x * sizes().y + spot.y) * sizes().z + spot.z; }

fn run(group: u32, thread: u32) {
    let member = member_of(group, thread);
    let at = cells(member.line);
    let window = window_of(vec3(at[2], at[3], at[4]));
    let counts = window[1];
    var total = nothing();
    for (var tap = member.start; tap < counts.x * counts.y * counts.z; tap += p.lanes) {
        let row = tap / counts.z;
        let spot = window[0] + vec3(row / counts.y, row % counts.y, tap - row * counts.z) * dilation();
        total = joined(total, element(at[0] + dot(spot, steps()), flattened(spot)));
    }
    total = team_total(member, total);
    if is_leader(member) {
        store(at[1], Total(total.value, select(total.index, flattened(window[0]), total.index == NOWHERE)));
    }
}
