//! The start and the end of MPI in this process.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;
use std::{process, thread};

use super::calls::{self, Bytes, Comm, Request};
use super::{GOODBYE, World};
use crate::Result;
use crate::comm::engine::{Deadline, Engine};
use crate::threads::lock;

/// How long a rank whose last wait timed out waits at its exit for the others.
const LAST_CHANCE: Duration = Duration::from_secs(10);
const NAP: Duration = Duration::from_millis(1);

/// The one member that this process is, while any handle on it lives.
static MEMBER: Mutex<Weak<Engine>> = Mutex::new(Weak::new());
/// Its communicator, until it has said goodbye.
static OPEN: Mutex<Option<Comm>> = Mutex::new(None);
/// If foldspar has initialised MPI: in which process, and the communicator in which the ranks meet at their exit.
static OWNER: Mutex<Option<(u32, Comm)>> = Mutex::new(None);
/// Whether a wait has timed out since a transfer last ended, so that some rank may be stuck.
pub(super) static IS_IN_DOUBT: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

pub(in crate::comm) fn join(timeout: Duration) -> Result<Arc<Engine>> {
    let mut member = lock(&MEMBER);
    if let Some(engine) = member.upgrade() {
        return Ok(engine);
    }
    let deadline = Deadline::after(timeout);
    let new_comm = || Comm::of_world(|request| wait(request, deadline));
    if calls::initialise()? {
        *lock(&OWNER) = Some((process::id(), new_comm()?));
        atexit(finish);
    }
    let comm = new_comm()?;
    let (rank, size) = (comm.rank()?, comm.size()?);
    *lock(&OPEN) = Some(comm);
    let engine = Engine::new(rank, size, World::new(comm, size), timeout);
    *member = Arc::downgrade(&engine);
    Ok(engine)
}

fn wait(mut request: Request, deadline: Deadline) -> Result<()> {
    while !request.test()? {
        thread::sleep(deadline.slice(|| "the other ranks to join".into())?.min(NAP));
    }
    Ok(())
}

/// Tells the other ranks that nothing more will come through `comm`, unless that has been done.
pub(super) fn say_goodbye(comm: Comm) -> Result<()> {
    static LAST_WORDS: [u64; 1] = [GOODBYE];
    if lock(&OPEN).take_if(|open| *open == comm).is_none() {
        return Ok(());
    }
    let (words, rank) = (Bytes(LAST_WORDS.as_ptr().cast_mut().cast(), 8), comm.rank()?);
    for peer in (0..comm.size()?).filter(|&peer| peer != rank) {
        // SAFETY: the words are static, and are only read.
        unsafe { comm.send(words, peer, super::LABEL) }?.test()?;
    }
    Ok(())
}

/// `MPI_Finalize` waits for all ranks, with no timeout. A process that exits without it has `mpirun` end the job.
extern "C" fn finish() {
    let Some((_, comm)) = lock(&OWNER).take().filter(|&(owner, _)| owner == process::id()) else { return };
    let open = *lock(&OPEN);
    let patience = if IS_IN_DOUBT.load(Relaxed) { LAST_CHANCE } else { Duration::MAX };
    let met =
        open.map_or(Ok(()), say_goodbye).and_then(|()| wait(comm.barrier()?, Deadline::after(patience)));
    calls::end(met.is_ok());
}
