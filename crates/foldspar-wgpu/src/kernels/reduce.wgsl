// A team for each piece of each result.

fn run(group: u32, thread: u32) {
    let member = member_of(group, thread);
    let line = kept(member.line);
    var total = nothing();
    for (var start = member.start; start < member.end; start += 8u * p.lanes) {
        // Eight reads are under way before the first is used.
#for j from 0 below 8
        let position$j = min(start + $ju * p.lanes, member.end - 1u);
        let element$j = element(line[0] + reduced(position$j)[0], position$j);
#end
#for j from 0 below 8
        if start + $ju * p.lanes < member.end {
            total = joined(total, element$j);
        }
#end
    }
    total = team_total(member, total);
    if is_leader(member) {
        store(line[1] + member.piece * p.out_step, total);
    }
}
