//! Timing for the benchmark binaries, and the limits of the machine.

use std::hint::black_box;
use std::time::Duration;

use foldspar_cpu::simd::{self, Isa, Simd};
pub use foldspar_harness::{report, time};

/// The FLOP/s of a loop of the widest f32 fused multiply-add, on `threads` threads at once.
pub fn peak_flops(threads: usize) -> f64 {
    let measure: fn() -> f64 = match Isa::current() {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => multiply_add_flops::<simd::avx512::Vector, 24>,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => multiply_add_flops::<simd::avx2::Vector, 12>,
        #[cfg(target_arch = "aarch64")]
        Isa::Neon => multiply_add_flops::<simd::neon::Vector, 24>,
        _ => multiply_add_flops::<simd::portable::Vector, 12>,
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(measure)).collect();
        threads.into_iter().map(|thread| thread.join().expect("the loop does not panic")).sum()
    })
}

/// `SUMS` independent chains hide the latency of the instruction.
fn multiply_add_flops<V: Simd, const SUMS: usize>() -> f64 {
    const STEPS: usize = 10_000;
    let seconds = time(Duration::from_millis(100), || {
        V::vectorize(
            #[inline(always)]
            || {
                let (factor, mut sums) = (V::splat(black_box(0.5)), black_box([V::zero(); SUMS]));
                for _ in 0..STEPS {
                    for sum in &mut sums {
                        *sum = factor.mul_add(factor, *sum);
                    }
                }
                sums.iter().fold(0.0, |total, sum| total + sum.sum())
            },
        )
    });
    (2 * V::LANES * SUMS * STEPS) as f64 / seconds
}

/// The bytes per second at which `threads` threads can read a block of `bytes`, by the fastest of several patterns.
pub fn read_bandwidth(bytes: usize, threads: usize) -> foldspar::Result<f64> {
    let patterns = match Isa::current() {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => patterns::<simd::avx512::Vector>(),
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => patterns::<simd::avx2::Vector>(),
        _ => patterns::<simd::portable::Vector>(),
    };
    let ones = foldspar::Tensor::ones([bytes / size_of::<f32>()])?;
    // SAFETY: the tensor is contiguous f32, and outlives the slice.
    let values = unsafe { std::slice::from_raw_parts(ones.data_ptr().cast::<f32>(), ones.numel()) };
    let seconds = patterns.map(|read| {
        time(Duration::from_millis(100), || {
            std::thread::scope(|scope| {
                let mut parts = values.chunks(values.len().div_ceil(threads));
                let own = parts.next();
                parts.for_each(|part| _ = scope.spawn(move || black_box(read(part))));
                own.map(read)
            })
        })
    });
    Ok(bytes as f64 / seconds.into_iter().fold(f64::INFINITY, f64::min))
}

fn patterns<V: Simd>() -> [fn(&[f32]) -> f32; 4] {
    [read::<V, 2>, read::<V, 4>, read::<V, 6>, read::<V, 8>]
}

/// Adds up `values` as that many streams, which are read side by side.
fn read<V: Simd, const STREAMS: usize>(values: &[f32]) -> f32 {
    let length = values.len() / STREAMS;
    V::vectorize(
        #[inline(always)]
        || {
            let mut sums = [V::zero(); STREAMS];
            for start in (0..length / V::LANES).map(|at| at * V::LANES) {
                for (stream, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: the vector ends within its stream, and the streams within `values`.
                    *sum = *sum + unsafe { V::load(values.as_ptr().add(stream * length + start)) };
                }
            }
            sums.iter().fold(0.0, |total, sum| total + sum.sum())
        },
    )
}
