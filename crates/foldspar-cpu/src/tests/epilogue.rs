use std::sync::Arc;

use foldspar_core::op::{Conv, Fused, Map, Op, Role, Slide};
use foldspar_core::{DType, Layout, Shape, formula};

use super::conv::{any_conv, any_depthwise, any_image, any_slide, small_square};
use super::support::{Random, Tensor, for_seeds, run_one};

/// A matrix of small numbers whose rows have no gaps, and are all one row if it `repeats`.
fn rows(random: &mut Random, shape: &Shape, repeats: bool) -> Tensor {
    let stride = if repeats { 0 } else { shape[1] + random.below(3) };
    let values: Vec<f64> = (0..shape[0] * stride + shape[1]).map(|_| random.small()).collect();
    let mut tensor = Tensor::of(&values, DType::F32);
    tensor.layout = Layout { shape: shape.clone(), strides: [stride as isize, 1][..].into(), offset: 0 };
    tensor
}

/// Gives `product` a random epilogue, and compares that with its formula. `slack` is relative to the largest sum.
fn check(random: &mut Random, product: Op, factors: &[Tensor], slack: f64, case: &str) {
    let mut sums = run_one(&product, &factors.iter().collect::<Vec<_>>());
    let matrix = Fused::matrix(&product, &sums.layout).unwrap();
    let [is_scaled, has_residual, is_bounded, has_map] = [(); 4].map(|()| random.one_in(2));
    let [scale, shift, residual] = [true, true, false].map(|repeats| rows(random, &matrix.shape, repeats));
    let repeats = random.one_in(2);
    let other = rows(random, &matrix.shape, repeats);
    let program = formula!(|other, number, x| (x - other).abs() + x * number);
    let map = Map { program, compute: DType::F32, output: DType::F32, scalars: [(1, 0.5.into())][..].into() };
    let fused = Fused {
        is_scaled,
        has_residual,
        bounds: is_bounded.then_some([-20.0, 45.0]),
        map: has_map.then_some((map, 1)),
        ..Fused::new(product, factors.len())
    };
    let extras = [(is_scaled, &scale), (is_scaled, &shift), (has_residual, &residual), (has_map, &other)];
    let inputs: Vec<&Tensor> =
        factors.iter().chain(extras.iter().filter(|extra| extra.0).map(|extra| extra.1)).collect();
    let case = format!("{case}: {fused:?}");
    let mut got = run_one(&Op::Fused(Box::new(fused)), &inputs);

    (sums.layout, got.layout) = (matrix.clone(), matrix);
    let [got, sums, scale, shift, residual, other] =
        [got, sums, scale, shift, residual, other].map(|each| each.to_vec::<f64>());
    let bound = slack * sums.iter().fold(1f64, |most, sum| most.max(sum.abs()));
    for at in 0..sums.len() {
        let mut want = if is_scaled { sums[at] * scale[at] + shift[at] } else { sums[at] };
        want += if has_residual { residual[at] } else { 0.0 };
        want = if is_bounded { want.clamp(-20.0, 45.0) } else { want };
        want = if has_map { (want - other[at]).abs() + want * 0.5 } else { want };
        assert!((got[at] - want).abs() <= bound, "{case}: element {at} is {}, not {want}", got[at]);
    }
}

fn check_conv(random: &mut Random, conv: Conv, result: Role, slack: f64, case: &str) {
    let conv = Arc::new(Conv { channels_last: [true; 3], ..conv });
    let mut factors: Vec<Tensor> =
        result.operands().map(|role| any_image(random, &conv.shape(role), DType::F32)).into();
    factors.extend(random.one_in(2).then(|| random.tensor(&[conv.shape(result)[1]].into(), DType::F32)));
    check(random, Op::Conv { conv, result }, &factors, slack, case);
}

#[test]
fn a_fused_matrix_product_is_its_formula() {
    for_seeds(60, |random, case| {
        let [m, n, k] = [(); 3].map(|()| {
            let bound = random.pick(&[1, 4, 40, 40, 450]);
            1 + random.below(bound)
        });
        let shapes: [Shape; 3] = [[m, k].into(), [k, n].into(), [random.pick(&[1, m]), n].into()];
        let count = 2 + random.below(2);
        let factors: Vec<Tensor> =
            shapes[..count].iter().map(|shape| random.tensor(shape, DType::F32)).collect();
        check(random, Op::Matmul, &factors, 0.0, case);
    });
}

#[test]
fn a_fused_convolution_is_its_formula() {
    for_seeds(45, |random, case| {
        let channels = &[1, 3, 8, 16, 21, 70];
        let conv = match random.below(3) {
            0 => any_depthwise(random),
            1 => {
                any_conv(random, |random| vec![Slide::identity(1 + random.below(24)); 2], channels, 1_000_000)
            }
            _ => any_conv(
                random,
                |random| vec![any_slide(random, 9), any_slide(random, 40)],
                &channels[..3],
                250_000,
            ),
        };
        let result = random.pick(&[Role::Output, Role::Output, Role::Input]);
        let is_exact = conv.slides.iter().any(|slide| slide.kernel != 3) || conv.is_depthwise();
        check_conv(random, conv, result, if is_exact { 0.0 } else { 1e-5 }, case);
    });
}

#[test]
fn winograds_larger_tiles_stay_near_the_exact_sums() {
    for_seeds(6, |random, case| {
        let conv = any_conv(random, small_square, &[16, 27, 32, 70], 11_000_000);
        let result = random.pick(&[Role::Output, Role::Input]);
        check_conv(random, conv, result, 1e-5, case);

        // Fewer channels than a vector holds, as in the first layer of a network.
        let slide = |input| Slide { kernel: 3, padding: 1, ..Slide::identity(input) };
        let slides = vec![slide(8), slide(96 + 4 * random.below(8))];
        let conv = Conv { batch: 1, inputs: 3, outputs: 64, groups: 1, slides, channels_last: [true; 3] };
        check_conv(random, conv, Role::Output, 1e-5, case);
    });
}
