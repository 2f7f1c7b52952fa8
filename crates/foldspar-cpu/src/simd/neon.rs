//! Four lanes of NEON.

use std::arch::aarch64::*;
use std::arch::asm;

use half::f16;

use super::{Isa, Mask, Simd};

/// Four `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector(float32x4_t);

/// Four truth values, each all ones or all zeros.
#[derive(Clone, Copy)]
pub struct Lanes(uint32x4_t);

operators! { Vector:
    Add add |a, b| vaddq_f32(a, b);
    Sub sub |a, b| vsubq_f32(a, b);
    Mul mul |a, b| vmulq_f32(a, b);
    Div div |a, b| vdivq_f32(a, b);
    Neg neg |a| vnegq_f32(a);
    BitAnd bitand |a, b| vreinterpretq_f32_u32(vandq_u32(Vector(a).bits(), Vector(b).bits()));
    BitOr bitor |a, b| vreinterpretq_f32_u32(vorrq_u32(Vector(a).bits(), Vector(b).bits()));
    BitXor bitxor |a, b| vreinterpretq_f32_u32(veorq_u32(Vector(a).bits(), Vector(b).bits()));
}

operators! { Lanes:
    BitAnd bitand |a, b| vandq_u32(a, b);
    BitOr bitor |a, b| vorrq_u32(a, b);
    Not not |a| vmvnq_u32(a);
}

impl Mask for Lanes {
    methods! {
        fn any(self) -> bool { vmaxvq_u32(self.0) != 0 }
    }
}

impl Vector {
    methods! {
        fn bits(self) -> uint32x4_t { vreinterpretq_u32_f32(self.0) }
        fn from_bits(bits: uint32x4_t) -> Vector { Vector(vreinterpretq_f32_u32(bits)) }
    }
}

impl Simd for Vector {
    const ISA: Isa = Isa::Neon;
    const LANES: usize = 4;
    type Mask = Lanes;

    #[inline(always)]
    fn vectorize<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    methods! {
        fn splat(value: f32) -> Self { Vector(vdupq_n_f32(value)) }
        unsafe fn load(from: *const f32) -> Self { from.cast::<Self>().read_unaligned() }
        unsafe fn store(self, to: *mut f32) { to.cast::<Self>().write_unaligned(self) }
        unsafe fn load_partial(from: *const f32, count: usize) -> Self {
            Self::load(super::portable::load_partial(from, count).as_ptr())
        }
        unsafe fn store_partial(self, to: *mut f32, count: usize) {
            super::portable::store_partial(std::mem::transmute::<Self, [f32; 4]>(self), to, count)
        }
        // Assembly, because the oldest Rust that foldspar supports has no stable intrinsics for halves.
        unsafe fn load_f16(from: *const f16) -> Self {
            let halves = vld1_u16(from.cast());
            let floats: float32x4_t;
            asm!("fcvtl {:v}.4s, {:v}.4h", out(vreg) floats, in(vreg) halves, options(pure, nomem, nostack));
            Vector(floats)
        }
        unsafe fn store_f16(self, to: *mut f16) {
            let halves: uint16x4_t;
            asm!("fcvtn {:v}.4h, {:v}.4s", out(vreg) halves, in(vreg) self.0, options(pure, nomem, nostack));
            vst1_u16(to.cast(), halves)
        }
        unsafe fn load_u16_bits(from: *const u16) -> Self { Self::from_bits(vmovl_u16(vld1_u16(from))) }
        unsafe fn store_u16_bits(self, to: *mut u16) { vst1_u16(to, vmovn_u32(self.bits())) }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Vector(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn sqrt(self) -> Self { Vector(vsqrtq_f32(self.0)) }
        fn max(self, other: Self) -> Self { Self::select(other.lt(self), self, other) }
        fn min(self, other: Self) -> Self { Self::select(self.lt(other), self, other) }
        fn round(self) -> Self { Vector(vrndnq_f32(self.0)) }
        fn floor(self) -> Self { Vector(vrndmq_f32(self.0)) }
        fn trunc(self) -> Self { Vector(vrndq_f32(self.0)) }

        fn eq(self, other: Self) -> Lanes { Lanes(vceqq_f32(self.0, other.0)) }
        fn lt(self, other: Self) -> Lanes { Lanes(vcltq_f32(self.0, other.0)) }
        fn le(self, other: Self) -> Lanes { Lanes(vcleq_f32(self.0, other.0)) }
        fn select(mask: Lanes, yes: Self, no: Self) -> Self { Vector(vbslq_f32(mask.0, yes.0, no.0)) }

        fn add_bits(self, other: Self) -> Self { Self::from_bits(vaddq_u32(self.bits(), other.bits())) }
        fn sub_bits(self, other: Self) -> Self { Self::from_bits(vsubq_u32(self.bits(), other.bits())) }
        fn mul_wide_bits(self, other: Self) -> (Self, Self) {
            let (a, b) = (self.bits(), other.bits());
            let first = vreinterpretq_u32_u64(vmull_u32(vget_low_u32(a), vget_low_u32(b)));
            let second = vreinterpretq_u32_u64(vmull_high_u32(a, b));
            (Self::from_bits(vuzp2q_u32(first, second)), Self::from_bits(vuzp1q_u32(first, second)))
        }
        fn shl_bits(self, count: u32) -> Self { Self::from_bits(vshlq_u32(self.bits(), vdupq_n_s32(count as i32))) }
        fn shr_bits(self, count: u32) -> Self {
            Self::from_bits(vshlq_u32(self.bits(), vdupq_n_s32(-(count as i32))))
        }
        fn int_bits_to_float(self) -> Self { Vector(vcvtq_f32_s32(vreinterpretq_s32_f32(self.0))) }

        fn sum(self) -> f32 { vaddvq_f32(self.0) }
        fn greatest(self) -> f32 { vmaxvq_f32(self.0) }

        fn transpose(rows: &mut [Self]) {
            let (a, b, c, d) = (rows[0].0, rows[1].0, rows[2].0, rows[3].0);
            let (ac_low, ac_high) = (vzip1q_f32(a, c), vzip2q_f32(a, c));
            let (bd_low, bd_high) = (vzip1q_f32(b, d), vzip2q_f32(b, d));
            rows[0].0 = vzip1q_f32(ac_low, bd_low);
            rows[1].0 = vzip2q_f32(ac_low, bd_low);
            rows[2].0 = vzip1q_f32(ac_high, bd_high);
            rows[3].0 = vzip2q_f32(ac_high, bd_high);
        }
    }
}
