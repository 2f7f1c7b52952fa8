// Merges each `p.ways` sorted runs of `p.width` into one. A thread finds how many elements go before its own, so it
// needs no other thread, and equal elements keep their order.

fn goes_before(a: T, b: T) -> bool { return select(sorts_before(a, b), sorts_before(b, a), p.is_descending == 1u); }

fn run(group: u32, thread: u32) {
    let visit = group * THREADS + thread;
    let line_at = visit / p.length;
    if line_at >= p.lines_count {
        return;
    }
    let line = lines(line_at);
    let position = visit - line_at * p.length;
    let at = line[0] + position * p.x_step;
    let key = x(at);
    let own = position / p.width;
    let first = own - own % p.ways;
    var rank = first * p.width + position % p.width;
    for (var other = first; other < min(first + p.ways, p.runs); other++) {
        let start = other * p.width;
        var low = start;
        var high = select(min(start + p.width, p.length), start, other == own);
        while low < high {
            let middle = low + (high - low) / 2u;
            let found = x(line[0] + middle * p.x_step);
            if select(goes_before(found, key), !goes_before(key, found), other < own) {
                low = middle + 1u;
            } else {
                high = middle;
            }
        }
        rank += low - start;
    }
    if rank < p.kept {
        set_out(line[1] + rank * p.out_step, key);
#if x_places
        set_out_places(line[1] + rank * p.out_step, x_places(at));
#else
        set_out_places(line[1] + rank * p.out_step, i32(position));
#end
    }
}
