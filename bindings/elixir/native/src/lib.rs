//! The native half of foldspar's Elixir package: the functions of `Foldspar.Native`.
//!
//! A function that is not marked dirty does a small, bounded amount of work, whatever it is given.

mod ballast;
mod binaries;
mod engine;
mod files;
mod lists;
mod model;
mod operator;
mod process;
mod run;
mod tensor;
mod terms;

fn load(_: rustler::Env<'_>, _: rustler::Term<'_>) -> bool {
    run::start_reaper()
}

rustler::init!("Elixir.Foldspar.Native", load = load);
