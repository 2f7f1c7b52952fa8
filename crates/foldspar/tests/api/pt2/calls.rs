//! Calls give PyTorch's answers, or say what was expected.

use foldspar::aten::Handle;
use foldspar::io::{self, StateDict};
use foldspar::prelude::*;
use foldspar::pt2::{self, LoadOptions, Model, Port};
use foldspar::{ErrorKind, aten, profile};

use super::{fixture, load};
use crate::support::{assert_close, assert_error, test_devices};

type Call = fn(&Model, &[(&str, &Tensor)]) -> Result<Vec<Tensor>>;

/// Makes each recorded call in turn, and compares the outputs.
fn replay(model: &Model, name: &str, call: Call, what: &str) -> Result<()> {
    replay_on(Device::Cpu, model, name, call, what)
}

fn replay_on(device: Device, model: &Model, name: &str, call: Call, what: &str) -> Result<()> {
    let record = io::load(fixture(&format!("{name}.safetensors")))?;
    assert!(!record.child("0.out").is_empty(), "{what}");
    let calls = (0..).map(|at| record.child(&at.to_string())).take_while(|call| !call.is_empty());
    for (at, recorded) in calls.enumerate() {
        let (inputs, wanted): (StateDict, _) = (recorded.child("in"), recorded.child("out"));
        let inputs: Vec<(&str, Tensor)> = inputs
            .iter()
            .map(|entry| entry.and_then(|(name, input)| Ok((name, input.to(device)?))))
            .collect::<Result<_>>()?;
        let inputs: Vec<(&str, &Tensor)> = inputs.iter().map(|(name, tensor)| (*name, tensor)).collect();
        let outputs = call(model, &inputs).map_err(|error| error.context(what))?;
        assert_eq!(outputs.len(), wanted.len(), "{what}");
        for (position, got) in outputs.iter().enumerate() {
            assert_close(
                got,
                &wanted.get(&position.to_string())?,
                &format!("{what}, call {at}, output {position}"),
            );
        }
    }
    Ok(())
}

#[test]
fn outputs_are_pytorchs_compiled_or_not_and_decomposed_or_not() -> Result<()> {
    #[rustfmt::skip]
    let files = [
        "mlp", "mlp.core", "weights", "weights.core", "nested", "nested.core", "dynamic", "dynamic.core",
        "guarded", "strided", "stateful", "stateful.core", "modes", "modes.core", "branches", "branches.core",
        "loops", "values", "values.core", "sweeps", "sweeps.core", "interrupted", "interrupted.core", "libraries",
        "libraries.core", "tally",
    ];
    for (file, device) in
        files.into_iter().flat_map(|file| test_devices().into_iter().map(move |device| (file, device)))
    {
        for (how, call) in [("run", Model::run_named as Call), ("forward", Model::forward_named)] {
            let (model, what) = (load(file)?, format!("{file} by {how} on {device}"));
            model.to(device)?;
            replay_on(device, &model, file.trim_end_matches(".core"), call, &what)?;
        }
    }
    Ok(())
}

#[test]
fn a_graph_is_found_beside_a_library_among_others_and_compressed() -> Result<()> {
    let models = [
        load("both")?,
        load("deflated")?,
        Model::load_with(fixture("two.pt2"), LoadOptions::new().program("decoder".into()))?,
        Model::load_bytes(&std::fs::read(fixture("mlp.pt2")).unwrap())?,
    ];
    for (at, model) in models.iter().enumerate() {
        replay(model, "mlp", Model::run_named, &format!("model {at}"))?;
    }
    assert_error(load("two"), ErrorKind::Value, &["encoder", "decoder", "`program`"]);
    Ok(())
}

#[test]
fn inference_fuses_kernels_even_around_nodes_that_read_values() -> Result<()> {
    for name in ["weights", "stateful", "stateful.core", "values", "values.core", "interrupted"] {
        let model = load(name)?;
        let inputs = model.example_inputs()?;
        let inputs: Vec<&Tensor> = inputs.iter().collect();
        model.run(&inputs)?;
        let (outputs, planned) = profile::record(|| model.run(&inputs));
        let (_, eager) = profile::record(|| no_grad(|| model.forward(&inputs)));
        assert!(planned.events().len() < eager.events().len(), "{name}:\n{planned}\n{eager}");
        assert!(!outputs?.iter().any(Tensor::requires_grad), "{name}");
    }
    Ok(())
}

#[test]
fn threads_can_share_a_model() -> Result<()> {
    let model = load("dynamic")?;
    std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| replay(&model, "dynamic", Model::run_named, "shared")));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn a_registered_operator_runs_even_if_it_reads_values() -> Result<()> {
    assert_error(load("custom"), ErrorKind::Value, &["tests.shift.default"]);
    aten::register("tests.shift.default", |args| {
        let (x, by): (Tensor, f64) = (args.get("x")?, args.get("by")?);
        let shifted = x.to_vec::<f32>()?.iter().map(|value| value + by as f32).collect();
        Ok(Tensor::from_vec(x.shape(), shifted)?.into())
    })?;
    let model = load("custom")?;
    (0..2).try_for_each(|_| replay(&model, "custom", Model::run_named, "custom"))
}

#[test]
fn a_registered_operator_writes_through_views_decomposed_or_not() -> Result<()> {
    assert_error(load("bumps.core"), ErrorKind::Value, &["lacks: tests.bump.default;"]);
    aten::register("tests.bump.default", |args| {
        let (x, others, by): (Handle, Vec<Handle>, f64) =
            (args.get("x")?, args.get("others")?, args.get("by")?);
        [&x].into_iter().chain(&others).try_for_each(|tensor| tensor.set(&tensor.get().add(by)?))?;
        Ok(x.get().mul(2)?.into())
    })?;
    for file in ["bumps", "bumps.core"] {
        replay(&load(file)?, "bumps", Model::run_named, file)?;
        replay(&load(file)?, "bumps", Model::forward_named, file)?;
    }
    Ok(())
}

#[test]
fn a_singular_matrix_is_refused_decomposed_or_not() -> Result<()> {
    for file in ["libraries", "libraries.core"] {
        let model = load(file)?;
        let inputs = model.example_inputs()?;
        assert_error(
            model.run(&[&inputs[0], &inputs[1], &Tensor::ones([2, 2])?]),
            ErrorKind::Value,
            &["singular"],
        );
    }
    Ok(())
}

#[test]
fn every_missing_operator_is_listed_at_once() -> Result<()> {
    assert_error(load("unsupported"), ErrorKind::Value, &["tests.absent.default, tests.lacking.default"]);
    let summary = pt2::inspect(fixture("unsupported.pt2"))?;
    assert_eq!(summary.missing, ["tests.absent.default", "tests.lacking.default"]);
    assert_eq!(summary.operators["tests.absent.default"], 2);
    Ok(())
}

#[test]
fn a_summary_has_the_flattened_inputs_and_outputs() -> Result<()> {
    let text = |ports: &[Port]| ports.iter().map(Port::to_string).collect::<Vec<_>>();
    let nested = load("nested")?;
    assert_eq!(
        text(&nested.summary().inputs),
        ["pair_0: float32 [2, 3]", "pair_1: float32 [4]", "extra_bias: float32 [4]"]
    );
    assert_eq!(
        text(&nested.summary().outputs),
        ["0: float32 [1, 3]", "1: float32 [1, 3]", "2: int64 []", "3: int64 []"]
    );
    assert_eq!(
        text(&load("dynamic")?.summary().inputs),
        ["x: float32 [s17 <= 8, 3 <= s27 <= 6]", "y: float32 [s17 <= 8, 6 <= 2 * s27 <= 12]"]
    );
    let mlp = load("mlp")?;
    assert_eq!((mlp.summary().parameters, mlp.summary().weight_bytes), (23, 92));
    Ok(())
}

#[test]
fn example_inputs_are_those_of_the_export_or_have_their_sizes() -> Result<()> {
    let want = io::load(fixture("mlp.safetensors"))?.get("0.in.x")?;
    assert_close(&load("mlp")?.example_inputs()?[0], &want, "stored");
    let made_up = load("strided")?.example_inputs()?;
    assert_eq!((&made_up[0].shape()[..], made_up[1].item::<i64>()?), (&[1, 2, 2, 3][..], 4));
    Ok(())
}

#[test]
fn a_wrong_size_says_what_was_expected() -> Result<()> {
    #[rustfmt::skip]
    let cases: [(&str, &[&[usize]], &str); 8] = [
        ("mlp", &[&[2, 5]], "x.shape[1] is 5, and must be 4; expected x: float32 [s77 <= 8, 4], but got float32 [2, 5]"),
        ("mlp", &[&[9, 4]], "x.shape[0] is 9, and must be at most 8"),
        ("mlp", &[&[4]], "wrong rank"),
        ("dynamic", &[&[2, 2], &[2, 4]], "x.shape[1] is 2, and must be at least 3"),
        ("dynamic", &[&[2, 4], &[3, 8]], "y.shape[0] is 3, and must be s17, which is 2"),
        ("dynamic", &[&[2, 4], &[2, 9]], "y.shape[1] is 9, and must be 2 * s27, which is 8"),
        ("guarded", &[&[5]], "only if (x.shape[0] % 3) == 1, but x.shape[0] is 5"),
        ("nested", &[&[2, 3], &[4], &[1]], "extra_bias.shape[0] is 1, and must be 4"),
    ];
    for (name, shapes, words) in cases {
        let inputs: Vec<Tensor> = shapes.iter().map(|&shape| Tensor::zeros(shape)).collect::<Result<_>>()?;
        assert_error(
            load(name)?.run(&inputs.iter().collect::<Vec<_>>()),
            ErrorKind::Shape,
            &["run: ", words],
        );
    }
    Ok(())
}

#[test]
fn a_wrong_name_count_dtype_or_value_says_what_was_expected() -> Result<()> {
    let (model, x) = (load("mlp")?, Tensor::zeros([2, 4])?);
    let takes = "the model takes (x: float32 [s77 <= 8, 4])";
    assert_error(model.run_named(&[("input", &x)]), ErrorKind::Value, &["no input \"input\"", takes]);
    assert_error(model.run_named(&[]), ErrorKind::Value, &["\"x\" is missing", takes]);
    assert_error(model.forward_named(&[("x", &x), ("x", &x)]), ErrorKind::Value, &["forward: ", "twice"]);
    assert_error(model.run(&[&x, &x]), ErrorKind::Value, &["got 2 inputs", takes]);
    assert_error(model.run(&[&x.to(DType::F64)?]), ErrorKind::DType, &["expected x: float32", "got float64"]);
    let refused = load("values")?.run(&[&Tensor::ones([6])?, &Tensor::full([], 0)?]);
    assert_error(refused, ErrorKind::Value, &["run: node ", "u0 >= 1"]);
    Ok(())
}
