//! The command, as a user runs it on the library's test models.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use foldspar::io::{self, StateDict};
use foldspar::prelude::*;
use foldspar::pt2::Model;
use serde_json::{Value, json};

const MODELS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../foldspar/tests/golden/models");

/// An empty working directory for the calling test. It is kept afterwards, to be looked at.
struct Folder(PathBuf);

impl Folder {
    fn new() -> Folder {
        let test = std::thread::current().name().expect("a test's thread bears its name").to_owned();
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(test);
        let _ = std::fs::remove_dir_all(&path);
        std::fs::create_dir_all(&path).unwrap();
        Folder(path)
    }

    /// Runs the words of `line`, in which `@` stands for the folder of the models.
    fn run(&self, line: &str) -> Output {
        let words = line.split(' ').map(|word| word.replace('@', MODELS));
        Command::new(env!("CARGO_BIN_EXE_foldspar")).args(words).current_dir(&self.0).output().unwrap()
    }

    #[track_caller]
    fn text(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(self.text(line).lines().last().unwrap()).unwrap()
    }

    /// Saves the inputs of a model's first recorded call as `in.safetensors`, and returns that call.
    fn with_call(&self, name: &str) -> Result<StateDict> {
        let call = io::load(format!("{MODELS}/{name}.safetensors"))?.child("0");
        io::save_safetensors(self.0.join("in.safetensors"), &call.child("in"))?;
        Ok(call)
    }
}

#[track_caller]
fn assert_near(got: &Tensor, want: &Tensor, what: &str) {
    assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{what}");
    assert!(got.sub(want).abs().max().item::<f64>().unwrap() < 1e-5, "{what}: {got} is not {want}");
}

#[test]
fn run_saves_pytorchs_outputs_however_the_inputs_are_given() -> Result<()> {
    let folder = Folder::new();
    let call = folder.with_call("dynamic")?;
    for (file, name) in [("a.npy", "x"), ("b.npy", "y"), ("y.npy", "y")] {
        io::save_npy(folder.0.join(file), &call.child("in").get(name)?)?;
    }
    let cases = [
        ("--input in.safetensors --device cpu --threads 2", "0.safetensors"),
        ("--input a.npy --input b.npy", "1.safetensors"),
        ("--input y=b.npy --input x=a.npy", "2.npz"),
        ("--input y.npy --input a.npy", "3"),
    ];
    for (inputs, file) in cases {
        folder.text(&format!("run @/dynamic.pt2 {inputs} --output {file}"));
        let outputs = io::load(folder.0.join(file))?;
        assert_eq!(outputs.names().collect::<Vec<_>>(), ["0", "1", "2"], "{inputs}");
        for name in outputs.names() {
            assert_near(&outputs.get(name)?, &call.child("out").get(name)?, inputs);
        }
    }
    Ok(())
}

#[test]
fn run_uses_other_weights_and_prints_what_it_does_not_save() -> Result<()> {
    let folder = Folder::new();
    folder.with_call("mlp")?;
    let mut state = Model::load(format!("{MODELS}/mlp.pt2"))?.state_dict()?;
    state.insert("second.weight", Tensor::zeros([2, 3])?);
    state.insert("second.bias", Tensor::new([2], [5., 7.])?);
    io::save_safetensors(folder.0.join("tuned.safetensors"), &state)?;
    let line = "run @/mlp.pt2 --input in.safetensors --weights tuned.safetensors";
    assert_eq!(folder.text(line), "0: float32 [2, 2]\ntensor([[5., 7.],\n        [5., 7.]])\n");
    let described = folder.json(&format!("{line} --output out.npy --json"));
    assert_eq!(described, json!({"outputs": [{"name": "0", "dtype": "float32", "shape": [2, 2]}]}));
    assert_eq!(io::load_tensor(folder.0.join("out.npy"))?, [5., 7., 5., 7.]);
    Ok(())
}

#[test]
fn bench_gives_a_median_and_a_trace() -> Result<()> {
    let folder = Folder::new();
    folder.with_call("mlp")?;
    let figures = folder.json("bench @/mlp.pt2 --input in.safetensors --threads 3 --runs 5 --json");
    let [min, median, max] = ["min_ms", "median_ms", "max_ms"].map(|key| figures[key].as_f64().unwrap());
    assert!(0.0 < min && min <= median && median <= max, "{figures}");
    assert_eq!((&figures["runs"], &figures["threads"]), (&json!(5), &json!(3)));

    let table = folder.text("bench @/mlp.pt2 --runs 1 --profile");
    let trace: Value =
        serde_json::from_slice(&std::fs::read(folder.0.join("foldspar-trace.json")).unwrap()).unwrap();
    assert!(table.contains(trace["traceEvents"][0]["name"].as_str().unwrap()), "{table}");
    Ok(())
}

#[test]
fn inspect_describes_models_that_cannot_run_and_files_of_tensors() {
    let folder = Folder::new();
    let mlp = folder.json("inspect @/mlp.pt2 --json");
    assert_eq!(
        mlp["inputs"],
        json!([{"name": "x", "dtype": "float32", "shape": [{"name": "s77", "min": 0, "max": 8}, 4]}])
    );
    assert_eq!(mlp["operators"], json!({"aten.linear.default": 2, "aten.relu.default": 1}));
    assert_eq!((&mlp["parameters"], &mlp["missing"]), (&json!(23), &json!([])));
    let cases = [
        ("inspect @/unsupported.pt2", "missing operators\n  tests.absent.default\n  tests.lacking.default\n"),
        ("inspect @/two.pt2 --program encoder", "inputs\n  x: float32 [s77 <= 8, 4]\n"),
        ("inspect @/mlp.safetensors", "1.in.x: float32 [5, 4]\n"),
    ];
    for (line, want) in cases {
        assert!(folder.text(line).contains(want), "{line}");
    }
}

#[test]
fn it_lists_devices_explains_itself_and_completes() {
    let folder = Folder::new();
    assert_eq!(folder.json("devices --json")["devices"][0]["name"], "cpu");
    let cases = [
        ("devices", "cpu  threads: "),
        ("--help", "inspect"),
        ("run --help", "--weights"),
        ("completions bash", "--profile"),
        ("completions zsh", "#compdef foldspar"),
    ];
    for (line, want) in cases {
        assert!(folder.text(line).contains(want), "{line}");
    }
}

#[test]
fn the_outputs_never_replace_the_model() -> Result<()> {
    let folder = Folder::new();
    folder.with_call("mlp")?;
    std::fs::copy(format!("{MODELS}/mlp.pt2"), folder.0.join("model.pt2")).unwrap();
    assert_eq!(folder.run("run model.pt2 -i in.safetensors -o ./model.pt2").status.code(), Some(1));
    Model::load(folder.0.join("model.pt2")).map(drop)
}

#[test]
fn a_failure_gives_one_message_and_no_output() -> Result<()> {
    let folder = Folder::new();
    io::save_npy(folder.0.join("y.npy"), &folder.with_call("dynamic")?.get("in.y")?)?;
    #[rustfmt::skip]
    let cases = [
        ("run absent.pt2 -o out", "absent.pt2"),
        ("run @/relu.onnx -o out", "an ONNX file"),
        ("run @/unsupported.pt2 -o out", "tests.absent.default, tests.lacking.default"),
        ("run @/mlp.pt2 -o out", "input \"x\" is missing"),
        ("run @/mlp.pt2 -i in.safetensors -o out", "no input \"y\""),
        ("run @/mlp.pt2 -i y.npy -o out", "x.shape[1] is 8, and must be 4"),
        ("run @/mlp.pt2 -i y.npy -i y.npy -o out", "already given"),
        ("run @/mlp.pt2 --weights in.safetensors -o out", "missing: first.weight"),
        ("run @/mlp.pt2 --device tpu -o out", "the devices are: cpu"),
        ("run @/mlp.pt2 --threads 0 -o out", "--threads"),
        ("run @/dynamic.pt2 -i in.safetensors -o out.npy", "3 outputs"),
        ("run @/dynamic.pt2 -i in.safetensors -o absent/out", "absent/out"),
        ("bench @/mlp.pt2 --runs 0", "--runs"),
        ("inspect @/library.pt2", "AOTInductor"),
        ("inspect @/../files/script.pt", "torch.export.save"),
    ];
    for (line, want) in cases {
        let output = folder.run(line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(), "{line}");
        assert!(message.starts_with("error: ") && message.contains(want), "{line}: {message}");
        assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 2, "{line}");
    }
    Ok(())
}
