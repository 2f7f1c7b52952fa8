//! The transport between machines. A message is two or more of MPI's: its label, and then its payload in chunks,
//! straight from the sender's tensor into the receiver's.
//!
//! MPI cannot take a payload back, and the owner of borrowed memory may write to it once its send has timed out. So such
//! a payload is followed by a [`Verdict`], without which the receiver does not take it as whole.

mod calls;
mod session;
mod transfer;

use std::ffi::c_int;
use std::iter::Cycle;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{process, thread};

use calls::{Bytes, Comm};
pub(super) use session::join;
use transfer::{Transfer, Verdict, chunks};

use super::engine::{Nap, Native, Transport};
use super::inbox::{Inbox, Ticket};
use super::label::{self, Label};
use crate::bindings::{is_exposed, is_read_only, owned};
use crate::threads::lock;
use crate::{Result, Tensor};

/// MPI's tags. It keeps the order of one sender's messages, so payloads come in the order of their labels.
const LABEL: c_int = 0;
const PAYLOAD: c_int = 1;
/// Verdicts may overtake each other, so they take these in turn. Every MPI has tags up to 32,767.
const VERDICTS: RangeInclusive<c_int> = 2..=32_767;
/// In place of a label's tag: its sender is leaving.
const GOODBYE: u64 = u64::MAX;
/// Up to this size, a copy of a borrowed payload is quicker than a verdict.
const MOST_COPIED: usize = 64 << 10;
/// A peer's goodbye may overtake the news that it has received a payload.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct World {
    comm: Comm,
    size: usize,
    transfers: Vec<Transfer>,
    /// Who has left, and when.
    departures: Vec<(usize, Instant)>,
    verdict_tags: Cycle<RangeInclusive<c_int>>,
    process: u32,
}

impl World {
    fn new(comm: Comm, size: usize) -> World {
        World {
            comm,
            size,
            transfers: Vec::new(),
            departures: Vec::new(),
            verdict_tags: VERDICTS.cycle(),
            process: process::id(),
        }
    }

    /// Starts to receive the payload that follows `label`, and its verdict if that has a tag.
    fn accept(&mut self, peer: usize, label: &Label, verdict: Option<c_int>, inbox: &mut Inbox) {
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
        if let Some(tag) = verdict {
            transfer.await_verdict(Verdict { comm, peer, tag });
        }
        self.transfers.push(transfer);
    }

    /// Takes one label at most, so that the caller can ask for the next message before it is put elsewhere.
    fn take_label(&mut self, inbox: &mut Inbox) -> Result<()> {
        let mut words = [0; Label::MAX_WORDS + 1];
        let Some(peer) = self.comm.take(LABEL, &mut words)? else { return Ok(()) };
        let rest = &mut &words[..];
        match Label::read(rest) {
            _ if inbox.check(peer).is_err() => {}
            Some(label) if label.tag != GOODBYE => {
                let verdict = rest.first().map(|&tag| tag as c_int).filter(|tag| VERDICTS.contains(tag));
                self.accept(peer, &label, verdict, inbox);
            }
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
        let values = if values.raw().bytes() <= MOST_COPIED { owned(values)? } else { values };
        // What is lent read-only may still be a view of memory that its owner writes to.
        let may_change = is_exposed(&values) || is_read_only(&values);
        let verdict = may_change.then(|| self.verdict_tags.next()).flatten();
        let pieces = chunks(&values);
        let mut transfer = Transfer::new(ticket.clone(), Some(values), Ok(None));
        (transfer.receiver, transfer.owed) = (Some(peer), verdict.map(|tag| Verdict { comm, peer, tag }));
        Label::write(tag, tensor, &mut transfer.words);
        transfer.words.extend(verdict.map(|tag| tag as u64));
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
            transfer.abandon();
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
