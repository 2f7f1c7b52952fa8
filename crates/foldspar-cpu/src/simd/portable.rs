//! Four lanes in plain Rust, which the compiler maps to whatever every processor of the target has.

use half::f16;

use super::{Isa, Mask, Simd};

/// Four `f32`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector([f32; 4]);

/// Four truth values, each all ones or all zeros.
#[derive(Clone, Copy)]
pub struct Lanes([u32; 4]);

#[inline(always)]
fn each<T: Copy, U>(a: [T; 4], f: impl Fn(T) -> U) -> [U; 4] {
    [f(a[0]), f(a[1]), f(a[2]), f(a[3])]
}

#[inline(always)]
fn zip<T: Copy, U>(a: [T; 4], b: [T; 4], f: impl Fn(T, T) -> U) -> [U; 4] {
    [f(a[0], b[0]), f(a[1], b[1]), f(a[2], b[2]), f(a[3], b[3])]
}

#[inline(always)]
fn zip_bits(a: [f32; 4], b: [f32; 4], f: impl Fn(u32, u32) -> u32) -> [f32; 4] {
    zip(a, b, |a, b| f32::from_bits(f(a.to_bits(), b.to_bits())))
}

#[inline(always)]
fn compare(a: Vector, b: Vector, f: impl Fn(f32, f32) -> bool) -> Lanes {
    Lanes(zip(a.0, b.0, |a, b| if f(a, b) { u32::MAX } else { 0 }))
}

/// [`Simd::load_partial`] for four lanes.
#[inline(always)]
pub(super) unsafe fn load_partial(from: *const f32, count: usize) -> [f32; 4] {
    // SAFETY: the caller vouches for `count` elements.
    each([0, 1, 2, 3], |at| if at < count { unsafe { from.add(at).read() } } else { 0.0 })
}

/// [`Simd::store_partial`] for four lanes.
#[inline(always)]
pub(super) unsafe fn store_partial(lanes: [f32; 4], to: *mut f32, count: usize) {
    for (at, lane) in lanes.into_iter().enumerate() {
        if at < count {
            // SAFETY: the caller vouches for `count` elements.
            unsafe { to.add(at).write(lane) };
        }
    }
}

operators! { Vector:
    Add add |a, b| zip(a, b, |a, b| a + b);
    Sub sub |a, b| zip(a, b, |a, b| a - b);
    Mul mul |a, b| zip(a, b, |a, b| a * b);
    Div div |a, b| zip(a, b, |a, b| a / b);
    Neg neg |a| each(a, |a| -a);
    BitAnd bitand |a, b| zip_bits(a, b, |a, b| a & b);
    BitOr bitor |a, b| zip_bits(a, b, |a, b| a | b);
    BitXor bitxor |a, b| zip_bits(a, b, |a, b| a ^ b);
}

operators! { Lanes:
    BitAnd bitand |a, b| zip(a, b, |a, b| a & b);
    BitOr bitor |a, b| zip(a, b, |a, b| a | b);
    Not not |a| each(a, |a| !a);
}

impl Mask for Lanes {
    methods! {
        fn any(self) -> bool { self.0 != [0; 4] }
    }
}

impl Simd for Vector {
    const ISA: Isa = Isa::Scalar;
    const LANES: usize = 4;
    type Mask = Lanes;

    #[inline(always)]
    fn vectorize<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    methods! {
        fn splat(value: f32) -> Self { Vector([value; 4]) }
        unsafe fn load(from: *const f32) -> Self { from.cast::<Self>().read() }
        unsafe fn store(self, to: *mut f32) { to.cast::<Self>().write(self) }
        unsafe fn load_partial(from: *const f32, count: usize) -> Self { Vector(load_partial(from, count)) }
        unsafe fn store_partial(self, to: *mut f32, count: usize) { store_partial(self.0, to, count) }
        unsafe fn load_f16(from: *const f16) -> Self { Vector(each(from.cast::<[f16; 4]>().read(), f16::to_f32)) }
        unsafe fn store_f16(self, to: *mut f16) { to.cast::<[f16; 4]>().write(each(self.0, f16::from_f32)) }
        unsafe fn load_u16_bits(from: *const u16) -> Self {
            Vector(each(from.cast::<[u16; 4]>().read(), |bits| f32::from_bits(bits.into())))
        }
        unsafe fn store_u16_bits(self, to: *mut u16) {
            to.cast::<[u16; 4]>().write(each(self.0, |lane| lane.to_bits() as u16))
        }

        // Not fused: without the instruction, `f32::mul_add` is a slow library call.
        fn mul_add(self, factor: Self, addend: Self) -> Self { self * factor + addend }
        fn sqrt(self) -> Self { Vector(each(self.0, f32::sqrt)) }
        fn max(self, other: Self) -> Self { Vector(zip(self.0, other.0, |a, b| if a > b { a } else { b })) }
        fn min(self, other: Self) -> Self { Vector(zip(self.0, other.0, |a, b| if a < b { a } else { b })) }
        fn round(self) -> Self { Vector(each(self.0, f32::round_ties_even)) }
        fn floor(self) -> Self { Vector(each(self.0, f32::floor)) }
        fn trunc(self) -> Self { Vector(each(self.0, f32::trunc)) }

        fn eq(self, other: Self) -> Lanes { compare(self, other, |a, b| a == b) }
        fn lt(self, other: Self) -> Lanes { compare(self, other, |a, b| a < b) }
        fn le(self, other: Self) -> Lanes { compare(self, other, |a, b| a <= b) }
        fn select(mask: Lanes, yes: Self, no: Self) -> Self { no ^ ((yes ^ no) & Vector(each(mask.0, f32::from_bits))) }

        fn add_bits(self, other: Self) -> Self { Vector(zip_bits(self.0, other.0, u32::wrapping_add)) }
        fn sub_bits(self, other: Self) -> Self { Vector(zip_bits(self.0, other.0, u32::wrapping_sub)) }
        fn mul_wide_bits(self, other: Self) -> (Self, Self) {
            let high = zip_bits(self.0, other.0, |a, b| ((u64::from(a) * u64::from(b)) >> 32) as u32);
            (Vector(high), Vector(zip_bits(self.0, other.0, u32::wrapping_mul)))
        }
        fn shl_bits(self, count: u32) -> Self { Vector(each(self.0, |lane| f32::from_bits(lane.to_bits() << count))) }
        fn shr_bits(self, count: u32) -> Self { Vector(each(self.0, |lane| f32::from_bits(lane.to_bits() >> count))) }
        fn int_bits_to_float(self) -> Self { Vector(each(self.0, |lane| lane.to_bits() as i32 as f32)) }

        fn sum(self) -> f32 { (self.0[0] + self.0[2]) + (self.0[1] + self.0[3]) }
        fn greatest(self) -> f32 { self.0[0].max(self.0[2]).max(self.0[1].max(self.0[3])) }

        fn transpose(rows: &mut [Self]) {
            let square = [rows[0].0, rows[1].0, rows[2].0, rows[3].0];
            for (at, row) in rows[..4].iter_mut().enumerate() {
                row.0 = each(square, |old| old[at]);
            }
        }
    }
}
