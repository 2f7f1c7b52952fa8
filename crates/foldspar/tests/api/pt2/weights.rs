//! A loaded model is a module: it trains, and takes other weights.

use std::fs;
use std::path::Path;

use foldspar::io;
use foldspar::optim::Sgd;
use foldspar::prelude::*;
use foldspar::pt2::{LoadOptions, Model};

use super::{fixture, load};
use crate::support::assert_close;

#[test]
fn weights_keep_their_names_ties_strides_and_types() -> Result<()> {
    let model = load("weights")?;
    let state = model.state_dict()?;
    let mut names: Vec<&str> = state.names().collect();
    names.sort_unstable();
    assert_eq!(names, ["brain", "half_", "mask", "nothing", "strided", "tied", "twin"]);
    assert_eq!(model.parameters().len(), 5);
    assert_eq!(state.get("strided")?, [1., 4., 2., 5.]);
    assert_eq!(state.get("strided")?.strides(), [1, 3]);
    assert_eq!((state.get("half_")?.dtype(), state.get("brain")?.dtype()), (DType::F16, DType::BF16));
    for (name, param) in model.named_parameters() {
        assert_eq!(param.get().requires_grad(), name != "half_", "{name}");
    }
    Ok(())
}

#[test]
fn a_model_outlives_its_file_and_if_copied_an_overwrite_too() -> Result<()> {
    let (path, x) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("overwritten.pt2"), Tensor::ones([2, 4])?);
    let want = load("mlp")?.run(&[&x])?.remove(0);
    for mmap in [false, true] {
        fs::copy(fixture("mlp.pt2"), &path).unwrap();
        let model = Model::load_with(&path, LoadOptions::new().mmap(mmap).verify(!mmap))?;
        if mmap { fs::remove_file(&path) } else { fs::write(&path, "") }.unwrap();
        assert_close(&model.run(&[&x])?[0], &want, &format!("mmap {mmap}"));
    }
    Ok(())
}

#[test]
fn gradients_are_pytorchs_and_stop_where_the_model_turned_them_off() -> Result<()> {
    for file in ["mlp", "mlp.core", "modes", "sweeps"] {
        let model = load(file)?;
        let want = io::load(fixture(&format!("{}.gradients.safetensors", file.trim_end_matches(".core"))))?;
        model.forward(&[&want.get("x")?])?[0].square().sum().backward()?;
        assert_eq!(model.parameters().len(), want.len() - 1, "{file}");
        for (name, param) in model.named_parameters() {
            assert_close(&param.grad()?, &want.get(&name)?, &format!("{file}: {name}"));
        }
    }
    Ok(())
}

#[test]
fn plans_see_trained_and_loaded_weights_and_the_file_does_not() -> Result<()> {
    let (model, x) = (load("mlp")?, Tensor::ones([2, 4])?);
    let before = model.run(&[&x])?.remove(0);
    let mut sgd = Sgd::new(model.parameters(), 0.05)?;
    model.forward(&[&x])?[0].square().sum().backward()?;
    sgd.step()?;
    let after = model.run(&[&x])?.remove(0);
    assert!(after.square().sum().item::<f32>()? < before.square().sum().item()?);
    assert_close(&after, &model.forward(&[&x])?[0], "trained");

    let fresh = load("mlp")?;
    assert_close(&fresh.run(&[&x])?[0], &before, "from the file");
    fresh.load_state_dict(&model.state_dict()?)?;
    assert_close(&fresh.run(&[&x])?[0], &after, "loaded");
    Ok(())
}

#[test]
fn a_written_buffer_persists_and_a_written_input_does_not() -> Result<()> {
    for file in ["stateful", "stateful.core"] {
        let (model, x) = (load(file)?, Tensor::ones([2, 2])?);
        let start = model.state_dict()?;
        model.run(&[&x])?;
        model.forward(&[&x])?;
        assert_eq!(model.state_dict()?.get("history")?, [0., 0., 2., 2.], "{file}");
        assert_eq!(x, [1.; 4], "{file}");
        model.load_state_dict(&start)?;
        model.run(&[&x])?;
        assert_eq!(model.state_dict()?.get("calls")?.item::<i64>()?, 1, "{file}");
    }
    Ok(())
}
