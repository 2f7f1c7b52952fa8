//! Random programs of views, broadcasts, writes, reductions and products give the same values and gradients however
//! they are run. `FOLDSPAR_TEST_SEED` picks one program, and runs it on every device.

mod program;
mod steps;

use std::collections::HashSet;
use std::env;

use foldspar::compile;
use foldspar::nn::Param;
use foldspar::prelude::*;
use program::Program;

use crate::support::{assert_within, plainly, seeds, test_devices};

const SAMPLE: u64 = 150;

type Way<'a> = &'a dyn Fn([&Tensor; 3]) -> Result<[Tensor; 3]>;

/// The leaves of a program, with one type and on one device.
struct Leaves {
    tensors: [Tensor; 4],
    weight: Param,
}

impl Leaves {
    fn of(program: &Program, dtype: DType, device: Device) -> Leaves {
        let mut tensors = program.leaves.each_ref().map(|leaf| leaf.to((dtype, device)).unwrap().with_grad());
        let weight = Param::new(tensors[3].clone());
        tensors[3] = weight.get();
        Leaves { tensors, weight }
    }

    fn outputs(&self, way: Way<'_>) -> Result<Vec<Tensor>> {
        Ok(way(Program::views(&self.tensors)?.each_ref())?.into())
    }

    /// The outputs, and then the gradient of each leaf for a weighted sum of them.
    fn with_gradients(&self, way: Way<'_>) -> Result<Vec<Tensor>> {
        let outputs = self.outputs(way)?;
        let weighted = |output: &Tensor| {
            let factors: Vec<f64> = (0..output.numel()).map(|at| (at * 3 % 5) as f64 - 1.0).collect();
            output.mul(Tensor::from_vec(output.shape(), factors).to(output)).sum()
        };
        let loss = Tensor::stack(&outputs.iter().map(weighted).collect::<Result<Vec<_>>>()?, 0)?;
        self.tensors.iter().for_each(Tensor::zero_grad);
        loss.backward()?;
        let gradient = |leaf: &Tensor| if leaf.has_grad() { leaf.grad() } else { leaf.zeros_like() };
        outputs.into_iter().map(Ok).chain(self.tensors.iter().map(gradient)).collect()
    }
}

/// What `program` gives in f64 when each value is row-major in memory of its own, so that no view is ever read.
fn reference(program: &Program) -> Result<Vec<Tensor>> {
    let leaves = Leaves::of(program, DType::F64, Device::Cpu);
    leaves.with_gradients(&|inputs| {
        program.run(inputs, &leaves.weight.get(), |value| value.contiguous().copy())
    })
}

fn check(program: &Program, device: Device) {
    let want = reference(program).unwrap_or_else(|error| panic!("{error}\n{program}"));
    let (dtype, tolerance) = if program.dialect.is_exact { (DType::F32, 1e-6) } else { (DType::F64, 1e-9) };
    let leaves = Leaves::of(program, dtype, device);
    let eager = |inputs: [&Tensor; 3]| program.run(inputs, &leaves.weight.get(), Ok);
    let compiled = compile(eager);
    let (planned, folded): (Way<'_>, Way<'_>) =
        (&|inputs| compiled.call(inputs), &|inputs| program.fold(inputs, &leaves.weight.get()));
    let mut ways = vec![("eager", &eager as Way<'_>), ("compiled", planned), ("compiled again", planned)];
    ways.extend(program.dialect.is_by_rows.then_some(("folded", folded)));
    for (name, way) in ways {
        // Writes go in place only where nothing is recorded.
        for (mode, got) in
            [("inference", no_grad(|| leaves.outputs(way))), ("training", leaves.with_gradients(way))]
        {
            let what = format!("{program}\n{name} {mode} on {device}");
            for (at, (got, want)) in
                got.unwrap_or_else(|error| panic!("{what}: {error}")).iter().zip(&want).enumerate()
            {
                assert_eq!(got.dtype(), dtype, "{what}, result {at}");
                let largest = want.to_vec::<f64>().unwrap().into_iter().map(f64::abs).fold(1.0, f64::max);
                let got = got.detach().to((DType::F64, Device::Cpu)).unwrap();
                assert_within(&got, want, 0.0, tolerance * largest, &format!("{what}, result {at}"));
            }
        }
    }
}

#[test]
fn eager_compiled_and_folded_runs_agree_on_every_device() -> Result<()> {
    let cases: Vec<(u64, Device)> = match env::var("FOLDSPAR_TEST_SEED") {
        Ok(seed) => test_devices().into_iter().map(|device| (seed.parse().unwrap(), device)).collect(),
        Err(_) => seeds(SAMPLE).collect(),
    };
    cases
        .into_iter()
        .try_for_each(|(seed, device)| Program::random(seed).map(|program| check(&program, device)))
}

/// Under valgrind, this shows each kernel's reads and writes past the end of a tensor.
#[test]
fn programs_run_plainly_allocated() -> Result<()> {
    plainly(|| (0..12).try_for_each(|seed| Program::random(seed).map(|program| check(&program, Device::Cpu))))
}

/// An operation that always failed would otherwise pass for one that did not fit.
#[test]
fn the_sample_has_every_kind_of_operation() -> Result<()> {
    let mut kinds = HashSet::new();
    for seed in 0..SAMPLE {
        kinds.extend(Program::random(seed)?.steps.iter().map(|step| step.operation.code));
    }
    assert_eq!(kinds.len(), steps::KINDS[0] + 2 * steps::KINDS[1], "{kinds:#?}");
    Ok(())
}
