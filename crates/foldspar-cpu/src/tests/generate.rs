use foldspar_core::op::{Distribution, Op};
use foldspar_core::{DType, Scalar};

use super::support::*;
use crate::simd::Isa;

#[test]
fn arange_counts_in_integers_or_in_f64() {
    let big = 1i64 << 60;
    let count = 40_001;
    for dtype in [DType::I64, DType::U8, DType::F32, DType::F64, DType::BF16] {
        let whole = run_one(&Op::Arange { start: big.into(), step: (-3).into(), count, dtype }, &[]);
        whole.assert_is(&(0..count as i64).map(|at| (big - 3 * at).into()).collect::<Vec<_>>(), "integers");
        let real = run_one(&Op::Arange { start: 2.into(), step: 0.1.into(), count, dtype }, &[]);
        real.assert_is(&(0..count).map(|at| (2.0 + at as f64 * 0.1).into()).collect::<Vec<_>>(), "reals");
    }
}

fn philox(mut block: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let (a, b) = (0xd251_1f53 * u64::from(block[0]), 0xcd9e_8d57 * u64::from(block[2]));
        block =
            [(b >> 32) as u32 ^ block[1] ^ key[0], b as u32, (a >> 32) as u32 ^ block[3] ^ key[1], a as u32];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    block
}

const SEED: u64 = 0x0123_4567_89ab_cdef;
const STREAM: u64 = 5 << 32 | 9;

fn draw(distribution: Distribution, count: usize, dtype: DType) -> Tensor {
    run_one(&Op::Random { distribution, seed: SEED, stream: STREAM, shape: [count].into(), dtype }, &[])
}

#[test]
fn random_numbers_are_the_words_of_philox_in_order() {
    // The known answer that Random123 publishes for a counter and key of zeros.
    assert_eq!(philox([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    let count = 20_003;
    let key = [SEED as u32, (SEED >> 32) as u32];
    let words: Vec<u64> =
        (0..count as u32).flat_map(|at| philox([at, 0, 9, 5], key)).map(u64::from).collect();
    let fraction = |at: usize, bits: u32| (words[at] >> (32 - bits)) as f64 / f64::from(1 << bits);
    let check = |distribution, dtype, want: &dyn Fn(usize) -> Scalar| {
        let want: Vec<_> = (0..count).map(want).collect();
        Isa::for_each(|isa| {
            draw(distribution, count, dtype).assert_is(&want, &format!("{distribution:?} on {isa:?}"))
        });
    };
    for (dtype, bits) in [(DType::F32, 24), (DType::F16, 11), (DType::BF16, 8)] {
        check(Distribution::Uniform, dtype, &|at| fraction(at, bits).into());
    }
    let double = |at: usize| ((words[2 * at + 1] << 32 | words[2 * at]) >> 11) as f64 / 2f64.powi(53);
    check(Distribution::Uniform, DType::F64, &|at| double(at).into());
    check(Distribution::Integer { low: -4, high: 4 }, DType::I8, &|at| {
        ((words[4 * at + 3] >> 29) as i64 - 4).into()
    });
    for (p, dtype) in [(0.25, DType::F32), (0.5, DType::Bool), (0.0, DType::F64), (1.0, DType::I32)] {
        let want = |at| if fraction(at, 24) < p { 4.0 } else { 0.0 }.into();
        check(Distribution::Bernoulli { p, value: 4.0 }, dtype, &want);
    }
}

#[test]
fn normal_numbers_are_the_transform_of_uniform_pairs() {
    for (dtype, tolerance) in [(DType::F32, 3e-6), (DType::F64, 1e-14)] {
        Isa::for_each(|isa| {
            let [uniform, normal] =
                [Distribution::Uniform, Distribution::Normal].map(|of| draw(of, 5000, dtype).to_vec::<f64>());
            for (uniform, normal) in uniform.chunks(2).zip(normal.chunks(2)) {
                let (radius, angle) =
                    ((-2.0 * (1.0 - uniform[0]).ln()).sqrt(), std::f64::consts::TAU * uniform[1]);
                let error = (normal[0] - radius * angle.cos()).hypot(normal[1] - radius * angle.sin());
                assert!(error < tolerance, "{dtype} on {isa:?}: {uniform:?} gives {normal:?}");
            }
        });
    }
}

#[test]
fn random_integers_cover_the_widest_range_evenly() {
    let values =
        draw(Distribution::Integer { low: i64::MIN, high: i64::MAX }, 8000, DType::I64).to_vec::<i64>();
    for bit in 0..64 {
        let ones = values.iter().filter(|&&value| value >> bit & 1 == 1).count();
        assert!((3800..4200).contains(&ones), "bit {bit} is set in {ones} of 8000");
    }
}
