//! A binary Tree-LSTM (Tai, Socher and Manning, 2015), written for one node at a time.

use foldspar::fold::{Fold, Node};
use foldspar::nn::{Embedding, EmbeddingOptions, Linear, init};
use foldspar::prelude::*;
use foldspar::{Compiled, compile};

use crate::tree::{Content, Tree};

const EMBEDDING: usize = 300;
const HIDDEN: usize = 150;

#[derive(Module)]
pub struct TreeLstm {
    embedding: Embedding,
    leaf_gates: Linear,
    branch_gates: Linear,
    classifier: Linear,
}

impl TreeLstm {
    pub fn new(words: usize, classes: usize) -> Result<TreeLstm> {
        let vectors = init::uniform([words, EMBEDDING], -0.05, 0.05)?;
        Ok(TreeLstm {
            embedding: Embedding::from_pretrained_with(vectors, EmbeddingOptions::new().sparse(true))?,
            leaf_gates: Linear::new(EMBEDDING, 3 * HIDDEN)?,
            branch_gates: Linear::new(2 * HIDDEN, 5 * HIDDEN)?,
            classifier: Linear::new(HIDDEN, classes)?,
        })
    }

    fn leaf(&self, word: &Tensor) -> Result<[Tensor; 2]> {
        let [i, o, u] = self.leaf_gates.forward(&self.embedding.forward(word)?).chunks(1)?;
        let c = i.sigmoid().mul(u.tanh())?;
        Ok([o.sigmoid().mul(c.tanh())?, c])
    }

    fn branch(&self, hl: &Tensor, cl: &Tensor, hr: &Tensor, cr: &Tensor) -> Result<[Tensor; 2]> {
        let [i, fl, fr, o, u] = self.branch_gates.forward(&Tensor::cat(&[hl, hr], 1)?).chunks(1)?;
        let c = i.sigmoid().mul(u.tanh()).add(fl.sigmoid().mul(cl)).add(fr.sigmoid().mul(cr))?;
        Ok([o.sigmoid().mul(c.tanh())?, c])
    }

    /// Compiles the two kinds of node, which fuses their gates. The result follows the weights as they train.
    pub fn encoder(&self) -> Encoder<'_> {
        Encoder {
            leaf: compile(|[word]| self.leaf(word)),
            branch: compile(|[hl, cl, hr, cr]| self.branch(hl, cl, hr, cr)),
            classifier: &self.classifier,
        }
    }
}

/// Runs a [`TreeLstm`] on batches of trees.
pub struct Encoder<'a> {
    leaf: Compiled<'a, 1, 2>,
    branch: Compiled<'a, 4, 2>,
    classifier: &'a Linear,
}

impl Encoder<'_> {
    /// One row of logits for each node of each tree, in order.
    pub fn logits<'a>(&'a self, mut fold: Fold<'a>, trees: &[&Tree]) -> Result<Tensor> {
        let leaf = fold.op("leaf", |word| self.leaf.call(word));
        let branch = fold.op("branch", |children| self.branch.call(children));
        let classify = fold.op("classify", |[h]| self.classifier.forward(h));

        let mut logits = Vec::new();
        for tree in trees {
            let mut states: Vec<[Node; 2]> = Vec::new();
            for node in &tree.nodes {
                let [h, c] = match *node {
                    Content::Word(word) => fold.add(leaf, [word.into()])?,
                    Content::Children(left, right) => {
                        let ([hl, cl], [hr, cr]) = (states[left], states[right]);
                        fold.add(branch, [hl.into(), cl.into(), hr.into(), cr.into()])?
                    }
                };
                states.push([h, c]);
                logits.extend(fold.add(classify, [h.into()])?);
            }
        }
        fold.run(&logits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batching_changes_neither_logits_nor_gradients() -> Result<()> {
        foldspar::manual_seed(1);
        let corpus = crate::listops::generate(4, 0)?;
        let model = TreeLstm::new(corpus.words, corpus.classes)?;
        let encoder = model.encoder();
        let results = |fold| {
            model.zero_grad();
            let logits = encoder.logits(fold, &corpus.train.iter().collect::<Vec<_>>())?;
            logits.pow(2).sum().backward()?;
            model
                .parameters()
                .iter()
                .map(|param| param.grad())
                .chain([Ok(logits)])
                .collect::<Result<Vec<_>>>()
        };
        for (batched, alone) in results(Fold::new())?.iter().zip(results(Fold::unbatched())?) {
            let scale = alone.abs().max().item::<f32>()?;
            assert!(scale > 0.0 && batched.sub(&alone).abs().max().item::<f32>()? < 1e-4 * scale);
        }
        Ok(())
    }
}
