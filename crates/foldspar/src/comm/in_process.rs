//! The transport between the threads of one process.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::engine::{Nap, Transport};
use super::inbox::{Inbox, Key, Ticket};
use crate::bindings::owned;
use crate::cuda::lending;
use crate::threads::lock;
use crate::{Result, Tensor};

enum News {
    Message(Key, Tensor),
    Left(usize),
}

#[derive(Default)]
struct Mailbox {
    news: Mutex<Vec<News>>,
    filled: Condvar,
}

impl Mailbox {
    fn post(&self, news: News) {
        lock(&self.news).push(news);
        self.filled.notify_all();
    }
}

pub(super) struct Member {
    rank: usize,
    mailboxes: Arc<[Mailbox]>,
}

pub(super) fn members(size: usize) -> impl Iterator<Item = Member> {
    let mailboxes: Arc<[Mailbox]> = (0..size).map(|_| Mailbox::default()).collect();
    (0..size).map(move |rank| Member { rank, mailboxes: mailboxes.clone() })
}

/// What a receiver in this process gets: the present values, or as between processes, the very memory if it is shared.
pub(super) fn as_sent(tensor: &Tensor) -> Result<Tensor> {
    // What is lent read-only may still be a view of memory that its owner writes to, so it is copied too.
    let sent = if tensor.is_shared() { tensor.detach() } else { owned(tensor.detach())? };
    lending::claim(&sent)?;
    Ok(sent)
}

impl Transport for Member {
    fn send(&mut self, peer: usize, tag: u64, tensor: &Tensor, ticket: &Arc<Ticket>) -> Result<()> {
        self.mailboxes[peer].post(News::Message((self.rank, tag), as_sent(tensor)?));
        ticket.finish(Ok(None));
        Ok(())
    }

    fn pump(&mut self, inbox: &mut Inbox) {
        let news = std::mem::take(&mut *lock(&self.mailboxes[self.rank].news));
        for news in news {
            match news {
                News::Message(key, tensor) => inbox.arrive(key).finish(Ok(Some(tensor))),
                News::Left(peer) => inbox.lose(peer, "has left the group"),
            }
        }
    }

    fn doze(&mut self, _: Duration) -> Option<Nap> {
        let (mailboxes, rank) = (self.mailboxes.clone(), self.rank);
        Some(Box::new(move |slice| {
            let Mailbox { news, filled } = &mailboxes[rank];
            drop(filled.wait_timeout_while(lock(news), slice, |news| news.is_empty()));
        }))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.post(News::Left(self.rank)));
        let unread = std::mem::take(&mut *lock(&self.mailboxes[self.rank].news));
        drop(unread);
    }
}
