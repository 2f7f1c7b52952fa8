//! A checkpoint that release 0.1.0 wrote, with every optimiser, a schedule's step and a used random generator.
//!
//! The file and the numbers here are never regenerated: they stand for the training runs that users have saved.

use foldspar::io::{self, Checkpoint};
use foldspar::nn::{BatchNorm1d, Dropout, Embedding, EmbeddingOptions, Linear, Param};
use foldspar::optim::{
    Adagrad, Adam, AdamOptions, AdamW, LrSchedule, RmsProp, RmsPropOptions, Sgd, SgdOptions,
};
use foldspar::prelude::*;

use super::{assert_same, fixture, scratch};
use crate::support::assert_within;

const FILE: &str = "../../stored/checkpoint-0.1.0.safetensors";

/// The losses that the run which wrote the file went on to.
const LOSSES: [f32; 4] = [1.6544018, 0.73415697, 0.6655099, 0.19181022];

#[derive(Module)]
struct Net {
    table: Embedding,
    norm: BatchNorm1d,
    dropout: Dropout,
    hidden: Linear,
    out: Linear,
    scale: Param,
    /// It gets no gradient, so its optimiser has no state for it.
    unused: Param,
}

struct Run {
    net: Net,
    optimizers: [Box<dyn Optimizer>; 5],
}

impl Run {
    fn new() -> Result<Run> {
        let net = Net {
            table: Embedding::with(6, 3, EmbeddingOptions::new().sparse(true))?,
            norm: BatchNorm1d::new(3)?,
            dropout: Dropout::new(0.25)?,
            hidden: Linear::new(3, 4)?,
            out: Linear::new(4, 1)?,
            scale: Param::new(Tensor::ones_with([], DType::F64)?),
            unused: Param::new(Tensor::randn_with([2], DType::BF16)?),
        };
        let centered = RmsPropOptions::new().momentum(0.5).centered(true);
        let optimizers: [Box<dyn Optimizer>; 5] = [
            Box::new(Adam::with(net.table.parameters(), 0.05, AdamOptions::new().amsgrad(true))?),
            Box::new(Sgd::with(net.norm.parameters(), 0.05, SgdOptions::new().momentum(0.9))?),
            Box::new(AdamW::new(net.hidden.parameters(), 0.05)?),
            Box::new(RmsProp::with(net.out.parameters(), 0.01, centered)?),
            Box::new(Adagrad::new([net.unused.clone(), net.scale.clone()], 0.05)?),
        ];
        Ok(Run { net, optimizers })
    }

    fn restore(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        checkpoint
            .restore(&self.net, &mut self.optimizers.each_mut().map(|it| &mut **it as &mut dyn Optimizer))
    }

    fn capture(&self) -> Result<Checkpoint> {
        Checkpoint::capture(&self.net, &self.optimizers.each_ref().map(|it| &**it))
    }

    /// One rate follows a schedule from the step's number, and another decays from the rate that was saved.
    fn step(&mut self, step: u64) -> Result<f32> {
        let (net, words) = (&self.net, Tensor::randint(0, 6, [8])?);
        let x = net.dropout.forward(&net.norm.forward(&net.table.forward(&words)?)?)?;
        let y = net.out.forward(&net.hidden.forward(&x).tanh()?).mul(net.scale.get()).squeeze()?;
        let loss = y.mse_loss(&words.div(3)?, Reduction::Mean)?;
        net.zero_grad();
        loss.backward()?;
        self.optimizers[2].set_lr(LrSchedule::cosine(0.05, 0.0, 10)?.lr(step))?;
        self.optimizers.iter_mut().try_for_each(|optimizer| optimizer.step())?;
        let slower = self.optimizers[1].lr() / 1.3;
        self.optimizers[1].set_lr(slower).and_then(|()| loss.item())
    }
}

#[test]
fn all_that_it_holds_is_restored() -> Result<()> {
    let (checkpoint, mut run, path) =
        (Checkpoint::load(fixture(FILE))?, Run::new()?, scratch().join("again"));
    run.restore(&checkpoint)?;
    let mut again = run.capture()?;
    again.metadata = checkpoint.metadata;
    again.save(&path)?;
    let (got, want) = (io::load(&path)?, io::load(fixture(FILE))?);
    assert_eq!(want.len(), 36);
    for name in want.names() {
        assert_same(&got.get(name)?, &want.get(name)?, name);
    }
    for (key, text) in want.metadata().iter().filter(|(key, _)| *key != "foldspar.checkpoint") {
        assert_eq!(got.metadata().get(key), Some(text), "{key}");
    }
    Ok(())
}

#[test]
fn training_goes_on_from_it_as_it_did_then() -> Result<()> {
    let (checkpoint, mut run) = (Checkpoint::load(fixture(FILE))?, Run::new()?);
    run.restore(&checkpoint)?;
    let steps = (checkpoint.metadata["step"].parse().unwrap()..).take(LOSSES.len());
    let losses: Vec<f32> = steps.map(|step| run.step(step)).collect::<Result<_>>()?;
    // Another processor rounds differently.
    assert_within(&Tensor::from_list(losses)?, &Tensor::from_list(LOSSES)?, 1e-5, 0.0, "the losses");
    Ok(())
}
