use foldspar::data::Batcher;
use foldspar::io::{self, Checkpoint};
use foldspar::nn::{Dropout, Linear};
use foldspar::optim::{AdamW, Sgd, SgdOptions};
use foldspar::prelude::*;
use foldspar::{ErrorKind, rng_state};

use super::{fixture, scratch};
use crate::support::assert_error;

#[derive(Module)]
struct Net {
    hidden: Linear,
    dropout: Dropout,
    out: Linear,
}

struct Run {
    net: Net,
    adam: AdamW,
    sgd: Sgd,
}

impl Run {
    fn new(seed: u64) -> Result<Run> {
        manual_seed(seed);
        let net = Net { hidden: Linear::new(2, 16)?, dropout: Dropout::new(0.3)?, out: Linear::new(16, 1)? };
        let sgd = Sgd::with(net.out.parameters(), 0.05, SgdOptions::new().momentum(0.9).dampening(0.1))?;
        Ok(Run { adam: AdamW::new(net.hidden.parameters(), 0.01)?, sgd, net })
    }

    /// The bits of every loss, and then of every weight.
    fn train(&mut self, epochs: usize) -> Result<Vec<u32>> {
        let points: Vec<[f32; 2]> = (0..12).map(|at| [at as f32 / 6., (at % 3) as f32]).collect();
        let mut numbers = Vec::new();
        for _ in 0..epochs {
            for batch in Batcher::new(&points, 4)?.epoch()? {
                let (net, x) = (&self.net, Tensor::from_list(batch)?);
                let y = net.out.forward(&net.dropout.forward(&net.hidden.forward(&x).tanh()?)?);
                let loss = y.mse_loss(&x.sum_dim(1, true)?, Reduction::Mean)?;
                net.zero_grad();
                loss.backward()?;
                self.adam.step()?;
                self.sgd.step()?;
                numbers.push(loss.item::<f32>()?);
            }
            self.adam.set_lr(self.adam.lr() / 1.1)?;
        }
        for param in self.net.parameters() {
            numbers.extend(param.get().to_vec::<f32>()?);
        }
        Ok(numbers.into_iter().map(f32::to_bits).collect())
    }
}

#[test]
fn training_with_dropout_and_shuffling_continues_bit_for_bit() -> Result<()> {
    let path = scratch().join("run.safetensors");
    for epochs in [0, 2] {
        let mut first = Run::new(1)?;
        first.train(epochs)?;
        let checkpoint = Checkpoint::capture(&first.net, &[&first.adam, &first.sgd])?;
        let want = first.train(3)?;
        checkpoint.save(&path)?;

        let mut second = Run::new(2)?;
        second.train(1)?;
        Checkpoint::load(&path)?.restore(&second.net, &mut [&mut second.adam, &mut second.sgd])?;
        assert_eq!(second.train(3)?, want, "after {epochs} epochs");
    }
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() -> Result<()> {
    let (first, mut second) = (Run::new(1)?, Run::new(2)?);
    let checkpoint = Checkpoint::capture(&first.net, &[&first.adam, &first.sgd])?;
    manual_seed(3);
    let before = (second.train(0)?, rng_state());
    let swapped = checkpoint.restore(&second.net, &mut [&mut second.sgd, &mut second.adam]);
    assert_error(swapped, ErrorKind::Value, &["Checkpoint::restore", "of AdamW"]);
    assert_error(checkpoint.restore(&second.net, &mut []), ErrorKind::Value, &["got 0 optimisers", "has 2"]);
    assert_eq!((second.train(0)?, rng_state()), before);
    Ok(())
}

/// The file is never regenerated: it stands for those that users have.
#[test]
fn a_checkpoint_of_version_1_still_opens() -> Result<()> {
    let checkpoint = Checkpoint::load(fixture("../../stored/checkpoint-1.safetensors"))?;
    let model = Linear::new(2, 1)?;
    let mut sgd = Sgd::with(model.parameters(), 9., SgdOptions::new().momentum(0.5))?;
    checkpoint.restore(&model, &mut [&mut sgd])?;
    let restored = rng_state();
    manual_seed(7);
    assert_eq!((restored, checkpoint.metadata["epoch"].as_str(), sgd.lr()), (rng_state(), "3", 0.25));
    // The weights are (1, 2), and their momentum is (4, 8).
    model.forward(&Tensor::ones([1, 2])?).backward()?;
    sgd.step()?;
    assert_eq!(model.weight.get(), [0.25, 0.75]);
    Ok(())
}

#[test]
fn a_later_version_and_plain_weights_are_told_apart_from_checkpoints() -> Result<()> {
    let path = scratch().join("later.safetensors");
    let mut file = io::load(fixture("../../stored/checkpoint-1.safetensors"))?;
    for (key, text, cause) in
        [("optimizers", "99999999999", "optimiser 1"), ("foldspar.checkpoint", "2", "version 2")]
    {
        file.metadata_mut().insert(key.into(), text.into());
        io::save_safetensors(&path, &file)?;
        assert_error(Checkpoint::load(&path), ErrorKind::Format, &["Checkpoint::load", cause]);
    }
    assert_error(Checkpoint::load(fixture("types.safetensors")), ErrorKind::Format, &["not a checkpoint"]);
    Ok(())
}
