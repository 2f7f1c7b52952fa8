// A team for each row.

// `squares` is the sum of the squared distances from `mean`.
struct Total { count: T, mean: T, squares: T }

// Chan's update, which never subtracts two large sums.
fn joined(a: Total, b: Total) -> Total {
    let count = a.count + b.count;
    let share = b.count / max(count, 1.0);
    let apart = select(b.mean - a.mean, 0.0, b.count == 0.0);
    return Total(count, a.mean + apart * share, a.squares + b.squares + apart * apart * a.count * share);
}

#if has_subgroups
fn total_of(own: Total, lane: u32) -> Total {
    return Total(subgroupShuffle(own.count, lane), subgroupShuffle(own.mean, lane), subgroupShuffle(own.squares, lane));
}
#end

fn run(group: u32, thread: u32) {
    let member = member_of(group, thread);
    let row = rows(member.line);
    var own = Total();
#if is_centred
    // Measured from one of them, equal elements give exactly their value.
    let origin = x(row[0] + min(member.start, member.end - 1u) * p.x_step);
    for (var at = member.start; at < member.end; at += p.lanes) {
        own.count += 1.0;
        own.mean += x(row[0] + at * p.x_step) - origin;
    }
    own.mean = origin + own.mean / max(own.count, 1.0);
#end
    for (var at = member.start; at < member.end; at += p.lanes) {
        let apart = x(row[0] + at * p.x_step) - own.mean;
        own.squares += apart * apart;
    }
    let total = team_total(member, own);
    if member.is_spare {
        return;
    }
    let variance = op_div(total.squares, T(p.line_length));
    let scale = op_div(1.0, op_sqrt(variance + eps()));
    for (var at = member.start; at < member.end; at += p.lanes) {
        let standard = (x(row[0] + at * p.x_step) - total.mean) * scale;
        set_out(row[1] + at * p.out_step, fma(standard, weight(at * p.weight_step), bias(at * p.bias_step)));
    }
    if is_leader(member) {
        set_means(member.line, total.mean);
        set_variances(member.line, variance);
    }
}
