//! Memory runs out at each allocation in turn. The call fails and leaks nothing, and once it has been repeated,
//! everything is as if it had not failed.

use std::cell::Cell;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use foldspar::io::Checkpoint;
use foldspar::memory::{self, Allocator, Block, PlainAllocator, Request};
use foldspar::nn::{Embedding, EmbeddingOptions, Linear, Param, Sequential};
use foldspar::optim::{Adam, clip_grad_norm, clip_grad_value};
use foldspar::prelude::*;
use foldspar::pt2::Model;
use foldspar::{Error, ErrorKind, rng_state, set_rng_state};

use super::net::Net;
use crate::support::{assert_close, golden, is_full, test_devices};

#[derive(Default)]
struct State {
    /// The numbers of the requests to refuse. Only those within [`Shortage::retried`] are counted.
    refused: Range<usize>,
    requests: usize,
    is_counting: bool,
    errors: usize,
    live_blocks: usize,
}

#[derive(Default)]
struct Shortage(Mutex<State>);

impl Allocator for Shortage {
    fn allocate(&self, request: Request) -> Result<Block> {
        self.with(|state| {
            state.requests += usize::from(state.is_counting);
            if state.is_counting && state.refused.contains(&(state.requests - 1)) {
                return Err(Error::memory("allocate", "there is a shortage"));
            }
            PlainAllocator::new().allocate(request).inspect(|_| state.live_blocks += 1)
        })
    }

    fn free(&self, block: Block) {
        self.with(|state| state.live_blocks -= 1);
        drop(block);
    }
}

impl Shortage {
    fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(&mut self.0.lock().unwrap())
    }

    /// Makes `call`. If it fails, the shortage ends, and it is made again with the same random numbers.
    fn retried<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        let random = rng_state();
        self.with(|state| state.is_counting = true);
        let outcome = call();
        self.with(|state| state.is_counting = false);
        let Err(error) = &outcome else { return outcome };
        if error.kind() != ErrorKind::Memory || !error.message().contains("there is a shortage") {
            return outcome;
        }
        self.with(|state| (state.refused, state.errors) = (0..0, state.errors + 1));
        set_rng_state(random);
        call()
    }
}

const EVERY: usize = usize::MAX;

type Scenario<'a> = &'a dyn Fn(&Shortage) -> Result<Vec<Tensor>>;

/// Runs `scenario` with a shortage at each allocation, or at most that many evenly spaced `points`, and compares its
/// results with those of no shortage.
fn sweep(what: &str, device: Device, points: usize, scenario: Scenario<'_>) {
    let run = |refused: Range<usize>, what: &str| {
        let shortage = Arc::new(Shortage(Mutex::new(State { refused, ..State::default() })));
        manual_seed(0);
        let results = memory::with_allocator(device, shortage.clone(), || scenario(&shortage));
        let copy = |result: Tensor| result.detach().to(Device::Cpu).copy().unwrap();
        let results: Vec<_> =
            results.unwrap_or_else(|error| panic!("{what}: {error}")).into_iter().map(copy).collect();
        let state = shortage.with(std::mem::take);
        assert_eq!(state.live_blocks, 0, "{what}: blocks have leaked");
        (results, state)
    };
    let ((want, State { requests, .. }), mut errors) = (run(0..0, what), 0);
    let stride = requests.div_ceil(points);
    for first in (0..requests).step_by(stride) {
        // A shortage may last, or spoil one allocation, which asks twice. Only then can a fallback succeed.
        for refused in [first..usize::MAX, first..first + 2] {
            let what = format!("{what} on {device}, refusing the requests {refused:?} of {requests}");
            let (got, state) = run(refused, &what);
            got.iter().zip(&want).enumerate().for_each(|(at, (got, want))| {
                assert_close(got, want, &format!("{what}, result {at}"));
            });
            errors += state.errors;
        }
    }
    assert!(errors > requests / stride / 2, "{what}: only {errors} errors from {requests} requests");
}

/// Loads a model and calls it three times: cold, while it packs its weights, and warm.
fn sweep_model(name: &str, device: Device, points: usize) {
    type Call = fn(&Model, &[&Tensor]) -> Result<Vec<Tensor>>;
    let file = std::fs::read(golden::folder().join(format!("models/{name}.pt2"))).unwrap();
    let inputs = Model::load_bytes(&file).unwrap().example_inputs().unwrap();
    let inputs: Vec<Tensor> = inputs.iter().map(|input| input.to(device).unwrap()).collect();
    for (how, call) in [("run", Model::run as Call), ("forward", Model::forward)] {
        sweep(&format!("{name} by {how}"), device, points, &|shortage| {
            let (model, mut results) = (shortage.retried(|| Model::load_bytes(&file))?, Vec::new());
            shortage.retried(|| model.to(device))?;
            for _ in 0..3 {
                results.extend(shortage.retried(|| call(&model, &Vec::from_iter(&inputs)))?);
            }
            Ok(results)
        });
    }
}

#[test]
fn a_model_survives_a_shortage_at_every_point_with_its_buffers_unchanged() {
    let sample = ["mlp", "stateful", "stateful.core", "tally", "values"];
    let others = ["weights", "nested", "modes", "branches", "loops", "sweeps", "interrupted", "libraries"];
    sample.iter().for_each(|name| sweep_model(name, Device::Cpu, EVERY));
    others.iter().filter(|_| is_full()).for_each(|name| sweep_model(name, Device::Cpu, 40));
    for device in test_devices().into_iter().skip(1) {
        sweep_model("tally", device, EVERY);
    }
}

/// A step of training that adds to earlier gradients. Others hold those and the weights, so every write must copy.
/// Only the first optimiser has its state already.
fn training_step(shortage: &Shortage, device: Device) -> Result<Vec<Tensor>> {
    let net = Net::new(4, device)?;
    let (params, mut optimizers) = (net.parameters(), net.optimizers()?);
    let gradients = || params.iter().map(|param| param.grad()).collect::<Result<Vec<_>>>();
    net.learn(2)?;
    optimizers[0].step()?;
    let _weights = Checkpoint::capture(&net, &[&*optimizers[0]])?;

    let mut results = gradients()?;
    let loss = shortage.retried(|| net.learn(3))?;
    results.extend(gradients()?.into_iter().chain([loss]));
    let norm = shortage.retried(|| clip_grad_norm(&params, 0.5))?;
    results.extend(gradients()?.into_iter().chain([Tensor::new([], [norm])?]));
    shortage.retried(|| clip_grad_value(&params, 0.1))?;
    for optimizer in &mut optimizers {
        shortage.retried(|| optimizer.step())?;
        for entry in optimizer.state_dict()?.iter() {
            results.push(entry?.1);
        }
    }
    Ok(results.into_iter().chain(params.iter().map(|param| param.get())).collect())
}

#[test]
fn rows_of_gradient_that_pile_up_survive_a_shortage() {
    sweep("rows", Device::Cpu, EVERY, &|shortage| {
        let tables = [Tensor::ones([2, 1 << 10])?.with_grad(), Tensor::ones([2, 1 << 10])?.with_grad()];
        let rows = Tensor::arange(0, 40, 1).remainder(2)?;
        for _ in 0..3 {
            shortage.retried(|| rows.embedding(&tables[0]).mul(rows.embedding(&tables[1])).backward())?;
        }
        tables.iter().map(Tensor::grad).collect()
    });
}

#[test]
fn a_step_that_fails_has_moved_nothing_or_else_cannot_be_saved_until_it_is_finished() {
    for device in test_devices() {
        let halves = Cell::new(0);
        sweep("a step", device, EVERY, &|shortage| {
            let table = Embedding::with(3, 2, EmbeddingOptions::new().sparse(true))?;
            let layer = Linear::new(2, 2)?;
            let model = Sequential::new().then(layer.clone()).then(table.clone());
            model.to(device)?;
            let mut adam = Adam::new(model.parameters(), 0.1)?;
            let rows = table.forward(&Tensor::arange_with(0, 2, 1, device)?)?;
            layer.forward(&rows).backward()?;
            let values = || model.parameters().iter().map(Param::get).collect::<Vec<_>>();
            let numbers = |values: &[Tensor]| values.iter().map(Tensor::to_vec::<f32>).collect::<Vec<_>>();
            let before = values();
            shortage.retried(|| {
                match adam.state_dict() {
                    Ok(state) => assert!(state.is_empty() && numbers(&values()) == numbers(&before)),
                    Err(_) => halves.set(halves.get() + 1),
                }
                adam.step()
            })?;
            let state = adam.state_dict()?;
            state.iter().map(|entry| Ok(entry?.1)).chain(values().into_iter().map(Ok)).collect()
        });
        assert!(halves.get() == 0 || !device.is_cpu());
    }
}

#[test]
fn a_training_step_survives_a_shortage_at_every_point() {
    sweep("training", Device::Cpu, EVERY, &|shortage| training_step(shortage, Device::Cpu));
    for device in test_devices().into_iter().skip(1).filter(|_| is_full()) {
        sweep("training", device, 20, &|shortage| training_step(shortage, device));
    }
}

/// Under valgrind, this shows what the kernels of training read and write past the end of a tensor.
#[test]
fn training_runs_plainly_allocated() {
    sweep("training", Device::Cpu, 2, &|shortage| training_step(shortage, Device::Cpu));
}
