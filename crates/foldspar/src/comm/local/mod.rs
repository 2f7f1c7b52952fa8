//! The transport between the processes of one machine.

pub(crate) mod frame;
mod join;
mod link;
mod ring;
mod socket;

use std::sync::Arc;
use std::time::Duration;

use frame::Frame;
use link::{Link, Watched};
use rustix::event::PollFd;
use smallvec::SmallVec;

use super::engine::{Nap, Transport};
use super::inbox::{Inbox, Ticket};
use crate::{Result, Tensor};

/// The links to the members that are still there.
pub(super) struct Links(Vec<Link>);

pub(super) fn join(name: &str, rank: usize, size: usize, timeout: Duration) -> Result<Links> {
    join::links(name, rank, size, timeout).map(Links)
}

/// For each peer, whether its socket is readable and whether its process has ended.
fn poll<'a>(peers: impl Iterator<Item = &'a Watched> + Clone, timeout: Duration) -> SmallVec<[[bool; 2]; 4]> {
    let sources = |peer: &'a Watched| {
        [socket::watch(&peer.socket)].into_iter().chain(peer.process.iter().map(socket::watch))
    };
    let mut sources: SmallVec<[PollFd<'_>; 8]> = peers.clone().flat_map(sources).collect();
    socket::poll(&mut sources, timeout);
    let mut ready = sources.iter().map(|source| !source.revents().is_empty());
    let mut next = || ready.next() == Some(true);
    peers.map(|peer| [next(), peer.process.is_some() && next()]).collect()
}

impl Transport for Links {
    fn send(&mut self, peer: usize, tag: u64, tensor: &Tensor, ticket: &Arc<Ticket>) -> Result<()> {
        let link =
            self.0.iter_mut().find(|link| link.peer == peer).expect("a peer that is not lost has a link");
        link.send(Frame::new(tag, tensor)?, ticket)
    }

    fn pump(&mut self, inbox: &mut Inbox) {
        let mut news = poll(self.0.iter().map(|link| &*link.watched), Duration::ZERO).into_iter();
        self.0.retain_mut(|link| {
            let [is_readable, has_died] = news.next().expect("each link was polled");
            link.pump(inbox, is_readable, has_died)
        });
    }

    fn doze(&mut self, _: Duration) -> Option<Nap> {
        self.0.iter_mut().all(Link::doze).then(|| -> Nap {
            let peers: Vec<Arc<Watched>> = self.0.iter().map(|link| link.watched.clone()).collect();
            Box::new(move |slice| drop(poll(peers.iter().map(|peer| &**peer), slice)))
        })
    }

    fn abandon(&mut self, ticket: &Arc<Ticket>) {
        self.0.iter_mut().for_each(|link| link.abandon(ticket));
    }

    fn is_flushed(&self) -> bool {
        self.0.iter().all(Link::is_flushed)
    }
}
