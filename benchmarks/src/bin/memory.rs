//! Times allocators for `python/memory.py`.
//!
//! ```text
//! memory replay ALLOCATOR FILE.csv
//! memory cycle ALLOCATOR BYTES THREADS
//! ```
//!
//! `ALLOCATOR` is `foldspar`, `malloc`, or `aligned` for the system's with foldspar's alignment.

#[path = "../../../crates/foldspar/examples/replay_trace/trace.rs"]
mod trace;

use std::alloc::{GlobalAlloc, Layout, System};
use std::error::Error;
use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, thread};

use foldspar_benchmarks::{report, time};
use foldspar_core::Device;
use foldspar_core::memory::{self, ALIGNMENT, Memory};
use trace::Trace;

/// Bytes that are freed on drop.
trait Bytes: Sized {
    /// `size` is not zero.
    fn allocate(size: usize) -> Result<Self, String>;
    fn start(&self) -> *mut u8;
}

impl Bytes for Memory {
    #[inline]
    fn allocate(size: usize) -> Result<Self, String> {
        Memory::allocate(Device::Cpu, size).map_err(|error| error.to_string())
    }

    fn start(&self) -> *mut u8 {
        self.as_ptr()
    }
}

struct FromSystem<const ALIGN: usize>(*mut u8, Layout);

impl<const ALIGN: usize> Bytes for FromSystem<ALIGN> {
    #[inline]
    fn allocate(size: usize) -> Result<Self, String> {
        let layout = Layout::from_size_align(size.max(1), ALIGN).map_err(|error| error.to_string())?;
        // SAFETY: the size is not zero.
        let start = unsafe { System.alloc(layout) };
        if start.is_null() { Err("out of memory".into()) } else { Ok(FromSystem(start, layout)) }
    }

    fn start(&self) -> *mut u8 {
        self.0
    }
}

impl<const ALIGN: usize> Drop for FromSystem<ALIGN> {
    fn drop(&mut self) {
        // SAFETY: `allocate` got this pointer with this layout.
        unsafe { System.dealloc(self.0, self.1) }
    }
}

/// One pass, from a cold start, with every page touched.
fn replay<B: Bytes>(trace: &Trace) -> Result<(), String> {
    let start = Instant::now();
    trace.replay(|size| {
        // SAFETY: the block is ours and holds `size` bytes, which `replay` never makes zero.
        B::allocate(size).inspect(|block| unsafe { trace::touch(block.start(), size) })
    })?;
    report("seconds", start.elapsed().as_secs_f64());
    report("live", trace.peak_live_bytes as f64);
    report("reserved", memory::max_reserved(Device::Cpu) as f64);
    Ok(())
}

/// The time of one allocation and its free, on the slowest of `threads`.
fn cycle<B: Bytes>(size: usize, threads: usize) {
    let together = Barrier::new(threads);
    let measure = || {
        together.wait();
        time(Duration::from_millis(20), || B::allocate(black_box(size)).expect("there is room").start())
    };
    let slowest = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(measure)).collect();
        running.into_iter().map(|thread| thread.join().expect("there is room")).fold(0.0, f64::max)
    });
    report("seconds", slowest);
}

fn run<B: Bytes>(job: &str, arguments: &[String]) -> Result<(), Box<dyn Error>> {
    match (job, arguments) {
        ("replay", [file]) => replay::<B>(&Trace::read(file.as_ref())?)?,
        ("cycle", [size, threads]) => cycle::<B>(size.parse()?, threads.parse()?),
        _ => return Err(USAGE.into()),
    }
    Ok(())
}

const USAGE: &str = "usage: memory replay ALLOCATOR FILE.csv, or memory cycle ALLOCATOR BYTES THREADS";

fn main() -> Result<(), Box<dyn Error>> {
    match &env::args().collect::<Vec<_>>()[..] {
        [_, job, name, rest @ ..] if name == "foldspar" => run::<Memory>(job, rest),
        [_, job, name, rest @ ..] if name == "malloc" => run::<FromSystem<1>>(job, rest),
        [_, job, name, rest @ ..] if name == "aligned" => run::<FromSystem<ALIGNMENT>>(job, rest),
        _ => Err(USAGE.into()),
    }
}
