//! The connection to one local process. Frames pass through the rings. The socket carries files and wakes a sleeper.

use std::collections::VecDeque;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open};

use super::frame::{self, Frame};
use super::ring::Rings;
use super::socket;
use crate::comm::inbox::{Inbox, Ticket};
use crate::{Error, Result};

/// The bytes of the socket: one that wakes, and one that comes with a file.
const BELL: u8 = 0;
const FILE: u8 = 1;

/// What becomes readable when there is news of the peer.
pub(super) struct Watched {
    pub socket: UnixStream,
    /// The peer's process. Its death does not close the socket while a child that it has forked lives.
    pub process: Option<OwnedFd>,
}

pub(super) struct Link {
    pub peer: usize,
    pub watched: Arc<Watched>,
    rings: Rings,
    /// The frames that found no room yet.
    queue: VecDeque<(Frame, Arc<Ticket>)>,
    /// The files that have come ahead of their frames.
    files: VecDeque<Option<File>>,
    is_hung_up: bool,
    process: u32,
}

impl Link {
    pub fn new(peer: usize, socket: UnixStream, rings: Rings) -> Link {
        let process =
            socket::peer(&socket).and_then(|peer| pidfd_open(peer.process?, PidfdFlags::empty()).ok());
        let (watched, (queue, files)) = (Arc::new(Watched { socket, process }), Default::default());
        Link { peer, watched, rings, queue, files, is_hung_up: false, process: process::id() }
    }

    pub fn send(&mut self, mut frame: Frame, ticket: &Arc<Ticket>) -> Result<()> {
        if self.queue.is_empty() && self.try_send(&frame)? {
            ticket.finish(Ok(None));
        } else {
            frame.freeze()?;
            self.queue.push_back((frame, ticket.clone()));
        }
        Ok(())
    }

    /// False if there is no room now.
    fn try_send(&mut self, frame: &Frame) -> Result<bool> {
        let parts = frame.parts();
        if parts[0].len() + parts[1].len() > self.rings.room() {
            return Ok(false);
        }
        match frame.file.as_deref().map(|file| socket::send(&self.watched.socket, &[FILE], Some(file))) {
            None | Some(Ok(())) => {}
            Some(Err(Errno::AGAIN | Errno::TOOMANYREFS)) => return Ok(false),
            Some(Err(cause)) => {
                return Err(Error::io("", format!("rank {} cannot be reached: {cause}", self.peer)));
            }
        }
        self.rings.push(parts);
        self.wake();
        Ok(true)
    }

    /// Sends the frames that have room now. False if there are none.
    pub fn flush(&mut self) -> bool {
        let before = self.queue.len();
        while let Some((frame, ticket)) = self.queue.pop_front() {
            match self.try_send(&frame) {
                Ok(false) => {
                    self.queue.push_front((frame, ticket));
                    break;
                }
                outcome => ticket.finish(outcome.map(|_| None)),
            }
        }
        self.queue.len() < before
    }

    pub fn is_flushed(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn abandon(&mut self, ticket: &Arc<Ticket>) {
        self.queue.retain(|(_, queued)| !Arc::ptr_eq(queued, ticket));
    }

    fn wake(&self) {
        if self.rings.must_wake() {
            // A socket that is full wakes its reader anyway, and one that is closed has none.
            let _ = socket::send(&self.watched.socket, &[BELL], None);
        }
    }

    /// Takes bytes from the socket, up to the next file. False if there are none.
    fn listen(socket: &UnixStream, files: &mut VecDeque<Option<File>>, is_hung_up: &mut bool) -> bool {
        let mut bytes = [BELL; 64];
        match socket::receive(socket, &mut bytes) {
            Ok((count @ 1.., file)) => {
                files.extend(bytes[..count].contains(&FILE).then_some(file));
                return true;
            }
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
            _ => *is_hung_up = true,
        }
        false
    }

    /// Moves what can move, given what a poll has said. False once the peer is gone and all its frames are read.
    pub fn pump(&mut self, inbox: &mut Inbox, is_readable: bool, has_died: bool) -> bool {
        if is_readable {
            Link::listen(&self.watched.socket, &mut self.files, &mut self.is_hung_up);
        }
        // Before the reading, so that what the peer wrote as it went is not missed.
        let is_gone = self.rings.has_other_left() || has_died || self.is_hung_up;
        let fate = match self.read_frames(inbox) {
            None => "sent something that is not a message",
            Some(()) if !is_gone => {
                self.flush();
                return true;
            }
            Some(()) if self.rings.has_other_left() => "has left the group",
            Some(()) => "has died",
        };
        inbox.lose(self.peer, fate);
        self.queue.drain(..).for_each(|(_, ticket)| ticket.finish(inbox.check(self.peer).map(|()| None)));
        false
    }

    /// Reads no more than is there at the start, so that a busy sender cannot hold the reader here.
    fn read_frames(&mut self, inbox: &mut Inbox) -> Option<()> {
        let end = self.rings.end();
        while self.rings.is_before(end) {
            let Link { watched, rings, files, is_hung_up, .. } = self;
            let (tag, tensor) = frame::read(rings, || {
                while files.is_empty() && Link::listen(&watched.socket, files, is_hung_up) {}
                files.pop_front().flatten()
            })?;
            inbox.arrive((self.peer, tag)).finish(tensor.map(Some));
            self.wake();
        }
        Some(())
    }

    /// Asks to be woken. False if there is work to do instead.
    pub fn doze(&mut self) -> bool {
        self.rings.fall_asleep();
        !self.flush() && self.rings.unread() == 0 && !self.rings.has_other_left()
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if process::id() == self.process {
            self.rings.leave();
            self.wake();
        }
    }
}
