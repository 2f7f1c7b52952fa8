//! `foldspar inspect`.

use std::path::PathBuf;

use foldspar::io::{self, StateDict};
use foldspar::pt2::{self, Port, Size, Summary};
use foldspar::{Result, Tensor};
use serde_json::{Value, json};

use crate::model::load_options;

#[derive(clap::Args)]
pub struct Inspect {
    /// A .pt2 model, or a safetensors, .npy, .npz or .pt file
    file: PathBuf,
    /// The program to show, in a package that holds several
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Inspect {
    pub fn execute(self) -> Result<String> {
        let not_a_model = match pt2::inspect_with(&self.file, load_options(self.program.clone())) {
            Ok(summary) if self.json => return Ok(model_json(&summary).to_string()),
            Ok(summary) => return Ok(summary.to_string()),
            Err(error) => error,
        };
        // The name says what the user took the file for, and so which reader's complaint helps.
        let state = match self.file.extension().and_then(|extension| extension.to_str()) {
            Some("pt2") => Err(not_a_model),
            Some("safetensors" | "npy" | "npz") => io::load(&self.file),
            _ => io::load(&self.file).map_err(|_| not_a_model),
        }?;
        if self.json {
            return Ok(json!({"tensors": tensor_list(&state)?, "metadata": state.metadata()}).to_string());
        }
        let tensors = state.iter().map(|entry| entry.map(|(name, tensor)| describe(name, &tensor)));
        let metadata =
            state.metadata().iter().map(|(name, text)| Ok(format!("{} = {text:?}", name.escape_debug())));
        Ok(tensors.chain(metadata).collect::<Result<Vec<_>>>()?.join("\n"))
    }
}

pub fn describe(name: &str, tensor: &Tensor) -> String {
    format!("{}: {} {}", name.escape_debug(), tensor.dtype(), tensor.shape())
}

pub fn tensor_list(state: &StateDict) -> Result<Vec<Value>> {
    let facts = |(name, tensor): (&str, Tensor)| json!({"name": name, "dtype": tensor.dtype().to_string(), "shape": tensor.shape()[..]});
    state.iter().map(|entry| entry.map(facts)).collect()
}

fn model_json(summary: &Summary) -> Value {
    let size = |size: &Size| match size {
        Size::Fixed(size) => json!(size),
        Size::Dynamic { name, min, max, .. } => json!({"name": name, "min": min, "max": max}),
        other => json!(other.to_string()),
    };
    let port = |port: &Port| {
        let shape: Vec<Value> = port.shape.iter().map(size).collect();
        json!({"name": port.name, "dtype": port.dtype.to_string(), "shape": shape})
    };
    json!({
        "torch_version": summary.torch_version,
        "inputs": summary.inputs.iter().map(port).collect::<Vec<_>>(),
        "outputs": summary.outputs.iter().map(port).collect::<Vec<_>>(),
        "parameters": summary.parameters,
        "weight_bytes": summary.weight_bytes,
        "operators": summary.operators,
        "missing": summary.missing,
    })
}
