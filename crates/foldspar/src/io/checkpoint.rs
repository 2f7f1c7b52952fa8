//! All that training needs to go on, in one safetensors file. `docs/files.md` gives the format.

use std::collections::BTreeMap;
use std::path::Path;

use super::{LoadOptions, StateDict, concerning, load_with, malformed, quoted, save_safetensors};
use crate::nn::{Loading, Module};
use crate::ops::named;
use crate::optim::Optimizer;
use crate::{Error, Result, RngState, rng_state, set_rng_state};

const VERSION_KEY: &str = "foldspar.checkpoint";
const VERSION: u64 = 1;

/// A model, its optimisers and this thread's random generator at one moment, with metadata of the caller's.
/// Training that is restored from one continues bit for bit.
///
/// ```
/// use foldspar::io::Checkpoint;
/// use foldspar::prelude::*;
/// use foldspar::{nn::Linear, optim::Adam};
///
/// let path = std::env::temp_dir().join(format!("run-{}.safetensors", std::process::id()));
/// let model = Linear::new(4, 2)?;
/// let mut adam = Adam::new(model.parameters(), 1e-3)?;
///
/// let mut checkpoint = Checkpoint::capture(&model, &[&adam])?;
/// checkpoint.metadata.insert("epoch".into(), "3".into());
/// checkpoint.save(&path)?;
///
/// let checkpoint = Checkpoint::load(&path)?;
/// checkpoint.restore(&model, &mut [&mut adam])?;
/// assert_eq!(checkpoint.metadata["epoch"], "3");
/// # std::fs::remove_file(path).unwrap();
/// # Ok::<(), foldspar::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The parameters and buffers.
    pub model: StateDict,
    /// The state, step counts and learning rate of each optimiser.
    pub optimizers: Vec<StateDict>,
    /// The position of the random generator.
    pub rng: RngState,
    /// Whatever else the caller needs, such as the epoch.
    pub metadata: BTreeMap<String, String>,
}

impl Checkpoint {
    /// The present state. It shares memory with the model, yet later steps do not change it.
    pub fn capture<M: Module + ?Sized>(model: &M, optimizers: &[&dyn Optimizer]) -> Result<Checkpoint> {
        named("Checkpoint::capture", || {
            let optimizers =
                optimizers.iter().map(|optimizer| optimizer.state_dict()).collect::<Result<_>>()?;
            Ok(Checkpoint {
                model: model.state_dict()?,
                optimizers,
                rng: rng_state(),
                metadata: BTreeMap::new(),
            })
        })
    }

    /// Puts the state back into `model`, `optimizers` and this thread's random generator. The optimisers must be
    /// of the same kinds, options and order as those captured. If anything does not fit, nothing changes.
    pub fn restore<M: Module + ?Sized>(
        &self,
        model: &M,
        optimizers: &mut [&mut dyn Optimizer],
    ) -> Result<()> {
        named("Checkpoint::restore", || {
            let (got, saved) = (optimizers.len(), self.optimizers.len());
            if got != saved {
                let cure = "for the model alone, give the field `model` to `load_state_dict`";
                return Err(Error::value(
                    "",
                    format!("got {got} optimisers; the checkpoint has {saved}; {cure}"),
                ));
            }
            let loading = Loading::prepare(model, &self.model, true)?;
            let states = optimizers
                .iter()
                .zip(&self.optimizers)
                .map(|(optimizer, state)| optimizer.trainer().fit(state));
            let states: Vec<_> = states.collect::<Result<_>>()?;
            loading.apply()?;
            optimizers
                .iter_mut()
                .zip(states)
                .for_each(|(optimizer, state)| optimizer.trainer_mut().adopt(state));
            set_rng_state(self.rng);
            Ok(())
        })
    }

    /// Writes a safetensors file, atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut file = StateDict::new();
        file.insert_child("model", self.model.clone());
        for (at, state) in self.optimizers.iter().enumerate() {
            file.insert_child(&format!("optimizers.{at}"), state.clone());
        }
        let RngState { seed, stream } = self.rng;
        let numbers = [
            (VERSION_KEY, VERSION),
            ("optimizers", self.optimizers.len() as u64),
            ("rng.seed", seed),
            ("rng.stream", stream),
        ];
        file.metadata_mut().extend(numbers.map(|(key, number)| (key.to_owned(), number.to_string())));
        file.metadata_mut()
            .extend(self.metadata.iter().map(|(key, text)| (format!("user.{key}"), text.clone())));
        named("Checkpoint::save", || save_safetensors(path, &file))
    }

    /// Reads what [`Checkpoint::save`] wrote, in this version of foldspar or an earlier one. The file is copied,
    /// not mapped, since training would copy it at its first step.
    pub fn load(path: impl AsRef<Path>) -> Result<Checkpoint> {
        let path = path.as_ref();
        named("Checkpoint::load", || {
            let file = load_with(path, LoadOptions::new().mmap(false))?;
            Checkpoint::parse(&file).map_err(|error| concerning(path.display(), error))
        })
    }

    fn parse(file: &StateDict) -> Result<Checkpoint> {
        let number = |key: &str| {
            let text = file.metadata().get(key).ok_or_else(|| {
                malformed!(
                    "it is not a checkpoint: its metadata lacks {key:?}; read plain weights with `io::load`"
                )
            })?;
            text.parse::<u64>()
                .map_err(|_| malformed!("{key:?} is {}; it must be a whole number", quoted(text)))
        };
        let version = number(VERSION_KEY)?;
        if version != VERSION {
            return Err(malformed!(
                "it is a checkpoint of version {version}, and this foldspar reads {VERSION}; upgrade it"
            ));
        }
        let optimizer = |at| match format!("optimizers.{at}") {
            name if file.metadata().contains_key(&format!("{name}.param_groups.0.lr")) => {
                Ok(file.child(&name))
            }
            _ => Err(malformed!("it counts an optimiser {at}, but has no learning rate for it")),
        };
        Ok(Checkpoint {
            model: file.child("model"),
            optimizers: (0..number("optimizers")?).map(optimizer).collect::<Result<_>>()?,
            rng: RngState { seed: number("rng.seed")?, stream: number("rng.stream")? },
            metadata: file.child("user").metadata().clone(),
        })
    }
}
