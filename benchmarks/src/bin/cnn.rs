//! Times a training step of the CNN that the arguments describe. `python/cnn.py` has the models and the notation.
//!
//! Usage: cnn SECONDS BATCH,CHANNELS,HEIGHT,WIDTH LAYER...

use std::time::Duration;

use foldspar::nn::{self, ConvLayerOptions, Sequential};
use foldspar::optim::{Sgd, SgdOptions};
use foldspar::prelude::*;
use foldspar_benchmarks::{report, time};
use foldspar_harness::cnn::{Cnn, LEARNING_RATE, MOMENTUM, Spec};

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

fn layers(specs: &[Spec]) -> Result<Sequential> {
    specs.iter().try_fold(Sequential::new(), |model, spec| {
        Ok(match *spec {
            Spec::Conv { inputs, outputs, kernel, stride, padding, groups, bias } => {
                let options =
                    ConvLayerOptions::new().stride(stride).padding(padding).groups(groups).bias(bias);
                model.then(nn::Conv2d::with(inputs, outputs, kernel, options)?)
            }
            Spec::Norm { channels } => model.then(nn::BatchNorm2d::new(channels)?),
            Spec::Linear { inputs, outputs } => model.then(nn::Linear::new(inputs, outputs)?),
            Spec::Max { kernel } => model.then(nn::MaxPool2d::new(kernel)),
            Spec::Avg { kernel } => model.then(nn::AvgPool2d::new(kernel)),
            Spec::Mean => model.then(nn::AdaptiveAvgPool2d::new(1)),
            Spec::Relu => model.then_fn(Tensor::relu),
            Spec::Flatten => model.then_fn(|x| x.flatten(1, -1)),
            Spec::Residual { ref body, ref shortcut } => {
                model.then(Residual { body: layers(body)?, shortcut: layers(shortcut)? })
            }
        })
    })
}

fn main() -> foldspar_harness::Result<()> {
    let mut words = std::env::args().skip(1);
    let seconds =
        words.next().and_then(|word| word.parse().ok()).expect("the first argument is the seconds to take");
    let cnn = Cnn::parse(words)?;
    let images = Tensor::randn(cnn.batch)?;
    let labels = Tensor::from_vec([cnn.batch[0]], cnn.labels())?;
    let model = layers(&cnn.layers)?;
    let mut optimizer = Sgd::with(model.parameters(), LEARNING_RATE, SgdOptions::new().momentum(MOMENTUM))?;
    let mut step = || {
        optimizer.zero_grad();
        model.forward(&images).cross_entropy(&labels, Reduction::Mean).backward()?;
        optimizer.step()
    };
    step()?;
    report("seconds", time(Duration::from_secs_f64(seconds), || step().expect("the first step succeeded")));
    Ok(())
}
