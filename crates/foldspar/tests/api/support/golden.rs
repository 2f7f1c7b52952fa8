//! Replays the cases that `tests/golden/generate.py` ran in PyTorch.

use std::path::PathBuf;

use foldspar::Complex64;
use foldspar::prelude::*;
use serde_json::Value;

use super::gradients::gradients;
use super::{assert_close, assert_gradients, devices_for};

/// Checks each recorded case of a family, on each device: `golden!("math", "exp" => |x| x.exp(), "add" => |a, b| a.add(b))`.
///
/// A function is run on the cases named as it is, or with `: detail` after that. Types, shapes, values and
/// gradients must be PyTorch's, also when the inputs are strided, and derivatives must match finite differences.
macro_rules! golden {
    ($family:literal, $($name:literal => |$($input:ident),*| $body:expr),* $(,)?) => {
        $crate::support::golden::check($family, &[$(($name, |inputs| {
            let [$($input),*] = inputs else { panic!("{} was recorded with {} inputs", $name, inputs.len()) };
            let outputs: foldspar::Result<_> = $body;
            outputs.map($crate::support::golden::Outputs::into_list)
        })),*])
    };
}
pub(crate) use golden;

pub type Function = fn(&[Tensor]) -> Result<Vec<Tensor>>;

pub trait Outputs {
    fn into_list(self) -> Vec<Tensor>;
}

impl Outputs for Tensor {
    fn into_list(self) -> Vec<Tensor> {
        vec![self]
    }
}

impl Outputs for (Tensor, Tensor) {
    fn into_list(self) -> Vec<Tensor> {
        vec![self.0, self.1]
    }
}

impl Outputs for Vec<Tensor> {
    fn into_list(self) -> Vec<Tensor> {
        self
    }
}

/// Where the recordings are. Cargo runs tests in their package's folder, and so does `scripts/check-gpu`.
pub fn folder() -> PathBuf {
    std::env::current_dir().unwrap().join("tests/golden")
}

/// The recorded cases of `family`.
pub fn cases(family: &str) -> Vec<Value> {
    let path = folder().join(format!("values/{family}.jsonl"));
    std::fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn check(family: &str, functions: &[(&str, Function)]) {
    let (mut unused, mut failed): (Vec<&str>, _) =
        (functions.iter().map(|(name, _)| *name).collect(), Vec::new());
    for (at, case) in (0..).zip(cases(family)) {
        let name = case["name"].as_str().unwrap();
        let key = name.split(": ").next().unwrap();
        let (_, function) =
            functions.iter().find(|(name, _)| *name == key).unwrap_or_else(|| panic!("no function {key}"));
        unused.retain(|name| *name != key);
        for device in devices_for(at) {
            let what = format!("{name} on {device}");
            let attempt =
                || replay(&what, &case, device, *function).unwrap_or_else(|error| panic!("{what}: {error}"));
            if std::panic::catch_unwind(attempt).is_err() {
                failed.push(what);
            }
        }
    }
    assert!(
        failed.is_empty() && unused.is_empty(),
        "these failed: {failed:?}; these have no case: {unused:?}"
    );
}

fn replay(name: &str, case: &Value, device: Device, function: Function) -> Result<()> {
    let list = |key: &str| case[key].as_array().unwrap();
    let all =
        |key: &str| list(key).iter().filter(|value| !value.is_null()).map(decode).collect::<Result<Vec<_>>>();
    let (values, want_outputs, want_grads) = (all("inputs")?, all("outputs")?, all("grads")?);
    let values: Vec<Tensor> = values.iter().map(|value| value.to(device)).collect::<Result<_>>()?;
    for is_strided in [false, true] {
        let what = format!("{name}{}", if is_strided { ", strided" } else { "" });
        let mut inputs =
            if is_strided { values.iter().map(strided).collect::<Result<_>>()? } else { values.clone() };
        inputs
            .iter_mut()
            .zip(list("grads"))
            .for_each(|(input, grad)| input.set_requires_grad(!grad.is_null()));
        let outputs = function(&inputs)?;
        assert_eq!(outputs.len(), want_outputs.len(), "{what}: the number of outputs");
        for (at, (got, want)) in outputs.iter().zip(&want_outputs).enumerate() {
            assert_close(got, want, &format!("{what}: output {at}"));
        }
        for (at, (got, want)) in gradients(&inputs, &outputs, false)?.iter().zip(&want_grads).enumerate() {
            assert_close(got, want, &format!("{what}: gradient {at}"));
        }
        if case["smooth"] == true && !is_strided {
            assert_gradients(name, &inputs, &function)?;
        }
    }
    Ok(())
}

/// The same values with the dimensions in reverse order in memory, gaps between them, and an offset.
fn strided(values: &Tensor) -> Result<Tensor> {
    let reversed: Vec<isize> = (0..values.dim() as isize).rev().collect();
    let turned = values.permute(&reversed)?;
    Tensor::stack(&[turned.ones_like()?, turned], -1).select(-1, 1).permute(&reversed)
}

pub fn decode(value: &Value) -> Result<Tensor> {
    let dtype = *DType::ALL.iter().find(|dtype| value["dtype"] == dtype.name()).unwrap();
    let shape: Vec<usize> = serde_json::from_value(value["shape"].clone()).unwrap();
    let values = value["values"].as_array().unwrap().iter();
    let float = |value: &Value| value.as_f64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap());
    if dtype.is_complex() {
        let parts: Vec<f64> = values.map(float).collect();
        Tensor::from_vec(shape, parts.chunks(2).map(|pair| Complex64::new(pair[0], pair[1])).collect())
    } else if dtype.is_floating_point() {
        Tensor::from_vec(shape, values.map(float).collect())
    } else {
        Tensor::from_vec(
            shape,
            values.map(|value| value.as_i64().unwrap_or((value == true).into())).collect(),
        )
    }
    .to(dtype)
}
