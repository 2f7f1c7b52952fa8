//! Tensors over binaries and over other libraries' memory, and binaries over tensors.

use foldspar::{Blob, DType, Device, Error, MAX_RANK, Result, Tensor, bindings};
use rustler::{Binary, Env, NifResult, OwnedEnv, ResourceArc, Term};

use crate::run::{dirty, quick};
use crate::tensor::{self, Held};
use crate::terms;

#[rustler::nif]
fn from_short_binary<'a>(
    env: Env<'a>,
    binary: Term<'a>,
    shape: Term<'a>,
    dtype: Term<'a>,
) -> NifResult<Term<'a>> {
    quick("from_binary", || Ok(tensor::term(env, over(binary, shape, dtype)?)))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn from_binary<'a>(env: Env<'a>, binary: Term<'a>, shape: Term<'a>, dtype: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "from_binary", || Ok(tensor::term(env, over(binary, shape, dtype)?)))
}

fn over(binary: Term<'_>, shape: Term<'_>, dtype: Term<'_>) -> Result<Tensor> {
    let (shape, dtype) = (terms::shape(shape)?, terms::dtype(dtype)?);
    if !binary.is_binary() {
        return Err(terms::mismatch(binary, "a binary"));
    }
    // A copy of the term shares the bytes, and keeps them in place for as long as its environment lives.
    let owner = OwnedEnv::new();
    let bytes: *const [u8] = owner
        .run(|env| terms::read::<Binary<'_>>(binary.in_env(env), "a binary").map(|it| it.as_slice() as _))?;
    bindings::check_len(&shape, dtype, bytes.len())?;
    // A bool must be 0 or 1, which only a copy can make sure of.
    if dtype == DType::Bool || !bytes.addr().is_multiple_of(dtype.to_real().element_size()) {
        // SAFETY: `owner` is alive.
        return bindings::from_bytes(shape, dtype, unsafe { &*bytes });
    }
    // SAFETY: the deleter owns the bytes, any of which are valid elements, and a read-only blob is never written to.
    let blob =
        unsafe { Blob::with_dtype(bytes.cast::<u8>().cast_mut(), shape.numel(), dtype, move || drop(owner)) };
    Tensor::from_blob(blob.read_only(), shape)
}

#[rustler::nif(schedule = "DirtyCpu")]
fn from_blob<'a>(
    env: Env<'a>,
    address: Term<'a>,
    shape: Term<'a>,
    dtype: Term<'a>,
    options: Term<'a>,
) -> NifResult<Term<'a>> {
    dirty(env, "from_blob", || {
        let owner = OwnedEnv::new();
        let plain = bindings::Foreign {
            address: terms::read(address, "an address, as an integer")?,
            shape: terms::shape(shape)?,
            dtype: terms::dtype(dtype)?,
            strides: None,
            device: Device::Cpu,
            read_only: false,
        };
        let memory = terms::options(options, plain, |mut memory, key, value| {
            match key {
                "strides" => {
                    let strides = terms::items(value, MAX_RANK)?.into_iter();
                    memory.strides =
                        Some(strides.map(|it| terms::read(it, "an integer")).collect::<Result<_>>()?);
                }
                "device" => memory.device = terms::device(value)?,
                "read_only" => memory.read_only = terms::flag(value)?,
                "owner" => drop(owner.save(value)),
                _ => return Err(terms::unknown_option()),
            }
            Ok(memory)
        })?;
        // SAFETY: the Elixir caller's promise, which the documentation of `from_blob` spells out.
        Ok(tensor::term(env, unsafe { memory.borrow(Box::new(owner)) }?))
    })
}

/// The tensor's own memory as a binary, if that is what it would be.
#[rustler::nif]
fn shared_binary<'a>(env: Env<'a>, tensor: Term<'a>) -> NifResult<Option<Binary<'a>>> {
    quick("to_binary", || Ok(shared(env, &tensor::held(tensor)?)))
}

#[rustler::nif(schedule = "DirtyCpu")]
fn copied_binary<'a>(env: Env<'a>, tensor: Term<'a>) -> NifResult<Binary<'a>> {
    dirty(env, "to_binary", || {
        let plain = bindings::owned(tensor::read(tensor)?.detach().to_cpu()?.resolve_conj()?.contiguous()?)?;
        let plain = if is_sliver(&plain) { plain.copy()? } else { plain };
        shared(env, &ResourceArc::new(Held(plain)))
            .ok_or_else(|| Error::value("", "the copy is not contiguous"))
    })
}

/// Whether a binary over `tensor` would keep far more memory alive than the garbage collector counts it for.
fn is_sliver(tensor: &Tensor) -> bool {
    bindings::storage_bytes(tensor) / 8 > tensor.numel().saturating_mul(tensor.element_size()).max(128)
}

fn shared<'a>(env: Env<'a>, held: &ResourceArc<Held>) -> Option<Binary<'a>> {
    let tensor = &held.0;
    // A binary must never change, and the owner of exposed memory may write to it.
    let is_plain = tensor.device().is_cpu()
        && tensor.is_contiguous()
        && !tensor.is_conj()
        && !bindings::is_exposed(tensor)
        && !is_sliver(tensor);
    is_plain.then(|| {
        let len = tensor.numel() * tensor.element_size();
        // SAFETY: the elements are contiguous in host memory, which the resource keeps alive and unchanged.
        unsafe {
            held.make_binary_unsafe(env, |Held(tensor)| std::slice::from_raw_parts(tensor.data_ptr(), len))
        }
    })
}
