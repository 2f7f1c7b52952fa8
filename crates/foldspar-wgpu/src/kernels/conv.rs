//! The three passes of a convolution, each a product for every group whose left factor is the patches of an image.
//!
//! | result | left factor | right factor |
//! | --- | --- | --- |
//! | output | the input: a row for each output pixel, a column for each tap and channel | the weight |
//! | input | the output: a row for each input pixel, a column for each tap and channel | the weight |
//! | weight | the transpose of the first | the output |

use foldspar_core::op::{Conv, Role, Slide};
use foldspar_core::{Storage, formula};

use super::formula::{Arg, Formula};
use super::map;
use super::product::{Product, matmul};
use crate::array::Array;
use crate::job::{Job, Outcome};
use crate::launch::Launch;

/// The dimension of the channels, in an image that has been [`grouped`].
const CHANNELS: usize = 5;

/// `[batch, channels, ..]` with three dimensions after those.
pub fn in_three_dimensions(image: &Array) -> Array {
    image.unflatten(2, &[&[1, 1][..5 - image.rank()], &image.shape()[2..3]].concat())
}

pub fn triple(slides: &[Slide; 3], size: impl Fn(&Slide) -> usize) -> [u32; 3] {
    slides.each_ref().map(|slide| size(slide) as u32)
}

/// Whether every coordinate of a slide fits an i32.
pub fn fits(slide: &Slide) -> bool {
    let reaches = [
        slide.input,
        slide.padding,
        slide.output.saturating_mul(slide.stride),
        slide.kernel.saturating_mul(slide.dilation),
    ];
    reaches.iter().all(|&reach| reach < 1 << 29)
}

/// An image as `[groups, batch, depth, height, width, channels of a group]`.
fn grouped(image: &Array, groups: usize) -> Array {
    in_three_dimensions(image).unflatten(1, &[groups, image.shape()[1] / groups]).permute(&[1, 0, 3, 4, 5, 2])
}

/// How `factors.wgsl` finds the elements of an image's patches.
pub struct Patches {
    slides: [Slide; 3],
    result: Role,
}

impl Patches {
    /// Declares them, and says whether the channels run along the product's depth.
    pub fn declare(&self, launch: &mut Launch<'_>, image: &Array) -> bool {
        let (slides, strides) = (&self.slides, image.strides());
        let (stride, padding, dilation) = (
            triple(slides, |slide| slide.stride),
            triple(slides, |slide| slide.padding),
            triple(slides, |slide| slide.dilation),
        );
        let negated = |numbers: [u32; 3]| numbers.map(u32::wrapping_neg);
        if self.result == Role::Input {
            launch
                .words("pixels", &triple(slides, |slide| slide.input))
                .words("pixel_scale", &[1; 3])
                .words("pixel_shift", &padding);
            launch
                .words("tap_scale", &negated(dilation))
                .words("stride", &stride)
                .flag("is_divided", stride != [1; 3]);
        } else {
            launch.words("pixels", &triple(slides, |slide| slide.output)).words("pixel_scale", &stride);
            launch.words("pixel_shift", &negated(padding)).words("tap_scale", &dilation);
        }
        launch
            .words("taps", &triple(slides, |slide| slide.kernel))
            .words("extent", &[2, 3, 4].map(|axis| image.shape()[axis] as u32));
        launch
            .words("spot_steps", &[2, 3, 4].map(|axis| strides[axis] as u32))
            .words("image_step", &[strides[1] as u32]);
        launch.count("channels", image.shape()[CHANNELS]).words("channel_step", &[strides[CHANNELS] as u32]);
        launch.flag("has_tap_lines", self.result == Role::Weight).check(slides.iter().all(fits));
        self.result != Role::Weight
    }
}

/// `inputs` are the op's, and `weights` holds the second. The inputs of `epilogue` are shaped as the output.
pub fn run(
    job: &Job,
    conv: &Conv,
    result: Role,
    inputs: &[Array],
    weights: &Storage,
    epilogue: Formula,
    output: &Array,
) -> Outcome {
    if inputs[..2].iter().any(|input| input.numel() == 0) {
        return map::run(job, epilogue, None, std::slice::from_ref(output));
    }
    let groups = conv.groups;
    // A weight as `[groups, depth, height, width, inputs, outputs]`.
    let taps = |weight: &Array| {
        in_three_dimensions(weight)
            .unflatten(0, &[groups, conv.outputs / groups])
            .permute(&[0, 3, 4, 5, 2, 1])
    };
    let (image, epilogue) = (grouped(&inputs[0], groups), epilogue.viewed(|input| grouped(input, groups)));
    let (right, output) = match result {
        Role::Output => (taps(&inputs[1]), grouped(output, groups)),
        Role::Input => (taps(&inputs[1]).transposed(), grouped(output, groups)),
        Role::Weight => (grouped(&inputs[1], groups), taps(output)),
    };
    let right = as_matrices(job, &right, weights)?;
    let mut slides = [Slide::identity(1); 3];
    slides[3 - conv.slides.len()..].copy_from_slice(&conv.slides);
    let is_pointwise = slides
        .iter()
        .all(|slide| *slide == Slide { dilation: slide.dilation, ..Slide::identity(slide.input) });
    match image.reshape([groups, image.numel() / groups / image.shape()[CHANNELS], image.shape()[CHANNELS]]) {
        Some(pixels) if is_pointwise && result == Role::Weight => {
            matmul(job, &pixels.transposed(), &right, epilogue, &output)
        }
        Some(pixels) if is_pointwise => matmul(job, &pixels, &right, epilogue, &output),
        _ => Product { left: image, patches: Some(Patches { slides, result }), right, epilogue, output }
            .run(job),
    }
}

/// `array` as a matrix for each group, whose columns are its last dimension. If that takes a copy of a weight, the
/// copy is kept with its `storage`.
fn as_matrices(job: &Job, array: &Array, storage: &Storage) -> Outcome<Array> {
    let (groups, columns) = (array.shape()[0], array.shape()[CHANNELS]);
    let shape = [groups, array.numel() / groups / columns, columns];
    if let Some(matrices) = array.reshape(shape) {
        return Ok(matrices);
    }
    let pack = || Ok(map::contiguous(job, array)?.reshape(shape).expect("a copy has no gaps"));
    if !storage.is_weight() {
        return pack();
    }
    let mut failure = None;
    let kept = storage.packed(&array.layout, || {
        pack().map_err(|cause| {
            failure = Some(cause);
            foldspar_core::Error::memory("pack", "")
        })
    });
    failure.map_or_else(|| Ok(Array::clone(&*kept?)), Err)
}

/// `epilogue`, followed by the addition of a `bias` for each channel of an image of the shape of `output`.
pub fn with_bias(epilogue: Formula, bias: &Array, output: &Array) -> Formula {
    epilogue.then(formula!(|x, bias| x + bias), &[Arg::Previous, (&bias.spread(1, output.shape())).into()])
}
