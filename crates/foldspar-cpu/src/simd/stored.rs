//! Vectors that are stored as `S`, which is `f32`, `f16` or `bf16`. Each function needs the elements that it names.

use foldspar_core::{DType, Element};

use super::{MAX_LANES, Simd};

/// Reads `LANES` elements.
#[inline(always)]
pub unsafe fn load<V: Simd, S: Element>(from: *const S) -> V {
    // SAFETY: the caller vouches for the elements.
    unsafe {
        match const { S::DTYPE } {
            DType::F16 => V::load_f16(from.cast()),
            DType::BF16 => V::load_u16_bits(from.cast()).shl_bits(16),
            _ => V::load(from.cast()),
        }
    }
}

/// Reads `count <= LANES` elements. The other lanes are zero.
#[inline(always)]
pub unsafe fn load_partial<V: Simd, S: Element>(from: *const S, count: usize) -> V {
    let mut lanes = [S::default(); MAX_LANES];
    // SAFETY: the caller vouches for the elements, and no vector is longer than the array.
    unsafe {
        if const { matches!(S::DTYPE, DType::F32) } {
            return V::load_partial(from.cast(), count);
        }
        from.copy_to_nonoverlapping(lanes.as_mut_ptr(), count);
        load(lanes.as_ptr())
    }
}

/// Writes `LANES` elements, rounded to nearest with ties to even.
#[inline(always)]
pub unsafe fn store<V: Simd, S: Element>(x: V, to: *mut S) {
    // SAFETY: the caller vouches for the elements.
    unsafe {
        match const { S::DTYPE } {
            DType::F16 => x.store_f16(to.cast()),
            DType::BF16 => {
                let odd = x.shr_bits(16) & V::splat_bits(1);
                let rounded = x.add_bits(V::splat_bits(0x7fff)).add_bits(odd);
                let quiet = x | V::splat_bits(0x0040_0000);
                V::select(x.is_nan(), quiet, rounded).shr_bits(16).store_u16_bits(to.cast());
            }
            _ => x.store(to.cast()),
        }
    }
}
