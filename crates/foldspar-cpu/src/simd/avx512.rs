//! Sixteen lanes of AVX-512.

use std::arch::x86_64::*;

use half::f16;

use super::{Isa, Mask, Simd};

/// Sixteen `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector(__m512);

/// Sixteen truth values.
#[derive(Clone, Copy)]
pub struct Lanes(__mmask16);

operators! { Vector:
    Add add |a, b| _mm512_add_ps(a, b);
    Sub sub |a, b| _mm512_sub_ps(a, b);
    Mul mul |a, b| _mm512_mul_ps(a, b);
    Div div |a, b| _mm512_div_ps(a, b);
    Neg neg |a| _mm512_xor_ps(a, _mm512_set1_ps(-0.0));
    BitAnd bitand |a, b| _mm512_and_ps(a, b);
    BitOr bitor |a, b| _mm512_or_ps(a, b);
    BitXor bitxor |a, b| _mm512_xor_ps(a, b);
}

operators! { Lanes:
    BitAnd bitand |a, b| a & b;
    BitOr bitor |a, b| a | b;
    Not not |a| !a;
}

impl Mask for Lanes {
    methods! {
        fn any(self) -> bool { self.0 != 0 }
    }
}

impl Vector {
    methods! {
        fn bits(self) -> __m512i { _mm512_castps_si512(self.0) }
        fn from_bits(bits: __m512i) -> Vector { Vector(_mm512_castsi512_ps(bits)) }
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,bmi2")]
fn enabled<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl Simd for Vector {
    const ISA: Isa = Isa::Avx512;
    const LANES: usize = 16;
    type Mask = Lanes;

    #[inline(always)]
    fn vectorize<R>(body: impl FnOnce() -> R) -> R {
        // SAFETY: the type is used only where its instruction set is available.
        unsafe { enabled(body) }
    }

    methods! {
        fn splat(value: f32) -> Self { Vector(_mm512_set1_ps(value)) }
        unsafe fn load(from: *const f32) -> Self { from.cast::<Self>().read_unaligned() }
        unsafe fn store(self, to: *mut f32) { to.cast::<Self>().write_unaligned(self) }
        unsafe fn load_partial(from: *const f32, count: usize) -> Self {
            Vector(_mm512_maskz_loadu_ps(Self::first_lanes(count).0, from))
        }
        unsafe fn store_partial(self, to: *mut f32, count: usize) {
            _mm512_mask_storeu_ps(to, Self::first_lanes(count).0, self.0)
        }
        unsafe fn load_f16(from: *const f16) -> Self { Vector(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))) }
        unsafe fn store_f16(self, to: *mut f16) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0))
        }
        unsafe fn load_u16_bits(from: *const u16) -> Self {
            Self::from_bits(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())))
        }
        unsafe fn store_u16_bits(self, to: *mut u16) {
            _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(self.bits()))
        }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Vector(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Vector(_mm512_sqrt_ps(self.0)) }
        fn max(self, other: Self) -> Self { Vector(_mm512_max_ps(self.0, other.0)) }
        fn min(self, other: Self) -> Self { Vector(_mm512_min_ps(self.0, other.0)) }
        fn round(self) -> Self { Vector(_mm512_roundscale_ps::<_MM_FROUND_TO_NEAREST_INT>(self.0)) }
        fn floor(self) -> Self { Vector(_mm512_roundscale_ps::<_MM_FROUND_TO_NEG_INF>(self.0)) }
        fn trunc(self) -> Self { Vector(_mm512_roundscale_ps::<_MM_FROUND_TO_ZERO>(self.0)) }
        fn scale(self, exponent: Self) -> Self { Vector(_mm512_scalef_ps(self.0, exponent.0)) }

        fn eq(self, other: Self) -> Lanes { Lanes(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0)) }
        fn lt(self, other: Self) -> Lanes { Lanes(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0)) }
        fn le(self, other: Self) -> Lanes { Lanes(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0)) }
        fn select(mask: Lanes, yes: Self, no: Self) -> Self { Vector(_mm512_mask_blend_ps(mask.0, no.0, yes.0)) }
        fn first_lanes(count: usize) -> Lanes { Lanes(_bzhi_u32(0xffff, count as u32) as u16) }

        fn add_bits(self, other: Self) -> Self { Self::from_bits(_mm512_add_epi32(self.bits(), other.bits())) }
        fn sub_bits(self, other: Self) -> Self { Self::from_bits(_mm512_sub_epi32(self.bits(), other.bits())) }
        fn mul_wide_bits(self, other: Self) -> (Self, Self) {
            let (a, b) = (self.bits(), other.bits());
            let even = _mm512_mul_epu32(a, b);
            let odd = _mm512_mul_epu32(_mm512_srli_epi64::<32>(a), _mm512_srli_epi64::<32>(b));
            let high = _mm512_mask_shuffle_epi32::<0b11_11_01_01>(odd, 0x5555, even);
            let low = _mm512_mask_shuffle_epi32::<0b10_10_00_00>(even, 0xaaaa, odd);
            (Self::from_bits(high), Self::from_bits(low))
        }
        fn shl_bits(self, count: u32) -> Self {
            Self::from_bits(_mm512_sllv_epi32(self.bits(), _mm512_set1_epi32(count as i32)))
        }
        fn shr_bits(self, count: u32) -> Self {
            Self::from_bits(_mm512_srlv_epi32(self.bits(), _mm512_set1_epi32(count as i32)))
        }
        fn int_bits_to_float(self) -> Self { Vector(_mm512_cvtepi32_ps(self.bits())) }

        fn sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
        fn greatest(self) -> f32 { _mm512_reduce_max_ps(self.0) }

        fn transpose(rows: &mut [Self]) {
            let rows = &mut rows[..16];
            // First each 4 by 4 block within its 128 bits, then the blocks.
            for at in [0, 4, 8, 12] {
                let (a, b, c, d) = (rows[at].0, rows[at + 1].0, rows[at + 2].0, rows[at + 3].0);
                let (ab_low, ab_high) = (_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
                rows[at].0 = _mm512_shuffle_ps::<0x44>(ab_low, cd_low);
                rows[at + 1].0 = _mm512_shuffle_ps::<0xee>(ab_low, cd_low);
                rows[at + 2].0 = _mm512_shuffle_ps::<0x44>(ab_high, cd_high);
                rows[at + 3].0 = _mm512_shuffle_ps::<0xee>(ab_high, cd_high);
            }
            for at in 0..4 {
                let (a, b, c, d) = (rows[at].0, rows[at + 4].0, rows[at + 8].0, rows[at + 12].0);
                let (ab_even, ab_odd) = (_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b));
                let (cd_even, cd_odd) = (_mm512_shuffle_f32x4::<0x88>(c, d), _mm512_shuffle_f32x4::<0xdd>(c, d));
                rows[at].0 = _mm512_shuffle_f32x4::<0x88>(ab_even, cd_even);
                rows[at + 4].0 = _mm512_shuffle_f32x4::<0x88>(ab_odd, cd_odd);
                rows[at + 8].0 = _mm512_shuffle_f32x4::<0xdd>(ab_even, cd_even);
                rows[at + 12].0 = _mm512_shuffle_f32x4::<0xdd>(ab_odd, cd_odd);
            }
        }
    }
}
