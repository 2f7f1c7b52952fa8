//! Random numbers from Philox 4x32-10 (Salmon and others, "Parallel Random Numbers: As Easy as 1, 2, 3").
//!
//! The blocks, in order, make one sequence of 32-bit words. Element `i` takes word `i`, or words `2i` and `2i + 1`
//! if it is an f64, or a whole block if it is an integer. Normal numbers come in pairs, from Box and Muller's
//! transform of the uniform numbers in the same two positions.

use foldspar_core::op::Distribution;
use foldspar_core::{DType, View};

use crate::generate::{BATCH, generate};
use crate::simd::lanewise::{self, Pair};
use crate::simd::{Isa, MAX_LANES, Simd, math, with_simd};

const MULTIPLIERS: [u32; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];

/// The blocks of one batch of words.
const BLOCKS: usize = BATCH / 4;

/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run).
pub(crate) unsafe fn run(distribution: Distribution, seed: u64, stream: u64, output: View<'_>) {
    let philox = Philox { isa: Isa::current(), seed, stream };
    // SAFETY: the conditions are the same.
    unsafe {
        match (distribution, output.dtype) {
            (Distribution::Uniform, DType::F64) => generate(output, &|at, out| philox.doubles(at, out)),
            (Distribution::Uniform, dtype) => {
                generate(output, &|at, out| philox.uniform(at, digits(dtype), out))
            }
            (Distribution::Normal, DType::F64) => generate(output, &|at, out| philox.normal_doubles(at, out)),
            (Distribution::Normal, _) => generate(output, &|at, out| philox.normal(at, out)),
            (Distribution::Integer { low, high }, _) => {
                generate(output, &|at, out| philox.integers(at, low, high, out))
            }
            (Distribution::Bernoulli { p, value }, DType::F32 | DType::F16 | DType::BF16) => {
                generate(output, &|at, out| philox.bernoulli(at, p, value as f32, out));
            }
            (Distribution::Bernoulli { p, value }, DType::Bool) => {
                generate(output, &|at, out| philox.bernoulli(at, p, value != 0.0, out));
            }
            (Distribution::Bernoulli { p, value }, _) => {
                generate(output, &|at, out| philox.bernoulli(at, p, value, out))
            }
        }
    }
}

/// The bits of a uniform number that `dtype` holds exactly, so that none rounds up to 1.
fn digits(dtype: DType) -> u32 {
    match dtype {
        DType::F16 => half::f16::MANTISSA_DIGITS,
        DType::BF16 => half::bf16::MANTISSA_DIGITS,
        _ => f32::MANTISSA_DIGITS,
    }
}

/// Turns uniform numbers into normal ones, in place.
///
/// # Safety
/// Both places hold a value, which need not be aligned.
#[inline(always)]
unsafe fn box_muller<V: lanewise::Lanewise>(a: *mut V, b: *mut V) {
    // SAFETY: the caller vouches for the places.
    unsafe {
        let radius = (V::splat(-2.0) * math::log(V::splat(1.0) - a.read_unaligned())).sqrt();
        let angle = V::splat(std::f32::consts::TAU) * b.read_unaligned();
        a.write_unaligned(radius * math::cos(angle));
        b.write_unaligned(radius * math::sin(angle));
    }
}

struct Philox {
    isa: Isa,
    seed: u64,
    stream: u64,
}

impl Philox {
    /// The words from position `first`, a multiple of [`BATCH`].
    fn words(&self, first: usize) -> [u32; BATCH] {
        with_simd!(self.isa, V => {
            let mut planes = [[0u32; BLOCKS]; 4];
            // Two vectors of blocks at a time, since each round waits for the one before.
            for start in (0..BLOCKS).step_by(2 * V::LANES) {
                for (half, words) in self.blocks::<V>((first / 4 + start) as u64).into_iter().enumerate() {
                    for (plane, word) in planes.iter_mut().zip(words) {
                        // SAFETY: `BLOCKS` is a multiple of two vectors.
                        unsafe { word.store(plane.as_mut_ptr().add(start + half * V::LANES).cast()) };
                    }
                }
            }
            let mut words = [0; BATCH];
            for (at, block) in words.as_chunks_mut().0.iter_mut().enumerate() {
                *block = [planes[0][at], planes[1][at], planes[2][at], planes[3][at]];
            }
            words
        })
    }

    /// Two vectors of blocks from `first`, a multiple of their number.
    #[inline(always)]
    fn blocks<V: Simd>(&self, first: u64) -> [[V; 4]; 2] {
        const LANE_NUMBERS: [u32; MAX_LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        // SAFETY: no vector is longer than the array.
        let low = V::splat_bits(first as u32).add_bits(unsafe { V::load(LANE_NUMBERS.as_ptr().cast()) });
        let high = V::splat_bits((first >> 32) as u32);
        let stream = [V::splat_bits(self.stream as u32), V::splat_bits((self.stream >> 32) as u32)];
        let next = low.add_bits(V::splat_bits(V::LANES as u32));
        let mut blocks = [[low, high, stream[0], stream[1]], [next, high, stream[0], stream[1]]];
        let mut key = [self.seed as u32, (self.seed >> 32) as u32];
        for _ in 0..10 {
            for block in &mut blocks {
                let (high0, low0) = block[0].mul_wide_bits(V::splat_bits(MULTIPLIERS[0]));
                let (high1, low1) = block[2].mul_wide_bits(V::splat_bits(MULTIPLIERS[1]));
                *block = [
                    high1 ^ block[1] ^ V::splat_bits(key[0]),
                    low1,
                    high0 ^ block[3] ^ V::splat_bits(key[1]),
                    low0,
                ];
            }
            key = [key[0].wrapping_add(KEY_STEPS[0]), key[1].wrapping_add(KEY_STEPS[1])];
        }
        blocks
    }

    fn uniform(&self, first: usize, digits: u32, out: &mut [f32; BATCH]) {
        let unit = 1.0 / (1u32 << digits) as f32;
        for (value, word) in out.iter_mut().zip(&self.words(first)) {
            *value = (word >> (32 - digits)) as i32 as f32 * unit;
        }
    }

    fn doubles(&self, first: usize, out: &mut [f64; BATCH]) {
        for (part, values) in out.chunks_mut(BATCH / 2).enumerate() {
            for (value, &[low, high]) in
                values.iter_mut().zip(self.words(2 * first + part * BATCH).as_chunks().0)
            {
                *value = ((u64::from(high) << 32 | u64::from(low)) >> 11) as f64 / (1u64 << 53) as f64;
            }
        }
    }

    fn normal(&self, first: usize, out: &mut [f32; BATCH]) {
        self.uniform(first, f32::MANTISSA_DIGITS, out);
        let mut planes = [[0f32; BATCH / 2]; 2];
        with_simd!(self.isa, V => {
            for (at, &[a, b]) in out.as_chunks().0.iter().enumerate() {
                (planes[0][at], planes[1][at]) = (a, b);
            }
            for at in (0..BATCH / 2).step_by(2 * V::LANES) {
                let (a, b) = (planes[0][at..].as_mut_ptr(), planes[1][at..].as_mut_ptr());
                // SAFETY: the planes are a whole number of pairs of vectors.
                unsafe { box_muller::<Pair<V>>(a.cast(), b.cast()) };
            }
            for (at, pair) in out.as_chunks_mut().0.iter_mut().enumerate() {
                *pair = [planes[0][at], planes[1][at]];
            }
        });
    }

    fn normal_doubles(&self, first: usize, out: &mut [f64; BATCH]) {
        self.doubles(first, out);
        for [a, b] in out.as_chunks_mut().0 {
            let (radius, (sin, cos)) =
                ((-2.0 * (1.0 - *a).ln()).sqrt(), (std::f64::consts::TAU * *b).sin_cos());
            (*a, *b) = (radius * cos, radius * sin);
        }
    }

    /// Each is the range scaled by a 128-bit fraction, whose bias is too small to see for any range.
    fn integers(&self, first: usize, low: i64, high: i64, out: &mut [i64; BATCH]) {
        let range = u128::from(high.abs_diff(low));
        for (part, values) in out.chunks_mut(BLOCKS).enumerate() {
            for (value, &[a, b, c, d]) in
                values.iter_mut().zip(self.words(4 * first + part * BATCH).as_chunks().0)
            {
                let scaled = |low: u32, high: u32| (u128::from(high) << 32 | u128::from(low)) * range;
                *value = low.wrapping_add(((scaled(c, d) + (scaled(a, b) >> 64)) >> 64) as i64);
            }
        }
    }

    fn bernoulli<T: Copy + Default>(&self, first: usize, p: f64, value: T, out: &mut [T; BATCH]) {
        // The cast saturates, so a certainty needs its own test.
        let (limit, is_certain) = ((p * 2f64.powi(32)).round() as u32, p >= 1.0);
        for (element, &word) in out.iter_mut().zip(&self.words(first)) {
            *element = if (word < limit) | is_certain { value } else { T::default() };
        }
    }
}
