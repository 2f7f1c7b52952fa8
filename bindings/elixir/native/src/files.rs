//! `Foldspar.Weights`, and paths.

use std::path::PathBuf;

use foldspar::io::{self, LoadOptions, StateDict};
use foldspar::{Error, Result};
use rustler::types::atom::ok;
use rustler::{Atom, Encoder, Env, NifResult, Term};

use crate::run::dirty;
use crate::{tensor, terms};

pub fn path(term: Term<'_>) -> Result<PathBuf> {
    terms::read::<&str>(term, "a path, as a string").map(PathBuf::from)
}

#[rustler::nif(schedule = "DirtyIo")]
fn load_weights<'a>(env: Env<'a>, file: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "load", || {
        // A mapped file that someone overwrote would end the VM.
        let state = io::load_with(path(file)?, LoadOptions::new().mmap(false))?;
        let pairs = state
            .iter()
            .map(|entry| entry.map(|(name, tensor)| (name.encode(env), tensor::term(env, tensor))));
        let pairs: Vec<_> = pairs.collect::<Result<_>>()?;
        Term::map_from_pairs(env, &pairs).map_err(|_| Error::format("", "two tensors have one name"))
    })
}

#[rustler::nif(schedule = "DirtyIo")]
fn save_weights<'a>(env: Env<'a>, file: Term<'a>, pairs: Term<'a>) -> NifResult<Atom> {
    dirty(env, "save", || {
        let mut state = StateDict::new();
        for (name, tensor) in terms::pairs(pairs, 1 << 16)? {
            state.insert(name, tensor::read(tensor)?);
        }
        io::save_safetensors(path(file)?, &state).map(|()| ok())
    })
}
