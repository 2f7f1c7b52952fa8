use foldspar_core::op::{Binary, Op, Reduction};
use foldspar_core::{Axes, DType, Kind, Layout, Scalar};

use super::support::*;
use crate::simd::Isa;
use crate::tile::lane_type;

/// Puts a few NaNs in some floating-point tensors.
fn spoil(random: &mut Random, x: &Tensor) {
    spoil_among(random, x, Random::small);
}

fn spoil_among(random: &mut Random, x: &Tensor, value: fn(&mut Random) -> f64) {
    if x.dtype.is_floating_point() && random.one_in(3) {
        let odds = x.layout.shape.numel() / 3 + 1;
        x.set(|| Scalar::Float(if random.one_in(odds) { f64::NAN } else { value(random) }));
    }
}

#[test]
fn reductions_match_plain_loops() {
    use {Binary as B, Reduction::*};
    for_seeds(400, |random, case| {
        let (reduction, op) = random.pick(&[
            (Sum, B::Add),
            (Sum, B::Add),
            (Mean, B::Add),
            (Prod, B::Mul),
            (Max, B::Max),
            (Min, B::Min),
        ]);
        let shape = random.shape(0);
        let axes: Axes = (0..shape.len()).filter(|_| random.one_in(2)).collect();
        let dtype = random
            .dtype(|dtype| op.takes(Kind::of(dtype)) && (reduction != Mean || dtype.is_floating_point()));
        let from =
            if op == B::Add && random.one_in(4) { random.pick(&[DType::Bool, DType::I8]) } else { dtype };
        let x = random.tensor(&shape, from);
        match reduction {
            Prod => x.set(|| random.pick(&[1, -1]).into()),
            Max | Min => x.set(|| (random.below(2000) as i64 - 1000).into()),
            _ => {}
        }
        // A product of larger numbers would round, and so depend on its order.
        let sign = |random: &mut Random| random.pick(&[1.0, -1.0]);
        spoil_among(random, &x, if reduction == Prod { sign } else { Random::small });
        let Ok(got) = run(&Op::Reduce { reduction, axes, dtype }, &[&x]) else {
            return assert!(matches!(reduction, Max | Min) && shape.contains(&0), "{case}");
        };

        let (lane, results) = (lane_type(dtype), got[0].layout.shape.numel());
        let mut totals = vec![None; results];
        for (to, value) in got[0].layout.expand(&shape).unwrap().positions().zip(x.values()) {
            let value = value.rounded_to(lane);
            let to = to - got[0].layout.offset;
            totals[to] = Some(totals[to].map_or(value, |total| apply(op, total, value).rounded_to(lane)));
        }
        let finish = |total: Option<Scalar>| match (reduction, total.unwrap_or((reduction == Prod).into())) {
            (Mean, total) => Scalar::Float(total.to::<f64>() / (shape.numel() / results) as f64),
            (_, total) => total,
        };
        let want: Vec<_> = totals.into_iter().map(finish).collect();
        got[0].assert_is(&want, &format!("{case}, {reduction:?} {axes:?} of {dtype} {:?}", x.layout));
    });
}

#[test]
fn long_sums_stay_accurate_on_inner_and_outer_axes() {
    #[rustfmt::skip]
    let cases = [
        ("outer, few columns", [17_000_000, 2], 0, 1.0, DType::F32),
        ("outer, many columns", [200_000, 40], 0, 0.1, DType::F32),
        ("inner", [2, 3_000_000], 1, 0.1, DType::F32),
        ("inner, uneven", [3, 140_001], 1, 0.5, DType::F64),
        ("f16", [3000, 20], 0, 1.0, DType::F16),
        ("bf16", [2, 1024], 1, 1.0, DType::BF16),
    ];
    for (name, shape, axis, value, dtype) in cases {
        let mut x = Tensor::of(&vec![value; shape[1]], dtype);
        x.layout = Layout { shape: shape.into(), strides: [0, 1].into_iter().collect(), offset: 0 };
        let op = Op::Reduce { reduction: Reduction::Sum, axes: Axes::NONE.with(axis), dtype };
        for got in run_one(&op, &[&x]).to_vec::<f64>() {
            assert!((got / (value * shape[axis] as f64) - 1.0).abs() < 1e-6, "{name}: {got}");
        }
    }
}

#[test]
fn sums_have_the_same_bits_for_any_thread_count() {
    let mut random = Random(1);
    let x = random.unset(&[600, 750].into(), DType::F32, false);
    x.set(|| Scalar::Float(random.below(1 << 24) as f64 / 777.0));
    for axes in [Axes::NONE.with(0), Axes::NONE.with(1), Axes::all(2)] {
        let sums = [1, 2, 7].map(|threads| {
            crate::set_num_threads(threads);
            run_one(&Op::Reduce { reduction: Reduction::Sum, axes, dtype: DType::F32 }, &[&x]).values()
        });
        crate::set_num_threads(0);
        assert!(sums[0] == sums[1] && sums[0] == sums[2], "{axes:?}");
    }
}

#[test]
fn arg_reductions_find_the_first_extreme_or_nan() {
    for_seeds(200, |random, case| {
        let (shape, dtype, largest) =
            (random.shape(1), random.dtype(|dtype| !dtype.is_complex()), random.one_in(2));
        let axis = random.below(shape.len());
        let x = random.tensor(&shape.with(axis, shape[axis].max(1)), dtype);
        x.set(|| random.below(shape[axis] / 2 + 2).into());
        spoil(random, &x);
        let values = x.values();
        let first_extreme = |line: &Vec<usize>| {
            let key = |at: usize| values[line[at]].to::<f64>() * if largest { 1.0 } else { -1.0 };
            let beats =
                |at: usize, best: usize| key(at) > key(best) || (key(at).is_nan() && !key(best).is_nan());
            let index = (0..line.len()).fold(0, |best, at| if beats(at, best) { at } else { best });
            (values[line[index]], Scalar::from(index))
        };
        let (extremes, indices): (Vec<_>, Vec<_>) =
            lines(&x.layout.shape, axis).iter().map(first_extreme).unzip();
        let got = run(&Op::ArgReduce { largest, axis }, &[&x]).unwrap();
        got[0].assert_is(&extremes, case);
        got[1].assert_is(&indices, case);
    });
}

#[test]
fn softmax_and_its_gradient_match_their_formulas() {
    for_seeds(150, |random, case| {
        let (shape, dtype, log) = (random.shape(1), random.dtype(DType::is_floating_point), random.one_in(2));
        let axis = random.below(shape.len());
        let (x, grad) = (random.tensor(&shape, dtype), random.tensor(&shape, dtype));
        let y = run_one(&Op::Softmax { axis, log }, &[&x]);
        let back = run_one(&Op::SoftmaxGrad { axis, log }, &[&grad, &y]);
        let [x, grad, y, back] = [x, grad, y, back].map(|tensor| tensor.to_vec::<f64>());
        let (tolerance, floor) = match dtype {
            DType::F64 => (1e-11, 0.0),
            DType::F32 => (4e-6, 0.0),
            _ => (1e-2, 1e-7),
        };
        for line in lines(&shape, axis) {
            let total: f64 = line.iter().map(|&at| x[at].exp()).sum();
            let terms = || line.iter().map(|&at| if log { grad[at] } else { grad[at] * y[at] });
            let (pull, pull_size) = (terms().sum::<f64>(), terms().map(f64::abs).sum::<f64>());
            for &at in &line {
                let (want, size) =
                    if log { (x[at] - total.ln(), 1.0 + y[at].abs()) } else { (x[at].exp() / total, y[at]) };
                assert!((y[at] - want).abs() <= tolerance * size + floor, "{case}: {} for {want}", y[at]);
                let (own, share) = if log { (grad[at], y[at].exp()) } else { (grad[at] * y[at], y[at]) };
                let (want, size) = (own - share * pull, own.abs() + share * pull_size);
                assert!(
                    (back[at] - want).abs() <= tolerance * size + floor,
                    "{case}: gradient {} for {want}",
                    back[at]
                );
            }
        }
    });
}

#[test]
fn softmax_has_pytorchs_answers_at_the_edges() {
    const INF: f64 = f64::INFINITY;
    const NAN: f64 = f64::NAN;
    #[rustfmt::skip]
    let cases = [
        ("all masked", [-INF, -INF], [NAN, NAN]),
        ("one masked", [-INF, 5.0], [0.0, 1.0]),
        ("huge", [1e30, 1e30], [0.5, 0.5]),
        ("infinite", [INF, 0.0], [NAN, NAN]),
        ("NaN", [0.0, NAN], [NAN, NAN]),
    ];
    Isa::for_each(|isa| {
        for (name, x, want) in cases {
            let got = run_one(&Op::Softmax { axis: 0, log: false }, &[&Tensor::of(&x, DType::F32)]);
            got.assert_is(&want.map(Scalar::Float), &format!("{name} on {isa:?}"));
        }
    });
}
