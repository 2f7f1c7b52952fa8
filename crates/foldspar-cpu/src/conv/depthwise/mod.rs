//! The forward pass of a depthwise convolution of channels-last images, which it reads and writes where they lie.
//!
//! It goes through a row of the output in the order of memory. Taps that meet padding are left out.

// Index loops over constant bounds are what the compiler unrolls most surely, which keeps the sums in registers.
#![allow(clippy::needless_range_loop)]

mod sliding;

use std::ops::Range;

use foldspar_core::op::{Conv, Role, Slide};
use foldspar_core::{Result, View};
use smallvec::SmallVec;

use super::filters::Filters;
use super::passes::GRAIN;
use crate::epilogue::Epilogue;
use crate::image::{Image, axes, sums};
use crate::matmul::{Sums, Tail, Vector, for_each_sum};
use crate::simd::{Isa, MAX_LANES, with_simd, with_vector_type};
use crate::{pool, work};

/// The most taps of a kernel that is computed here. Larger ones gain by being staged.
const MOST_TAPS: usize = 1024;

/// The offsets of a tap: in the input, from the first tap of its window, and in the packed weight.
type Taps = SmallVec<[(isize, usize); 64]>;

struct Depthwise<'a> {
    source: Image<f32>,
    target: Image<f32>,
    /// For height and width.
    slides: [Slide; 2],
    /// `width` weights for each tap.
    weights: *const f32,
    width: usize,
    bias: Option<*const f32>,
    tail: &'a Tail<f32>,
}

// SAFETY: it is only addresses, and each use of those is unsafe.
unsafe impl Sync for Depthwise<'_> {}

/// Computes the forward pass of `f32` if it is of this kind, and says whether it has.
///
/// # Safety
/// As for [`Backend::run`](foldspar_core::Backend::run), and no view is empty.
pub(super) unsafe fn attempt(
    conv: &Conv,
    inputs: &[View<'_>],
    output: View<'_>,
    epilogue: Option<&Epilogue<'_>>,
) -> Result<bool> {
    let (source, target, kernel) = (Image::new(inputs[0]), Image::new(output), Image::new(inputs[1]));
    let taps: usize = kernel.sizes[1..].iter().product();
    let is_last = [source, target].iter().all(|image| image.channel_stride == 1);
    let has_plain_bias = inputs.get(2).is_none_or(|bias| bias.layout.is_contiguous());
    if !(conv.is_depthwise() && conv.slides.len() <= 2 && taps <= MOST_TAPS && is_last && has_plain_bias) {
        return Ok(false);
    }
    let offsets =
        sums((2..4).map(|axis| (0..kernel.sizes[axis] as isize).map(move |tap| tap * kernel.strides[axis])));
    let filters = Filters::new(kernel, 1, false, offsets, [MAX_LANES, usize::MAX]);
    // SAFETY: the caller vouches for the weight.
    let packed = filters.kept(inputs[1], taps, &|| unsafe { filters.pack() })?;
    let [.., height, width] = axes(Slide::identity(1), conv.slides.iter().copied(), Slide::identity(1));
    let problem = Depthwise {
        source,
        target,
        slides: [height, width],
        weights: packed.panel(0),
        width: filters.shape.width,
        bias: inputs.get(2).map(|bias| bias.first().cast_const().cast()),
        tail: epilogue.map_or(&Tail::NONE, |epilogue| &epilogue.tail),
    };
    work::note([conv.shape(Role::Output).numel(), taps]);
    let isa = Isa::current();
    let sliding = with_vector_type!(isa, V => sliding::kernel::<V>(width));
    // A tap's trip through memory makes it worth several multiply-adds of a dense kernel.
    pool::split(conv.batch * height.output, GRAIN / (4 * taps * width.output * conv.outputs), |lines| {
        for line in lines {
            // SAFETY: the caller vouches for the views, and each task has its own lines of the output.
            unsafe {
                let done = sliding.map_or(0, |sliding| sliding(&problem, line));
                if done < width.output {
                    with_simd!(isa, V => problem.by_taps::<V>(line, done));
                }
                epilogue.inspect(|epilogue| {
                    epilogue.map(line * width.output..(line + 1) * width.output, 0..conv.outputs)
                });
            }
        }
    });
    Ok(true)
}

/// Where the window of output `at` starts, and those of its taps that lie in the input.
fn window(slide: Slide, at: usize) -> (isize, Range<usize>) {
    let start = (at * slide.stride) as isize - slide.padding as isize;
    let before = |edge: isize| ((edge - start).max(0) as usize).div_ceil(slide.dilation).min(slide.kernel);
    (start, before(0)..before(slide.input as isize))
}

/// Some neighbouring pixels of the output that have the same taps.
struct Run<'a> {
    taps: &'a [(isize, usize)],
    /// The first tap of the first window, which may lie outside the input, and the distance to the next window.
    source: *const f32,
    step: isize,
    target: *mut f32,
    /// The place of the first pixel among all.
    pixel: usize,
}

impl Depthwise<'_> {
    fn list(&self, rows: Range<usize>, columns: Range<usize>, taps: &mut Taps) {
        let ([height, width], strides) = (self.slides, self.source.strides);
        taps.clear();
        for row in rows {
            let down = ((row * height.dilation) as isize).wrapping_mul(strides[2]);
            let across = |column: usize| ((column * width.dilation) as isize).wrapping_mul(strides[3]);
            for column in columns.clone() {
                taps.push((down.wrapping_add(across(column)), (row * width.kernel + column) * self.width));
            }
        }
    }

    /// The first pixel of the input row, which may be padding, at which the windows of `line` start, and the rows of
    /// the kernel that lie in the input.
    #[inline(always)]
    fn top(&self, line: usize) -> (*mut f32, Range<usize>) {
        let height = self.slides[0];
        let (top, rows) = window(height, line % height.output);
        (
            self.source
                .at([line / height.output, 0, 0, 0], 0)
                .wrapping_offset(top.wrapping_mul(self.source.strides[2])),
            rows,
        )
    }

    /// Computes `line` from pixel `x` on, for any kernel.
    #[inline(always)]
    unsafe fn by_taps<V: Vector<Item = f32>>(&self, line: usize, mut x: usize) {
        const PIXELS: usize = 4;
        let ([height, width], strides) = (self.slides, self.source.strides);
        let (image, y) = (line / height.output, line % height.output);
        let ((first, rows), mut taps) = (self.top(line), Taps::new());
        while x < width.output {
            let (left, columns) = window(width, x);
            // Whole windows follow each other up to the far edge.
            let spare = width.input as isize - left - ((width.kernel - 1) * width.dilation + 1) as isize;
            let count = if columns.len() == width.kernel { spare as usize / width.stride + 1 } else { 1 };
            let count = count.min(width.output - x);
            self.list(rows.clone(), columns, &mut taps);
            let step = (width.stride as isize).wrapping_mul(strides[3]);
            let run = |at: usize| Run {
                taps: &taps,
                source: first.wrapping_offset(
                    left.wrapping_mul(strides[3]).wrapping_add(step.wrapping_mul(at as isize)),
                ),
                step,
                target: self.target.at([image, 0, y, x + at], 0),
                pixel: line * width.output + x + at,
            };
            // SAFETY: each of these pixels has the listed taps.
            unsafe {
                for at in (0..count - count % PIXELS).step_by(PIXELS) {
                    self.pixels::<V, PIXELS, 2>(&run(at));
                }
                for at in count - count % PIXELS..count {
                    self.pixels::<V, 1, 4>(&run(at));
                }
            }
            x += count;
        }
    }

    /// Computes all the channels of `R` pixels, `W` vectors at a time.
    #[inline(always)]
    unsafe fn pixels<V: Vector<Item = f32>, const R: usize, const W: usize>(&self, run: &Run<'_>) {
        let (channels, mut channel) = (self.target.channels, 0);
        // SAFETY: the caller vouches for the pixels.
        unsafe {
            while channel + W * V::LANES <= channels {
                self.tile::<V, R, W, 1>(run, channel, V::LANES);
                channel += W * V::LANES;
            }
            while channel + V::LANES <= channels {
                self.tile::<V, R, 1, 1>(run, channel, V::LANES);
                channel += V::LANES;
            }
            if channel < channels {
                self.tile::<V, R, 1, 1>(run, channel, (channels - channel) % V::LANES);
            }
        }
    }

    /// Each vector has `lanes` channels.
    #[inline(always)]
    unsafe fn tile<V: Vector<Item = f32>, const R: usize, const W: usize, const P: usize>(
        &self,
        run: &Run<'_>,
        channel: usize,
        lanes: usize,
    ) {
        let (source, weights) = (run.source.wrapping_add(channel), self.weights.wrapping_add(channel));
        // SAFETY: the caller vouches for the pixels and the channels, and the packed weight has whole vectors.
        unsafe {
            let mut sums = self.start::<V, R, W, P>(channel, lanes);
            for &(offset, weight) in run.taps {
                let (source, weights) = (source.wrapping_offset(offset), weights.add(weight));
                for_each_sum!(sums, lanes, |sum, pixel, at, lanes| {
                    let values = V::load_lanes(source.offset(pixel as isize * run.step).add(at), lanes);
                    *sum = values.mul_add(V::load(weights.add(at)), *sum)
                });
            }
            self.finish(sums, run, channel, lanes);
        }
    }

    /// Sums that hold the bias.
    #[inline(always)]
    unsafe fn start<V: Vector<Item = f32>, const R: usize, const W: usize, const P: usize>(
        &self,
        channel: usize,
        lanes: usize,
    ) -> Sums<V, R, W, P> {
        let mut sums = [[[V::zero(); W]; P]; R];
        if let Some(bias) = self.bias {
            // SAFETY: the caller vouches for the channels.
            for_each_sum!(sums, lanes, |sum, _, at, lanes| *sum =
                unsafe { V::load_lanes(bias.add(channel + at), lanes) });
        }
        sums
    }

    #[inline(always)]
    unsafe fn finish<V: Vector<Item = f32>, const R: usize, const W: usize, const P: usize>(
        &self,
        mut sums: Sums<V, R, W, P>,
        run: &Run<'_>,
        channel: usize,
        lanes: usize,
    ) {
        let step = self.target.strides[3];
        // SAFETY: the caller vouches for the pixels and the channels.
        unsafe {
            self.tail.apply(&mut sums, [run.pixel, channel], lanes);
            for_each_sum!(sums, lanes, |sum, pixel, at, lanes| {
                sum.store_lanes(run.target.offset(pixel as isize * step).add(channel + at), lanes)
            });
        }
    }
}
