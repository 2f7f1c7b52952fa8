// A workgroup for each square tile of the result and each piece of the depth.
//
// Half of the threads fetch `a` and half `b`, a block of 4 lines by 4 depths each, while all multiply the blocks that
// were fetched before. A thread keeps QUADS by QUADS blocks of 4 by 4 results in registers.

// The vectors across a tile, and the depths that are shared at a time.
const EDGE = 16u * QUADS;
const DEPTH = 32u / QUADS;
const PANEL = DEPTH * EDGE + 8u;

var<workgroup> panels: array<vec4<f32>, 2u * PANEL * STAGES>;

// Each four depths are shifted, so that the threads that store them use different banks.
fn depth_start(depth_block: u32) -> u32 { return depth_block * (4u * EDGE + QUADS); }

// A vector of four lines for each of four depths.
alias Block = mat4x4<f32>;

#for s in a b
fn $s_block(lines: array<Part, 4>, start: u32, end: u32) -> Block {
#if $s_is_wide
#if $s_is_deep
    let depth = $s_depth(start);
    return transpose(Block(
#for l from 0 below 4
        $s_values(lines[$l], depth, start < end),
#end
    ));
#else
    return Block(
#for d from 0 below 4
        $s_values(lines[0], $s_depth(start + $du), start + $du < end),
#end
    );
#end
#else
#for d from 0 below 4
    let depth$d = $s_depth(start + $du);
#end
    return Block(
#for d from 0 below 4
#for l from 0 below 4
        $s_value(lines[$l], depth$d, start + $du < end),
#end
#end
    );
#end
}
#end

fn block_of(is_b: bool, lines: array<Part, 4>, start: u32, end: u32) -> Block {
    if is_b {
        return b_block(lines, start, end);
    }
    return a_block(lines, start, end);
}

fn deliver(piece: u32, batch: u32, row: u32, column: u32, values: vec4<f32>) {
    if row >= p.rows || column >= p.columns {
        return;
    }
    let at = row_of(piece, batch, row);
#if is_quad
    apply(at, column, values);
#else
    for (var next = 0u; next < min(4u, p.columns - column); next++) {
        apply(at, column + next, values[next]);
    }
#end
}

fn run(group: u32, thread: u32) {
    // Tiles go down bands of rows, so that those that run together share much of both factors in the cache.
    let per_batch = p.row_tiles * p.column_tiles;
    let piece = group / (per_batch * p.batches_count);
    let batch = group / per_batch % p.batches_count;
    let band = group % per_batch / (8u * p.column_tiles);
    let in_band = group % per_batch % (8u * p.column_tiles);
    let height = min(8u, p.row_tiles - 8u * band);
    let corner = vec2(8u * band + in_band % height, in_band / height) * (4u * EDGE);

    // Neighbouring threads fetch blocks that are neighbours in memory.
    let is_b = thread >= THREADS / 2u;
    let fetcher = thread % (THREADS / 2u);
    let is_deep = select(A_IS_DEEP, B_IS_DEEP, is_b) == 1u;
    let line_block = select(fetcher % EDGE, fetcher / (DEPTH / 4u), is_deep);
    let depth_block = select(fetcher / EDGE, fetcher % (DEPTH / 4u), is_deep);
    let starts = batches(batch);
    var lines = array<Part, 4>();
    // A line past the edge repeats one that exists, and its results are not delivered.
    if is_b {
#for l from 0 below 4
        lines[$l] = b_line(starts[1], min(corner.y + 4u * line_block + $lu, p.b_last_line));
#end
    } else {
#for l from 0 below 4
        lines[$l] = a_line(starts[0], min(corner.x + 4u * line_block + $lu, p.a_last_line));
#end
    }
    let own_place = select(0u, PANEL, is_b) + depth_start(depth_block) + line_block;

    // Each 32 threads multiply 4 blocks of rows by 8 of columns.
    let row_block = thread / 8u % 4u + thread / 64u * 4u;
    let column_block = thread % 8u + thread / 32u % 2u * 8u;
#for i from 0 below quads
#for j from 0 below quads
#for r from 0 below 4
    var sums$i$j$r = vec4(0.0);
#end
#end
#end
    let end = min((piece + 1u) * p.piece_depth, p.depth);
    var fetched = block_of(is_b, lines, piece * p.piece_depth + 4u * depth_block, end);
    var stage = 0u;
    for (var start = piece * p.piece_depth; start < end; start += DEPTH) {
#for d from 0 below 4
        panels[stage + own_place + $du * EDGE] = fetched[$d];
#end
        workgroupBarrier();
        fetched = block_of(is_b, lines, start + DEPTH + 4u * depth_block, end);
        for (var first = 0u; first < DEPTH; first += UNROLLED) {
            let base = stage + depth_start(first / 4u) + first % 4u * EDGE;
#for d from 0 below unrolled
            {
                let at = base + depth_start($du / 4u) + $du % 4u * EDGE;
#for i from 0 below quads
                let left$i = panels[at + row_block + 16u * $iu];
                let right$i = panels[at + PANEL + column_block + 16u * $iu];
#end
#for i from 0 below quads
#for r from 0 below 4
#for j from 0 below quads
                sums$i$j$r = fma(vec4(left$i[$r]), right$j, sums$i$j$r);
#end
#end
#end
            }
#end
        }
#if has_two_stages
        stage = 2u * PANEL - stage;
#else
        workgroupBarrier();
#end
    }

    // A loop keeps the code of the formula short. Indexing the sums themselves would take them out of registers.
    var finished = array(
#for i from 0 below quads
#for j from 0 below quads
        sums$i$j0, sums$i$j1, sums$i$j2, sums$i$j3,
#end
#end
    );
    for (var at = 0u; at < 4u * QUADS * QUADS; at++) {
        let row = corner.x + 4u * (row_block + at / 4u / QUADS * 16u) + at % 4u;
        deliver(piece, batch, row, corner.y + 4u * (column_block + at / 4u % QUADS * 16u), finished[at]);
    }
}
