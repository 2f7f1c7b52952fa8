// What replaces the declarations of the same names where an adapter has subgroups. The kernel also gives
// `total_of(own, lane)`: the `own` of that lane of the subgroup.

// Neighbouring lanes are joined in registers. A team that spans subgroups then meets once in memory.
fn team_total(member: Member, own: Total) -> Total {
    let together = clamp(subgroup_width >> p.lane_shift, 1u, p.lanes);
    var total = own;
    for (var apart = together / 2u; apart > 0u; apart /= 2u) {
        total = joined(total, total_of(total, (member.thread ^ (apart << p.lane_shift)) & (subgroup_width - 1u)));
    }
    let leader = member.thread - (member.lane << p.lane_shift);
    if p.lanes == 1u {
        return total;
    } else if together == p.lanes {
        return total_of(total, leader & (subgroup_width - 1u));
    }
    team_totals[member.thread] = total;
    // Joining them one after another is quickest only while they are few.
    var parts = p.lanes / together;
    for (; parts > 8u; parts /= 2u) {
        workgroupBarrier();
        if member.lane < parts / 2u * together {
            total = joined(total, team_totals[member.thread + ((parts / 2u * together) << p.lane_shift)]);
            team_totals[member.thread] = total;
        }
    }
    workgroupBarrier();
    total = team_totals[leader];
    for (var part = 1u; part < parts; part++) {
        total = joined(total, team_totals[leader + ((part * together) << p.lane_shift)]);
    }
    return total;
}
