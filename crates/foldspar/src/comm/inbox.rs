//! Matches messages with the calls that receive them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;

use crate::threads::lock;
use crate::{Error, Result, Tensor};

/// Where the outcome of one transfer is left: the tensor that came, or nothing for a send.
#[derive(Default)]
pub(super) struct Ticket {
    outcome: Mutex<Option<Result<Option<Tensor>>>>,
    /// Contiguous host memory that the receiver offers. A transport that fills it takes it from here.
    pub landing: Mutex<Option<Tensor>>,
    /// The place of its message in the order of arrival, or 0 if it has none.
    number: AtomicU64,
    /// The call that has taken over a message which is still arriving.
    heir: Mutex<Option<Arc<Ticket>>>,
    /// What stands in for its outcome, whatever that is.
    pub fault: OnceLock<Error>,
}

impl Ticket {
    pub fn finish(&self, outcome: Result<Option<Tensor>>) {
        match &*lock(&self.heir) {
            Some(heir) => heir.finish(self.checked(outcome)),
            None => *lock(&self.outcome) = Some(outcome),
        }
    }

    /// Gives this ticket's message to `next`, now or when it has come.
    fn hand_over(&self, next: Arc<Ticket>) {
        next.number.store(self.number.load(Relaxed), Relaxed);
        let mut heir = lock(&self.heir);
        match self.take() {
            Some(outcome) => next.finish(outcome),
            None => *heir = Some(next),
        }
    }

    pub fn is_finished(&self) -> bool {
        lock(&self.outcome).is_some()
    }

    pub fn take(&self) -> Option<Result<Option<Tensor>>> {
        lock(&self.outcome).take().map(|outcome| self.checked(outcome))
    }

    fn checked(&self, outcome: Result<Option<Tensor>>) -> Result<Option<Tensor>> {
        self.fault.get().cloned().map_or(outcome, Err)
    }
}

/// A sender's rank, and a tag.
pub(super) type Key = (usize, u64);

/// Tickets, oldest first. A key with none is removed, so that tags used once cost nothing.
#[derive(Default)]
struct Lines(FxHashMap<Key, VecDeque<Arc<Ticket>>>);

impl Lines {
    fn line(&mut self, key: Key) -> &mut VecDeque<Arc<Ticket>> {
        self.0.entry(key).or_default()
    }

    /// The oldest ticket of which `is_wanted` holds.
    fn remove(&mut self, key: Key, is_wanted: impl FnMut(&Arc<Ticket>) -> bool) -> Option<Arc<Ticket>> {
        let line = self.0.get_mut(&key)?;
        let ticket = line.remove(line.iter().position(is_wanted)?);
        if line.is_empty() {
            self.0.remove(&key);
        }
        ticket
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Calls with no message yet.
    waiting: Lines,
    /// Messages with no call yet.
    arrived: Lines,
    lost: FxHashMap<usize, Error>,
    arrivals: u64,
}

impl Inbox {
    /// The ticket for a message that has begun to arrive.
    pub fn arrive(&mut self, key: Key) -> Arc<Ticket> {
        let ticket = self.waiting.remove(key, |_| true).unwrap_or_else(|| {
            let ticket = Arc::<Ticket>::default();
            self.arrived.line(key).push_back(ticket.clone());
            ticket
        });
        self.arrivals += 1;
        ticket.number.store(self.arrivals, Relaxed);
        ticket
    }

    /// The ticket for a call that wants a message, and whether it holds `landing`.
    pub fn expect(&mut self, key: Key, landing: Option<Tensor>) -> Result<(Arc<Ticket>, bool)> {
        if let Some(ticket) = self.arrived.remove(key, |_| true) {
            return Ok((ticket, false));
        }
        self.check(key.0)?;
        let has_landing = landing.is_some();
        let ticket = Arc::new(Ticket { landing: landing.into(), ..Ticket::default() });
        self.waiting.line(key).push_back(ticket.clone());
        Ok((ticket, has_landing))
    }

    /// Ends a call's claim. If a message has been matched with it, that is kept for the next call.
    pub fn withdraw(&mut self, key: Key, ticket: &Arc<Ticket>) {
        self.waiting.remove(key, |other| Arc::ptr_eq(other, ticket));
        let number = ticket.number.load(Relaxed);
        if number == 0 {
            return;
        }
        if let Some(next) = self.waiting.remove(key, |_| true) {
            return ticket.hand_over(next);
        }
        let line = self.arrived.line(key);
        line.insert(line.partition_point(|other| other.number.load(Relaxed) < number), ticket.clone());
    }

    /// Says that nothing more will come from `peer`, which `what`.
    pub fn lose(&mut self, peer: usize, what: &str) {
        let error = self.lost.entry(peer).or_insert_with(|| Error::io("", format!("rank {peer} {what}")));
        for (_, line) in self.waiting.0.extract_if(|&(sender, _), _| sender == peer) {
            line.iter().for_each(|ticket| ticket.finish(Err(error.clone())));
        }
    }

    /// An error if `peer` is lost.
    pub fn check(&self, peer: usize) -> Result<()> {
        self.lost.get(&peer).cloned().map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = (0, 7);

    fn deliver(ticket: &Ticket, value: i64) {
        ticket.finish(Tensor::full([], value).map(Some));
    }

    fn value(ticket: &Ticket) -> Option<i64> {
        ticket.take()?.ok()??.item().ok()
    }

    #[test]
    fn messages_of_dropped_calls_keep_their_order() -> Result<()> {
        let mut inbox = Inbox::default();
        let calls = [inbox.expect(KEY, None)?.0, inbox.expect(KEY, None)?.0];
        [1, 2].into_iter().for_each(|number| deliver(&inbox.arrive(KEY), number));
        calls.iter().for_each(|call| inbox.withdraw(KEY, call));
        assert_eq!(
            [value(&inbox.expect(KEY, None)?.0), value(&inbox.expect(KEY, None)?.0)],
            [Some(1), Some(2)]
        );
        Ok(())
    }

    #[test]
    fn a_dropped_calls_message_goes_to_one_that_waits_even_if_it_is_still_arriving() -> Result<()> {
        for has_come in [true, false] {
            let mut inbox = Inbox::default();
            let [first, second] = [inbox.expect(KEY, None)?.0, inbox.expect(KEY, None)?.0];
            let message = inbox.arrive(KEY);
            if has_come {
                deliver(&message, 1);
            }
            inbox.withdraw(KEY, &first);
            if !has_come {
                deliver(&message, 1);
            }
            assert_eq!(value(&second), Some(1), "it had come: {has_come}");
        }
        Ok(())
    }
}
