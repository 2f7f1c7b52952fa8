//! `foldspar bench`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foldspar::profile::{self, Profile};
use foldspar::{Error, Result};
use serde_json::json;

use crate::model::{Inputs, Source};

/// Without `--runs`, timing goes on until there are this many runs and this much time has passed.
const LEAST_RUNS: usize = 10;
const LEAST_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Bench {
    #[command(flatten)]
    source: Source,
    /// The number of timed runs [default: at least 10, for at least a second]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    runs: Option<u32>,
    /// The number of untimed runs after the first, which compiles
    #[arg(long, default_value_t = 2)]
    warmup: u32,
    /// Show the time per operator in one more run, and write a trace of it that Perfetto opens
    #[arg(long)]
    profile: bool,
    /// Where --profile writes its trace
    #[arg(long, value_name = "FILE", default_value = "foldspar-trace.json", requires = "profile")]
    trace: PathBuf,
    /// Print the figures as one line of JSON
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub fn execute(self) -> Result<String> {
        let (model, load) = timed(|| self.source.load())?;
        let inputs = if self.source.has_inputs() {
            self.source.inputs(&model)
        } else {
            Inputs::examples(&model, self.source.device)
        }?;
        let inputs = inputs.borrowed();
        let run = || model.run_named(&inputs).and_then(|_| foldspar::synchronize(self.source.device));
        let ((), first) = timed(run)?;
        (0..self.warmup).try_for_each(|_| run())?;
        let times = self.measure(run)?;
        let (runs, threads, device) = (times.len(), foldspar::num_threads(), self.source.device.to_string());
        let (min, median, max) = (times[0], (times[(runs - 1) / 2] + times[runs / 2]) / 2.0, times[runs - 1]);
        let mut text = format!(
            "median {median:.3} ms (min {min:.3}, max {max:.3}) in {runs} runs on {device}, threads: {threads}\n\
             load {load:.1} ms, first run {first:.1} ms"
        );
        let mut figures = json!({
            "median_ms": median, "min_ms": min, "max_ms": max, "runs": runs, "load_ms": load, "first_ms": first,
            "threads": threads, "device": device, "fallbacks": foldspar::gpu::counts(self.source.device).fallbacks,
        });
        if self.profile {
            let (ran, profile) = profile::record(run);
            ran.and_then(|()| write_trace(&self.trace, &profile))?;
            text += &format!("\n{profile}\nthe trace is in {}; open it in Perfetto", self.trace.display());
            figures["op_ms"] = json!(time_per_op(&profile));
            figures["trace"] = json!(self.trace.to_string_lossy());
        }
        Ok(if self.json { figures.to_string() } else { text })
    }

    /// The milliseconds of each run, sorted.
    fn measure(&self, run: impl Fn() -> Result<()>) -> Result<Vec<f64>> {
        let (start, mut times) = (Instant::now(), Vec::new());
        while match self.runs {
            Some(runs) => times.len() < runs as usize,
            None => times.len() < LEAST_RUNS || start.elapsed() < LEAST_TIME,
        } {
            times.push(timed(&run)?.1);
        }
        times.sort_by(f64::total_cmp);
        Ok(times)
    }
}

/// The result of `work`, and its milliseconds.
fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64() * 1e3))
}

fn time_per_op(profile: &Profile) -> BTreeMap<&str, f64> {
    let mut totals = BTreeMap::new();
    for event in profile.events() {
        *totals.entry(event.op).or_default() += event.duration.as_secs_f64() * 1e3;
    }
    totals
}

fn write_trace(path: &Path, profile: &Profile) -> Result<()> {
    let written = std::fs::write(path, profile.to_trace());
    written.map_err(|error| Error::io("--trace", format!("{}: {error}", path.display())))
}
