use candle_core::Device::Cpu;
use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor};
use candle_nn::{BatchNormConfig, Conv2dConfig, Optimizer, SGD, VarBuilder, VarMap};
use foldspar_harness::cnn::{Cnn, LEARNING_RATE, Spec};
use foldspar_peers::{decline, serve_runs};

type Layer = Box<dyn Fn(&Tensor) -> Result<Tensor>>;

fn layer(spec: &Spec, vars: VarBuilder) -> Result<Layer> {
    Ok(match *spec {
        Spec::Conv { inputs, outputs, kernel, stride, padding, groups, bias } => {
            let config = Conv2dConfig { stride, padding, groups, ..Default::default() };
            let new = if bias { candle_nn::conv2d } else { candle_nn::conv2d_no_bias };
            let conv = new(inputs, outputs, kernel, config, vars)?;
            Box::new(move |x| x.apply(&conv))
        }
        Spec::Norm { channels } => {
            let norm = candle_nn::batch_norm(channels, BatchNormConfig::default(), vars)?;
            Box::new(move |x| norm.forward_train(x))
        }
        Spec::Linear { inputs, outputs } => {
            let linear = candle_nn::linear(inputs, outputs, vars)?;
            Box::new(move |x| x.apply(&linear))
        }
        Spec::Max { kernel } => Box::new(move |x| x.max_pool2d(kernel)),
        Spec::Avg { kernel } => Box::new(move |x| x.avg_pool2d(kernel)),
        Spec::Mean => Box::new(|x| x.mean_keepdim((2, 3))),
        Spec::Relu => Box::new(Tensor::relu),
        Spec::Flatten => Box::new(|x| x.flatten_from(1)),
        Spec::Residual { ref body, ref shortcut } => {
            let (body, shortcut) = (layers(body, vars.pp("body"))?, layers(shortcut, vars.pp("shortcut"))?);
            Box::new(move |x| body(x)? + shortcut(x)?)
        }
    })
}

fn layers(specs: &[Spec], vars: VarBuilder) -> Result<Layer> {
    let layers = specs.iter().enumerate().map(|(at, spec)| layer(spec, vars.pp(at)));
    let layers = layers.collect::<Result<Vec<_>>>()?;
    Ok(Box::new(move |x| layers.iter().try_fold(x.clone(), |x, layer| layer(&x))))
}

/// A parameter that has no gradient. Some of candle's operations cut the graph without an error.
fn unreached(vars: &VarMap, gradients: &GradStore) -> Option<String> {
    let vars = vars.data().lock().expect("no other thread uses the variables");
    let mut parameters = vars.iter().filter(|(name, _)| !name.contains("running_"));
    parameters.find(|(_, var)| gradients.get(var).is_none()).map(|(name, _)| name.clone())
}

/// `check` gives the loss of the first step.
pub fn serve(cnn: &Cnn) -> foldspar_harness::Result<()> {
    let images = Tensor::randn(0f32, 1.0, &cnn.batch, &Cpu)?;
    let labels = Tensor::new(cnn.labels(), &Cpu)?;
    let vars = VarMap::new();
    let model = layers(&cnn.layers, VarBuilder::from_varmap(&vars, DType::F32, &Cpu))?;
    let loss = || candle_nn::loss::cross_entropy(&model(&images)?, &labels);
    // candle's SGD has no momentum, so its step does less than the others'.
    let mut optimizer = SGD::new(vars.all_vars(), LEARNING_RATE)?;
    let first = loss()?;
    match first.backward().map(|gradients| unreached(&vars, &gradients)) {
        Err(error) => return decline(&format!("a gradient: {error}")),
        Ok(Some(name)) => return decline(&format!("a gradient for {name}")),
        Ok(None) => {}
    }
    serve_runs(first.to_scalar::<f32>()?.into(), || Ok(optimizer.backward_step(&loss()?)?))
}
