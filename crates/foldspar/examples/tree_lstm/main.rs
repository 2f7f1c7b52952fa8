//! Trains a Tree-LSTM that is written for one node at a time and batched by `Fold`.

mod listops;
mod model;
mod parallel;
mod sst;
mod tree;

use std::error::Error;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use foldspar::autograd::with_grad_enabled;
use foldspar::data::Batcher;
use foldspar::fold::Fold;
use foldspar::optim::Adagrad;
use foldspar::prelude::*;
use indicatif::{ProgressBar, ProgressStyle};
use model::{Encoder, TreeLstm};
use parallel::Ranks;
use tree::{Corpus, Tree};

const LEARNING_RATE: f64 = 0.05;
const LISTOPS_TREES: usize = 4000;

/// Trains a Tree-LSTM on generated ListOps trees, or on the Stanford Sentiment Treebank.
#[derive(Parser)]
#[command(name = "tree_lstm")]
struct Flags {
    /// A folder with the treebank's train.txt and dev.txt
    #[arg(long, value_name = "DIR")]
    sst: Option<PathBuf>,
    /// Train on the first N trees only [default: all of the treebank, or 4000 generated]
    #[arg(long, value_name = "N")]
    trees: Option<NonZeroUsize>,
    /// Trees per step, for each rank under mpirun
    #[arg(long, value_name = "B", default_value = "25")]
    batch: NonZeroUsize,
    /// Passes over the trees [default: 1 for the treebank, 4 for generated trees]
    #[arg(long, value_name = "E")]
    epochs: Option<NonZeroUsize>,
    /// Threads to compute with [default: one per core]
    #[arg(long, value_name = "T")]
    threads: Option<NonZeroUsize>,
    /// Decides the initial weights, the order of the trees, and the generated trees
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Where to compute: cpu, gpu, gpu:N or auto
    #[arg(long, default_value = "cpu", value_parser = foldspar::find_device)]
    device: Device,
    /// Time the forward pass alone, without training
    #[arg(long)]
    infer: bool,
    /// End the output with the results as one JSON object
    #[arg(long)]
    json: bool,
}

struct Results {
    trees_per_second: f64,
    /// The mean per node over the last epoch.
    loss: f64,
    dev_root_accuracy: f64,
}

fn main() -> ExitCode {
    match run(&Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(flags: &Flags) -> Result<(), Box<dyn Error>> {
    foldspar::set_num_threads(flags.threads.map_or(0, usize::from));
    let trees = flags.trees.map(usize::from);
    let mut corpus = match &flags.sst {
        Some(folder) => sst::read(folder)?,
        None => listops::generate(trees.unwrap_or(LISTOPS_TREES), flags.seed)?,
    };
    corpus.train.truncate(trees.unwrap_or(usize::MAX));
    let ranks = Ranks::launched()?;
    let Results { trees_per_second, loss, dev_root_accuracy } = train(&corpus, flags, &ranks)?;
    if !ranks.is_first() {
        return Ok(());
    }
    let summary = if flags.json {
        let peak_tensor_bytes = foldspar::memory::max_allocated(flags.device);
        serde_json::json!({
            "trees_per_second": trees_per_second,
            "loss": loss,
            "dev_root_accuracy": dev_root_accuracy,
            "peak_tensor_bytes": peak_tensor_bytes,
        })
        .to_string()
    } else {
        format!("{trees_per_second:.0} trees/s, loss {loss:.4}, dev root accuracy {dev_root_accuracy:.3}")
    };
    Ok(writeln!(std::io::stdout(), "{summary}")?)
}

fn train(corpus: &Corpus, flags: &Flags, ranks: &Ranks) -> Result<Results, Box<dyn Error>> {
    foldspar::manual_seed(flags.seed);
    let model = TreeLstm::new(corpus.words, corpus.classes)?;
    model.to(flags.device)?;
    let encoder = model.encoder();
    let params = model.parameters();
    let mut optimizer = Adagrad::new(params.clone(), LEARNING_RATE)?;
    let batcher = Batcher::new(&corpus.train, flags.batch.get().saturating_mul(ranks.count()))?;
    let nodes: usize = corpus.train.iter().map(|tree| tree.nodes.len()).sum();
    let epochs = flags.epochs.map_or(if flags.sst.is_some() { 1 } else { 4 }, usize::from);
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} trees, {eta} left")?;

    let (mut elapsed, mut loss, mut dev_root_accuracy) = (Duration::ZERO, 0.0, 0.0);
    for epoch in 1..=epochs {
        let title = format!("epoch {epoch}/{epochs}");
        let bar =
            ProgressBar::new(corpus.train.len() as u64).with_style(style.clone()).with_prefix(title.clone());
        let (start, mut total) = (Instant::now(), 0.0);
        for batch in batcher.epoch()? {
            let share = ranks.share(&batch);
            let own_loss = (!share.is_empty())
                .then(|| with_grad_enabled(!flags.infer, || summed_loss(&encoder, &share)))
                .transpose()?;
            if !flags.infer {
                optimizer.zero_grad();
                own_loss.iter().try_for_each(Tensor::backward)?;
                ranks.sum_gradients(&params)?;
                optimizer.step()?;
            }
            total += own_loss.map_or(Ok(0.0), |loss| loss.item::<f64>())?;
            bar.inc(batch.len() as u64);
        }
        let total = ranks.sum(total)?;
        elapsed += start.elapsed();
        bar.finish_and_clear();
        (loss, dev_root_accuracy) =
            (total / nodes as f64, root_accuracy(&encoder, &corpus.dev, flags.batch.get())?);
        if ranks.is_first() {
            eprintln!("{title}: loss {loss:.4}, dev root accuracy {dev_root_accuracy:.3}");
        }
    }
    Ok(Results {
        trees_per_second: (epochs * corpus.train.len()) as f64 / elapsed.as_secs_f64(),
        loss,
        dev_root_accuracy,
    })
}

/// The cross entropy of every node of `trees`.
fn summed_loss(encoder: &Encoder<'_>, trees: &[&Tree]) -> Result<Tensor> {
    let labels: Vec<i64> = trees.iter().flat_map(|tree| &tree.labels).copied().collect();
    let logits = encoder.logits(Fold::new(), trees)?;
    logits.cross_entropy(&Tensor::from_vec([labels.len()], labels).to(logits.device())?, Reduction::Sum)
}

fn root_accuracy(encoder: &Encoder<'_>, trees: &[Tree], batch: usize) -> Result<f64> {
    let mut right = 0;
    for batch in Batcher::new(trees, batch)?.shuffle(false).epoch()? {
        let guesses = no_grad(|| encoder.logits(Fold::new(), &batch)).argmax_dim(1, false).to_vec::<i64>()?;
        let mut end = 0;
        for tree in batch {
            end += tree.nodes.len();
            right += usize::from(tree.labels.last() == Some(&guesses[end - 1]));
        }
    }
    Ok(right as f64 / trees.len() as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn training_learns_and_repeats_with_its_seed() -> Result<(), Box<dyn Error>> {
        let mut corpus = listops::generate(150, 0)?;
        corpus.dev.truncate(100);
        let ranks = Ranks::launched()?;
        let results = |flags: &str| train(&corpus, &Flags::parse_from(flags.split(' ')), &ranks);
        let (untrained, trained) =
            (results("tree_lstm --epochs 1 --infer")?, results("tree_lstm --epochs 2")?);
        assert!(trained.loss < 0.6 * untrained.loss, "{} after {}", trained.loss, untrained.loss);
        assert!(trained.dev_root_accuracy > untrained.dev_root_accuracy + 0.1);
        assert_eq!(results("tree_lstm --epochs 2")?.loss, trained.loss);
        Ok(())
    }

    #[test]
    #[cfg(feature = "gpu")]
    fn twenty_steps_on_a_gpu_give_the_cpus_loss_with_no_fallback() -> Result<(), Box<dyn Error>> {
        let mut corpus = listops::generate(20, 0)?;
        corpus.dev.truncate(2);
        let ranks = Ranks::launched()?;
        let loss = |device: &str| {
            let flags = Flags::parse_from(["tree_lstm", "--epochs", "1", "--batch", "1", "--device", device]);
            train(&corpus, &flags, &ranks).map(|results| results.loss)
        };
        let (got, want) = (loss("gpu")?, loss("cpu")?);
        assert!((got - want).abs() < 1e-3, "{got}, not {want}");
        assert_eq!(foldspar::gpu::counts(Device::Gpu(0)).fallbacks, 0);
        Ok(())
    }
}
