// Threads that work together on a line, as `kernels/teams.rs` arranges them. The kernel gives the type `Total` and
// `joined(a, b)`.

struct Member {
    // It is that of another team if there are too few lines, so that every thread can reach the barriers.
    line: u32,
    is_spare: bool,
    // Which piece of the line the team has.
    piece: u32,
    // This member's elements are from `start` up to `end`, `p.lanes` apart.
    start: u32,
    end: u32,
    lane: u32,
    thread: u32,
}

fn member_of(group: u32, thread: u32) -> Member {
    let piece = group / p.blocks;
    let lane = (thread >> p.lane_shift) & (p.lanes - 1u);
    let team = (thread >> p.team_shift) & (p.teams - 1u);
    let line = (group - piece * p.blocks) * p.teams + team;
    let start = piece * p.piece_length;
    let end = min(start + p.piece_length, p.line_length);
    return Member(min(line, p.line_count - 1u), line >= p.line_count, piece, start + lane, end, lane, thread);
}

// Whether this member writes the team's result.
fn is_leader(member: Member) -> bool { return member.lane == 0u && !member.is_spare; }

var<workgroup> team_totals: array<Total, THREADS>;

// What all members' totals come to, joined as a tree.
fn team_total(member: Member, own: Total) -> Total {
    if p.lanes == 1u {
        return own;
    }
    var total = own;
    team_totals[member.thread] = total;
    for (var apart = p.lanes / 2u; apart > 0u; apart /= 2u) {
        workgroupBarrier();
        if member.lane < apart {
            total = joined(total, team_totals[member.thread + (apart << p.lane_shift)]);
            team_totals[member.thread] = total;
        }
    }
    workgroupBarrier();
    return team_totals[member.thread - (member.lane << p.lane_shift)];
}
