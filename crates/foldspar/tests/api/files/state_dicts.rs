use foldspar::io::{self, StateDict};
use foldspar::nn::{Buffer, Linear, Param};
use foldspar::optim::{Adagrad, Adam, AdamOptions, Sgd, SgdOptions};
use foldspar::prelude::*;
use foldspar::{ErrorKind, MemoryFormat};

use super::fixture;
use crate::support::{assert_close, assert_error};

#[derive(Module)]
struct Tied {
    input: Param,
    output: Param,
    count: Buffer,
    kernel: Param,
}

fn tied() -> Result<Tied> {
    let (input, kernel) =
        (Param::new(Tensor::zeros([2])?), Tensor::zeros_with([1, 2, 2, 1], MemoryFormat::ChannelsLast)?);
    Ok(Tied {
        output: input.clone(),
        input,
        count: Buffer::new(Tensor::full([], 0)?),
        kernel: Param::new(kernel),
    })
}

fn ones(shapes: &[(&str, &[usize])]) -> Result<StateDict> {
    shapes.iter().map(|&(name, shape)| Ok((name, Tensor::ones_with(shape, DType::F16)?))).collect()
}

#[test]
fn loading_keeps_types_formats_and_ties_and_leaves_earlier_state_dicts_alone() -> Result<()> {
    let model = tied()?;
    let before = model.state_dict()?;
    assert_eq!(before.names().collect::<Vec<_>>(), ["input", "output", "count", "kernel"]);
    model.load_state_dict(&ones(&[("output", &[2]), ("count", &[]), ("kernel", &[1, 2, 2, 1])])?)?;
    assert_close(&model.input.get(), &Tensor::ones([2])?, "input");
    assert_close(&model.count.get(), &Tensor::full([], 1)?, "count");
    assert_eq!(model.kernel.get().memory_format(), MemoryFormat::ChannelsLast);
    assert!(model.input.get().requires_grad() && !model.count.get().requires_grad());
    assert_eq!(before.get("input")?, [0., 0.]);
    Ok(())
}

#[test]
fn a_misfit_lists_every_name_and_changes_nothing() -> Result<()> {
    let model = tied()?;
    let mut state = ones(&[("input", &[2]), ("kernel", &[4]), ("a", &[]), ("b", &[])])?;
    let faults =
        ["load_state_dict", "missing: count", "extra: a, b", "misshapen: kernel is [4], not [1, 2, 2, 1]"];
    assert_error(model.load_state_dict(&state), ErrorKind::Shape, &faults);
    assert_error(model.load_partial_state_dict(&state), ErrorKind::Shape, &faults[3..]);
    assert_eq!(model.input.get(), [0., 0.]);

    state.remove("kernel");
    let misfit = model.load_partial_state_dict(&state)?;
    assert_eq!([misfit.missing_keys, misfit.unexpected_keys], [["count", "kernel"], ["a", "b"]]);
    assert_eq!(model.input.get(), [1., 1.]);
    let whole = io::load(fixture("adam.pt"))?;
    assert_error(Linear::new(3, 2)?.load_state_dict(&whole), ErrorKind::Shape, &["child(\"model\")"]);
    Ok(())
}

#[test]
fn training_continues_from_a_checkpoint_of_pytorchs() -> Result<()> {
    let model = Linear::new(3, 2)?;
    let mut adam = Adam::new(model.parameters(), 1.)?;
    let mut sgd = Sgd::with(model.parameters(), 1., SgdOptions::new().momentum(0.9).dampening(0.5))?;
    for (file, optimizer) in [("adam.pt", &mut adam as &mut dyn Optimizer), ("sgd.pt", &mut sgd)] {
        let saved = io::load(fixture(file))?;
        model.load_state_dict(&saved.child("model"))?;
        optimizer.load_state_dict(&saved.child("optimizer"))?;
        optimizer.zero_grad();
        let y = model.forward(&saved.get("x")?)?;
        y.mul(&y).backward()?;
        optimizer.step()?;
        assert_close(&model.weight.get(), &saved.get("after.weight")?, file);
    }
    Ok(())
}

#[test]
fn an_optimiser_refuses_the_state_of_another() -> Result<()> {
    let (saved, params) = (io::load(fixture("adam.pt"))?.child("optimizer"), Linear::new(3, 2)?.parameters());
    let mut amsgrad = Adam::with(params.clone(), 1., AdamOptions::new().amsgrad(true))?;
    assert_error(amsgrad.load_state_dict(&saved), ErrorKind::Shape, &["missing: state.0.max_exp_avg_sq"]);
    assert_eq!(amsgrad.lr(), 1.);
    let mut wider = Adam::new(Linear::new(4, 2)?.parameters(), 1.)?;
    assert_error(wider.load_state_dict(&saved), ErrorKind::Shape, &["state.0.exp_avg is [2, 3], not [2, 4]"]);
    assert_error(
        Adam::new([params[0].clone()], 1.)?.load_state_dict(&saved),
        ErrorKind::Value,
        &["for 2 parameters"],
    );
    assert_error(
        Adagrad::new(params, 1.)?.load_state_dict(&wider.state_dict()?),
        ErrorKind::Value,
        &["of Adam"],
    );
    assert_error(wider.load_state_dict(&StateDict::new()), ErrorKind::Value, &["not an optimiser's"]);
    let mut negative = saved;
    negative.insert("state.0.step", Tensor::full([], -1)?);
    assert_error(wider.load_state_dict(&negative), ErrorKind::Value, &["state.0.step"]);
    Ok(())
}
