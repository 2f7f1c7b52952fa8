//! Eight lanes of AVX2.

use std::arch::x86_64::*;

use half::f16;

use super::{Isa, Mask, Simd};

/// Eight `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector(__m256);

/// Eight truth values, each all ones or all zeros.
#[derive(Clone, Copy)]
pub struct Lanes(__m256);

operators! { Vector:
    Add add |a, b| _mm256_add_ps(a, b);
    Sub sub |a, b| _mm256_sub_ps(a, b);
    Mul mul |a, b| _mm256_mul_ps(a, b);
    Div div |a, b| _mm256_div_ps(a, b);
    Neg neg |a| _mm256_xor_ps(a, _mm256_set1_ps(-0.0));
    BitAnd bitand |a, b| _mm256_and_ps(a, b);
    BitOr bitor |a, b| _mm256_or_ps(a, b);
    BitXor bitxor |a, b| _mm256_xor_ps(a, b);
}

operators! { Lanes:
    BitAnd bitand |a, b| _mm256_and_ps(a, b);
    BitOr bitor |a, b| _mm256_or_ps(a, b);
    Not not |a| _mm256_xor_ps(a, _mm256_castsi256_ps(_mm256_set1_epi32(-1)));
}

impl Mask for Lanes {
    methods! {
        fn any(self) -> bool { _mm256_movemask_ps(self.0) != 0 }
    }
}

impl Vector {
    methods! {
        fn bits(self) -> __m256i { _mm256_castps_si256(self.0) }
        fn from_bits(bits: __m256i) -> Vector { Vector(_mm256_castsi256_ps(bits)) }
        fn halves(self) -> (__m128, __m128) { (_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0)) }
    }
}

#[target_feature(enable = "avx2,fma,f16c,bmi2")]
fn enabled<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl Simd for Vector {
    const ISA: Isa = Isa::Avx2;
    const LANES: usize = 8;
    type Mask = Lanes;

    #[inline(always)]
    fn vectorize<R>(body: impl FnOnce() -> R) -> R {
        // SAFETY: the type is used only where its instruction set is available.
        unsafe { enabled(body) }
    }

    methods! {
        fn splat(value: f32) -> Self { Vector(_mm256_set1_ps(value)) }
        unsafe fn load(from: *const f32) -> Self { from.cast::<Self>().read_unaligned() }
        unsafe fn store(self, to: *mut f32) { to.cast::<Self>().write_unaligned(self) }
        unsafe fn load_partial(from: *const f32, count: usize) -> Self {
            Vector(_mm256_maskload_ps(from, _mm256_castps_si256(Self::first_lanes(count).0)))
        }
        unsafe fn store_partial(self, to: *mut f32, count: usize) {
            _mm256_maskstore_ps(to, _mm256_castps_si256(Self::first_lanes(count).0), self.0)
        }
        unsafe fn load_f16(from: *const f16) -> Self { Vector(_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))) }
        unsafe fn store_f16(self, to: *mut f16) {
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
        unsafe fn load_u16_bits(from: *const u16) -> Self {
            Self::from_bits(_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast())))
        }
        unsafe fn store_u16_bits(self, to: *mut u16) {
            let (low, high) = self.halves();
            _mm_storeu_si128(to.cast(), _mm_packus_epi32(_mm_castps_si128(low), _mm_castps_si128(high)))
        }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Vector(_mm256_fmadd_ps(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Vector(_mm256_sqrt_ps(self.0)) }
        fn max(self, other: Self) -> Self { Vector(_mm256_max_ps(self.0, other.0)) }
        fn min(self, other: Self) -> Self { Vector(_mm256_min_ps(self.0, other.0)) }
        fn round(self) -> Self { Vector(_mm256_round_ps::<_MM_FROUND_TO_NEAREST_INT>(self.0)) }
        fn floor(self) -> Self { Vector(_mm256_floor_ps(self.0)) }
        fn trunc(self) -> Self { Vector(_mm256_round_ps::<_MM_FROUND_TO_ZERO>(self.0)) }

        fn eq(self, other: Self) -> Lanes { Lanes(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)) }
        fn lt(self, other: Self) -> Lanes { Lanes(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) }
        fn le(self, other: Self) -> Lanes { Lanes(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0)) }
        fn select(mask: Lanes, yes: Self, no: Self) -> Self { Vector(_mm256_blendv_ps(no.0, yes.0, mask.0)) }
        fn first_lanes(count: usize) -> Lanes {
            let numbers = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            Lanes(_mm256_castsi256_ps(_mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), numbers)))
        }

        fn add_bits(self, other: Self) -> Self { Self::from_bits(_mm256_add_epi32(self.bits(), other.bits())) }
        fn sub_bits(self, other: Self) -> Self { Self::from_bits(_mm256_sub_epi32(self.bits(), other.bits())) }
        fn mul_wide_bits(self, other: Self) -> (Self, Self) {
            let (a, b) = (self.bits(), other.bits());
            let even = _mm256_mul_epu32(a, b);
            let odd = _mm256_mul_epu32(_mm256_srli_epi64::<32>(a), _mm256_srli_epi64::<32>(b));
            let high = _mm256_blend_epi32::<0xaa>(_mm256_srli_epi64::<32>(even), odd);
            let low = _mm256_blend_epi32::<0xaa>(even, _mm256_slli_epi64::<32>(odd));
            (Self::from_bits(high), Self::from_bits(low))
        }
        fn shl_bits(self, count: u32) -> Self {
            Self::from_bits(_mm256_sllv_epi32(self.bits(), _mm256_set1_epi32(count as i32)))
        }
        fn shr_bits(self, count: u32) -> Self {
            Self::from_bits(_mm256_srlv_epi32(self.bits(), _mm256_set1_epi32(count as i32)))
        }
        fn int_bits_to_float(self) -> Self { Vector(_mm256_cvtepi32_ps(self.bits())) }

        fn sum(self) -> f32 {
            let (low, high) = self.halves();
            let four = _mm_add_ps(low, high);
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
        fn greatest(self) -> f32 {
            let (low, high) = self.halves();
            let four = _mm_max_ps(low, high);
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        }

        fn transpose(rows: &mut [Self]) {
            let rows = &mut rows[..8];
            // First each 4 by 4 block within its 128 bits, then the blocks.
            for at in [0, 4] {
                let (a, b, c, d) = (rows[at].0, rows[at + 1].0, rows[at + 2].0, rows[at + 3].0);
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                rows[at].0 = _mm256_shuffle_ps::<0x44>(ab_low, cd_low);
                rows[at + 1].0 = _mm256_shuffle_ps::<0xee>(ab_low, cd_low);
                rows[at + 2].0 = _mm256_shuffle_ps::<0x44>(ab_high, cd_high);
                rows[at + 3].0 = _mm256_shuffle_ps::<0xee>(ab_high, cd_high);
            }
            for at in 0..4 {
                let (a, b) = (rows[at].0, rows[at + 4].0);
                rows[at].0 = _mm256_permute2f128_ps::<0x20>(a, b);
                rows[at + 4].0 = _mm256_permute2f128_ps::<0x31>(a, b);
            }
        }
    }
}
