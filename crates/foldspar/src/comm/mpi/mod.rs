//! The transport between machines. A message is two or more of MPI's: its label, and then its payload in chunks,
//! straight from the sender's tensor into the receiver's.

mod calls;
mod session;

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::vec::IntoIter;
use std::{process, thread};

use calls::{Bytes, Comm, Request};
use foldspar_core::memory::check_available;
pub(super) use session::join;

use super::engine::{Nap, Native, Transport};
use super::inbox::{Inbox, Ticket};
use super::label::{self, Label};
use crate::autograd::lock;
use crate::{Error, Result, Tensor};

/// MPI's tags. It keeps the order of one sender's messages, so payloads come in the order of their labels.
const LABEL: c_int = 0;
const PAYLOAD: c_int = 1;
/// In place of a label's tag: its sender is leaving.
const GOODBYE: u64 = u64::MAX;
/// MPI counts in a C `int`.
const CHUNK: usize = 1 << 30;
/// A peer's goodbye may overtake the news that it has received a payload.
const GRACE: Duration = Duration::from_secs(1);

/// The operations of one message or collective, and the memory that they use.
struct Transfer {
    ticket: Arc<Ticket>,
    requests: Vec<Request>,
    /// The other end of a send.
    receiver: Option<usize>,
    /// The label of a send, or the room of [`Transfer::drain`].
    words: Vec<u64>,
    _source: Option<Tensor>,
    outcome: Result<Option<Tensor>>,
    has_failed: bool,
    /// Whether nobody waits for it. MPI cannot cancel it, so its memory is kept until it ends, or for ever.
    is_abandoned: bool,
}

impl Transfer {
    fn new(ticket: Arc<Ticket>, source: Option<Tensor>, outcome: Result<Option<Tensor>>) -> Transfer {
        let (requests, words) = Default::default();
        Transfer {
            ticket,
            requests,
            receiver: None,
            words,
            _source: source,
            outcome,
            has_failed: false,
            is_abandoned: false,
        }
    }

    fn add(&mut self, requests: impl IntoIterator<Item = Result<Request>>) {
        for request in requests {
            match request {
                Ok(request) => self.requests.push(request),
                Err(error) => return self.fail(error),
            }
        }
    }

    /// Room outside foldspar's limit for a payload that has none within it. MPI cannot skip a message, and Open MPI
    /// writes past a buffer that is too short.
    fn drain(&mut self, bytes: usize) -> Option<IntoIter<Bytes>> {
        check_available(bytes).ok()?;
        self.words.try_reserve_exact(bytes.div_ceil(8)).ok()?;
        Some(chunks_at(self.words.as_mut_ptr().cast(), bytes))
    }

    fn fail(&mut self, error: Error) {
        if !self.has_failed {
            self.ticket.finish(Err(self.outcome.as_ref().err().cloned().unwrap_or(error)));
        }
        (self.has_failed, self.is_abandoned) = (true, true);
    }

    /// True once MPI has let go of the memory.
    fn advance(&mut self) -> bool {
        while let Some(request) = self.requests.last_mut() {
            match request.test() {
                Ok(false) => return false,
                // A request that has failed has ended too.
                Err(error) => self.fail(error),
                Ok(true) => {}
            }
            self.requests.pop();
        }
        if !self.has_failed {
            self.ticket.finish(std::mem::replace(&mut self.outcome, Ok(None)));
        }
        true
    }
}

/// The memory of a contiguous CPU tensor, in the pieces that MPI takes.
fn chunks(tensor: &Tensor) -> IntoIter<Bytes> {
    chunks_at(tensor.raw().first(), tensor.raw().bytes())
}

fn chunks_at(first: *mut u8, len: usize) -> IntoIter<Bytes> {
    let chunk = |at| Bytes(first.wrapping_add(at).cast(), CHUNK.min(len - at) as c_int);
    (0..len).step_by(CHUNK).map(chunk).collect::<Vec<_>>().into_iter()
}

pub(super) struct World {
    comm: Comm,
    size: usize,
    transfers: Vec<Transfer>,
    /// Who has left, and when.
    departures: Vec<(usize, Instant)>,
    process: u32,
}

impl World {
    fn new(comm: Comm, size: usize) -> World {
        World { comm, size, transfers: Vec::new(), departures: Vec::new(), process: process::id() }
    }

    /// Starts to receive the payload that follows `label`.
    fn accept(&mut self, peer: usize, label: &Label, inbox: &mut Inbox) {
        let (comm, ticket) = (self.comm, inbox.arrive((peer, label.tag)));
        let fits = |target: &mut Tensor| label::check_fit(peer, (label.dtype, &label.shape), target).is_ok();
        let target = lock(&ticket.landing).take_if(fits).map_or_else(|| label.blank(), Ok);
        let (pieces, bytes) = (target.as_ref().ok().map(chunks), label.bytes());
        let mut transfer = Transfer::new(ticket, None, target.map(Some));
        let Some(pieces) = pieces.or_else(|| transfer.drain(bytes)) else {
            transfer.advance();
            return inbox.lose(peer, "has sent more than fits in memory, which blocks its later messages");
        };
        // SAFETY: the transfer keeps the target, which nothing reads until the ticket is finished.
        transfer.add(pieces.map(|piece| unsafe { comm.receive(piece, peer, PAYLOAD) }));
        self.transfers.push(transfer);
    }

    /// Takes one label at most, so that the caller can ask for the next message before it is put elsewhere.
    fn take_label(&mut self, inbox: &mut Inbox) -> Result<()> {
        let mut words = [0; Label::MAX_WORDS];
        let Some(peer) = self.comm.take(LABEL, &mut words)? else { return Ok(()) };
        match Label::read(&mut &words[..]) {
            _ if inbox.check(peer).is_err() => {}
            Some(label) if label.tag != GOODBYE => self.accept(peer, &label, inbox),
            Some(_) => {
                inbox.lose(peer, "has left the group");
                self.departures.push((peer, Instant::now()));
            }
            None => inbox.lose(peer, "sent something that is not a message"),
        }
        Ok(())
    }
}

impl Transport for World {
    fn send(&mut self, peer: usize, tag: u64, tensor: &Tensor, ticket: &Arc<Ticket>) -> Result<()> {
        let (comm, values) = (self.comm, label::payload(tensor)?);
        let pieces = chunks(&values);
        let mut transfer =
            Transfer { receiver: Some(peer), ..Transfer::new(ticket.clone(), Some(values), Ok(None)) };
        Label::write(tag, tensor, &mut transfer.words);
        let label = Bytes(transfer.words.as_mut_ptr().cast(), size_of_val(&transfer.words[..]) as c_int);
        let messages = [(label, LABEL)].into_iter().chain(pieces.map(|piece| (piece, PAYLOAD)));
        // SAFETY: the transfer keeps the label and the values.
        transfer.add(messages.map(|(bytes, tag)| unsafe { comm.send(bytes, peer, tag) }));
        if !transfer.advance() {
            self.transfers.push(transfer);
        }
        Ok(())
    }

    fn pump(&mut self, inbox: &mut Inbox) {
        if let Err(error) = self.take_label(inbox) {
            let fate = format!("cannot be reached: {}", error.message());
            (0..self.size).for_each(|peer| inbox.lose(peer, &fate));
        }
        let before = self.transfers.len();
        self.transfers.retain_mut(|transfer| !transfer.advance());
        if self.transfers.len() < before {
            session::IS_IN_DOUBT.store(false, Relaxed);
        }
        for &(peer, _) in self.departures.iter().filter(|(_, time)| time.elapsed() > GRACE) {
            for transfer in self.transfers.iter_mut().filter(|transfer| transfer.receiver == Some(peer)) {
                inbox.check(peer).unwrap_or_else(|error| transfer.fail(error));
            }
        }
    }

    /// MPI moves a payload only while it is called, and cannot be slept on.
    fn doze(&mut self, waited: Duration) -> Option<Nap> {
        let nap = (waited / 64).min(Duration::from_millis(1));
        let is_idle = self.is_flushed() && waited > Duration::from_millis(10);
        is_idle.then(|| -> Nap { Box::new(move |slice| thread::sleep(nap.min(slice))) })
    }

    fn abandon(&mut self, ticket: &Arc<Ticket>) {
        session::IS_IN_DOUBT.store(true, Relaxed);
        for transfer in self.transfers.iter_mut().filter(|transfer| Arc::ptr_eq(&transfer.ticket, ticket)) {
            transfer.is_abandoned = true;
        }
    }

    fn is_flushed(&self) -> bool {
        self.transfers.iter().all(|transfer| transfer.is_abandoned)
    }

    fn start(&mut self, collective: Native<'_>) -> Result<Option<Arc<Ticket>>> {
        let (comm, ticket) = (self.comm, Arc::<Ticket>::default());
        let mut transfer;
        match collective {
            Native::Broadcast { values, root } => {
                transfer = Transfer::new(ticket.clone(), None, Ok(Some(values.clone())));
                // SAFETY: the transfer keeps the values, which on all but the root are new.
                transfer.add(chunks(values).map(|piece| unsafe { comm.broadcast(piece, root) }));
            }
            Native::Sum(values) => {
                let Some(summand) = calls::summand(values.dtype()) else { return Ok(None) };
                let total = Label { tag: 0, dtype: values.dtype(), shape: values.shape().clone() }.blank()?;
                let pieces = chunks(values).zip(chunks(&total));
                transfer = Transfer::new(ticket.clone(), Some(values.clone()), Ok(Some(total)));
                // SAFETY: the transfer keeps both, and the total is new.
                transfer.add(pieces.map(|(from, to)| unsafe { comm.sum(from, to, summand) }));
            }
        }
        self.transfers.push(transfer);
        Ok(Some(ticket))
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // MPI may yet use their memory.
        std::mem::forget(std::mem::take(&mut self.transfers));
        if process::id() == self.process {
            // Peers that do not hear it time out.
            let _ = session::say_goodbye(self.comm);
        }
    }
}
