//! Trains the Tree-LSTM example's model between two timings of the processor's peak, and counts the arithmetic that it
//! does, for `python/tree_lstm.py`: `tree_lstm_peak SST_FOLDER TREES`.

// The example's files hold more than training needs.
#![allow(dead_code)]

#[path = "../../../crates/foldspar/examples/tree_lstm/model.rs"]
mod model;
#[path = "../../../crates/foldspar/examples/tree_lstm/sst.rs"]
mod sst;
#[path = "../../../crates/foldspar/examples/tree_lstm/tree.rs"]
mod tree;

use std::env;
use std::error::Error;
use std::time::Instant;

use foldspar::data::Batcher;
use foldspar::fold::Fold;
use foldspar::optim::Adagrad;
use foldspar::prelude::*;
use foldspar_benchmarks::{peak_flops, report};

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let [_, folder, trees] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: tree_lstm_peak SST_FOLDER TREES".into());
    };
    let mut corpus = sst::read(folder.as_ref())?;
    corpus.train.truncate(trees.parse()?);
    let model = model::TreeLstm::new(corpus.words, corpus.classes)?;
    let (encoder, mut optimizer) = (model.encoder(), Adagrad::new(model.parameters(), 0.05)?);
    let peak = peak_flops(foldspar::num_threads());
    let (start, before) = (Instant::now(), foldspar_cpu::multiply_adds());
    for batch in Batcher::new(&corpus.train, 25)?.epoch()? {
        let labels: Vec<i64> = batch.iter().flat_map(|tree| &tree.labels).copied().collect();
        let logits = encoder.logits(Fold::new(), &batch)?;
        optimizer.zero_grad();
        logits.cross_entropy(&Tensor::from_vec([labels.len()], labels)?, Reduction::Sum).backward()?;
        optimizer.step()?;
    }
    let seconds = start.elapsed().as_secs_f64();
    report("trees_per_second", corpus.train.len() as f64 / seconds);
    report("flops", 2.0 * (foldspar_cpu::multiply_adds() - before) as f64 / seconds);
    report("peak", peak.max(peak_flops(foldspar::num_threads())));
    Ok(())
}
