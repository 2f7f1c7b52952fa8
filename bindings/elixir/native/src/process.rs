//! What belongs to the whole VM: devices, memory, threads and the random state.

use foldspar::memory;
use rustler::types::atom::ok;
use rustler::{Atom, Encoder, Env, NifResult, Term};

use crate::run::dirty;
use crate::terms;

#[rustler::nif(schedule = "DirtyIo")]
fn devices(env: Env<'_>) -> NifResult<Vec<Term<'_>>> {
    dirty(env, "devices", || {
        Ok(foldspar::devices().into_iter().map(|it| terms::device_term(env, it)).collect())
    })
}

#[rustler::nif(schedule = "DirtyIo")]
fn cuda_device_count(env: Env<'_>) -> NifResult<usize> {
    dirty(env, "device_count", || Ok(foldspar::cuda::device_count()))
}

#[rustler::nif(schedule = "DirtyIo")]
fn memory_stats<'a>(env: Env<'a>, device: Term<'a>) -> NifResult<Term<'a>> {
    dirty(env, "stats", || {
        let stats = memory::stats(terms::device(device)?);
        let figures = [
            ("allocated", stats.allocated),
            ("max_allocated", stats.max_allocated),
            ("reserved", stats.reserved),
            ("max_reserved", stats.max_reserved),
        ];
        Ok(terms::map(env, &figures.map(|(name, bytes)| (name, bytes.encode(env)))))
    })
}

#[rustler::nif(schedule = "DirtyIo")]
fn empty_cache<'a>(env: Env<'a>, device: Term<'a>) -> NifResult<Atom> {
    dirty(env, "empty_cache", || terms::device(device).map(memory::empty_cache).map(|_| ok()))
}

#[rustler::nif(schedule = "DirtyIo")]
fn reset_peak_stats<'a>(env: Env<'a>, device: Term<'a>) -> NifResult<Atom> {
    dirty(env, "reset_peak_stats", || terms::device(device).map(memory::reset_peak_stats).map(|()| ok()))
}

#[rustler::nif(schedule = "DirtyIo")]
fn set_limit<'a>(env: Env<'a>, bytes: Term<'a>, device: Term<'a>) -> NifResult<Atom> {
    dirty(env, "set_limit", || {
        memory::set_limit(terms::device(device)?, terms::read(bytes, "a number of bytes, or nil")?);
        Ok(ok())
    })
}

/// The first call reads the system's files.
#[rustler::nif(schedule = "DirtyIo")]
fn num_threads() -> usize {
    foldspar::num_threads()
}

#[rustler::nif(schedule = "DirtyIo")]
fn set_num_threads<'a>(env: Env<'a>, threads: Term<'a>) -> NifResult<Atom> {
    dirty(env, "set_num_threads", || terms::count(threads).map(foldspar::set_num_threads).map(|()| ok()))
}

#[rustler::nif(schedule = "DirtyIo")]
fn manual_seed<'a>(env: Env<'a>, seed: Term<'a>) -> NifResult<Atom> {
    dirty(env, "manual_seed", || {
        terms::read(seed, "an integer, 0 or more").map(foldspar::manual_seed).map(|()| ok())
    })
}
