//! Drives a transport on behalf of the threads that wait for it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{hint, process, thread};

use super::inbox::{Inbox, Ticket};
use crate::bindings::{check_interrupt, interruptible};
use crate::threads::lock;
use crate::{Error, Result, Tensor};

/// A wait first spins, then offers its core to others, and only then sleeps: waking takes tens of microseconds.
const SPIN: Duration = Duration::from_micros(5);
const YIELD: Duration = Duration::from_micros(500);
/// The longest sleep, after which signals and the deadline are looked at.
pub(super) const SLICE: Duration = Duration::from_millis(20);

/// Sleeps until the transport may have news, or for the given time.
pub(super) type Nap = Box<dyn FnOnce(Duration)>;

/// A collective that a transport may have its own way to do, over contiguous CPU tensors.
#[cfg_attr(not(feature = "mpi"), allow(dead_code))]
pub(super) enum Native<'a> {
    /// The root's values go to the others' new tensors.
    Broadcast { values: &'a Tensor, root: usize },
    /// The sum of the ranks' values goes to a new tensor.
    Sum(&'a Tensor),
}

/// A way to reach the other members. No method blocks on them.
pub(super) trait Transport: Send {
    /// Starts a send, and finishes `ticket` now or in a later [`Transport::pump`].
    fn send(&mut self, peer: usize, tag: u64, tensor: &Tensor, ticket: &Arc<Ticket>) -> Result<()>;

    /// Moves all that can move now.
    fn pump(&mut self, inbox: &mut Inbox);

    /// Gets ready to sleep, unless there is work to do. `waited` is how long the caller has waited so far.
    fn doze(&mut self, waited: Duration) -> Option<Nap>;

    /// Gives up a transfer that has timed out, as far as that is possible.
    fn abandon(&mut self, _ticket: &Arc<Ticket>) {}

    /// Whether no transfer needs this member any more.
    fn is_flushed(&self) -> bool {
        true
    }

    /// Starts a collective whose result goes to the ticket. `None` if the transport has no way of its own.
    fn start(&mut self, _collective: Native<'_>) -> Result<Option<Arc<Ticket>>> {
        Ok(None)
    }
}

pub(super) struct State {
    pub transport: Box<dyn Transport>,
    pub inbox: Inbox,
    /// Whether a thread sleeps on the transport. No other pumps meanwhile, or it could take the news that wakes it.
    is_watched: bool,
    /// How many threads sleep until that one wakes.
    followers: usize,
}

impl State {
    pub fn pump(&mut self) {
        if !self.is_watched {
            self.transport.pump(&mut self.inbox);
        }
    }
}

pub(super) struct Engine {
    pub rank: usize,
    pub size: usize,
    /// Set when a collective has broken off, after which the members may be in different ones.
    pub is_out_of_step: AtomicBool,
    state: Mutex<State>,
    woken: Condvar,
    /// How long the last sends get when the member leaves.
    linger: Duration,
    process: u32,
}

/// When a wait began, and how long it may last.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Deadline {
        Deadline { start: Instant::now(), timeout }
    }

    /// How long the next sleep may be. It is an error if the time is up, or a signal has come.
    pub fn slice(&self, awaited: impl FnOnce() -> String) -> Result<Duration> {
        check_interrupt("")?;
        match self.timeout.checked_sub(self.start.elapsed()) {
            Some(left) => Ok(left.min(SLICE)),
            None => {
                Err(Error::io("", format!("timed out after {:?} of waiting for {}", self.timeout, awaited())))
            }
        }
    }
}

impl Engine {
    pub fn new(
        rank: usize,
        size: usize,
        transport: impl Transport + 'static,
        linger: Duration,
    ) -> Arc<Engine> {
        let state = State {
            transport: Box::new(transport),
            inbox: Inbox::default(),
            is_watched: false,
            followers: 0,
        };
        let (is_out_of_step, woken) = Default::default();
        Arc::new(Engine {
            rank,
            size,
            is_out_of_step,
            state: state.into(),
            woken,
            linger,
            process: process::id(),
        })
    }

    /// Runs `work` on the state. No signal stops it, since a message that is half taken would be lost.
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        interruptible(|| false, || work(&mut lock(&self.state)))
    }

    pub fn check_process(&self) -> Result<()> {
        if process::id() == self.process {
            return Ok(());
        }
        Err(Error::value(
            "",
            "the group belongs to the process that this one was forked from; make a new one",
        ))
    }

    /// Moves messages until `is_ready`.
    pub fn wait(
        &self,
        deadline: Deadline,
        is_ready: impl Fn(&State) -> bool,
        awaited: impl Fn() -> String,
    ) -> Result<()> {
        let is_ready_after_pump = |state: &mut State| {
            state.pump();
            is_ready(state)
        };
        while !self.with(is_ready_after_pump) {
            let slice = deadline.slice(&awaited)?;
            match deadline.start.elapsed() {
                waited if waited < SPIN => hint::spin_loop(),
                waited if waited < YIELD => thread::yield_now(),
                waited => {
                    let state = lock(&self.state);
                    if !is_ready(&state) {
                        self.sleep(state, waited, slice);
                    }
                }
            }
        }
        Ok(())
    }

    fn sleep(&self, mut state: MutexGuard<'_, State>, waited: Duration, slice: Duration) {
        if state.is_watched {
            state.followers += 1;
            let (mut state, _) =
                self.woken.wait_timeout(state, slice).unwrap_or_else(|poison| poison.into_inner());
            state.followers -= 1;
            return;
        }
        let nap = state.transport.doze(waited);
        state.is_watched = true;
        drop(state);
        nap.map_or_else(thread::yield_now, |nap| nap(slice));
        let mut state = lock(&self.state);
        state.is_watched = false;
        if state.followers > 0 {
            self.woken.notify_all();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.check_process().is_ok() {
            // Nobody is left to hear of a failure. The peers learn that this member has gone.
            let _ =
                self.wait(Deadline::after(self.linger), |state| state.transport.is_flushed(), String::new);
        }
    }
}
