//! The micro-kernel: one panel of a product whose left factor is read through tables of offsets.

// Index loops over constant bounds are what the compiler unrolls most surely, which keeps the sums in registers.
#![allow(clippy::needless_range_loop)]

use foldspar_core::DType;

use crate::matmul::Number;
use crate::matmul::cache::Upcoming;
use crate::simd::{Isa, Simd, with_vector_type};

/// The most terms summed in one sweep, so that their part of the panel stays in the nearest cache.
const DEPTH: usize = 320;

/// The columns of a panel for the types that have no vectors.
const PLAIN_WIDTH: usize = 8;

/// The columns in a vector and in the widest panel.
pub(super) fn vector_sizes<T: Number>(isa: Isa) -> [usize; 2] {
    if T::DTYPE != DType::F32 {
        return [PLAIN_WIDTH; 2];
    }
    with_vector_type!(isa, V => [V::LANES, V::LANES * most_vectors::<V>()])
}

/// Six rows of this many sums leave just enough registers for the factors.
const fn most_vectors<V: Simd>() -> usize {
    if matches!(V::ISA, Isa::Avx512 | Isa::Neon) { 4 } else { 2 }
}

/// What a product is added to.
#[derive(Clone, Copy)]
pub(super) enum Addend<T> {
    Zero,
    /// One value for each column.
    Bias(*const T),
    /// What the output holds.
    Output,
}

/// `out[outs[i] + j] = addend + Σ a[rows[i] + terms[k]] * b[k * b_stride + j]`, for `j` up to the end of the vector
/// that holds the last column. If it is lanewise, `j` is added to the index of `a` too.
#[derive(Clone, Copy)]
pub(super) struct Product<'a, T> {
    pub a: *const T,
    pub rows: &'a [isize],
    pub terms: &'a [isize],
    pub b: *const T,
    pub b_stride: usize,
    /// Whether `b` is packed filters, of which the part that follows is needed next.
    pub b_is_packed: bool,
    pub columns: usize,
    pub out: *mut T,
    pub outs: &'a [isize],
    pub addend: Addend<T>,
    pub is_lanewise: bool,
}

impl<T: Number> Product<'_, T> {
    /// # Safety
    /// Every element named exists, and nothing else uses those of `out`. The columns fit one panel. Only a product
    /// of `f32` is lanewise.
    pub unsafe fn run(mut self, isa: Isa) {
        assert!(self.outs.len() >= self.rows.len());
        let mut rest = self.terms;
        for sweeps in (1..=rest.len().div_ceil(DEPTH).max(1)).rev() {
            (self.terms, rest) = rest.split_at(if sweeps == 1 { rest.len() } else { rest.len() / sweeps });
            // SAFETY: the caller vouches for the elements, and `T` is `f32` where it is read as that.
            unsafe {
                match T::DTYPE {
                    DType::F32 => sweep_vectors(isa, &*std::ptr::from_ref(&self).cast()),
                    _ => self.sweep_plain(),
                }
            }
            self.b = self.b.wrapping_add(self.terms.len() * self.b_stride);
            self.addend = Addend::Output;
        }
    }

    unsafe fn sweep_plain(&self) {
        for (&row, &out) in self.rows.iter().zip(self.outs) {
            // SAFETY: the caller vouches for the elements.
            unsafe {
                let out = self.out.offset(out).cast::<[T; PLAIN_WIDTH]>();
                let mut sums = match self.addend {
                    Addend::Zero => [T::default(); PLAIN_WIDTH],
                    Addend::Bias(bias) => *bias.cast(),
                    Addend::Output => *out,
                };
                for (at, &term) in self.terms.iter().enumerate() {
                    let (left, right) = (*self.a.offset(row + term), self.b.add(at * self.b_stride));
                    for lane in 0..PLAIN_WIDTH {
                        sums[lane] = left.times(*right.add(lane)).plus(sums[lane]);
                    }
                }
                *out = sums;
            }
        }
    }
}

unsafe fn sweep_vectors(isa: Isa, product: &Product<'_, f32>) {
    unsafe fn choose<V: Simd, const LANEWISE: bool>(product: &Product<'_, f32>) {
        // SAFETY: the caller vouches for the product.
        unsafe {
            match product.columns.div_ceil(V::LANES) {
                // Eight sums hide the latency of a multiply-add.
                1 => sweep::<V, 8, 1, LANEWISE>(product),
                3 if const { most_vectors::<V>() > 2 } => sweep::<V, 6, 3, LANEWISE>(product),
                4 if const { most_vectors::<V>() > 2 } => sweep::<V, 6, 4, LANEWISE>(product),
                _ => sweep::<V, 6, 2, LANEWISE>(product),
            }
        }
    }
    // SAFETY: the caller vouches for the product.
    with_vector_type!(isa, V => unsafe {
        if product.is_lanewise { choose::<V, true>(product) } else { choose::<V, false>(product) }
    })
}

/// Covers the rows with tiles of `R`, and ends with tiles of four where those waste less.
unsafe fn sweep<V: Simd, const R: usize, const W: usize, const LANEWISE: bool>(product: &Product<'_, f32>) {
    V::vectorize(
        #[inline(always)]
        || {
            let (product, mut row) = (*product, 0);
            let mut upcoming = match product.b_is_packed {
                true => Upcoming::new(
                    product.b.wrapping_add(product.terms.len() * product.b_stride),
                    product.b_stride,
                    product.rows.len().div_ceil(R),
                ),
                false => Upcoming::none(product.b),
            };
            // SAFETY: the caller vouches for the product.
            unsafe {
                while product.rows.len() - row > 8 || (5..=R).contains(&(product.rows.len() - row)) {
                    row += tile::<V, R, W, LANEWISE>(&product, row, &mut upcoming);
                }
                while row < product.rows.len() {
                    row += tile::<V, 4, W, LANEWISE>(&product, row, &mut upcoming);
                }
            }
        },
    );
}

/// Computes up to `R` rows from `first` on, and says how many. Rows past the end repeat the last, and are dropped.
#[inline(always)]
unsafe fn tile<V: Simd, const R: usize, const W: usize, const LANEWISE: bool>(
    product: &Product<'_, f32>,
    first: usize,
    upcoming: &mut Upcoming,
) -> usize {
    let count = R.min(product.rows.len() - first);
    let (mut sums, mut rows, mut b) = ([[V::zero(); W]; R], [product.a; R], product.b);
    // SAFETY: the caller vouches for the product, whose tables have `first + count` rows.
    unsafe {
        for row in 0..R {
            rows[row] = product.a.wrapping_offset(*product.rows.get_unchecked(first + row.min(count - 1)));
        }
        for &term in product.terms {
            if !LANEWISE {
                upcoming.fetch();
                *upcoming = upcoming.after(1);
            }
            let mut right = [V::zero(); W];
            for vector in 0..W {
                right[vector] = V::load(b.add(vector * V::LANES));
            }
            for row in 0..R {
                let left = rows[row].wrapping_offset(term);
                for vector in 0..W {
                    let left = if LANEWISE { V::load(left.add(vector * V::LANES)) } else { V::splat(*left) };
                    sums[row][vector] = left.mul_add(right[vector], sums[row][vector]);
                }
            }
            b = b.wrapping_add(product.b_stride);
        }
        for row in 0..R {
            if row < count {
                write(
                    sums[row],
                    product.addend,
                    product.out.offset(*product.outs.get_unchecked(first + row)),
                );
            }
        }
    }
    count
}

#[inline(always)]
unsafe fn write<V: Simd, const W: usize>(mut sums: [V; W], addend: Addend<f32>, out: *mut f32) {
    let addend = match addend {
        Addend::Zero => None,
        Addend::Bias(bias) => Some(bias),
        Addend::Output => Some(out.cast_const()),
    };
    // SAFETY: the caller vouches for this row of the output and of the addend.
    unsafe {
        if let Some(addend) = addend {
            for vector in 0..W {
                sums[vector] = sums[vector] + V::load(addend.add(vector * V::LANES));
            }
        }
        for vector in 0..W {
            sums[vector].store(out.add(vector * V::LANES));
        }
    }
}
