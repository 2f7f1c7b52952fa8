//! Tensors made from nothing but the positions of their elements.

use foldspar_core::half::{bf16, f16};
use foldspar_core::op::Distribution;
use foldspar_core::{DType, Kind, Scalar, formula};

use super::formula::Arg;
use super::map;
use crate::array::Array;
use crate::job::{Failure, Job, Outcome};
use crate::launch::Launch;
use crate::shader::{halves, source};

pub fn arange(job: &Job, start: Scalar, step: Scalar, output: &Array) -> Outcome {
    let numbers = [start, step].map(Scalar::to::<f64>);
    let is_whole = |number: f64| number.fract() == 0.0 && number.abs() <= f64::from(i32::MAX);
    // Not every adapter has f64, so it is kept for the numbers that need it.
    let is_exact = start.kind().max(step.kind()) <= Kind::Integer || numbers.into_iter().all(is_whole);
    let dtype = if is_exact { DType::I64 } else { DType::F64 };
    if output.numel() >= 1 << 31 {
        return Err(Failure::TooLarge);
    }
    let positions = Array::positions(output.shape().clone(), [1].into_iter().collect());
    let args = [Arg::Array(&positions), Arg::Number(start), Arg::Number(step)];
    map::apply(job, dtype, formula!(|at, start, step| start + at * step), &args, std::slice::from_ref(output))
}

pub fn random(job: &Job, distribution: Distribution, [seed, stream]: [u64; 2], output: &Array) -> Outcome {
    let is_integer = matches!(distribution, Distribution::Integer { .. });
    let mut launch = Launch::new(job, source!("random"), if is_integer { DType::I64 } else { output.dtype });
    let per_block = match distribution {
        _ if output.dtype.is_complex() => return Err(Failure::Lacking),
        Distribution::Integer { low, high } => {
            launch
                .flag("is_integer", true)
                .value("lowest", low.into())
                .words("range", &halves(high.abs_diff(low)));
            1
        }
        Distribution::Bernoulli { p, value } => {
            launch
                .flag("is_bernoulli", true)
                .value("hit", value.into())
                .count("is_certain", (p >= 1.0).into());
            launch.words("limit", &[(p * 2f64.powi(32)).round() as u32]);
            4
        }
        Distribution::Uniform | Distribution::Normal => {
            // As many bits as the type holds exactly, so that none rounds up to 1.
            let digits = match (distribution, output.dtype) {
                (Distribution::Uniform, DType::F16) => f16::MANTISSA_DIGITS,
                (Distribution::Uniform, DType::BF16) => bf16::MANTISSA_DIGITS,
                _ => f32::MANTISSA_DIGITS,
            };
            launch.flag("is_float", true).flag("is_normal", distribution == Distribution::Normal);
            launch.flag("is_double", output.dtype == DType::F64).words("digits", &[digits]);
            if output.dtype == DType::F64 { 2 } else { 4 }
        }
    };
    launch.constant("per_block", per_block).words("seed", &halves(seed)).words("stream", &halves(stream));
    launch
        .write("out", output, 1)
        .count("length", output.numel())
        .run_threads(output.numel().div_ceil(per_block))
}
