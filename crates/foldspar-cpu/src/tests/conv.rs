use std::sync::Arc;

use foldspar_core::op::{Conv, Op, Role, Slide};
use foldspar_core::{DType, Layout, Scalar};
use num_complex::Complex64;

use super::support::{Random, Tensor, for_seeds, run_one};

const ROLES: [Role; 3] = [Role::Input, Role::Weight, Role::Output];

/// Any window, whose output may stop short of the padding or overhang it.
pub(super) fn any_slide(random: &mut Random, longest: usize) -> Slide {
    let (input, kernel) = (1 + random.below(longest), random.pick(&[1, 1, 2, 3, 3, 5]));
    let (stride, dilation) = (random.pick(&[1, 1, 1, 2, 2, 3, 7]), random.pick(&[1, 1, 1, 2, 9]));
    let padding = random.pick(&[0, 0, 1, 1, 2, 6]);
    let room = (input + 2 * padding).saturating_sub(dilation * (kernel - 1) + 1);
    Slide {
        input,
        output: room / stride + 1 + usize::from(random.one_in(8)),
        kernel,
        stride,
        dilation,
        padding,
    }
}

pub(super) fn small_square(random: &mut Random) -> Vec<Slide> {
    let kernel = random.pick(&[3, 5]);
    let slide = |_| {
        let (input, padding) = (6 + random.below(9), random.pick(&[0, 1, 1, 2, 3]));
        Slide { input, output: input + 2 * padding + 1 - kernel, kernel, stride: 1, dilation: 1, padding }
    };
    (0..2).map(slide).collect()
}

pub(super) fn any_conv(
    random: &mut Random,
    slide: fn(&mut Random) -> Vec<Slide>,
    channels: &[usize],
    most: usize,
) -> Conv {
    loop {
        let (groups, inputs, outputs) = match random.below(5) {
            0 if channels.contains(&1) => (random.pick(&[2, 5, 16, 24, 37, 80]), 1, 1),
            kind => (if kind == 1 { 2 } else { 1 }, random.pick(channels), random.pick(channels)),
        };
        let conv = Conv {
            batch: random.pick(&[1, 2, 3, 9]),
            inputs: groups * inputs,
            outputs: groups * outputs,
            groups,
            slides: slide(random),
            channels_last: [(); 3].map(|()| random.one_in(2)),
        };
        let products = conv.shape(Role::Output).numel() * conv.shape(Role::Weight).numel() / conv.outputs;
        if products <= most && conv.shape(Role::Input).numel() <= most / 10 {
            return conv;
        }
    }
}

/// Channels-last, and mostly with the kernels and paddings that networks use.
pub(super) fn any_depthwise(random: &mut Random) -> Conv {
    let (dims, channels) = (1 + random.below(2), random.pick(&[2, 8, 16, 21, 72]));
    let mut slide = |longest: usize| {
        if random.one_in(4) {
            return any_slide(random, longest);
        }
        let (kernel, stride) = (random.pick(&[3, 3, 5, 7]), 1 + random.below(2));
        let (input, padding) = (kernel + random.below(longest), random.pick(&[kernel / 2, kernel / 2, 0, 1]));
        Slide {
            input,
            output: (input + 2 * padding - kernel) / stride + 1,
            kernel,
            stride,
            dilation: 1,
            padding,
        }
    };
    let slides = [4, 30][2 - dims..].iter().map(|&longest| slide(longest)).collect();
    let batch = 1 + random.below(2);
    Conv { batch, inputs: channels, outputs: channels, groups: channels, slides, channels_last: [true; 3] }
}

/// Calls `term` with the row-major positions of each input, weight and output that meet.
fn for_each_term(conv: &Conv, mut term: impl FnMut([usize; 3])) {
    let (mut pixels, mut sizes) = (vec![[0; 3]], [1; 3]);
    for slide in &conv.slides {
        let meet = |output: usize, tap: usize| {
            let input = (output * slide.stride + tap * slide.dilation).checked_sub(slide.padding)?;
            (input < slide.input).then_some([input, tap, output])
        };
        let along: Vec<_> = (0..slide.output * slide.kernel)
            .filter_map(|at| meet(at / slide.kernel, at % slide.kernel))
            .collect();
        let size = [slide.input, slide.kernel, slide.output];
        let deeper = |outer: [usize; 3]| {
            along.iter().map(move |inner| [0, 1, 2].map(|at| outer[at] * size[at] + inner[at]))
        };
        pixels = pixels.into_iter().flat_map(deeper).collect();
        sizes = [0, 1, 2].map(|at| sizes[at] * size[at]);
    }
    let (inputs, outputs) = (conv.inputs / conv.groups, conv.outputs / conv.groups);
    for at in 0..conv.batch * conv.outputs * inputs {
        let (image, output, input) = (at / inputs / conv.outputs, at / inputs % conv.outputs, at % inputs);
        let x = (image * conv.inputs + output / outputs * inputs + input) * sizes[0];
        let (w, y) = ((output * inputs + input) * sizes[1], (image * conv.outputs + output) * sizes[2]);
        pixels.iter().for_each(|pixel| term([x + pixel[0], w + pixel[1], y + pixel[2]]));
    }
}

fn reference(conv: &Conv, result: Role, operands: &[&Tensor]) -> Vec<Complex64> {
    let (shape, [a, b]) = (conv.shape(result), result.operands().map(|role| role as usize));
    let values: Vec<Vec<Complex64>> = operands.iter().map(|operand| operand.to_vec()).collect();
    let pixels: usize = shape[2..].iter().product();
    let bias = |at: usize| values.get(2).map_or(Complex64::ZERO, |bias| bias[at / pixels % shape[1]]);
    let mut sums: Vec<Complex64> = (0..shape.numel()).map(bias).collect();
    for_each_term(conv, |at| sums[at[result as usize]] += values[0][at[a]] * values[1][at[b]]);
    sums
}

/// Any layout, and often channels-last, which kernels read in place.
pub(super) fn any_image(random: &mut Random, shape: &foldspar_core::Shape, dtype: DType) -> Tensor {
    if random.one_in(2) {
        return random.tensor(shape, dtype);
    }
    let values: Vec<f64> = (0..shape.numel()).map(|_| random.small()).collect();
    let mut tensor = Tensor::of(&values, dtype);
    tensor.layout = Layout::image(shape.clone(), !random.one_in(3));
    tensor
}

fn check(random: &mut Random, conv: Conv, dtype: DType, case: &str) {
    let conv = Arc::new(conv);
    for result in ROLES {
        let [a, b] = result.operands().map(|role| any_image(random, &conv.shape(role), dtype));
        let has_bias = result != Role::Weight && random.one_in(2);
        let bias = has_bias.then(|| random.tensor(&[conv.shape(result)[1]].into(), dtype));
        let operands: Vec<&Tensor> = [&a, &b].into_iter().chain(&bias).collect();
        let want: Vec<Scalar> =
            reference(&conv, result, &operands).into_iter().map(Scalar::Complex).collect();
        let got = run_one(&Op::Conv { conv: conv.clone(), result }, &operands);
        got.assert_is(&want, &format!("{case}: {result:?} of {conv:?} in {dtype}"));
    }
}

#[test]
fn every_pass_of_any_convolution_is_the_sum_of_its_terms() {
    for_seeds(60, |random, case| {
        let slides = |random: &mut Random| {
            let (dims, longest) = random.pick(&[(1, 3000), (1, 40), (2, 9), (2, 20), (2, 60), (3, 7)]);
            (0..dims).map(|_| any_slide(random, longest)).collect()
        };
        let conv = any_conv(random, slides, &[1, 1, 3, 4, 8, 16, 21, 32, 48, 70], 250_000);
        let dtype = if random.one_in(3) { random.dtype(|dtype| dtype != DType::Bool) } else { DType::F32 };
        check(random, conv, dtype, case);
    });
}

#[test]
fn every_pass_of_a_pointwise_convolution_is_the_sum_of_its_terms() {
    for_seeds(10, |random, case| {
        let slides = |random: &mut Random| (0..2).map(|_| Slide::identity(1 + random.below(24))).collect();
        let conv = any_conv(random, slides, &[3, 16, 21, 64, 400], 1_000_000);
        check(random, conv, DType::F32, case);
    });
}

#[test]
fn every_pass_of_a_depthwise_convolution_is_the_sum_of_its_terms() {
    for_seeds(20, |random, case| {
        let conv = any_depthwise(random);
        check(random, conv, DType::F32, case);
    });
}

#[test]
fn winograds_method_is_exact_on_small_integers() {
    for_seeds(5, |random, case| {
        let conv = any_conv(random, small_square, &[16, 27, 32, 70], 11_000_000);
        check(random, conv, DType::F32, case);
    });
}

#[test]
fn winograds_method_leaves_infinities_where_a_direct_sum_does() {
    for_seeds(1, |_, case| {
        let slides = vec![Slide { output: 12, kernel: 3, ..Slide::identity(14) }; 2];
        let conv = Arc::new(Conv {
            batch: 1,
            inputs: 16,
            outputs: 16,
            groups: 1,
            slides,
            channels_last: [false; 3],
        });
        for result in ROLES {
            let [a, b] = result.operands().map(|role| {
                let mut values = vec![1.0; conv.shape(role).numel()];
                values[31] = if role == result.operands()[0] { f64::INFINITY } else { 2.0 };
                let mut tensor = Tensor::of(&values, DType::F32);
                tensor.layout = Layout::contiguous(conv.shape(role));
                tensor
            });
            let want: Vec<Scalar> =
                reference(&conv, result, &[&a, &b]).iter().map(|sum| sum.re.into()).collect();
            run_one(&Op::Conv { conv: conv.clone(), result }, &[&a, &b]).assert_is(&want, case);
        }
    });
}
