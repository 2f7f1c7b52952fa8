// A team for each element of the result. It serves thin products, and types other than f32 and the halves.

alias Total = T;

fn joined(first: T, second: T) -> T { return op_add(first, second); }

#if has_subgroups
fn total_of(own: Total, lane: u32) -> Total { return subgroupShuffle(own, lane); }
#end

fn run(group: u32, thread: u32) {
    let member = member_of(group, thread);
    // The batch, the row and the column.
    let cell = cells(member.line);
    let starts = batches(cell[0]);
    let row = a_line(starts[0], cell[1]);
    let column = b_line(starts[1], cell[2]);
    var total = T();
    for (var start = member.start; start < member.end; start += UNROLLED * p.lanes) {
#for j from 0 below unrolled
        let depth$j = start + $ju * p.lanes;
        let left$j = a_value(row, a_depth(depth$j), depth$j < member.end);
        let right$j = b_value(column, b_depth(depth$j), depth$j < member.end);
#end
#for j from 0 below unrolled
        total = multiply_add(left$j, right$j, total);
#end
    }
    total = team_total(member, total);
    if is_leader(member) {
        apply(row_of(member.piece, cell[0], cell[1]), cell[2], total);
    }
}
