use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldspar::ErrorKind;
use foldspar::memory::{self, Allocator, Block, PlainAllocator, Request};
use foldspar::nn::{Embedding, EmbeddingOptions, Param};
use foldspar::optim::*;
use foldspar::prelude::*;

use crate::support::assert_error;
use crate::support::golden::golden;

fn backward(table: &Embedding, rows: &Tensor) -> Result<()> {
    table.forward(rows).pow(2).add(table.forward(&rows.narrow(0, 0, 1)?)).sum().backward()
}

/// The table after a step for each row of `rows`. `with` is an optimiser's constructor.
fn train<O: Optimizer, Options>(
    [start, rows]: [&Tensor; 2],
    sparse: bool,
    with: fn(Vec<Param>, f64, Options) -> Result<O>,
    options: Options,
) -> Result<Tensor> {
    let table = Embedding::from_pretrained_with(start.clone(), EmbeddingOptions::new().sparse(sparse))?;
    let mut optimizer = with(table.parameters(), 0.1, options)?;
    for step in rows.unbind(0)? {
        optimizer.zero_grad();
        backward(&table, &step)?;
        optimizer.step()?;
    }
    Ok(table.weight.get().detach())
}

/// The gradients, of rows and dense, after `clip`, and the norm that it returns.
fn clipped(table: &Tensor, scale: &Tensor, clip: fn(&[Param]) -> Result<f64>) -> Result<Vec<Tensor>> {
    let [table, scale, unused] = [table, scale, scale].map(|values| Param::new(values.clone()));
    Tensor::new([3], [0i64, 2, 0]).embedding(&table.get()).mul(scale.get()).backward()?;
    let norm = clip(&[table.clone(), scale.clone(), unused, scale.clone()])?;
    Ok(vec![table.grad()?, scale.grad()?, Tensor::full([], norm)?])
}

fn rates(schedule: Result<LrSchedule>) -> Result<Tensor> {
    let schedule = schedule?;
    Tensor::from_vec([12], (0..12).map(|step| schedule.lr(step)).collect())
}

fn plateau(metrics: &Tensor, options: PlateauOptions) -> Result<Tensor> {
    let (mut sgd, mut scheduler) =
        (Sgd::new([Param::new(Tensor::ones([1])?)], 0.5)?, ReduceLrOnPlateau::with(options)?);
    let mut seen = Vec::new();
    for metric in metrics.to_vec()? {
        seen.push(sgd.lr());
        scheduler.step(&mut sgd, metric)?;
    }
    Tensor::from_vec([seen.len()], seen)
}

#[test]
fn optimisers_clipping_and_schedules_are_pytorchs() {
    use {AdagradOptions as Ada, RmsPropOptions as Rms};
    golden!("optim",
        "Sgd" => |x, rows| train([x, rows], false, Sgd::with, SgdOptions::new()),
        "Sgd with decay" => |x, rows| train([x, rows], false, Sgd::with, SgdOptions::new().weight_decay(0.1)),
        "Sgd with momentum" => |x, rows| {
            train([x, rows], false, Sgd::with, SgdOptions::new().momentum(0.9).dampening(0.3).weight_decay(0.1))
        },
        "Sgd with nesterov" => |x, rows| train([x, rows], false, Sgd::with, SgdOptions::new().momentum(0.8).nesterov(true)),
        "Adagrad" => |x, rows| train([x, rows], false, Adagrad::with, Ada::new()),
        "Adagrad with options" => |x, rows| {
            let options = Ada::new().lr_decay(0.2).weight_decay(0.1).initial_accumulator_value(0.5).eps(0.01);
            train([x, rows], false, Adagrad::with, options)
        },
        "Adam" => |x, rows| train([x, rows], false, Adam::with, AdamOptions::new()),
        "Adam with options" => |x, rows| {
            let options = AdamOptions::new().betas((0.7, 0.5)).eps(0.01).weight_decay(0.1).amsgrad(true);
            train([x, rows], false, Adam::with, options)
        },
        "AdamW" => |x, rows| train([x, rows], false, AdamW::with, AdamWOptions::new()),
        "AdamW with options" => |x, rows| {
            let options = AdamWOptions::new().betas((0.7, 0.5)).eps(0.01).weight_decay(0.3).amsgrad(true);
            train([x, rows], false, AdamW::with, options)
        },
        "RmsProp" => |x, rows| train([x, rows], false, RmsProp::with, Rms::new()),
        "RmsProp with momentum" => |x, rows| {
            train([x, rows], false, RmsProp::with, Rms::new().alpha(0.8).eps(0.01).weight_decay(0.1).momentum(0.5))
        },
        "RmsProp centered" => |x, rows| train([x, rows], false, RmsProp::with, Rms::new().alpha(0.8).centered(true)),
        "RmsProp centered with momentum" => |x, rows| {
            train([x, rows], false, RmsProp::with, Rms::new().alpha(0.8).centered(true).momentum(0.5))
        },
        "sparse Sgd" => |x, rows| train([x, rows], true, Sgd::with, SgdOptions::new()),
        "sparse Adagrad" => |x, rows| train([x, rows], true, Adagrad::with, Ada::new().lr_decay(0.2)),
        "sparse Adam" => |x, rows| train([x, rows], true, Adam::with, AdamOptions::new().eps(0.01)),

        "clip_grad_norm" => |a, b| clipped(a, b, |params| clip_grad_norm(params, 0.5)),
        "clip by the largest" => |a, b| {
            clipped(a, b, |params| clip_grad_norm_with(params, 0.5, ClipOptions::new().norm_type(f64::INFINITY)))
        },
        "clip_grad_value" => |a, b| clipped(a, b, |params| clip_grad_value(params, 1.0).map(|()| 0.0)),

        "step" => | | rates(LrSchedule::step(0.5, 5, 0.3)),
        "multi_step" => | | rates(LrSchedule::multi_step(0.5, &[7, 2, 7], 0.3)),
        "exponential" => | | rates(LrSchedule::exponential(0.5, 0.8)),
        "linear" => | | rates(LrSchedule::linear(0.1, 0.5, 5)),
        "cosine" => | | rates(LrSchedule::cosine(0.5, 0.1, 8)),
        "cosine_restarts" => | | rates(LrSchedule::cosine_restarts(0.5, 0.1, 3, 2)),
        "cosine_restarts of one length" => | | rates(LrSchedule::cosine_restarts(0.5, 0.0, 5, 1)),
        "one_cycle" => | | rates(LrSchedule::one_cycle(0.5, 12)),
        "one_cycle_with" => | | {
            let options = OneCycleOptions::new().pct_start(0.5).linear(true).div_factor(5.0).final_div_factor(2.0);
            rates(LrSchedule::one_cycle_with(0.5, 12, options))
        },
        "then" => | | rates(Ok(LrSchedule::linear(0.1, 0.5, 4)?.then(4, LrSchedule::cosine(0.5, 0.0, 8)?))),
        "plateau" => |x| plateau(x, PlateauOptions::new().patience(1).threshold(0.1).cooldown(1).min_lr(0.002)),
        "rising plateau" => |x| {
            plateau(x, PlateauOptions::new().maximize(true).factor(0.5).patience(0).threshold(0.5).absolute(true))
        },
    );
}

/// Notes the largest request.
#[derive(Default)]
struct Largest(AtomicUsize, PlainAllocator);

impl Allocator for Largest {
    fn allocate(&self, request: Request) -> Result<Block> {
        self.0.fetch_max(request.size(), Ordering::Relaxed);
        self.1.allocate(request)
    }

    fn free(&self, block: Block) {
        self.1.free(block);
    }
}

#[test]
fn a_sparse_step_with_clipping_allocates_nothing_of_the_tables_size() -> Result<()> {
    type Make = fn(Vec<Param>) -> Result<Box<dyn Optimizer>>;
    let cases: [(&str, bool, Make); _] = [
        ("Sgd", false, |params| Ok(Box::new(Sgd::new(params, 0.1)?))),
        ("Adagrad", false, |params| Ok(Box::new(Adagrad::new(params, 0.1)?))),
        ("AdamW", true, |params| Ok(Box::new(AdamW::new(params, 0.1)?))),
        ("RmsProp", true, |params| Ok(Box::new(RmsProp::new(params, 0.1)?))),
    ];
    for (name, sparse, make) in cases {
        let table = Embedding::with(10_000, 4, EmbeddingOptions::new().sparse(sparse).padding_idx(0))?;
        let (mut optimizer, rows) = (make(table.parameters())?, Tensor::new([4], [7i64, 0, 9_999, 7])?);
        let mut step = || {
            optimizer.zero_grad();
            backward(&table, &rows)?;
            clip_grad_value(&table.parameters(), 1.0)?;
            clip_grad_norm(&table.parameters(), 0.1)?;
            optimizer.step()
        };
        // The first step makes the optimiser's state.
        step()?;
        let (largest, before) = (Arc::new(Largest::default()), table.weight.get().copy()?);
        memory::with_allocator(Device::Cpu, largest.clone(), step)?;
        assert!((1..1000).contains(&largest.0.load(Ordering::Relaxed)), "{name}");
        assert_eq!(table.weight.get().ne(before).sum()?, [8], "{name}");
    }
    Ok(())
}

#[test]
fn bad_optimisers_and_schedules_are_refused() -> Result<()> {
    let params = [Param::new(Tensor::ones([2])?)];
    params[0].get().mul(f64::INFINITY).backward()?;
    let all = || params.clone();
    #[rustfmt::skip]
    let cases: [(_, &[&str]); _] = [
        (Sgd::new([], 0.1).map(drop), &["Sgd", "no parameters"]),
        (Sgd::with(all(), 0.1, SgdOptions::new().nesterov(true)).map(drop), &["Sgd", "nesterov"]),
        (Adagrad::new(all(), f64::NAN).map(drop), &["Adagrad", "lr", "NaN"]),
        (Adam::with(all(), 0.1, AdamOptions::new().betas((0.9, 1.0))).map(drop), &["Adam", "betas"]),
        (RmsProp::with(all(), 0.1, RmsPropOptions::new().alpha(-1.0)).map(drop), &["RmsProp", "alpha"]),
        (AdamW::new(all(), 0.1)?.set_lr(-1.0), &["set_lr", "-1"]),
        (clip_grad_norm(&params, -1.0).map(drop), &["clip_grad_norm", "-1"]),
        (clip_grad_norm_with(&params, 1.0, ClipOptions::new().error_if_nonfinite(true)).map(drop), &["inf"]),
        (clip_grad_value(&params, f64::NAN), &["clip_grad_value", "NaN"]),
        (LrSchedule::step(0.1, 0, 0.5).map(drop), &["LrSchedule::step", "1 or more"]),
        (LrSchedule::exponential(0.1, -0.5).map(drop), &["LrSchedule::exponential", "gamma"]),
        (LrSchedule::cosine_restarts(0.1, 0.0, 5, 0).map(drop), &["LrSchedule::cosine_restarts", "1 or more"]),
        (LrSchedule::one_cycle_with(0.1, 5, OneCycleOptions::new().pct_start(2.0)).map(drop), &["pct_start"]),
        (ReduceLrOnPlateau::with(PlateauOptions::new().factor(1.0)).map(drop), &["ReduceLrOnPlateau", "factor"]),
    ];
    cases.into_iter().for_each(|(result, words)| assert_error(result, ErrorKind::Value, words));
    assert_eq!(params[0].grad()?, [f32::INFINITY; 2]);
    Ok(())
}
