//! Opens a safetensors file and takes every tensor from it, for `python/files.py`: `files FILE`.

use std::error::Error;
use std::time::Duration;
use std::{env, fs};

use foldspar::{Tensor, io};
use foldspar_benchmarks::{report, time};

fn open(path: &str) -> foldspar::Result<Vec<Tensor>> {
    io::load(path)?.iter().map(|entry| Ok(entry?.1)).collect()
}

/// Linux adds this figure up from the page tables, so it is exact.
fn resident_bytes() -> Result<f64, Box<dyn Error>> {
    let text = fs::read_to_string("/proc/self/smaps_rollup")?;
    let figure = text.lines().find_map(|line| line.strip_prefix("Rss:")?.trim().strip_suffix(" kB"));
    Ok(figure.ok_or("the system gives no resident size")?.parse::<f64>()? * 1024.0)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("usage: files FILE")?;
    open(&path)?;
    report("seconds", time(Duration::from_millis(200), || open(&path)));
    let before = resident_bytes()?;
    let _tensors = open(&path)?;
    report("resident", resident_bytes()? - before);
    Ok(())
}
