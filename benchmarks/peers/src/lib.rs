//! What the peers' binaries share. `python/rust_peers.py` runs them.

use std::hint::black_box;
use std::time::Instant;

use foldspar_harness::cnn::Cnn;
use foldspar_harness::{Result, answer_each, lacks};

/// The `main` of a tensor library, whose arguments are `ops`, or `cnn` and a model.
pub fn tensor_main(ops: fn() -> Result<()>, cnn: fn(&Cnn) -> Result<()>) -> Result<()> {
    // Called from within its pool, a library need not hand each operation to another thread.
    rayon::ThreadPoolBuilder::new().use_current_thread().build_global()?;
    let mut words = std::env::args().skip(1);
    match words.next().as_deref() {
        Some("ops") => ops(),
        Some("cnn") => cnn(&Cnn::parse(words)?),
        _ => Err("the arguments are `ops`, or `cnn BATCH,CHANNELS,HEIGHT,WIDTH LAYER...`".into()),
    }
}

/// Answers `check` with that figure, and `seconds` with the time of one run: a run can be too long for batches.
pub fn serve_runs<R>(check: f64, mut run: impl FnMut() -> Result<R>) -> Result<()> {
    answer_each(|request| match request {
        "check" => Ok(check.to_string()),
        "seconds" => {
            let start = Instant::now();
            black_box(run()?);
            Ok(start.elapsed().as_secs_f64().to_string())
        }
        _ => Err(format!("`{request}` is not a request").into()),
    })
}

/// Answers each request with what the library would need for it.
pub fn decline(what: &str) -> Result<()> {
    answer_each(|_| Ok(lacks(what)))
}
