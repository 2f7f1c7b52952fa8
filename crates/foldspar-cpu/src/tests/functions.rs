use foldspar_core::op::{Binary, Step, Unary};
use foldspar_core::{DType, Scalar};
use num_complex::Complex64;

use super::map::single;
use super::support::*;
use crate::simd::Isa;

#[rustfmt::skip]
fn step_named(name: &str) -> Step {
    use {Binary::*, Unary::*};
    let unary = [
        Neg, Abs, Relu, BitNot, Sign, SignBit, Floor, Ceil, Trunc, Round, Sqrt, Exp, Exp2, Expm1, Log, Log2, Log10,
        Log1p, Sigmoid, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Erfc, Erfinv,
        Lgamma, Digamma, I0, I1, Conj, Real, Imag,
    ];
    let binary = [
        Mul, Pow, Div, FloorDiv, Remainder, Fmod, Max, Min, Atan2, Hypot, CopySign, NextAfter, Polygamma, BitAnd,
        BitOr, BitXor, Shl, Shr, Gcd, Eq, Lt, Le,
    ];
    let unary = unary.map(|op| (format!("{op:?}"), Step::Unary(op, 0)));
    let binary = binary.map(|op| (format!("{op:?}"), Step::Binary(op, 0, 1)));
    unary.into_iter().chain(binary).find(|(known, _)| known == name).unwrap().1
}

fn parse(text: &str, dtype: DType) -> Scalar {
    let number = match text.split_once(',') {
        Some((re, im)) => Complex64::new(re.parse().unwrap(), im.parse().unwrap()).into(),
        None if dtype.is_integer() => Scalar::Int(text.parse().unwrap()),
        None => Scalar::Float(text.parse().unwrap()),
    };
    number.rounded_to(dtype)
}

fn agrees(name: &str, dtype: DType, got: Scalar, want: Scalar) -> bool {
    let tolerance = match (name, dtype.to_real()) {
        ("NextAfter", _) => 0.0,
        // PyTorch's trigamma has a short series.
        ("Polygamma", _) => 1e-8,
        // It loses digits to cancellation near its zeros in f32, so the f64 row is the precise one.
        ("Digamma", DType::F32) => 1e-5,
        (_, DType::F64) => 1e-13,
        _ => 1e-6,
    };
    match (got, want) {
        (Scalar::Float(got), Scalar::Float(want)) if want.is_nan() => got.is_nan(),
        // Which zero is the greater differs between PyTorch's own scalar and vector loops.
        (Scalar::Float(got), Scalar::Float(0.0)) if matches!(name, "Max" | "Min") => got == 0.0,
        (Scalar::Float(got), Scalar::Float(want)) if want == 0.0 || want.is_infinite() => {
            got.to_bits() == want.to_bits()
        }
        (Scalar::Float(got), Scalar::Float(want)) => (got - want).abs() <= tolerance * want.abs(),
        (Scalar::Complex(got), Scalar::Complex(want)) => (got - want).norm() <= 4.0 * tolerance * want.norm(),
        _ => got == want,
    }
}

/// `scripts/kernel_cases.py` writes the table, and describes it.
#[test]
fn every_function_has_pytorchs_answers_on_awkward_numbers() {
    let mut faults = Vec::new();
    let (mut left, mut right) = (Vec::new(), Vec::new());
    for line in include_str!("functions.txt").lines() {
        let mut words = line.split(' ');
        let (name, dtype) = (words.next().unwrap(), words.next().unwrap());
        let dtype = *DType::ALL.iter().find(|known| known.name() == dtype).unwrap();
        let values: Vec<_> = words.map(|text| parse(text, dtype)).collect();
        match name {
            "inputs" => (left, right) = (values, vec![Scalar::Int(0)]),
            "left" => left = values,
            "right" => right = values,
            _ => Isa::for_each(|isa| {
                let (a, b): (Vec<_>, Vec<_>) =
                    left.iter().flat_map(|&a| right.iter().map(move |&b| (a, b))).unzip();
                let op = single(step_named(name), 2, dtype);
                let got = run_one(&op, &[&Tensor::of(&a, dtype), &Tensor::of(&b, dtype)]).values();
                assert_eq!(got.len(), values.len());
                for at in (0..got.len()).filter(|&at| !agrees(name, dtype, got[at], values[at])) {
                    let (a, b, got, want) = (a[at], b[at], got[at], values[at]);
                    faults
                        .push(format!("{name}({a:?}, {b:?}) in {dtype} on {isa:?} is {got:?}, not {want:?}"));
                }
            }),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The distance from `got` to the true value, in units of the last place of that value as an f32.
fn ulps(got: f32, exact: f64) -> f64 {
    let rounded = exact as f32;
    if got.to_bits() == rounded.to_bits() || (got.is_nan() && exact.is_nan()) {
        return 0.0;
    }
    let size = rounded.abs().min(f32::MAX.next_down());
    let error = (f64::from(got) - exact).abs() / f64::from(size.next_up() - size);
    if error.is_nan() || got.is_sign_negative() != exact.is_sign_negative() { f64::INFINITY } else { error }
}

fn assert_within_4_ulp(step: Step, [a, b]: [&[f32]; 2], exact: impl Fn(f64, f64) -> f64) {
    let want: Vec<f64> = a.iter().zip(b).map(|(&a, &b)| exact(a.into(), b.into())).collect();
    let (op, inputs) = (single(step, 2, DType::F32), [a, b].map(|values| Tensor::of(values, DType::F32)));
    Isa::for_each(|isa| {
        let got = run_one(&op, &inputs.each_ref()).to_vec::<f32>();
        let errors = got.iter().zip(&want).map(|(&got, &want)| ulps(got, want)).enumerate();
        let (at, worst) = errors.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
        println!("{step:?} on {isa:?}: {worst:.2} ulp");
        assert!(worst <= 4.0, "{step:?} of {}, {} on {isa:?} is {}, not {}", a[at], b[at], got[at], want[at]);
    });
}

#[test]
fn vectorised_functions_are_within_4_ulp_over_all_bit_patterns() {
    use Unary::*;
    type Exact = fn(f64) -> f64;
    #[rustfmt::skip]
    let cases: [(Unary, Exact); 11] = [
        (Exp, f64::exp), (Exp2, f64::exp2), (Expm1, f64::exp_m1), (Log, f64::ln), (Log2, f64::log2),
        (Log1p, f64::ln_1p), (Sigmoid, |x| 1.0 / (1.0 + (-x).exp())), (Tanh, f64::tanh), (Erf, libm::erf),
        (Sin, f64::sin), (Cos, f64::cos),
    ];
    let stride = if is_full_run() { 1009 } else { 100_003 };
    let mut x: Vec<f32> = (0..=u32::MAX).step_by(stride).map(f32::from_bits).collect();
    // Angles next to a zero of the sine or cosine need the most of the reduction.
    x.extend((1..70_000).step_by(stride / 1000).map(|n| (f64::from(n) * std::f64::consts::FRAC_PI_2) as f32));
    for (op, exact) in cases {
        assert_within_4_ulp(Step::Unary(op, 0), [&x, &x], |x, _| exact(x));
    }
}

#[test]
fn powers_are_within_4_ulp_over_the_whole_range_of_results() {
    let mut random = Random(7);
    let pair = |_| {
        let x = match random.below(3) {
            0 => 0.5 + random.below(1 << 24) as f32 / 8e6,
            _ => f32::from_bits(random.below(1 << 31) as u32),
        };
        let y = (random.below(1 << 24) as f32 / (1 << 24) as f32 * 290.0 - 155.0) / x.log2();
        if random.one_in(3) { (-x, y.round()) } else { (x, y) }
    };
    let (x, y): (Vec<f32>, Vec<f32>) = (0..if is_full_run() { 4_000_000 } else { 40_000 }).map(pair).unzip();
    assert_within_4_ulp(Step::Binary(Binary::Pow, 0, 1), [&x, &y], f64::powf);
}

#[test]
fn a_uniform_exponent_gives_the_same_powers() {
    for dtype in [DType::F32, DType::F64] {
        let (op, x) = (single(Step::Binary(Binary::Pow, 0, 1), 2, dtype), [0.25, 1.0, 4.0, 16.0]);
        for exponent in [0.0, 1.0, 2.0, 3.0, 4.0, 0.5, -0.5, -1.0, -2.0] {
            Isa::for_each(|isa| {
                let got = run_one(&op, &[&Tensor::of(&x, dtype), &Tensor::of(&[exponent], dtype)]);
                got.assert_is(&x.map(|x: f64| x.powf(exponent).into()), &format!("{exponent} on {isa:?}"));
            });
        }
    }
}

#[test]
fn casts_to_half_types_round_like_single_elements() {
    let x: Vec<f32> =
        (0..=u32::MAX).step_by(1 << 15).step_by(7).chain([0x7f80_0001]).map(f32::from_bits).collect();
    let x = Tensor::of(&x, DType::F32);
    for dtype in [DType::F16, DType::BF16] {
        Isa::for_each(|isa| {
            let narrow = run_one(&single(Step::Unary(Unary::Real, 0), 1, dtype), &[&x]);
            narrow.assert_is(&x.values(), &format!("to {dtype} on {isa:?}"));
            let wide = run_one(&single(Step::Unary(Unary::Real, 0), 1, DType::F32), &[&narrow]);
            wide.assert_is(&narrow.values(), &format!("from {dtype} on {isa:?}"));
        });
    }
}

#[test]
fn activations_are_within_4_ulp_until_they_vanish() {
    let ends = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -1000.0, 1e30];
    let inputs: Vec<f32> = (-8800..9000).map(|step| step as f32 / 100.0).chain(ends).collect();
    assert_within_4_ulp(Step::Unary(Unary::Silu, 0), [&inputs; 2], |x, _| x / (1.0 + (-x).exp()));
    let hardswish = |x: f64, _| x * (x + 3.0).clamp(0.0, 6.0) / 6.0;
    assert_within_4_ulp(Step::Unary(Unary::Hardswish, 0), [&inputs; 2], hardswish);
}
