//! Reads the notation in which `python/cnn.py` describes a model: `BATCH,CHANNELS,HEIGHT,WIDTH LAYER...`.

use crate::Result;

pub const LEARNING_RATE: f64 = 1e-3;
pub const MOMENTUM: f64 = 0.9;

pub struct Cnn {
    /// The shape of a batch of images.
    pub batch: [usize; 4],
    pub layers: Vec<Spec>,
}

/// A layer, for each library to build in its own way.
pub enum Spec {
    Conv {
        inputs: usize,
        outputs: usize,
        kernel: usize,
        stride: usize,
        padding: usize,
        groups: usize,
        bias: bool,
    },
    Norm {
        channels: usize,
    },
    Linear {
        inputs: usize,
        outputs: usize,
    },
    Max {
        kernel: usize,
    },
    Avg {
        kernel: usize,
    },
    Mean,
    Relu,
    Flatten,
    Residual {
        body: Vec<Spec>,
        shortcut: Vec<Spec>,
    },
}

impl Cnn {
    pub fn parse(mut words: impl Iterator<Item = String>) -> Result<Cnn> {
        let shape = words.next().unwrap_or_default();
        let batch =
            numbers(&shape).try_into().map_err(|_| format!("`{shape}` is not the shape of a batch"))?;
        Ok(Cnn { batch, layers: layers(&mut words)? })
    }

    /// One of ten classes for each image.
    pub fn labels(&self) -> Vec<i64> {
        (0..10).cycle().take(self.batch[0]).collect()
    }
}

fn numbers(text: &str) -> Vec<usize> {
    text.split(',').filter_map(|number| number.parse().ok()).collect()
}

/// The layers up to the end of the words, or of a branch.
fn layers(words: &mut impl Iterator<Item = String>) -> Result<Vec<Spec>> {
    let mut specs = Vec::new();
    while let Some(word) = words.next() {
        specs.push(match (word.split(',').next().unwrap_or_default(), &numbers(&word)[..]) {
            ("conv", &[inputs, outputs, kernel, stride, padding, groups, bias]) => {
                Spec::Conv { inputs, outputs, kernel, stride, padding, groups, bias: bias == 1 }
            }
            ("norm", &[channels]) => Spec::Norm { channels },
            ("linear", &[inputs, outputs]) => Spec::Linear { inputs, outputs },
            ("max", &[kernel]) => Spec::Max { kernel },
            ("avg", &[kernel]) => Spec::Avg { kernel },
            ("mean", []) => Spec::Mean,
            ("relu", []) => Spec::Relu,
            ("flatten", []) => Spec::Flatten,
            ("(", []) => Spec::Residual { body: layers(words)?, shortcut: layers(words)? },
            ("+" | ")", []) => break,
            _ => return Err(format!("`{word}` is not a layer").into()),
        });
    }
    Ok(specs)
}
