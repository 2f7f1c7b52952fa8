//! The kernels and tile shapes for each element type and instruction set.

use foldspar_core::{DType, Element};
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::copy::copy;
use super::dots::{Dots, dots};
use super::row::{Row, row};
use super::tile::{Strip, ragged, whole};
use super::vector::{Array, Vector};
use super::{Matrix, Panels};
use crate::scalar;
use crate::simd::{self, Isa};

/// The most rows and vectors in any tile.
const ROWS: usize = 6;
const VECTORS: usize = 4;

type StripKernel<T> = Option<unsafe fn(&Strip<'_, T>)>;
type DotsKernel<T> = Option<unsafe fn(&Dots<T>)>;

/// The inner loops for one element type and instruction set. The code around them is compiled once per type.
pub struct Kernels<T> {
    pub(super) lanes: usize,
    /// The rows and columns of a whole tile.
    pub(super) rows: usize,
    pub(super) width: usize,
    /// The most rows of a tile of dot products.
    pub(super) dot_rows: usize,
    /// For whole panels, by the number of rows less one.
    pub(super) whole: [StripKernel<T>; ROWS],
    /// For a last, narrower panel, by the numbers of rows and vectors less one.
    pub(super) ragged: [[StripKernel<T>; VECTORS]; ROWS],
    /// For a right factor of `T`, and then of `f16` and of `bf16` if `T` is `f32`.
    thin: [Option<Thin<T>>; 3],
    pub(super) copy: unsafe fn(Matrix<T>, usize, usize, Panels<T>),
}

/// The kernels of thin products, which read a right factor of one type where it lies.
pub(super) struct Thin<T> {
    /// By the number of rows less one.
    pub(super) dots: [DotsKernel<T>; ROWS],
    pub(super) row: unsafe fn(&Row<T>),
}

/// An array of `$kernel` for each `$n` up to `$most`, and then of `None`.
macro_rules! up_to {
    ($most:ident, $N:ident in [$($n:literal)*] => $kernel:expr) => {
        [$({
            const $N: usize = $n;
            if $N <= $most { $kernel } else { None }
        }),*]
    };
}

impl<T> Thin<T> {
    const fn new<V: Vector<Item = T>, S: Element, const D: usize>() -> Self {
        Thin { dots: up_to!(D, N in [1 2 3 4 5 6] => Some(dots::<V, S, N>)), row: row::<V, S> }
    }
}

impl<T: Number> Kernels<T> {
    /// The kernels for a right factor that is stored as `dtype`.
    pub(super) fn thin(&self, dtype: DType) -> &Thin<T> {
        let at = [DType::F16, DType::BF16].iter().position(|&half| half == dtype).map_or(0, |at| at + 1);
        self.thin[at].as_ref().expect("halves are summed in f32")
    }

    /// Kernels for tiles of up to `R` rows by `W` vectors, and `D` rows of dot products.
    pub(super) const fn new<V: Vector<Item = T>, const R: usize, const W: usize, const D: usize>() -> Self {
        macro_rules! ragged {
            ($($rows:literal)*) => {
                [$(up_to!(W, N in [1 2 3 4] => if $rows <= R { Some(ragged::<V, $rows, N>) } else { None })),*]
            };
        }
        Kernels {
            lanes: V::LANES,
            rows: R,
            width: W * V::LANES,
            dot_rows: D,
            // A tile of few rows spans several panels, to have enough sums to hide the latency of an add.
            whole: up_to!(R, N in [1 2 3 4 5 6] => match N * W {
                2 if R == ROWS => Some(whole::<V, N, W, 4>),
                4 if R == ROWS => Some(whole::<V, N, W, 2>),
                _ => Some(whole::<V, N, W, 1>),
            }),
            ragged: ragged!(1 2 3 4 5 6),
            thin: [
                Some(Thin::new::<V, T, D>()),
                if V::READS_HALVES { Some(Thin::new::<V, f16, D>()) } else { None },
                if V::READS_HALVES { Some(Thin::new::<V, bf16, D>()) } else { None },
            ],
            copy: copy::<V, W>,
        }
    }

    /// Tiles that fill 16 registers: 12 sums, a row of `b` and an element of `a`.
    #[cfg(target_arch = "x86_64")]
    const fn for_16_registers<V: Vector<Item = T>>() -> Self {
        Self::new::<V, 6, 2, 3>()
    }

    /// Tiles for 32 registers. Six rows by four vectors takes the fewest loads for 24 sums.
    pub(super) const fn for_32_registers<V: Vector<Item = T>>() -> Self {
        Self::new::<V, 6, 4, 6>()
    }

    /// Few and small tiles, for types whose products are rare.
    const fn plain<V: Vector<Item = T>>() -> Self {
        Self::new::<V, 4, 1, 1>()
    }
}

/// A type in which products are summed.
pub trait Number: scalar::Number {
    /// The kernels for `isa`, which the machine must have.
    fn kernels(isa: Isa) -> &'static Kernels<Self>;

    /// `self * factor + addend`, for an instruction set that can round it once.
    #[inline(always)]
    fn fused_mul_add(self, factor: Self, addend: Self) -> Self {
        self.times(factor).plus(addend)
    }
}

macro_rules! floats {
    ($($type:ty: $avx512:ty, $avx2:ty, $neon:ty, $portable:ty;)*) => {$(
        impl Number for $type {
            fn kernels(isa: Isa) -> &'static Kernels<Self> {
                match isa {
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx512 => &const { Kernels::for_32_registers::<$avx512>() },
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx2 => &const { Kernels::for_16_registers::<$avx2>() },
                    #[cfg(target_arch = "aarch64")]
                    Isa::Neon => &const { Kernels::for_32_registers::<$neon>() },
                    _ => &const { Kernels::new::<$portable, 4, 2, 2>() },
                }
            }

            #[inline(always)]
            fn fused_mul_add(self, factor: Self, addend: Self) -> Self {
                <$type>::mul_add(self, factor, addend)
            }
        }
    )*};
}

floats! {
    f32: simd::avx512::Vector, simd::avx2::Vector, simd::neon::Vector, simd::portable::Vector;
    f64: Array<f64, 8, simd::avx512::Vector>, Array<f64, 4, simd::avx2::Vector>,
        Array<f64, 2, simd::neon::Vector>, Array<f64, 2, simd::portable::Vector>;
}

macro_rules! plain {
    ($($type:ty: $lanes:literal lanes;)*) => {$(
        impl Number for $type {
            fn kernels(isa: Isa) -> &'static Kernels<Self> {
                match isa {
                    #[cfg(target_arch = "x86_64")]
                    Isa::Avx512 | Isa::Avx2 => &const { Kernels::plain::<Array<Self, $lanes, simd::avx2::Vector>>() },
                    _ => &const { Kernels::plain::<Array<Self, { $lanes / 2 }, simd::portable::Vector>>() },
                }
            }
        }
    )*};
}

plain! {
    i32: 8 lanes;
    i64: 4 lanes;
    Complex32: 4 lanes;
    Complex64: 2 lanes;
}
