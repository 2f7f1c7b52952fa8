//! Stable sorts along an axis, whole or of the first few elements.
//!
//! An element becomes an unsigned key that sorts as it does, paired with its position. No two pairs are equal, so
//! any way of sorting them is stable.

use foldspar_core::{DType, Element, Result, View};

use crate::block::{Elements, reading, writing};
use crate::pool;
use crate::scratch::Scratch;
use crate::tile::{lane_type, with_type};

/// The elements that are worth a thread.
const GRAIN: usize = 1 << 13;

/// Shorter lines are sorted by comparisons, since a radix sort's tables would cost more than its passes.
const SHORTEST_RADIX: usize = 192;

/// Longer lines are first cut by their leading bits, into buckets that fit the cache and that threads share out.
const LONGEST_RADIX: usize = 1 << 16;

/// A type whose order is that of unsigned keys. Every NaN comes last, and the two zeros are equal.
trait Keyed: Element + PartialOrd {
    fn key(self) -> u64;
}

macro_rules! keyed {
    ($($type:ty: |$x:ident| $key:expr;)*) => {$(
        impl Keyed for $type {
            #[inline(always)]
            fn key(self) -> u64 {
                let $x = self;
                $key.into()
            }
        }
    )*};
}

keyed! {
    bool: |x| x;
    u8: |x| x;
    i8: |x| (x ^ i8::MIN) as u8;
    i16: |x| (x ^ i16::MIN) as u16;
    i32: |x| (x ^ i32::MIN) as u32;
    i64: |x| (x ^ i64::MIN) as u64;
    f32: |x| {
        let bits = (x + 0.0).to_bits() as i32;
        if x.is_nan() { u32::MAX } else { (bits ^ (bits >> 31 | i32::MIN)) as u32 }
    };
    f64: |x| {
        let bits = (x + 0.0).to_bits() as i64;
        if x.is_nan() { u64::MAX } else { (bits ^ (bits >> 63 | i64::MIN)) as u64 }
    };
}

/// A key in the upper half of an integer, and a position in the lower.
trait Pair: Copy + Ord + Send + Sync {
    fn new(key: u64, position: usize) -> Self;
    fn key(self) -> u64;
    fn position(self) -> usize;
}

macro_rules! pairs {
    ($($type:ty: $half:ty),*) => {$(
        impl Pair for $type {
            #[inline(always)]
            fn new(key: u64, position: usize) -> $type {
                (key as $type) << <$half>::BITS | position as $type
            }

            #[inline(always)]
            fn key(self) -> u64 {
                (self >> <$half>::BITS) as u64
            }

            #[inline(always)]
            fn position(self) -> usize {
                self as $half as usize
            }
        }
    )*};
}

pairs!(u64: u32, u128: u64);

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn run(axis: usize, descending: bool, x: View<'_>, outputs: &[View<'_>]) -> Result<()> {
    if outputs[0].shape().contains(&0) {
        return Ok(());
    }
    let lane = lane_type(x.dtype);
    let order: foldspar_core::Dims =
        (0..x.layout.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let [lines, values, indices] = [x, outputs[0], outputs[1]].map(|view| view.layout.permute(&order));
    let is_narrow = u32::try_from(x.shape()[axis]).is_ok();
    let sort: unsafe fn(bool, [View<'_>; 3]) -> Result<()> = with_type!(ordered lane, T => {
        if size_of::<T>() <= 4 && is_narrow { rows::<T, u64> } else { rows::<T, u128> }
    });
    // SAFETY: the views are row-major with the axis last, and those of values are of the lane type.
    unsafe {
        reading(View { layout: &lines, ..x }, lane, |x| {
            writing(View { layout: &values, ..outputs[0] }, lane, |values| {
                let indices = View { layout: &indices, ..outputs[1] };
                writing(indices, DType::I64, |indices| sort(descending, [x, values, indices]))
            })
        })
    }
}

unsafe fn rows<T: Keyed, P: Pair>(descending: bool, [x, values, indices]: [View<'_>; 3]) -> Result<()> {
    let [length, count] = [x, values].map(|view| view.shape()[view.layout.rank() - 1]);
    let (lines, flip) = (x.shape().numel() / length, if descending { u64::MAX } else { 0 });
    let (x, values, indices) =
        (Elements::<T>::of(x), Elements::<T>::of(values), Elements::<i64>::of(indices));
    let room = if count <= length / 8 { (2 * count).max(64).min(length) } else { 2 * length };
    let sort = |lines: std::ops::Range<usize>| {
        let memory = Scratch::<P>::try_new(room)?;
        // SAFETY: the memory is this call's own, and is written before it is read. No other thread has these lines.
        unsafe {
            let pairs = std::slice::from_raw_parts_mut(memory.first(), room);
            for line in lines {
                let x = x.get(line * length, length);
                let sorted = if room <= length { first(x, flip, count, pairs) } else { all(x, flip, pairs) };
                pool::split(count, 4 * GRAIN, |part| {
                    let (start, len) = (line * count + part.start, part.len());
                    let outputs = values.get_mut(start, len).iter_mut().zip(indices.get_mut(start, len));
                    for ((value, index), pair) in outputs.zip(&sorted[part]) {
                        (*value, *index) = (x[pair.position()], pair.position() as i64);
                    }
                });
            }
        }
        Ok(())
    };
    if lines == 1 { sort(0..1) } else { pool::try_split(lines, GRAIN.div_ceil(length), sort) }
}

/// The first `count` pairs of `x`, in one pass. Candidates collect in `pairs`, which is longer than that; whenever
/// it fills, the best stay, and the last of those turns most later elements away.
fn first<'a, T: Keyed, P: Pair>(x: &[T], flip: u64, count: usize, pairs: &'a mut [P]) -> &'a [P] {
    const CHUNK: usize = 16;
    let room = pairs.len();
    pairs.iter_mut().zip(x).enumerate().for_each(|(at, (pair, x))| *pair = P::new(x.key() ^ flip, at));
    let prune = |pairs: &mut [P]| *pairs.select_nth_unstable(count - 1).1;
    let (mut last, mut held) = (prune(pairs), count);
    for (chunk, start) in x[room..].chunks(CHUNK).zip((room..).step_by(CHUNK)) {
        let bound = x[last.position()];
        let is_behind = |&x: &T| if flip == 0 { x >= bound } else { x <= bound };
        // Without an early exit, this compiles to vector comparisons.
        if chunk.iter().fold(true, |all, x| all & is_behind(x)) {
            continue;
        }
        for (at, x) in (start..).zip(chunk) {
            pairs[held] = P::new(x.key() ^ flip, at);
            held += usize::from(pairs[held] < last);
            if held == room {
                (last, held) = (prune(pairs), count);
            }
        }
    }
    prune(&mut pairs[..held]);
    pairs[..count].sort_unstable();
    &pairs[..count]
}

/// All the pairs of `x` in order. `pairs` has room for twice as many.
fn all<'a, T: Keyed, P: Pair>(x: &[T], flip: u64, pairs: &'a mut [P]) -> &'a [P] {
    let (pairs, spare) = pairs.split_at_mut(x.len());
    pairs.iter_mut().zip(x).enumerate().for_each(|(at, (pair, x))| *pair = P::new(x.key() ^ flip, at));
    sort(pairs, spare);
    pairs
}

/// Sorts `pairs`, among which those of one key are already in order. `spare` is as long.
fn sort<P: Pair>(pairs: &mut [P], spare: &mut [P]) {
    if pairs.len() < SHORTEST_RADIX {
        return pairs.sort_unstable();
    }
    let varying = pairs.iter().fold(0, |bits, pair| bits | (pair.key() ^ pairs[0].key()));
    let bits = u64::BITS - varying.leading_zeros();
    if bits > 32 || pairs.len() > LONGEST_RADIX && bits > 8 {
        return by_leading_bits(pairs, spare, bits);
    }
    let (mut from, mut to, mut is_moved) = (pairs, spare, false);
    for shift in (0..bits).step_by(8).filter(|shift| varying >> shift & 0xff != 0) {
        distribute::<P, 256>(from, to, shift);
        (from, to, is_moved) = (to, from, !is_moved);
    }
    if is_moved {
        to.copy_from_slice(from);
    }
}

/// Sorts pairs whose keys differ in their lowest `bits` only.
fn by_leading_bits<P: Pair>(pairs: &mut [P], spare: &mut [P], bits: u32) {
    const BUCKETS: usize = 1 << 10;
    let ends = distribute::<P, BUCKETS>(pairs, spare, bits.saturating_sub(BUCKETS.ilog2()));
    let (length, pairs, spare) = (pairs.len(), Elements::from(pairs), Elements::from(spare));
    // A bucket goes with the range that holds its first element, so that the ranges are about equal work.
    pool::split(length, LONGEST_RADIX / 2, |range| {
        let buckets =
            [0].iter().chain(&ends).zip(&ends).filter(|&(start, end)| start < end && range.contains(start));
        for (&start, &end) in buckets {
            // SAFETY: the bucket lies within both slices, and no other thread has it.
            let (pairs, bucket) =
                unsafe { (pairs.get_mut(start, end - start), spare.get_mut(start, end - start)) };
            sort(bucket, pairs);
            pairs.copy_from_slice(bucket);
        }
    });
}

/// Moves the pairs into `N` buckets by the bits of their keys from `shift` up, and gives the end of each.
fn distribute<P: Pair, const N: usize>(from: &[P], to: &mut [P], shift: u32) -> [usize; N] {
    let bucket = |pair: P| (pair.key() >> shift) as usize % N;
    let (mut next, mut start) = ([0; N], 0);
    from.iter().for_each(|&pair| next[bucket(pair)] += 1);
    next.iter_mut().for_each(|next| (*next, start) = (start, start + *next));
    for &pair in from {
        let next = &mut next[bucket(pair)];
        to[*next] = pair;
        *next += 1;
    }
    next
}
