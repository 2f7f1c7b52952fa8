//! Training steps of small language models, for `python/transformer.py`. A line of input describes a model, or gives
//! the seconds for which to time the latest.

use std::time::Duration;

use foldspar::nn::{
    AttentionMasks, Embedding, LayerNorm, Linear, TransformerEncoderLayer, TransformerOptions,
};
use foldspar::optim::AdamW;
use foldspar::prelude::*;
use foldspar_benchmarks::time;

/// A causal block that normalises first, with attention written out.
#[derive(Module)]
struct Block {
    norms: [LayerNorm; 2],
    qkv: Linear,
    out: Linear,
    up: Linear,
    down: Linear,
    heads: usize,
    dropout: f64,
}

impl Block {
    fn new(width: usize, heads: usize, dropout: f64) -> Result<Block> {
        Ok(Block {
            norms: [LayerNorm::new([width])?, LayerNorm::new([width])?],
            qkv: Linear::new(width, 3 * width)?,
            out: Linear::new(width, width)?,
            up: Linear::new(width, 4 * width)?,
            down: Linear::new(4 * width, width)?,
            heads,
            dropout,
        })
    }

    fn forward(&self, x: &Tensor, future: &Tensor) -> Result<Tensor> {
        let size = x.size(2)? / self.heads;
        let parts = self.qkv.forward(&self.norms[0].forward(x)?).chunks(2)?;
        let [q, k, v] = parts.map(|part| part.unflatten(2, [self.heads, size]).transpose(1, 2));
        let scores = q.matmul(&k.transpose(2, 3)?).div((size as f64).sqrt());
        let weights = scores.masked_fill(future, f64::NEG_INFINITY).softmax(3).dropout(self.dropout, true);
        let mixed = weights.matmul(&v?).transpose(1, 2).reshape(x.shape())?;
        let x = x.add(self.out.forward(&mixed).dropout(self.dropout, true))?;
        let hidden = self.up.forward(&self.norms[1].forward(&x)?).gelu()?;
        x.add(self.down.forward(&hidden).dropout(self.dropout, true))
    }
}

#[derive(Module)]
struct Model {
    tokens: Embedding,
    positions: Embedding,
    layers: Vec<TransformerEncoderLayer>,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

type Failure = Box<dyn std::error::Error>;

/// A training step of the model that `config` describes.
fn trainer(config: &str) -> Result<impl FnMut() -> Result<()> + use<>, Failure> {
    let words: Vec<&str> = config.split(' ').collect();
    let [style, dropout, ref sizes @ ..] = words[..] else { return Err("a model needs eight words".into()) };
    let sizes: Vec<usize> = sizes.iter().map(|size| size.parse()).collect::<Result<_, _>>()?;
    let [width, heads, depth, batch, length, words] = sizes[..] else {
        return Err("a model needs six sizes".into());
    };
    let (dropout, is_decoder) = (dropout.parse()?, style == "decoder");

    manual_seed(0);
    let options = TransformerOptions::new().dim_feedforward(4 * width).dropout(dropout).batch_first(true);
    let options = if is_decoder { options.activation(Tensor::gelu).norm_first(true) } else { options };
    let mut model = Model {
        tokens: Embedding::new(words, width)?,
        positions: Embedding::new(length, width)?,
        layers: Vec::new(),
        blocks: Vec::new(),
        norm: LayerNorm::new([width])?,
        head: Linear::new(width, words)?,
    };
    for _ in 0..depth {
        match style {
            "manual" => model.blocks.push(Block::new(width, heads, dropout)?),
            _ => model.layers.push(TransformerEncoderLayer::with(width, heads, options.clone())?),
        }
    }
    let mut optimizer = AdamW::new(model.parameters(), 1e-4)?;
    let (places, masks) = (Tensor::arange(0, length, 1)?, AttentionMasks::new().is_causal(is_decoder));
    let future = places.unsqueeze(1).lt(&places)?;

    Ok(move || {
        let [input, target] = Tensor::randint(0, words as i64, [2 * batch, length]).chunks(0)?;
        let mut x = model.tokens.forward(&input).add(model.positions.forward(&places))?;
        x = model.layers.iter().try_fold(x, |x, layer| layer.forward_with(&x, &masks))?;
        x = model.blocks.iter().try_fold(x, |x, block| block.forward(&x, &future))?;
        let logits = model.head.forward(&model.norm.forward(&x)?).flatten(0, 1);
        optimizer.zero_grad();
        logits.cross_entropy(&target.flatten(0, 1)?, Reduction::Mean).backward()?;
        optimizer.step()
    })
}

fn main() -> Result<(), Failure> {
    let mut step = None;
    for line in std::io::stdin().lines() {
        let line = line?;
        if let (Ok(seconds), Some(step)) = (line.parse(), &mut step) {
            let step: &mut dyn FnMut() -> Result<()> = step;
            println!("{}", time(Duration::try_from_secs_f64(seconds)?, || step().expect("it worked before")));
        } else {
            step.insert(trainer(&line)?)()?;
            println!("ready");
        }
    }
    Ok(())
}
