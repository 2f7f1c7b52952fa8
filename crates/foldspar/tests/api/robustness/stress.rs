//! More threads than cores use the pool, the allocator, plans and parameters at once.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Barrier, Mutex};
use std::thread;

use fastrand::Rng;
use foldspar::nn::{Embedding, Linear, Param};
use foldspar::optim::Sgd;
use foldspar::prelude::*;
use foldspar::{compile, memory, set_num_threads};

use crate::support::{alone, case_count};

const THREADS: usize = 6;

/// Has each thread do `work` for `rounds`, while another keeps doing `upset`.
fn contend(
    rounds: u64,
    work: impl Fn(&mut Rng) -> Result<()> + Sync,
    mut upset: impl FnMut(&mut Rng) -> Result<()> + Send,
) -> Result<()> {
    let (start, is_done, work) = (&Barrier::new(THREADS + 1), &AtomicBool::new(false), &work);
    thread::scope(|scope| {
        let upsetter = scope.spawn(move || {
            let mut random = Rng::with_seed(u64::MAX);
            start.wait();
            while !is_done.load(SeqCst) {
                upset(&mut random)?;
                thread::yield_now();
            }
            Ok(())
        });
        let worker = |seed| {
            scope.spawn(move || {
                let mut random = Rng::with_seed(seed as u64);
                start.wait();
                (0..rounds).try_for_each(|_| work(&mut random))
            })
        };
        let outcomes = std::array::from_fn::<_, THREADS, _>(worker).map(|worker| worker.join());
        is_done.store(true, SeqCst);
        outcomes.into_iter().chain([upsetter.join()]).try_for_each(Result::unwrap)
    })
}

/// Runs `test` in a process of its own, and asserts that all memory has come back afterwards.
fn without_leaks(test: impl FnOnce() -> Result<()>) -> Result<()> {
    alone(|| {
        test()?;
        memory::empty_cache(Device::Cpu);
        let stats = memory::stats(Device::Cpu);
        assert_eq!((stats.allocated, stats.reserved), (0, 0));
        Ok(())
    })
}

#[test]
fn callers_share_the_pool_and_trade_tensors_while_the_pool_and_the_cache_change() -> Result<()> {
    let kernels: [fn(&Tensor) -> Result<Tensor>; 5] = [
        |x| x.narrow(0, 0, 64).matmul(&x.t()?),
        |x| x.t().tanh().add(x),
        |x| x.sum_dim(0, false),
        |x| x.softmax(1),
        |x| x.cumsum(1).narrow(1, 0, 16)?.sort(0, true).map(|(values, _)| values),
    ];
    without_leaks(|| {
        let x = Tensor::randn([384, 384])?;
        let (want, shelf) = (kernels.map(|kernel| kernel(&x).unwrap()), Mutex::new(None));
        let work = |random: &mut Rng| {
            let kernel = random.usize(..kernels.len());
            let result = kernels[kernel](&x)?;
            // A thread checks and frees what another has made.
            let taken = shelf.lock().unwrap().replace((kernel, result));
            if let Some((kernel, got)) = taken {
                assert!(got.equal(&want[kernel])?, "kernel {kernel}");
            }
            Ok(())
        };
        contend(case_count(15), work, |random| {
            set_num_threads(random.usize(1..6));
            memory::empty_cache(Device::Cpu);
            Ok(())
        })
    })
}

#[test]
fn readers_of_a_changing_weight_see_one_whole_version_and_never_an_old_one() -> Result<()> {
    const WIDTH: usize = 128;
    without_leaks(|| {
        // Every element of the weight is its version.
        let (weight, version) = (Param::new(Tensor::zeros([WIDTH, WIDTH])?), AtomicUsize::new(0));
        let function = |[x]: [&Tensor; 1]| {
            // A packed copy hangs on the weight, and in a plan, so does its double.
            let weight = weight.get();
            x.linear(&weight.mul(2)?, None).sub(x.linear(&weight, None)).div(WIDTH)
        };
        let (compiled, reads) = (compile(function), AtomicUsize::new(0));
        let read = |random: &mut Rng| {
            let (x, least) = (Tensor::ones([random.usize(1..40), WIDTH])?, version.load(SeqCst));
            let y =
                no_grad(|| if random.bool() { function([&x]) } else { compiled.call([&x]).map(|[y]| y) })?;
            let ([low, high], most) = ([y.min().item::<f64>()?, y.max().item()?], version.load(SeqCst) + 1);
            assert!(
                low == high && (least..=most).contains(&(low as usize)),
                "{low}..{high} in {least}..={most}"
            );
            reads.fetch_add(1, SeqCst);
            Ok(())
        };
        let mut sgd = Sgd::new([weight.clone()], 1.0)?;
        contend(case_count(60), read, |random| {
            let next = version.load(SeqCst) + 1;
            // A version must be read a few times to be packed.
            if reads.load(SeqCst) < 5 * next {
                return Ok(());
            }
            match random.u8(..3) {
                0 => weight.update(|values| values.add_(1))?,
                1 => weight.set(Tensor::full([WIDTH, WIDTH], next as f64)?),
                _ => {
                    weight.get().set_grad(&Tensor::full([WIDTH, WIDTH], -1.0)?)?;
                    sgd.step()?;
                }
            }
            version.store(next, SeqCst);
            Ok(())
        })
    })
}

#[test]
fn no_gradient_is_lost_when_threads_share_parameters_and_a_plan() -> Result<()> {
    without_leaks(|| {
        let (table, layer, rounds) = (Embedding::new(4, 8)?, Linear::new(8, 8)?, case_count(40));
        table.weight.update(|values| values.fill_(1))?;
        layer.weight.update(|values| values.fill_(1))?;
        let function = |[words]: [&Tensor; 1]| layer.forward(&table.forward(words)?).sum();
        let (compiled, words) = (compile(function), Tensor::arange(0, 4, 1)?);
        let learn = |random: &mut Rng| {
            if random.bool() { function([&words]) } else { compiled.call([&words]).map(|[y]| y) }.backward()
        };
        // While a gradient is being looked at, the next cannot be added in place.
        contend(rounds, learn, |_| {
            drop([table.weight.grad(), layer.weight.grad()]);
            Ok(())
        })?;
        let calls = (rounds as usize * THREADS) as f32;
        assert_eq!(table.weight.grad()?, [8.0 * calls; 32]);
        assert_eq!(layer.weight.grad()?, [4.0 * calls; 64]);
        Ok(())
    })
}

#[test]
fn plans_that_are_let_go_finish_the_calls_that_use_them() -> Result<()> {
    without_leaks(|| {
        // Each plan holds a constant of 1 MiB, so few fit in the cache.
        let compiled = compile(|[x]| {
            let ramp = Tensor::from_vec([1 << 18], vec![x.numel() as f32; 1 << 18])?;
            x.add(ramp.narrow(0, 0, x.numel())).cumsum(0).neg()
        });
        let call = |random: &mut Rng| {
            let (size, value) = (random.usize(1..40), random.usize(..100));
            let [y] = compiled.call([&Tensor::full([size], value as f64)?])?;
            assert_eq!(y, Vec::from_iter((1..=size).map(|count| -((count * (size + value)) as f64))));
            Ok(())
        };
        contend(case_count(20), call, call)
    })
}
