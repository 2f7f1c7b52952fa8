//! Takes tiles to and from Winograd's points, a vector of channels at a time.

// Index loops over constant bounds are what the compiler unrolls most surely, which keeps a tile in registers.
#![allow(clippy::needless_range_loop)]

use super::matrices::Matrix;
use crate::simd::{Isa, Mask, Simd, with_simd};

/// The most rows or columns of a matrix.
const SIZE: usize = 7;

/// Square tiles: channel `c` of element `e`, counted in row-major order, of tile `t` is at `tiles[t] + elements[e] + c`.
#[derive(Clone, Copy)]
pub(super) struct Tiles<'a> {
    pub first: *mut f32,
    pub tiles: &'a [isize],
    pub elements: &'a [isize],
}

/// Writes `M x Mᵀ` to `to` for the first `count` tiles `x` of `from`. If `M` leads away from the points, it adds any
/// `bias` of the channels, and says whether all that it wrote is finite.
///
/// # Safety
/// The tiles and the bias exist, up to the end of the vector that holds the last of `channels`.
pub(super) unsafe fn apply<M: Matrix>(
    isa: Isa,
    from: Tiles<'_>,
    to: Tiles<'_>,
    count: usize,
    channels: usize,
    bias: Option<&[f32]>,
) -> bool {
    let (reads, writes) = (&from.elements[..M::COLUMNS * M::COLUMNS], &to.elements[..M::ROWS * M::ROWS]);
    with_simd!(isa, V => {
        let mut poison = V::zero();
        for (&source, &target) in from.tiles[..count].iter().zip(&to.tiles[..count]) {
            for vector in 0..channels.div_ceil(V::LANES) {
                let source = from.first.wrapping_offset(source).wrapping_add(vector * V::LANES);
                let target = to.first.wrapping_offset(target).wrapping_add(vector * V::LANES);
                // SAFETY: the caller vouches for the tiles.
                let total = unsafe {
                    let bias = if let Some(bias) = bias { V::load(bias.as_ptr().add(vector * V::LANES)) } else { V::zero() };
                    tile::<V, M>(source, reads, target, writes, bias)
                };
                if M::ROWS < M::COLUMNS {
                    poison = total.mul_add(V::zero(), poison);
                }
            }
        }
        !poison.is_nan().any()
    })
}

/// Transforms one vector of one tile, and gives the sum of the results.
#[inline(always)]
unsafe fn tile<V: Simd, M: Matrix>(
    source: *const f32,
    reads: &[isize],
    target: *mut f32,
    writes: &[isize],
    bias: V,
) -> V {
    let (mut half, mut total) = ([[V::zero(); SIZE]; SIZE], V::zero());
    // SAFETY: the caller vouches for the tiles, and the lists have an offset for each element.
    unsafe {
        for row in 0..M::COLUMNS {
            let mut line = [V::zero(); SIZE];
            for column in 0..M::COLUMNS {
                line[column] =
                    V::load(source.wrapping_offset(*reads.get_unchecked(row * M::COLUMNS + column)));
            }
            let line = times::<V, M>(line);
            for column in 0..M::ROWS {
                half[column][row] = line[column];
            }
        }
        for column in 0..M::ROWS {
            let line = times::<V, M>(half[column]);
            for row in 0..M::ROWS {
                let value = if M::ROWS < M::COLUMNS { line[row] + bias } else { line[row] };
                value.store(target.wrapping_offset(*writes.get_unchecked(row * M::ROWS + column)));
                total = total + line[row];
            }
        }
    }
    total
}

/// `M` times `line`, written out so that the matrix folds away even where the compiler would keep a loop.
#[inline(always)]
fn times<V: Simd, M: Matrix>(line: [V; SIZE]) -> [V; SIZE] {
    macro_rules! rows {
        ($($row:literal)*) => { [$(if const { $row < M::ROWS } { dot::<V, M>($row, line) } else { V::zero() }),*] };
    }
    rows!(0 1 2 3 4 5 6)
}

/// One row of `M` times `line`.
#[inline(always)]
fn dot<V: Simd, M: Matrix>(row: usize, line: [V; SIZE]) -> V {
    // Adding to -0 changes nothing, so the compiler drops it; adding to +0 would.
    let mut sum = V::splat(-0.0);
    // The last factor of most rows is 1, which then costs nothing.
    for column in (0..M::COLUMNS).rev() {
        sum = match M::value(row, column) {
            0.0 => sum,
            1.0 => sum + line[column],
            -1.0 => sum - line[column],
            factor => line[column].mul_add(V::splat(factor), sum),
        };
    }
    sum
}
