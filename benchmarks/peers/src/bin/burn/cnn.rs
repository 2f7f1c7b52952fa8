use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::pool::{
    AdaptiveAvgPool2d, AdaptiveAvgPool2dConfig, AvgPool2d, AvgPool2dConfig, MaxPool2d, MaxPool2dConfig,
};
use burn::nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d, Relu};
use burn::optim::momentum::MomentumConfig;
use burn::optim::{GradientsParams, SgdConfig};
use burn::prelude::*;
use burn::tensor::Distribution;
use foldspar_harness::Result;
use foldspar_harness::cnn::{Cnn, LEARNING_RATE, MOMENTUM, Spec};
use foldspar_peers::serve_runs;

/// The rank is part of a tensor's type, so all layers take and give four dimensions, and a linear one flattens.
#[derive(Module, Debug)]
enum Layer {
    Conv(Conv2d),
    Norm(BatchNorm),
    Linear(Linear),
    Max(MaxPool2d),
    Avg(AvgPool2d),
    Mean(AdaptiveAvgPool2d),
    Relu(Relu),
    Residual(Residual),
}

#[derive(Module, Debug)]
struct Residual {
    body: Vec<Layer>,
    shortcut: Vec<Layer>,
}

fn layer(spec: &Spec, device: &Device) -> Option<Layer> {
    Some(match *spec {
        Spec::Conv { inputs, outputs, kernel, stride, padding, groups, bias } => {
            let config = Conv2dConfig::new([inputs, outputs], [kernel; 2])
                .with_stride([stride; 2])
                .with_padding(PaddingConfig2d::Explicit(padding, padding, padding, padding))
                .with_groups(groups)
                .with_bias(bias);
            Layer::Conv(config.init(device))
        }
        Spec::Norm { channels } => Layer::Norm(BatchNormConfig::new(channels).init(device)),
        Spec::Linear { inputs, outputs } => Layer::Linear(LinearConfig::new(inputs, outputs).init(device)),
        Spec::Max { kernel } => Layer::Max(MaxPool2dConfig::new([kernel; 2]).init()),
        Spec::Avg { kernel } => Layer::Avg(AvgPool2dConfig::new([kernel; 2]).init()),
        Spec::Mean => Layer::Mean(AdaptiveAvgPool2dConfig::new([1, 1]).init()),
        Spec::Relu => Layer::Relu(Relu::new()),
        Spec::Flatten => return None,
        Spec::Residual { ref body, ref shortcut } => {
            Layer::Residual(Residual { body: layers(body, device), shortcut: layers(shortcut, device) })
        }
    })
}

fn layers(specs: &[Spec], device: &Device) -> Vec<Layer> {
    specs.iter().filter_map(|spec| layer(spec, device)).collect()
}

fn forward(layers: &[Layer], input: Tensor<4>) -> Tensor<4> {
    layers.iter().fold(input, |x, layer| match layer {
        Layer::Conv(conv) => conv.forward(x),
        Layer::Norm(norm) => norm.forward(x),
        Layer::Linear(linear) => linear.forward(x.flatten::<2>(1, 3)).reshape([0, -1, 1, 1]),
        Layer::Max(pool) => pool.forward(x),
        Layer::Avg(pool) => pool.forward(x),
        Layer::Mean(pool) => pool.forward(x),
        Layer::Relu(relu) => relu.forward(x),
        Layer::Residual(block) => forward(&block.body, x.clone()) + forward(&block.shortcut, x),
    })
}

/// `check` gives the loss of the first step.
pub fn serve(cnn: &Cnn) -> Result<()> {
    let device = Device::flex().autodiff();
    let images = Tensor::random(cnn.batch, Distribution::Normal(0.0, 1.0), &device);
    let labels = Tensor::<1, Int>::from_data(&cnn.labels()[..], &device);
    let mut model = layers(&cnn.layers, &device);
    let cross_entropy = CrossEntropyLossConfig::new().init(&device);
    let momentum = MomentumConfig::new().with_momentum(MOMENTUM).with_dampening(0.0);
    let mut optimizer = SgdConfig::new().with_momentum(Some(momentum)).init();
    let mut step = || {
        let loss = cross_entropy.forward(forward(&model, images.clone()).flatten(1, 3), labels.clone());
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(LEARNING_RATE, std::mem::take(&mut model), gradients);
        loss.into_scalar::<f64>()
    };
    serve_runs(step(), || Ok(step()))
}
