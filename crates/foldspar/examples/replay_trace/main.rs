//! Replays a trace of allocations, and reports how much memory the allocator needed for it.
//!
//! ```text
//! cargo run --release --example replay_trace -- FILE.csv --json
//! ```

mod trace;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use foldspar::Device;
use foldspar::memory::{self, Allocator, CachingAllocator, PlainAllocator, Request};
use trace::Trace;

/// Replays a trace of allocations, and reports how much memory the allocator needed for it.
#[derive(Parser)]
#[command(name = "replay_trace")]
struct Options {
    /// A CSV file with the columns op,id,bytes, where op is alloc or free
    file: PathBuf,
    /// Print the figures as one JSON object
    #[arg(long)]
    json: bool,
    /// Whose memory to use
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// Write to every page of each block, on the CPU
    #[arg(long)]
    touch: bool,
    /// Use the plain allocator instead of the caching one
    #[arg(long)]
    plain: bool,
    /// Fail if more than this would be reserved
    #[arg(long, value_name = "BYTES")]
    limit: Option<usize>,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(fault) => {
            eprintln!("error: {fault}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<(), String> {
    let trace = Trace::read(&options.file)?;
    foldspar::find_device(&options.device.to_string()).map_err(|fault| fault.message().to_owned())?;
    let Trace { allocations, peak_live_bytes: live, .. } = trace;
    eprintln!("replaying {allocations} allocations");
    let start = Instant::now();
    replay(&trace, options).map_err(|fault| format!("{}: {fault}", options.file.display()))?;
    let (seconds, reserved) = (start.elapsed().as_secs_f64(), memory::max_reserved(options.device));
    if options.json {
        let peaks = format!(r#""peak_live_bytes": {live}, "peak_reserved_bytes": {reserved}"#);
        println!(r#"{{{peaks}, "allocations": {allocations}, "seconds": {seconds:.6}}}"#);
    } else {
        println!("peak live      {:10.1} MB", live as f64 / 1e6);
        println!("peak reserved  {:10.1} MB", reserved as f64 / 1e6);
        println!("time           {:10.1} ms", seconds * 1e3);
    }
    Ok(())
}

fn replay(trace: &Trace, options: &Options) -> Result<(), String> {
    let allocator: &dyn Allocator =
        if options.plain { &PlainAllocator::new() } else { &CachingAllocator::new() };
    memory::set_limit(options.device, options.limit);
    trace.replay(|size| {
        let refused =
            |cause: foldspar::Error| format!("{size} bytes cannot be allocated: {}", cause.message());
        let block = allocator.allocate(Request::new(options.device, size)).map_err(refused)?;
        if let Some(start) = block.as_ptr().filter(|_| options.touch && options.device.is_cpu()) {
            // SAFETY: the block is ours, and holds `size` bytes.
            unsafe { trace::touch(start.as_ptr(), size) };
        }
        Ok(block)
    })
}
