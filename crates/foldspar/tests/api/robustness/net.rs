//! A small model with one of most things that training uses.

use foldspar::compile;
use foldspar::fold::Fold;
use foldspar::nn::{BatchNorm1d, Conv1d, Dropout, Embedding, EmbeddingOptions, LayerNorm, Linear};
use foldspar::optim::{Adagrad, Adam, AdamW, Sgd, SgdOptions};
use foldspar::prelude::*;

const WORDS: usize = 12;
const LENGTH: usize = 4;

#[derive(Module)]
pub struct Net {
    /// Optimisers move only the rows of this table that have a gradient, and all of the next.
    words: Embedding,
    places: Embedding,
    conv: Conv1d,
    batch_norm: BatchNorm1d,
    dropout: Dropout,
    cell: Linear,
    norm: LayerNorm,
    out: Linear,
}

impl Net {
    pub fn new(width: usize, device: Device) -> Result<Net> {
        let net = Net {
            words: Embedding::with(WORDS, width, EmbeddingOptions::new().sparse(true))?,
            places: Embedding::new(LENGTH, width)?,
            conv: Conv1d::new(width, width, 2)?,
            batch_norm: BatchNorm1d::new(width)?,
            dropout: Dropout::new(0.25)?,
            cell: Linear::new(width, width)?,
            norm: LayerNorm::new([width])?,
            out: Linear::new(width, WORDS)?,
        };
        net.to(device).map(|()| net)
    }

    pub fn optimizers(&self) -> Result<[Box<dyn Optimizer>; 4]> {
        let momentum = SgdOptions::new().momentum(0.9);
        Ok([
            Box::new(Adam::new([self.words.parameters(), self.places.parameters()].concat(), 0.01)?),
            Box::new(Sgd::with(
                [self.conv.parameters(), self.batch_norm.parameters()].concat(),
                0.01,
                momentum,
            )?),
            Box::new(AdamW::new([self.cell.parameters(), self.norm.parameters()].concat(), 0.01)?),
            Box::new(Adagrad::new(self.out.parameters(), 0.01)?),
        ])
    }

    /// Adds the gradients for `batch` random sentences, and gives their loss.
    pub fn learn(&self, batch: usize) -> Result<Tensor> {
        let device = self.out.weight.get().device();
        let text = Tensor::randint_with(0, WORDS as i64, [batch, LENGTH], device)?;
        let x = self
            .words
            .forward(&text)
            .add(self.places.forward(&Tensor::arange_with(0, LENGTH, 1, device)?))?;
        let x = x.scaled_dot_product_attention(&x, &x).add(&x).transpose(1, 2)?;
        let x = self.dropout.forward(&self.batch_norm.forward(&self.conv.forward(&x)?).relu()?)?;
        let head = compile(|[x]| self.out.forward(&self.norm.forward(x).gelu().dropout(0.1, true)?));
        let loss =
            head.call([&self.summed_up(&x)?])?[0].cross_entropy(&text.select(1, 0)?, Reduction::Mean)?;
        loss.backward().map(|()| loss.detach())
    }

    /// A row for each example of `[batch, width, length]`, by a chain whose length varies with the example.
    fn summed_up(&self, x: &Tensor) -> Result<Tensor> {
        let mut fold = Fold::new();
        let step = fold.op("step", |[state, next]| self.cell.forward(state).add(next).tanh());
        let mut ends = Vec::new();
        for (at, example) in x.split(1, 0)?.into_iter().enumerate() {
            let columns = example.unbind(2)?;
            let mut state = fold.add(step, [(&columns[0]).into(), (&columns[1]).into()])?;
            for column in &columns[2..2 + at % 2] {
                state = fold.add(step, [state[0].into(), column.into()])?;
            }
            ends.extend(state);
        }
        fold.run(&ends)
    }
}
