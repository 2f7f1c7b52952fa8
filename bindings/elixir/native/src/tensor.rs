//! `Foldspar.Tensor` as a term, its properties, and what is not an operator of the table.

use foldspar::prelude::*;
use foldspar::{Error, MAX_RANK, PrintOptions, bindings};
use rustler::types::atom::ok;
use rustler::{Atom, Encoder, Env, NifResult, Resource, ResourceArc, Term};

use crate::ballast::ballast;
use crate::run::{bury, dirty, quick, wait_at_end};
use crate::terms::{self, atom, mismatch, structure, tuple};
use crate::{lists, operator};

/// The allocator takes back a block of up to this size at once.
const MOST_FREED_IN_PLACE: usize = 256 << 10;

/// A failed allocation for a string would end the VM.
const MAX_PRINTED_BYTES: usize = 1 << 28;

/// Nothing writes to this tensor, since whoever is given a clone copies first.
pub struct Held(pub Tensor);

#[rustler::resource_impl]
impl Resource for Held {
    fn destructor(self, _: Env<'_>) {
        let Held(tensor) = self;
        if bindings::storage_bytes(&tensor) > MOST_FREED_IN_PLACE
            || tensor.requires_grad()
            || !tensor.device().is_cpu()
        {
            bury(tensor);
        }
    }
}

pub fn held(term: Term<'_>) -> Result<ResourceArc<Held>> {
    term.map_get(terms::reference()).and_then(Term::decode).map_err(|_| mismatch(term, "a Foldspar.Tensor"))
}

pub fn read(term: Term<'_>) -> Result<Tensor> {
    Ok(held(term)?.0.clone())
}

pub fn term(env: Env<'_>, tensor: Tensor) -> Term<'_> {
    // This waits for a copy that is under way, so that no normal scheduler has to.
    tensor.data_ptr();
    wait_at_end(tensor.device());
    let held = ResourceArc::new(Held(tensor));
    let ballast = ballast(env, &held, bindings::storage_bytes(&held.0));
    structure(env, "Elixir.Foldspar.Tensor", &[("ref", held.encode(env)), ("ballast", ballast.encode(env))])
}

pub fn list_term(env: Env<'_>, tensors: Vec<Tensor>) -> Term<'_> {
    tensors.into_iter().map(|tensor| term(env, tensor)).collect::<Vec<_>>().encode(env)
}

#[rustler::nif]
fn property<'a>(env: Env<'a>, tensor: Term<'a>, name: Term<'a>) -> NifResult<Term<'a>> {
    let name = name.atom_to_string()?;
    quick(&name, || {
        let Held(tensor) = &*held(tensor)?;
        Ok(match &name[..] {
            "size" => tuple(env, tensor.shape().iter()),
            "strides" => tuple(env, tensor.strides()),
            "dim" => tensor.dim().encode(env),
            "numel" => tensor.numel().encode(env),
            "element_size" => tensor.element_size().encode(env),
            "data_ptr" => tensor.data_ptr().expose_provenance().encode(env),
            "dtype" => atom(env, tensor.dtype().name()),
            "device" => terms::device_term(env, tensor.device()),
            "layout" => atom(env, &format!("{:?}", tensor.layout()).to_lowercase()),
            "memory_format" => terms::format_term(env, tensor.memory_format()),
            "is_complex" => tensor.is_complex().encode(env),
            "is_floating_point" => tensor.is_floating_point().encode(env),
            "is_conj" => tensor.is_conj().encode(env),
            "requires_grad" => tensor.requires_grad().encode(env),
            _ => return Err(Error::value("", "a tensor has no such property")),
        })
    })
}

#[rustler::nif]
fn size(tensor: Term<'_>, dim: Term<'_>) -> NifResult<usize> {
    quick("size", || held(tensor)?.0.size(terms::read(dim, "an integer")?))
}

#[rustler::nif]
fn is_contiguous(tensor: Term<'_>, format: Term<'_>) -> NifResult<bool> {
    quick("is_contiguous", || Ok(held(tensor)?.0.is_contiguous_in(memory_format(format)?)))
}

fn memory_format(term: Term<'_>) -> Result<foldspar::MemoryFormat> {
    let format = term.atom_to_string().ok().and_then(|name| terms::format_named(&name));
    format.ok_or_else(|| mismatch(term, ":contiguous, :channels_last or :channels_last_3d"))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn to<'a>(env: Env<'a>, tensor: Term<'a>, options: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "to", || {
        let options = terms::options(options, TensorOptions::new(), |options, key, value| match key {
            "dtype" => Ok(options.dtype(terms::dtype(value)?)),
            "device" => Ok(options.device(terms::device(value)?)),
            "memory_format" => Ok(options.memory_format(memory_format(value)?)),
            "copy" => Ok(options.copy(terms::flag(value)?)),
            _ => Err(terms::unknown_option()),
        })?;
        Ok(term(env, read(tensor)?.to(options)?))
    })
}

#[rustler::nif(schedule = "DirtyCpu")]
fn repr<'a>(env: Env<'a>, tensor: Term<'a>, options: Term<'a>) -> NifResult<String> {
    dirty(env, "repr", || {
        let (tensor, options) = (read(tensor)?, print_options(options)?);
        let is_summary = tensor.numel() > options.threshold;
        let shown =
            |&size: &usize| if is_summary { size.min(options.edge_items.saturating_mul(2)) } else { size };
        let width = options.precision.min(1100) + 4 * tensor.dim() + 32;
        if tensor.numel() > 0
            && tensor.shape().iter().map(shown).fold(width, usize::saturating_mul) > MAX_PRINTED_BYTES
        {
            return Err(Error::value(
                "",
                format!("shape {} is too large to print with these options", tensor.shape()),
            ));
        }
        Ok(tensor.display_with(options).to_string())
    })
}

#[rustler::nif(schedule = "DirtyCpu")]
fn set_print_options(options: Term<'_>) -> NifResult<Atom> {
    quick("set_print_options", || print_options(options).map(foldspar::set_print_options).map(|()| ok()))
}

/// The process's options, with those of a keyword list.
fn print_options(term: Term<'_>) -> Result<PrintOptions> {
    terms::options(term, foldspar::print_options(), |mut options, key, value| match key {
        "profile" => match &terms::text(value)?[..] {
            "default" => Ok(PrintOptions::new()),
            "short" => Ok(PrintOptions::short()),
            "full" => Ok(PrintOptions::full()),
            _ => Err(mismatch(value, ":default, :short or :full")),
        },
        "precision" => Ok(options.precision(terms::count(value)?)),
        "threshold" if terms::infinity() == value => Ok(options.threshold(usize::MAX)),
        "threshold" => Ok(options.threshold(terms::count(value)?)),
        "edge_items" => Ok(options.edge_items(terms::count(value)?)),
        "line_width" => Ok(options.line_width(terms::count(value)?)),
        "sci_mode" => {
            options.sci_mode = terms::read(value, "true, false or nil")?;
            Ok(options)
        }
        _ => Err(terms::unknown_option()),
    })
}

#[rustler::nif(schedule = "DirtyCpu")]
fn fetch<'a>(env: Env<'a>, tensor: Term<'a>, index: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "index", || Ok(term(env, read(tensor)?.index(entries(index)?)?)))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn replace<'a>(env: Env<'a>, tensor: Term<'a>, index: Term<'a>, values: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "index_put", || {
        let (tensor, entries) = (read(tensor)?, entries(index)?);
        let replaced = match terms::number(values) {
            Some(number) => tensor.index_put(entries, number),
            None => tensor.index_put(entries, read(values)?),
        };
        Ok(term(env, replaced?))
    })
}

fn entries(index: Term<'_>) -> Result<Vec<TensorIndex>> {
    let entries = if index.is_list() { terms::list(index, 2 * MAX_RANK)? } else { vec![index] };
    terms::check_total(entries.iter().copied(), lists::MAX_ITEMS)?;
    entries.into_iter().map(entry).collect()
}

fn entry(term: Term<'_>) -> Result<TensorIndex> {
    let wanted = "an integer, a range, :all, :ellipsis, nil, a list of integers or a tensor";
    let field = |name| term.map_get(atom(term.get_env(), name)).and_then(Term::decode::<isize>).ok();
    match (field("first"), field("last"), field("step"), term.atom_to_string().as_deref()) {
        // `1..-1` has a step of -1 unless it is told otherwise, yet it means "to the end".
        (Some(first @ 0..), Some(last @ ..0), Some(-1), _) => Ok((first..=last).into()),
        (Some(first), Some(last), Some(step), _) => Ok(Stepped(first..=last, step).into()),
        (.., Ok("all")) => Ok((..).into()),
        (.., Ok("ellipsis")) => Ok(Ellipsis),
        (.., Ok("nil")) => Ok(NewAxis),
        _ if term.is_list() => {
            let positions = terms::list(term, lists::MAX_ITEMS)?.into_iter();
            positions.map(|at| terms::read(at, "an integer")).collect::<Result<_>>().map(TensorIndex::List)
        }
        _ => read(term).map(TensorIndex::Tensor).or_else(|_| terms::read(term, wanted).map(TensorIndex::At)),
    }
}

#[rustler::nif(schedule = "DirtyCpu")]
fn requires_grad_<'a>(env: Env<'a>, tensor: Term<'a>, is_wanted: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "requires_grad_", || {
        let tensor = match (read(tensor)?, terms::flag(is_wanted)?) {
            (tensor, true) if tensor.requires_grad() => tensor,
            (tensor, true) => tensor.with_grad(),
            (tensor, false) => tensor.detach(),
        };
        Ok(term(env, tensor))
    })
}

#[rustler::nif(schedule = "DirtyCpu")]
fn grad<'a>(env: Env<'a>, output: Term<'a>, inputs: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "grad", || {
        let inputs = terms::list(inputs, operator::MAX_ITEMS)?.into_iter().map(read);
        let inputs: Vec<Tensor> = inputs.collect::<Result<_>>()?;
        Ok(list_term(env, foldspar::autograd::grad(&read(output)?, &inputs.iter().collect::<Vec<_>>())?))
    })
}
