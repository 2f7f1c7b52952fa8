//! A pass of a convolution, in the terms that the kernels use.

use std::ops::Range;

use foldspar_core::op::{Conv, Role, Slide};
use foldspar_core::{DType, View};

use super::filters::Filters;
use super::product::vector_sizes;
use crate::epilogue::Epilogue;
use crate::image::{Axes, Image, Side, axes, sums};
use crate::matmul::Number;
use crate::simd::Isa;

/// The channels of a depthwise convolution that are staged together, if they lie in separate planes and if not.
const DEPTHWISE_CHANNELS: [usize; 2] = [16, 64];

/// A window slides over `source`, and each of its positions has its own pixels of `target`.
///
/// The target is the result, unless the weight is: then it is the gradient of the output.
pub(super) struct Problem<'a, T> {
    pub isa: Isa,
    pub source: Image<T>,
    pub target: Image<T>,
    pub source_sides: Axes<Side>,
    /// The pixels of a position: one, or one for each remainder of the stride of a transposed convolution.
    pub target_sides: Axes<Side>,
    /// For each of those pixels, its taps: a range of `order`.
    pub phases: Vec<Range<usize>>,
    /// For each of the filters' taps, which of the source's shifts it meets.
    pub order: Vec<usize>,
    pub filters: Filters<T>,
    /// The weight, unless it is the result.
    pub weight: Option<View<'a>>,
    pub bias: Option<View<'a>>,
    pub epilogue: Option<&'a Epilogue<'a>>,
    /// Whether each channel of the target has one channel of the source, so that they share a lane.
    pub is_lanewise: bool,
}

/// The channels that one task computes.
#[derive(Clone)]
pub(super) struct Section {
    pub group: usize,
    /// Whole panels of the group's filters.
    pub columns: Range<usize>,
    pub source: Range<usize>,
    pub target: Range<usize>,
}

/// One dimension of a pass.
struct Axis {
    source: Side,
    /// The number of pixels in the target for each position.
    spread: usize,
    /// For each of the source's shifts, its place in the kernel and the pixel that it adds to.
    taps: Vec<(isize, isize)>,
}

impl Axis {
    fn new(slide: Slide, is_transposed: bool) -> Axis {
        let offset = |tap: isize| tap * slide.dilation as isize - slide.padding as isize;
        let (taps, stride) = (0..slide.kernel as isize, slide.stride as isize);
        if !is_transposed {
            let source = Side { step: slide.stride, shifts: taps.clone().map(offset).collect() };
            return Axis { source, spread: 1, taps: taps.map(|tap| (tap, 0)).collect() };
        }
        let spread = slide.stride.min(slide.input);
        let taps = taps.rev().map(|tap| (tap, offset(tap).rem_euclid(stride)));
        let taps: Vec<_> = taps.filter(|&(_, phase)| phase < spread as isize).collect();
        let shifts = taps.iter().map(|&(tap, _)| -offset(tap).div_euclid(stride)).collect();
        Axis { source: Side { step: 1, shifts }, spread, taps }
    }
}

impl<'a, T: Number> Problem<'a, T> {
    pub fn new(
        isa: Isa,
        conv: &Conv,
        result: Role,
        inputs: &[View<'a>],
        output: View<'a>,
        epilogue: Option<&'a Epilogue<'a>>,
    ) -> Self {
        let (target, weight) = if result == Role::Weight { (inputs[1], output) } else { (output, inputs[1]) };
        let (source, target, kernel) = (Image::new(inputs[0]), Image::new(target), Image::new(weight));
        let slides = axes(Slide::identity(conv.batch), conv.slides.iter().copied(), Slide::identity(1));
        let axes = slides.map(|slide| Axis::new(slide, result == Role::Input));

        let offsets = sums((0..4).map(|at| axes[at].taps.iter().map(move |tap| tap.0 * kernel.strides[at])));
        let spread = |from: usize| axes[from..].iter().map(|axis| axis.spread).product::<usize>();
        let pixels = sums((0..4).map(|at| {
            let stride = spread(at + 1) as isize;
            axes[at].taps.iter().map(move |tap| tap.1 * stride)
        }));
        let mut order: Vec<usize> = (0..pixels.len()).collect();
        order.sort_by_key(|&tap| pixels[tap]);
        let first_tap = |pixel: usize| order.partition_point(|&tap| pixels[tap] < pixel as isize);
        let phases = (0..spread(0)).map(|pixel| first_tap(pixel)..first_tap(pixel + 1)).collect();

        let is_lanewise = conv.is_depthwise() && T::DTYPE == DType::F32;
        let taps = order.iter().map(|&tap| offsets[tap]).collect();
        let groups = if is_lanewise { 1 } else { conv.groups };
        let is_transposed = result == Role::Input && !is_lanewise;
        Problem {
            isa,
            source,
            target,
            target_sides: axes.each_ref().map(|axis| Side::tiled(axis.spread)),
            source_sides: axes.map(|axis| axis.source),
            phases,
            order,
            filters: Filters::new(kernel, groups, is_transposed, taps, vector_sizes::<T>(isa)),
            weight: (result != Role::Weight).then_some(weight),
            bias: inputs.get(2).copied(),
            epilogue,
            is_lanewise,
        }
    }

    /// The number of positions along each dimension.
    pub fn positions(&self) -> Axes<usize> {
        std::array::from_fn(|axis| self.target.sizes[axis].div_ceil(self.target_sides[axis].step))
    }

    /// Covers the channels with sections, at least `wanted` of them if there are enough panels. The first is widest.
    pub fn sections(&self, wanted: usize) -> Vec<Section> {
        let shape = &self.filters.shape;
        let mut step = shape.panels().div_ceil(wanted.div_ceil(shape.groups)) * shape.width;
        if self.is_lanewise {
            step =
                step.min(DEPTHWISE_CHANNELS[usize::from(self.source.channel_stride == 1)].max(shape.width));
        }
        let section = |group: usize, start: usize| {
            let columns = start..shape.columns.min(start + step);
            let target = group * shape.columns + columns.start..group * shape.columns + columns.end;
            let source = group * shape.channels..(group + 1) * shape.channels;
            Section { group, columns, source: if self.is_lanewise { target.clone() } else { source }, target }
        };
        let starts = (0..shape.columns).step_by(step);
        (0..shape.groups).flat_map(|group| starts.clone().map(move |start| section(group, start))).collect()
    }
}
