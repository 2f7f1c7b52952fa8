// A team for each element of each output slice that the table lists.
//
// The table starts with three words for each slice: its position, where its terms start, and how many they are. A term
// is the position of an input slice, and then the words of its weight if it has one.

#if !is_move
alias Total = T;

fn joined(a: T, b: T) -> T { return op_add(a, b); }

#if has_subgroups
fn total_of(own: Total, lane: u32) -> Total { return subgroupShuffle(own, lane); }
#end
#end

fn run(group: u32, thread: u32) {
    let member = member_of(group, thread);
    let at = cells(member.line);
    let place = at[1] + table(3u * at[2]) * p.out_step;
    let terms = p.terms + table(3u * at[2] + 1u);
#if is_move
    let total = x(at[0] + table(terms) * p.x_step);
#else
    var own = T();
    for (var next = member.start; next < table(3u * at[2] + 2u); next += p.lanes) {
        let term = terms + next * (1u + WEIGHT_WORDS);
        let value = x(at[0] + table(term) * p.x_step);
#if weight_words
#if is_double
        own = fma(value, f64_from_bits(vec2(table(term + 1u), table(term + 2u))), own);
#else
        own = fma(value, f32_from_bits(table(term + 1u)), own);
#end
#else
        own = op_add(own, value);
#end
    }
    let total = team_total(member, own);
#end
    if is_leader(member) {
#if is_adding
        set_out(place, op_add(out(place), total));
#else
        set_out(place, total);
#end
    }
}
