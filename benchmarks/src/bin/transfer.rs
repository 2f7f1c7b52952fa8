//! Times transfers between two processes, for `python/transfer.py`. Rank 0 reports.
//!
//! ```text
//! transfer local NAME RANK
//! mpirun -n 2 transfer mpi
//! ```

use std::env;
use std::error::Error;
use std::time::Instant;

use foldspar::comm::Group;
use foldspar::prelude::*;
use foldspar_benchmarks::report;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Source};

const ROUNDS: usize = 15;

type Trip<'a> = (&'a str, &'a mut dyn FnMut() -> Result<()>);

/// Reports the median seconds of each trip, over rounds of `calls` in which they take turns.
fn time_in_turns(group: &Group, calls: usize, trips: &mut [Trip<'_>]) -> Result<()> {
    let mut times = vec![Vec::new(); trips.len()];
    for _ in 0..ROUNDS {
        for ((_, trip), times) in trips.iter_mut().zip(&mut times) {
            group.barrier()?;
            let start = Instant::now();
            (0..calls).try_for_each(|_| trip())?;
            times.push(start.elapsed());
        }
    }
    for ((name, _), mut times) in trips.iter().zip(times).filter(|_| group.rank() == 0) {
        times.sort();
        report(name, times[ROUNDS / 2].as_secs_f64() / calls as f64);
    }
    Ok(())
}

/// Rank 0 sends `x`, and rank 1 sends back what `answer` makes of it.
fn round_trip(group: &Group, x: &Tensor, answer: impl Fn(Tensor) -> Result<Tensor>) -> Result<()> {
    if group.rank() == 0 {
        group.send(x, 1, 0).and_then(|()| group.recv(1, 0)).map(drop)
    } else {
        group.send(&answer(group.recv(0, 0)?)?, 0, 0)
    }
}

fn local(group: &Group) -> Result<()> {
    let small = Tensor::ones([1024])?;
    time_in_turns(group, 1000, &mut [("round trip", &mut || round_trip(group, &small, Ok))])?;
    // The receiver reads the last byte, and lets go of the rest.
    let last = |x: Tensor| x.select(0, -1).copy();
    let mut shared = Vec::new();
    for bytes in [4 << 10, 1 << 20, 256 << 20] {
        let x = Tensor::zeros_shared([if group.rank() == 0 { bytes } else { 0 }], DType::U8)?;
        shared.push((format!("shared {bytes}"), move || round_trip(group, &x, last)));
    }
    let mut trips: Vec<Trip<'_>> = shared.iter_mut().map(|(name, trip)| (name.as_str(), trip as _)).collect();
    time_in_turns(group, 100, &mut trips)?;
    let private = Tensor::ones_with([16 << 20], DType::U8)?;
    time_in_turns(group, 1, &mut [("private", &mut || round_trip(group, &private, last))])
}

/// Each side keeps its bytes in a tensor, so that both have the same kind of pages.
fn between_machines(group: &Group) -> Result<()> {
    const BYTES: usize = 64 << 20;
    let blank = || Tensor::ones_with([BYTES], DType::U8);
    let (x, mut target, plain, is_sender) = (blank()?, blank()?, blank()?, group.rank() == 0);
    // SAFETY: the tensor has these bytes, outlives the slice, and is not used otherwise.
    let bytes = unsafe { std::slice::from_raw_parts_mut(plain.data_ptr().cast_mut(), BYTES) };
    let world = SimpleCommunicator::world();
    let peer = world.process_at_rank(1 - world.rank());
    let mut plain = || {
        if is_sender {
            peer.send(&*bytes)
        } else {
            _ = peer.receive_into(bytes)
        };
        Ok(())
    };
    let mut new = || if is_sender { group.send(&x, 1, 0) } else { group.recv(0, 0).map(drop) };
    let mut given = || if is_sender { group.send(&x, 1, 0) } else { group.recv_into(&mut target, 0, 0) };
    time_in_turns(group, 4, &mut [("plain", &mut plain), ("new", &mut new), ("given", &mut given)])
}

fn main() -> Result<(), Box<dyn Error>> {
    match &env::args().collect::<Vec<_>>()[1..] {
        [job, name, rank] if job == "local" => local(&Group::local(name, rank.parse()?, 2)?)?,
        [job] if job == "mpi" => between_machines(&Group::mpi()?)?,
        _ => return Err("usage: transfer local NAME RANK, or mpirun -n 2 transfer mpi".into()),
    }
    Ok(())
}
