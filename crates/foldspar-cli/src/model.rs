//! The options that `run` and `bench` share: a model, its weights, its inputs, and where it runs.

use std::path::{Path, PathBuf};

use foldspar::nn::Module;
use foldspar::pt2::{LoadOptions, Model};
use foldspar::{Device, Error, Result, Tensor, io};

/// What `io::load` calls a tensor that its file does not name.
const UNNAMED: &str = "tensor";

#[derive(clap::Args)]
pub struct Source {
    /// A file from `torch.export.save`
    #[arg(value_name = "MODEL.pt2")]
    model: PathBuf,
    /// A safetensors, .npz or .pt file with inputs under the graph's names, or a .npy file with one input. Repeat it
    /// for more. A .npy file is the input NAME, or the one that it is named after, or else the next that is left
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<PathBuf>,
    /// A state dict to use in place of the model's own weights
    #[arg(short, long, value_name = "FILE")]
    weights: Option<PathBuf>,
    /// The program to use, in a package that holds several
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
    /// A device that `foldspar devices` lists, or `auto` for the fastest
    #[arg(short, long, default_value_t, value_parser = foldspar::find_device)]
    pub device: Device,
    /// The number of threads [default: one for each core]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

/// Tensors under the names of the inputs that they are for.
pub struct Inputs(Vec<(String, Tensor)>);

impl Source {
    pub fn load(&self) -> Result<Model> {
        if let Some(threads) = self.threads {
            foldspar::set_num_threads(threads.into());
        }
        let model = Model::load_with(&self.model, load_options(self.program.clone()))?;
        if let Some(path) = &self.weights {
            model.load_state_dict(&io::load(path)?).map_err(|error| error.within("--weights"))?;
        }
        model.to(self.device)?;
        Ok(model)
    }

    pub fn is_model(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.model.canonicalize().is_ok_and(|model| model == path))
    }

    pub fn has_inputs(&self) -> bool {
        !self.inputs.is_empty()
    }

    pub fn inputs(&self, model: &Model) -> Result<Inputs> {
        let is_input = |name: &str| model.summary().inputs.iter().any(|port| port.name == name);
        let (mut named, mut unnamed) = (Vec::new(), Vec::new());
        for argument in &self.inputs {
            if let Some((name, path)) = with_name(argument) {
                named.push((name.to_owned(), io::load_tensor(path)?));
                continue;
            }
            let state = io::load(argument)?;
            let stem = argument.file_stem().and_then(|stem| stem.to_str()).filter(|stem| is_input(stem));
            for entry in state.iter() {
                match (entry?, stem) {
                    ((UNNAMED, tensor), Some(stem)) => named.push((stem.to_owned(), tensor)),
                    ((UNNAMED, tensor), None) if state.len() == 1 => unnamed.push((argument, tensor)),
                    ((name, tensor), _) => named.push((name.to_owned(), tensor)),
                }
            }
        }
        for (path, tensor) in unnamed {
            let mut ports = model.summary().inputs.iter();
            let left =
                ports.find(|port| named.iter().all(|(name, _)| *name != port.name)).ok_or_else(|| {
                    Error::value(
                        "--input",
                        format!("{}: every input of the model is already given", path.display()),
                    )
                })?;
            named.push((left.name.clone(), tensor));
        }
        let placed = |(name, tensor): (String, Tensor)| Ok((name, tensor.to(self.device)?));
        named.into_iter().map(placed).collect::<Result<_>>().map(Inputs)
    }
}

impl Inputs {
    pub fn examples(model: &Model, device: Device) -> Result<Inputs> {
        let names = model.summary().inputs.iter().map(|port| port.name.clone());
        let tensors =
            model.example_inputs()?.iter().map(|input| input.to(device)).collect::<Result<Vec<_>>>()?;
        Ok(Inputs(names.zip(tensors).collect()))
    }

    pub fn borrowed(&self) -> Vec<(&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect()
    }
}

pub fn load_options(program: Option<String>) -> LoadOptions {
    program.into_iter().fold(LoadOptions::new(), LoadOptions::program)
}

/// The parts of `NAME=FILE`, unless that is itself the name of a file.
fn with_name(argument: &Path) -> Option<(&str, &str)> {
    argument.to_str()?.split_once('=').filter(|_| !argument.exists())
}
