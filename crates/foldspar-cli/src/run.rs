//! `foldspar run`.

use std::path::{Path, PathBuf};

use foldspar::io::{self, StateDict};
use foldspar::{Error, Result, Tensor};

use crate::inspect::{describe, tensor_list};
use crate::model::Source;

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    source: Source,
    /// Save the outputs here under the keys 0, 1, ..., as safetensors unless the name ends in .npz or .npy
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Describe the outputs as one line of JSON
    #[arg(long)]
    json: bool,
}

impl Run {
    pub fn execute(self) -> Result<String> {
        if self.output.as_deref().is_some_and(|output| self.source.is_model(output)) {
            return Err(Error::value("--output", "it is the model's own file; give another name"));
        }
        let model = self.source.load()?;
        let outputs = model.run_named(&self.source.inputs(&model)?.borrowed())?;
        let outputs: Vec<Tensor> = outputs.iter().map(Tensor::to_cpu).collect::<Result<_>>()?;
        let names = model.summary().outputs.iter().map(|port| port.name.clone());
        let state: StateDict = names.zip(outputs.iter().cloned()).collect();
        if let Some(path) = &self.output {
            save(path, &state)?;
        }
        if self.json {
            return Ok(serde_json::json!({"outputs": tensor_list(&state)?}).to_string());
        }
        let lines = state.names().zip(&outputs).map(|(name, tensor)| match self.output {
            Some(_) => describe(name, tensor),
            None => format!("{}\n{tensor}", describe(name, tensor)),
        });
        Ok(lines.collect::<Vec<_>>().join("\n"))
    }
}

fn save(path: &Path, outputs: &StateDict) -> Result<()> {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("npz") => io::save_npz(path, outputs),
        Some("npy") if outputs.len() == 1 => io::save_npy(path, &outputs.get("0")?),
        Some("npy") => Err(Error::value(
            "--output",
            format!(
                "the model has {} outputs, and a .npy file holds one; use .npz or .safetensors",
                outputs.len()
            ),
        )),
        _ => io::save_safetensors(path, outputs),
    }
}
