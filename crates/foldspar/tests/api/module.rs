use std::collections::BTreeMap;

use foldspar::ErrorKind;
use foldspar::nn::*;
use foldspar::prelude::*;

use crate::support::assert_error;

#[derive(Module)]
struct Pair<M>(M, Option<M>);

#[derive(Module)]
struct Model {
    r#in: Linear,
    blocks: Vec<Pair<Prelu>>,
    heads: BTreeMap<&'static str, Box<dyn Layer>>,
    tied: Param,
    norm: BatchNorm1d,
    mode: Mode,
    #[module(skip)]
    skipped: Param,
}

fn model() -> Result<Model> {
    let first = Linear::new(2, 3)?;
    let head: Box<dyn Layer> =
        Box::new(Sequential::new().then_fn(Tensor::relu).then_named("gain", Prelu::new(1)?)?);
    Ok(Model {
        tied: first.weight.clone(),
        r#in: first,
        blocks: vec![Pair(Prelu::new(1)?, None), Pair(Prelu::new(1)?, Some(Prelu::new(1)?))],
        heads: [("main", head)].into(),
        norm: BatchNorm1d::new(3)?,
        mode: Mode::default(),
        skipped: Param::new(Tensor::ones([1])?),
    })
}

#[test]
fn parameters_have_dotted_names_and_a_tied_one_is_listed_once() -> Result<()> {
    let names: Vec<String> = model()?.named_parameters().into_iter().map(|(name, _)| name).collect();
    let blocks = ["blocks.0.0.weight", "blocks.1.0.weight", "blocks.1.1.weight"];
    let rest = ["heads.main.gain.weight", "norm.weight", "norm.bias"];
    assert_eq!(names, [&["in.weight", "in.bias"][..], &blocks, &rest].concat());
    Ok(())
}

#[test]
fn a_tied_parameter_collects_the_gradients_of_all_its_uses_until_they_are_zeroed() -> Result<()> {
    let model = model()?;
    model.r#in.weight.get().add(model.tied.get().mul(2)).backward()?;
    assert_eq!(model.tied.grad()?, [3.0; 6]);
    model.zero_grad();
    assert_error(model.tied.grad(), ErrorKind::Gradient, &["no gradient"]);
    Ok(())
}

#[test]
fn train_and_eval_set_the_mode() -> Result<()> {
    let model = model()?;
    assert!(model.mode.is_training());
    model.eval();
    assert!(!model.mode.is_training());
    model.train();
    assert!(model.mode.is_training());
    Ok(())
}

#[test]
fn convert_changes_floats_only_and_keeps_ties() -> Result<()> {
    let model = model()?;
    model.to(DType::F64)?;
    let dtype = |buffer: &Option<Buffer>| buffer.as_ref().unwrap().get().dtype();
    assert_eq!(
        (dtype(&model.norm.running_var), dtype(&model.norm.num_batches_tracked)),
        (DType::F64, DType::I64)
    );
    assert_eq!(model.skipped.get().dtype(), DType::F32);
    model.norm.forward(&model.r#in.forward(&Tensor::randn_with([4, 2], DType::F64)?)?).backward()?;
    assert_eq!(model.tied.grad()?.dtype(), DType::F64);
    Ok(())
}

#[test]
fn a_write_to_a_cell_shows_in_its_clones_but_not_in_values_taken_before() -> Result<()> {
    let (param, buffer) = (Param::new(Tensor::ones([2])?), Buffer::new(Tensor::ones([2])?.with_grad()));
    let (clone, square) = (param.clone(), param.get().mul(param.get())?);
    param.update(|values| values.add_(2))?;
    square.backward()?;
    assert_eq!((clone.get().to_vec::<f32>()?, clone.grad()?.to_vec::<f32>()?), (vec![3.0; 2], vec![2.0; 2]));
    param.set(Tensor::zeros([2])?);
    assert_eq!(param.grad()?, [2.0, 2.0]);
    param.set(Tensor::zeros([3])?);
    assert!(param.grad().is_err() && param.get().requires_grad());
    param.set_requires_grad(false);
    buffer.clone().update(|values| values.mul_(5))?;
    assert!(!clone.get().requires_grad() && !buffer.get().requires_grad() && buffer.get() == [5.0, 5.0]);
    Ok(())
}

#[test]
fn initial_values_have_pytorchs_spread() -> Result<()> {
    manual_seed(0);
    let (shape, even) = ([100, 50, 4], |bound: f64| bound / 3f64.sqrt());
    let first = |module: &dyn Module| module.parameters()[0].get();
    let whole = Transformer::with(50, 1, 1, 1, TransformerOptions::new().dim_feedforward(150))?;
    let cases = [
        ("uniform", init::uniform(shape, 1.0, 3.0)?, 2.0, even(1.0)),
        ("normal", init::normal(shape, -1.0, 0.5)?, -1.0, 0.5),
        ("xavier_uniform", init::xavier_uniform(shape, 3.0)?, 0.0, 3.0 / 300f64.sqrt()),
        ("xavier_normal", init::xavier_normal(shape, 3.0)?, 0.0, 3.0 / 300f64.sqrt()),
        ("kaiming_uniform", init::kaiming_uniform(shape, 2.0)?, 0.0, 2.0 / 200f64.sqrt()),
        ("kaiming_normal", init::kaiming_normal(shape, 2.0)?, 0.0, 2.0 / 200f64.sqrt()),
        ("Linear", first(&Linear::new(400, 50)?), 0.0, even(0.05)),
        ("Bilinear", first(&Bilinear::new(25, 40, 20)?), 0.0, even(0.2)),
        ("Embedding", first(&Embedding::new(400, 50)?), 0.0, 1.0),
        ("Lstm", first(&Lstm::new(50, 100)?), 0.0, even(0.1)),
        ("MultiheadAttention", first(&MultiheadAttention::new(50, 1)?), 0.0, 0.1),
        ("Transformer", whole.decoder.layers[0].linear1.weight.get(), 0.0, 0.1),
    ];
    for (name, values, mean, std) in cases {
        let (got_mean, got_std) = (values.mean().item::<f64>()?, values.std().item::<f64>()?);
        assert!((got_mean - mean).abs() < 0.04 * std && (got_std / std - 1.0).abs() < 0.03, "{name}");
    }
    let table = Embedding::with(3, 2, EmbeddingOptions::new().padding_idx(1))?.weight.get();
    assert_eq!(table.eq(0).sum_dim(1, false)?, [0, 2, 0]);
    assert_error(init::uniform([2], 1.0, 0.0), ErrorKind::Value, &["uniform", "1 to 0"]);
    assert_error(init::xavier_normal([2], 1.0), ErrorKind::Shape, &["xavier_normal", "[2]"]);
    Ok(())
}

#[test]
fn a_seed_repeats_the_initial_values() -> Result<()> {
    let draw = |seed| {
        manual_seed(seed);
        Linear::new(3, 3)?.weight.get().to_vec::<f32>()
    };
    assert!(draw(1)? == draw(1)? && draw(1)? != draw(2)?);
    Ok(())
}

#[test]
fn buffers_have_dotted_names() -> Result<()> {
    let names: Vec<String> = model()?.named_buffers().into_iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["norm.running_mean", "norm.running_var", "norm.num_batches_tracked"]);
    Ok(())
}

#[test]
fn a_module_freezes_and_thaws_its_parameters_alone() -> Result<()> {
    let model = model()?;
    for trains in [false, true] {
        model.set_requires_grad(trains);
        assert!(model.parameters().iter().all(|param| param.get().requires_grad() == trains));
        assert!(model.named_buffers().iter().all(|(_, buffer)| !buffer.get().requires_grad()));
    }
    Ok(())
}

#[test]
fn softmin_is_a_layer() -> Result<()> {
    assert_eq!(Softmin::new(0).forward(&Tensor::new([2], [0., 1000.])?)?, [1, 0]);
    Ok(())
}

#[test]
fn a_padding_row_costs_only_itself_and_holds_no_negative_zero() -> Result<()> {
    let options = EmbeddingOptions::new().padding_idx(-1);
    assert_eq!(Embedding::with(1 << 40, 0, options.clone())?.weight.get().shape(), [1 << 40, 0]);
    assert_eq!(Embedding::with(2, 64, options)?.weight.get().index(1).signbit()?, [false; 64]);
    Ok(())
}
