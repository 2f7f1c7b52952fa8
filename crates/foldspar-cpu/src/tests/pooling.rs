use foldspar_core::op::{Divisor, Filter, Op, Slide, Windows};
use foldspar_core::{DType, Scalar, Shape};

use super::conv::{any_image, any_slide};
use super::support::{Random, for_seeds, lines, run, run_one};

/// The inputs under output `at`.
fn covered(slide: &Slide, at: usize) -> Vec<usize> {
    let taps = (0..slide.kernel)
        .filter_map(|tap| (at * slide.stride + tap * slide.dilation).checked_sub(slide.padding));
    taps.filter(|&input| input < slide.input).collect()
}

/// Windows that each cover an input.
fn full_slide(random: &mut Random, longest: usize) -> Slide {
    loop {
        let slide = any_slide(random, longest);
        if (0..slide.output).all(|at| !covered(&slide, at).is_empty()) {
            return slide;
        }
    }
}

#[test]
fn max_pooling_finds_the_first_greatest_of_each_window() {
    for_seeds(60, |random, case| {
        let (dims, longest) = random.pick(&[(1, 200), (2, 9), (2, 24), (3, 6)]);
        let slides: Vec<Slide> = (0..dims).map(|_| full_slide(random, longest)).collect();
        let leading = [1 + random.below(3), random.pick(&[1, 3, 4, 8, 19, 32, 48])];
        let shape: Shape = leading.into_iter().chain(slides.iter().map(|slide| slide.input)).collect();
        let dtype = random.dtype(|dtype| !dtype.is_complex());
        let x = any_image(random, &shape, dtype);
        let windows = slides.iter().fold(vec![vec![0]], |outer: Vec<Vec<usize>>, slide| {
            let deeper = |window: &[usize], at| {
                window
                    .iter()
                    .flat_map(|row| covered(slide, at).into_iter().map(move |x| row * slide.input + x))
                    .collect()
            };
            outer.iter().flat_map(|window| (0..slide.output).map(|at| deeper(window, at))).collect()
        });
        let (mut values, mut indices) = (Vec::<Scalar>::new(), Vec::<Scalar>::new());
        for plane in x.to_vec::<f64>().chunks(shape[2..].iter().product()) {
            for window in &windows {
                let best =
                    window.iter().copied().reduce(|a, b| if plane[b] > plane[a] { b } else { a }).unwrap();
                values.push(plane[best].into());
                indices.push(best.into());
            }
        }
        let op = Op::MaxPool {
            windows: slides.into_iter().map(Windows::Sliding).collect(),
            indices: !random.one_in(3),
        };
        for (got, want) in run(&op, &[&x]).unwrap().iter().zip([values, indices]) {
            got.assert_is(&want, &format!("{case}: {op:?} of {shape} in {dtype}"));
        }
    });
}

#[test]
fn a_filter_and_its_transpose_apply_along_any_axis() {
    for_seeds(40, |random, case| {
        let longest = random.pick(&[9, 40, 12_000]);
        let slide = Slide { dilation: 1, ..any_slide(random, longest) };
        let (axis, transposed) = (2 + random.below(2), random.one_in(2));
        let [from, to] = if transposed { [slide.output, slide.input] } else { [slide.input, slide.output] };
        let others: Shape = (0..4).map(|_| 1 + random.below(if longest > 40 { 2 } else { 12 })).collect();
        let (shape, dtype) = (others.with(axis, from), random.dtype(DType::is_floating_point));
        let x = any_image(random, &shape, dtype);
        let (values, mut want) = (x.to_vec::<f64>(), vec![0.0; others.with(axis, to).numel()]);
        for (source, target) in lines(&shape, axis).iter().zip(lines(&others.with(axis, to), axis)) {
            for (output, input) in
                (0..slide.output).flat_map(|at| covered(&slide, at).into_iter().map(move |x| (at, x)))
            {
                let (from, to) = if transposed { (output, input) } else { (input, output) };
                want[target[to]] += values[source[from]] / 4.0;
            }
        }
        let filter =
            Box::new(Filter::Average { windows: Windows::Sliding(slide), divisor: Divisor::Fixed(4.0) });
        let want: Vec<Scalar> = want.into_iter().map(Scalar::from).collect();
        run_one(&Op::Resample { axis, filter, transposed }, &[&x]).assert_is(&want, case);
    });
}
