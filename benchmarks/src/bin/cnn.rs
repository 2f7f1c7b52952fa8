//! Times a training step of the CNN that the arguments describe. `python/cnn.py` has the models and the notation.
//!
//! Usage: cnn SECONDS BATCH,CHANNELS,HEIGHT,WIDTH LAYER...

use std::time::Duration;

use foldspar::nn::{self, ConvLayerOptions, Sequential};
use foldspar::optim::{Sgd, SgdOptions};
use foldspar::prelude::*;
use foldspar_benchmarks::{report, time};

#[derive(Module)]
struct Residual {
    body: Sequential,
    shortcut: Sequential,
}

impl Layer for Residual {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.body.forward(input).add(self.shortcut.forward(input))
    }
}

fn numbers(text: &str) -> Vec<usize> {
    text.split(',').filter_map(|number| number.parse().ok()).collect()
}

/// The layers up to the end of the words, or of a branch.
fn layers(words: &mut dyn Iterator<Item = String>) -> Result<Sequential> {
    let mut model = Sequential::new();
    while let Some(word) = words.next() {
        model = match (word.split(',').next().unwrap_or_default(), &numbers(&word)[..]) {
            ("conv", &[inputs, outputs, kernel, stride, padding, groups, bias]) => {
                let options =
                    ConvLayerOptions::new().stride(stride).padding(padding).groups(groups).bias(bias == 1);
                model.then(nn::Conv2d::with(inputs, outputs, kernel, options)?)
            }
            ("norm", &[channels]) => model.then(nn::BatchNorm2d::new(channels)?),
            ("linear", &[inputs, outputs]) => model.then(nn::Linear::new(inputs, outputs)?),
            ("max", &[kernel]) => model.then(nn::MaxPool2d::new(kernel)),
            ("avg", &[kernel]) => model.then(nn::AvgPool2d::new(kernel)),
            ("mean", []) => model.then(nn::AdaptiveAvgPool2d::new(1)),
            ("relu", []) => model.then_fn(Tensor::relu),
            ("flatten", []) => model.then_fn(|x| x.flatten(1, -1)),
            ("(", []) => model.then(Residual { body: layers(words)?, shortcut: layers(words)? }),
            ("+" | ")", []) => break,
            _ => panic!("`{word}` is not a layer"),
        };
    }
    Ok(model)
}

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1);
    let seconds =
        words.next().and_then(|word| word.parse().ok()).expect("the first argument is the seconds to take");
    let images = Tensor::randn(numbers(&words.next().expect("the second argument is the shape of a batch")))?;
    let labels = Tensor::arange(0, images.shape()[0], 1).remainder(10)?;
    let model = layers(&mut words)?;
    let mut optimizer = Sgd::with(model.parameters(), 1e-3, SgdOptions::new().momentum(0.9))?;
    let mut step = || {
        optimizer.zero_grad();
        model.forward(&images).cross_entropy(&labels, Reduction::Mean).backward()?;
        optimizer.step()
    };
    step()?;
    report("seconds", time(Duration::from_secs_f64(seconds), || step().expect("the first step succeeded")));
    Ok(())
}
