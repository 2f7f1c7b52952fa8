//! Which bytes the queued work reads and writes.
//!
//! All of foldspar's work passes through here, so a job waits for those on other streams that it conflicts with, the
//! host can wait for just the bytes that it wants, and an allocator knows when a block is free of all streams.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Mutex;

use foldspar_core::Result;

use crate::{Event, RawStream, Stream, lock};

/// The addresses that a piece of work uses.
#[derive(Clone, Default)]
pub(crate) struct Uses {
    pub reads: Range<usize>,
    pub writes: Range<usize>,
}

impl Uses {
    pub fn writing(writes: Range<usize>) -> Uses {
        Uses { writes, ..Uses::default() }
    }

    fn conflicts_with(&self, other: &Uses) -> bool {
        let meet = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start) < a.end.min(b.end);
        meet(&self.writes, &other.writes)
            || meet(&self.writes, &other.reads)
            || meet(&self.reads, &other.writes)
    }
}

type Queues = BTreeMap<RawStream, VecDeque<(Uses, Event)>>;

/// The jobs that may not have ended, oldest first, each with the event that follows it.
static QUEUES: Mutex<Queues> = Mutex::new(BTreeMap::new());

/// Lets `work` queue a job on `stream`, after all that it conflicts with. The result marks its end.
pub(crate) fn submit(stream: RawStream, uses: Uses, work: impl FnOnce() -> Result<()>) -> Result<Event> {
    conflicts(&uses, Some(stream)).iter().try_for_each(|event| event.hold(stream))?;
    // Not under the lock, since a copy of pageable memory blocks.
    work()?;
    let mut queues = lock(&QUEUES);
    prune(&mut queues);
    let event = Event::record(stream)?;
    queues.entry(stream).or_default().push_back((uses, event.clone()));
    Ok(event)
}

/// The end of the last job that conflicts with `uses`, on each stream but `except`.
fn conflicts(uses: &Uses, except: Option<RawStream>) -> Vec<Event> {
    let queues = lock(&QUEUES);
    let others = queues.iter().filter(|&(&stream, _)| Some(stream) != except);
    let last = others.filter_map(|(_, jobs)| jobs.iter().rfind(|(job, _)| job.conflicts_with(uses)));
    last.map(|(_, event)| event.clone()).collect()
}

/// A job that has failed stays, so that every use of its bytes reports that.
fn prune(queues: &mut Queues) {
    queues.retain(|_, jobs| {
        while jobs.front().is_some_and(|(_, event)| event.is_done() == Ok(true)) {
            jobs.pop_front();
        }
        !jobs.is_empty()
    });
}

pub(crate) fn forget_finished() {
    prune(&mut lock(&QUEUES));
}

/// Waits for the jobs that use `addresses`.
pub fn wait(addresses: Range<usize>) -> Result<()> {
    let events = conflicts(&Uses::writing(addresses), None);
    events.iter().try_for_each(Event::wait)?;
    if !events.is_empty() {
        forget_finished();
    }
    Ok(())
}

/// Counts all that `stream` holds as a write to `addresses`, for memory that another library may have queued work on.
/// The result follows every use of them.
pub fn claim(stream: &Stream, addresses: Range<usize>) -> Result<Event> {
    submit(stream.raw, Uses::writing(addresses), || Ok(()))
}

/// A freed block that streams may still be using.
pub(crate) struct Retired {
    pub addresses: Range<usize>,
    /// `None` if any stream might, so that only a wait for the whole device frees it.
    events: Option<Vec<Event>>,
}

impl Retired {
    /// The work of `home` does not count, since the block's next user is queued behind it. `users` is `None` if the
    /// block was lent to another library, and otherwise lists the streams that used it unseen.
    pub fn new(addresses: Range<usize>, home: Option<RawStream>, users: Option<&[RawStream]>) -> Retired {
        let uses = Uses::writing(addresses.clone());
        let jobs = conflicts(&uses, home).into_iter().map(Some);
        let events = users.and_then(|users| {
            if let Some(home) = home.filter(|home| users.contains(home)) {
                // The next user may turn to another stream first, which must then know of this work.
                submit(home, uses, || Ok(())).ok()?;
            }
            let others = users.iter().filter(|&&user| Some(user) != home);
            others.map(|&user| Event::record(user).ok()).chain(jobs).collect()
        });
        Retired { addresses, events }
    }

    pub fn is_idle(&self) -> bool {
        self.events.as_ref().is_some_and(|events| events.iter().all(|event| event.is_done() == Ok(true)))
    }

    pub fn needs_device_wait(&self) -> bool {
        self.events.is_none()
    }

    /// Waits for the known users, and forgets the others. The caller has waited for those.
    pub fn settle(&mut self) {
        // After a failure the block is not idle, and so stays out of use.
        let _ = self.events.get_or_insert_default().iter().try_for_each(Event::wait);
        let _ = wait(self.addresses.clone());
    }
}
