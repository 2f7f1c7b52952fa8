// A thread for each piece of each line. It stores the piece's total, or each running total from that of the pieces
// before it.

fn run(group: u32, thread: u32) {
    let visit = group * THREADS + thread;
    let piece = visit / p.lines_count;
    let start = piece * p.piece_length;
    if piece >= p.pieces {
        return;
    }
    let line = lines(visit - piece * p.lines_count);
    var earlier = nothing();
#if before
    if piece > 0u {
        let at = line[2] + (piece - 1u) * p.before_step;
        earlier.value = before(at);
#if before_places
        earlier.index = u32(before_places(at));
#end
    }
#end
    // It starts afresh, since small elements would be lost in a large total.
    var total = nothing();
    for (var position = start; position < min(start + p.piece_length, p.length); position++) {
        total = joined(total, element(line[0] + position * p.x_step, position));
#if !is_summary
        store(line[1] + position * p.out_step, joined(earlier, total));
#end
    }
#if is_summary
    store(line[1] + piece * p.out_step, total);
#end
}
