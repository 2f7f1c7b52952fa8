// The position of each operand in one visit of nested loops. Level 0 is the outermost, and the rest go from the inside.
fn NAME(visit: u32) -> array<u32, #operands> {
    var left = visit;
    var at = array<u32, #operands>();
#for l from 1 below room
    if p.NAME_rank > $lu {
        let outer = left / p.NAME_size$l;
        let inner = left - outer * p.NAME_size$l;
        left = outer;
#for o from 0 below operands
        at[$o] += inner * p.NAME_step$l_$o;
#end
#end
#for l from 1 below room
    }
#end
#for o from 0 below operands
    at[$o] += left * p.NAME_step0_$o;
#end
    return at;
}
