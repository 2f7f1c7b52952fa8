//! `Foldspar.Model`.

use foldspar::nn::Module;
use foldspar::pt2::{LoadOptions, Model, Port, Size};
use foldspar::{Device, Result, Tensor};
use rustler::{Encoder, Env, NifResult, Resource, ResourceArc, Term};

use crate::ballast::ballast;
use crate::run::{bury, dirty};
use crate::terms::{self, atom, map, structure};
use crate::{files, tensor};

pub const MAX_INPUTS: usize = 1024;

struct Loaded {
    model: Model,
    device: Device,
}

#[rustler::resource_impl]
impl Resource for Loaded {
    fn destructor(self, _: Env<'_>) {
        bury(self);
    }
}

fn loaded(term: Term<'_>) -> Result<ResourceArc<Loaded>> {
    term.map_get(terms::reference())
        .and_then(Term::decode)
        .map_err(|_| terms::mismatch(term, "a Foldspar.Model"))
}

#[rustler::nif(schedule = "DirtyIo")]
fn load_model<'a>(env: Env<'a>, path: Term<'a>, options: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "load", || {
        // A mapped file that someone overwrote would end the VM.
        let defaults = (LoadOptions::new().mmap(false), Device::Cpu);
        let (options, device) =
            terms::options(options, defaults, |(options, device), key, value| match key {
                "device" => Ok((options, terms::device(value)?)),
                "program" => Ok((options.program(terms::text(value)?), device)),
                _ => Err(terms::unknown_option()),
            })?;
        foldspar::synchronize(device)?;
        let model = Model::load_with(files::path(path)?, options)?;
        model.to(device)?;
        let loaded = ResourceArc::new(Loaded { model, device });
        let summary = loaded.model.summary();
        let fields = [
            ("inputs", ports(env, &summary.inputs, "")),
            ("outputs", ports(env, &summary.outputs, "output_")),
            ("device", terms::device_term(env, device)),
            ("ballast", ballast(env, &loaded, summary.weight_bytes).encode(env)),
            ("ref", loaded.encode(env)),
        ];
        Ok(structure(env, "Elixir.Foldspar.Model", &fields))
    })
}

fn ports<'a>(env: Env<'a>, ports: &[Port], prefix: &str) -> Term<'a> {
    let fixed = |size: &Size| if let Size::Fixed(size) = size { Some(*size) } else { None };
    let describe =
        |it: &Port| port(env, &format!("{prefix}{}", it.name), it.dtype, it.shape.iter().map(fixed));
    ports.iter().map(describe).collect::<Vec<_>>().encode(env)
}

pub fn port<'a>(
    env: Env<'a>,
    name: &str,
    dtype: foldspar::DType,
    shape: impl Iterator<Item = Option<usize>>,
) -> Term<'a> {
    map(
        env,
        &[
            ("name", name.encode(env)),
            ("dtype", atom(env, dtype.name())),
            ("shape", terms::tuple(env, shape)),
        ],
    )
}

/// The tensors in a list, and their names if it is a list of pairs.
pub fn inputs(list: Term<'_>) -> Result<(Vec<Tensor>, Option<Vec<String>>)> {
    if !list.list_get_cell().is_ok_and(|(first, _)| first.is_tuple()) {
        return Ok((
            terms::list(list, MAX_INPUTS)?.into_iter().map(tensor::read).collect::<Result<_>>()?,
            None,
        ));
    }
    let (names, tensors): (Vec<String>, Vec<Term<'_>>) = terms::pairs(list, MAX_INPUTS)?.into_iter().unzip();
    Ok((tensors.into_iter().map(tensor::read).collect::<Result<_>>()?, Some(names)))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn run_model<'a>(env: Env<'a>, model: Term<'a>, given: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "run", || {
        let (Loaded { model, device }, (tensors, names)) = (&*loaded(model)?, inputs(given)?);
        let tensors: Vec<Tensor> = tensors.iter().map(|tensor| tensor.to(device)).collect::<Result<_>>()?;
        let outputs = foldspar::bindings::occupy_core(|| match &names {
            Some(names) => {
                model.run_named(&names.iter().map(String::as_str).zip(&tensors).collect::<Vec<_>>())
            }
            None => model.run(&tensors.iter().collect::<Vec<_>>()),
        });
        Ok(tensor::list_term(env, outputs?))
    })
}
