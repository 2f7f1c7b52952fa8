// A team for each line. `out` may be `x`.

// `sum` is of powers relative to `largest`, or to 0 if that is minus infinity.
struct Total { largest: T, sum: T }

fn shift_for(largest: T) -> T { return select(largest, T(0.0), equal(largest, op_neg(infinity()))); }

fn joined(a: Total, b: Total) -> Total {
    let largest = op_max(a.largest, b.largest);
    let shift = shift_for(largest);
    return Total(largest, a.sum * op_exp(a.largest - shift) + b.sum * op_exp(b.largest - shift));
}

#if has_subgroups
fn total_of(own: Total, lane: u32) -> Total {
    return Total(subgroupShuffle(own.largest, lane), subgroupShuffle(own.sum, lane));
}
#end

fn run(group: u32, thread: u32) {
    let member = member_of(group, thread);
    let line = lines(member.line);
    var own = Total(op_neg(infinity()), 0.0);
    for (var at = member.start; at < member.end; at += p.lanes) {
        own.largest = op_max(own.largest, x(line[0] + at * p.x_step));
    }
    for (var at = member.start; at < member.end; at += p.lanes) {
        own.sum += op_exp(x(line[0] + at * p.x_step) - shift_for(own.largest));
    }
    let total = team_total(member, own);
    if member.is_spare {
        return;
    }
    let is_blind = !is_nonzero(total.sum);
    for (var at = member.start; at < member.end; at += p.lanes) {
        let shifted = x(line[0] + at * p.x_step) - total.largest;
#if is_log
        let result = shifted - op_log(total.sum);
#else
        let result = op_div(op_exp(shifted), total.sum);
#end
        set_out(line[1] + at * p.out_step, select(result, blind(), is_blind));
    }
}
