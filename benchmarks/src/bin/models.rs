//! Runs an exported model on request, for `python/models.py`: `models MODEL.pt2 INPUTS OUTPUTS`.
//!
//! It answers each line of its input with one number.

use std::env;
use std::error::Error;
use std::time::Instant;

use foldspar::prelude::*;
use foldspar::pt2::Model;
use foldspar::{Device, io, memory};
use foldspar_benchmarks::peak_flops;

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let [_, model, inputs, outputs] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: models MODEL.pt2 INPUTS OUTPUTS".into());
    };
    let (model, inputs) = (Model::load(model)?, io::load(inputs)?);
    let inputs: Vec<(&str, Tensor)> = inputs.iter().collect::<Result<_>>()?;
    let inputs: Vec<(&str, &Tensor)> = inputs.iter().map(|(name, tensor)| (*name, tensor)).collect();
    // How much `counter` grows in one run.
    let growth = |counter: &dyn Fn() -> f64| {
        let before = counter();
        model.run_named(&inputs).map(|_| counter() - before)
    };
    let start = Instant::now();
    for line in std::io::stdin().lines() {
        let answer = match line?.as_str() {
            "seconds" => growth(&|| start.elapsed().as_secs_f64())?,
            "allocations" => growth(&|| memory::stats(Device::Cpu).allocations as f64)?,
            "flops" => growth(&|| 2.0 * foldspar_cpu::multiply_adds() as f64)?,
            "peak" => peak_flops(foldspar::num_threads()),
            "error" => {
                let want = io::load_tensor(outputs)?;
                model.run_named(&inputs)?[0].sub(&want).abs().max().div(want.abs().max()).item()?
            }
            other => return Err(format!("`{other}` is not a request").into()),
        };
        println!("{answer}");
    }
    Ok(())
}
