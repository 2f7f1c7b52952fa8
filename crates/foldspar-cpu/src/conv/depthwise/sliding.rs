//! The usual kernels, with a row of weights in registers while the pixels slide past.

use std::ops::Range;

use foldspar_core::op::Slide;

use super::{Depthwise, Run};
use crate::matmul::Vector;

/// The pixels in a tile of [`Depthwise::slide`]. With a row of the widest kernel, their sums fit 16 registers.
const SLIDING: usize = 7;

type Sliding = unsafe fn(&Depthwise<'_>, usize) -> usize;

/// [`Depthwise::slide`] for the usual kernels, padded by at most half their size.
pub(super) fn kernel<V: Vector<Item = f32>>(width: Slide) -> Option<Sliding> {
    unsafe fn slide<V: Vector<Item = f32>, const KERNEL: usize, const STRIDE: usize>(
        problem: &Depthwise<'_>,
        line: usize,
    ) -> usize {
        let mut done = 0;
        V::vectorize(
            // SAFETY: the caller vouches for the line.
            #[inline(always)]
            || done = unsafe { problem.slide::<V, KERNEL, STRIDE>(line) },
        );
        done
    }
    let last_centre = (width.output - 1) * width.stride + width.kernel / 2;
    match (width.kernel, width.stride) {
        _ if width.dilation > 1
            || width.padding > width.kernel / 2
            || last_centre >= width.input + width.padding =>
        {
            None
        }
        (3, 1) => Some(slide::<V, 3, 1>),
        (3, 2) => Some(slide::<V, 3, 2>),
        (5, 1) => Some(slide::<V, 5, 1>),
        (5, 2) => Some(slide::<V, 5, 2>),
        (7, 1) => Some(slide::<V, 7, 1>),
        _ => None,
    }
}

impl Depthwise<'_> {
    /// Computes the whole tiles of [`SLIDING`] pixels at the start of `line`, and says how many pixels that is.
    #[inline(always)]
    unsafe fn slide<V: Vector<Item = f32>, const KERNEL: usize, const STRIDE: usize>(
        &self,
        line: usize,
    ) -> usize {
        let ([height, width], strides, channels) = (self.slides, self.source.strides, self.target.channels);
        let ((first, rows), done) = (self.top(line), width.output - width.output % SLIDING);
        for x in (0..done).step_by(SLIDING) {
            let left = (x * STRIDE) as isize - width.padding as isize;
            let run = Run {
                taps: &[],
                source: first.wrapping_offset(left * strides[3]),
                step: strides[3],
                target: self.target.at([line / height.output, 0, line % height.output, x], 0),
                pixel: line * width.output + x,
            };
            let (inside, whole) = (-left..width.input as isize - left, channels - channels % V::LANES);
            // SAFETY: the caller vouches for the line.
            unsafe {
                for channel in (0..whole).step_by(V::LANES) {
                    self.sliding_tile::<V, KERNEL, STRIDE>(&run, rows.clone(), &inside, channel, V::LANES);
                }
                if whole < channels {
                    self.sliding_tile::<V, KERNEL, STRIDE>(
                        &run,
                        rows.clone(),
                        &inside,
                        whole,
                        channels % V::LANES,
                    );
                }
            }
        }
        done
    }

    /// Reads each pixel of the input once for all the windows that hold it. Those `inside` exist.
    #[inline(always)]
    unsafe fn sliding_tile<V: Vector<Item = f32>, const KERNEL: usize, const STRIDE: usize>(
        &self,
        run: &Run<'_>,
        rows: Range<usize>,
        inside: &Range<isize>,
        channel: usize,
        lanes: usize,
    ) {
        let down = (self.slides[0].dilation as isize).wrapping_mul(self.source.strides[2]);
        // SAFETY: the caller vouches for the tile, of which only the outer `KERNEL / 2` pixels can be padding.
        unsafe {
            let mut sums = self.start::<V, SLIDING, 1, 1>(channel, lanes);
            for row in rows {
                let mut source =
                    run.source.wrapping_offset(down.wrapping_mul(row as isize)).wrapping_add(channel);
                let mut weights = [V::zero(); KERNEL];
                for tap in 0..KERNEL {
                    weights[tap] = V::load(self.weights.add((row * KERNEL + tap) * self.width + channel));
                }
                macro_rules! read {
                    ($($at:literal)*) => {$(
                        if const { $at < (SLIDING - 1) * STRIDE + KERNEL } {
                            if ($at >= KERNEL / 2 || $at >= inside.start) && ($at < (SLIDING - 1) * STRIDE + KERNEL.div_ceil(2) || $at < inside.end) {
                                let values = V::load_lanes(source, lanes);
                                for pixel in 0..SLIDING {
                                    if let Some(&weight) = weights.get(usize::wrapping_sub($at, pixel * STRIDE)) {
                                        sums[pixel][0][0] = values.mul_add(weight, sums[pixel][0][0]);
                                    }
                                }
                            }
                            source = source.wrapping_offset(run.step);
                        }
                    )*};
                }
                read!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                let _ = source;
            }
            self.finish(sums, run, channel, lanes);
        }
    }
}
