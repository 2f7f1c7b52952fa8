//! rten, on an export of the `models` benchmark: `rten MODEL.onnx INPUTS OUTPUTS`.
//!
//! `check` gives the largest difference from PyTorch's output, as a share of that output's largest magnitude.

use std::{env, fs};

use foldspar_harness::Result;
use foldspar_peers::{decline, serve_runs};
use rten::{LoadErrorKind, ModelOptions, Value};
use rten_tensor::{AsView, Layout, Tensor};
use safetensors::{Dtype, SafeTensors};

/// The tensors of a safetensors file. rten computes with `i32` where ONNX has `i64`.
fn load(path: &str) -> Result<Vec<(String, Value)>> {
    let bytes = fs::read(path).map_err(|error| format!("{path}: {error}"))?;
    let mut values = Vec::new();
    for (name, tensor) in SafeTensors::deserialize(&bytes)?.tensors() {
        let value = match tensor.dtype() {
            Dtype::F32 => {
                let floats = tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes);
                Value::from_shape(tensor.shape(), floats.collect())?
            }
            Dtype::I64 => {
                let wide = tensor.data().as_chunks().0.iter().copied().map(i64::from_le_bytes);
                let narrow: std::result::Result<_, _> = wide.map(i32::try_from).collect();
                Value::from_shape(tensor.shape(), narrow?)?
            }
            other => return Err(format!("{name} in {path} is {other}, not F32 or I64").into()),
        };
        values.push((name, value));
    }
    Ok(values)
}

fn error(got: Tensor, want: Tensor) -> Result<f64> {
    if got.shape() != want.shape() {
        return Err(format!("the output has shape {:?}, not {:?}", got.shape(), want.shape()).into());
    }
    let differences = got.iter().zip(want.iter()).map(|(got, want)| got - want);
    Ok((largest(differences) / largest(want.iter().copied())).into())
}

/// The largest magnitude, or NaN if there is one.
fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
}

fn main() -> Result<()> {
    let [_, model, inputs, outputs] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: rten MODEL.onnx INPUTS OUTPUTS".into());
    };
    let model = match ModelOptions::with_all_ops().prepack_weights(true).load_file(model) {
        Err(error) if error.kind() == LoadErrorKind::OperatorInvalid => {
            return decline(&format!("an operator: {error}"));
        }
        loaded => loaded?,
    };
    let inputs = load(inputs)?;
    let run = || -> Result<Value> {
        let inputs = inputs.iter().map(|(name, value)| Ok((model.node_id(name)?, value.into())));
        Ok(model.run(inputs.collect::<Result<_>>()?, model.output_ids(), None)?.remove(0))
    };
    let (_, want) = load(outputs)?.pop().ok_or_else(|| format!("{outputs} has no tensor"))?;
    serve_runs(error(run()?.try_into()?, want.try_into()?)?, run)
}
