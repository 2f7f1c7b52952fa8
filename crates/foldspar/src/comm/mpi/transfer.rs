//! The operations of one message or collective, and the memory that they use.

use std::ffi::c_int;
use std::sync::Arc;
use std::vec::IntoIter;

use foldspar_core::memory::check_available;

use super::calls::{Bytes, Comm, Request};
use crate::comm::inbox::Ticket;
use crate::{Error, Result, Tensor};

/// MPI counts in a C `int`.
const CHUNK: usize = 1 << 30;

/// The address of a message of one byte, which is 1 if the sender's call lasted until its payload had left.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub comm: Comm,
    pub peer: usize,
    pub tag: c_int,
}

pub(super) struct Transfer {
    pub ticket: Arc<Ticket>,
    requests: Vec<Request>,
    /// The other end of a send.
    pub receiver: Option<usize>,
    /// The verdict that a send has yet to give.
    pub owed: Option<Verdict>,
    /// The sender of the verdict that a receive waits for, and its byte, in memory that does not move.
    awaited: Option<(usize, Vec<u8>)>,
    /// The label of a send, or the room of [`Transfer::drain`].
    pub words: Vec<u64>,
    _source: Option<Tensor>,
    outcome: Result<Option<Tensor>>,
    has_failed: bool,
    /// Whether nobody waits for it. MPI cannot cancel it, so its memory is kept until it ends, or for ever.
    pub is_abandoned: bool,
}

impl Transfer {
    pub fn new(ticket: Arc<Ticket>, source: Option<Tensor>, outcome: Result<Option<Tensor>>) -> Transfer {
        Transfer {
            ticket,
            requests: Vec::new(),
            receiver: None,
            owed: None,
            awaited: None,
            words: Vec::new(),
            _source: source,
            outcome,
            has_failed: false,
            is_abandoned: false,
        }
    }

    pub fn add(&mut self, requests: impl IntoIterator<Item = Result<Request>>) {
        for request in requests {
            match request {
                Ok(request) => self.requests.push(request),
                Err(error) => return self.fail(error),
            }
        }
    }

    /// Room outside foldspar's limit for a payload that has none within it. MPI cannot skip a message, and Open MPI
    /// writes past a buffer that is too short.
    pub fn drain(&mut self, bytes: usize) -> Option<IntoIter<Bytes>> {
        check_available(bytes).ok()?;
        self.words.try_reserve_exact(bytes.div_ceil(8)).ok()?;
        Some(chunks_at(self.words.as_mut_ptr().cast(), bytes))
    }

    pub fn await_verdict(&mut self, Verdict { comm, peer, tag }: Verdict) {
        let byte = Bytes(self.awaited.insert((peer, vec![0])).1.as_mut_ptr().cast(), 1);
        // SAFETY: the transfer keeps the byte, and reads it only when all requests have ended.
        self.add([unsafe { comm.receive(byte, peer, tag) }]);
    }

    /// False if none is owed.
    fn give_verdict(&mut self) -> bool {
        static BYTES: [u8; 2] = [0, 1];
        let Some(Verdict { comm, peer, tag }) = self.owed.take() else { return false };
        let byte = &raw const BYTES[usize::from(!self.is_abandoned)];
        // SAFETY: the byte is static, and is only read.
        self.add([unsafe { comm.send(Bytes(byte.cast_mut().cast(), 1), peer, tag) }]);
        true
    }

    /// The verdict goes now, since the caller may never move messages again.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
        self.give_verdict();
    }

    pub fn fail(&mut self, error: Error) {
        if !self.has_failed {
            self.ticket.finish(Err(self.outcome.as_ref().err().cloned().unwrap_or(error)));
        }
        (self.has_failed, self.is_abandoned) = (true, true);
    }

    /// True once MPI has let go of the memory.
    pub fn advance(&mut self) -> bool {
        while let Some(request) = self.requests.last_mut() {
            match request.test() {
                Ok(false) => return false,
                // A request that has failed has ended too.
                Err(error) => self.fail(error),
                Ok(true) => {}
            }
            self.requests.pop();
        }
        if self.give_verdict() {
            return self.advance();
        }
        if let Some((peer, _)) = self.awaited.take_if(|(_, byte)| byte[0] != 1) {
            let cause = "so its tensor may have changed on the way";
            self.fail(Error::io("", format!("rank {peer} gave up this message while it sent it, {cause}")));
        }
        if !self.has_failed {
            self.ticket.finish(std::mem::replace(&mut self.outcome, Ok(None)));
        }
        true
    }
}

/// The memory of a contiguous CPU tensor, in the pieces that MPI takes.
pub(super) fn chunks(tensor: &Tensor) -> IntoIter<Bytes> {
    chunks_at(tensor.raw().first(), tensor.raw().bytes())
}

fn chunks_at(first: *mut u8, len: usize) -> IntoIter<Bytes> {
    let chunk = |at| Bytes(first.wrapping_add(at).cast(), CHUNK.min(len - at) as c_int);
    (0..len).step_by(CHUNK).map(chunk).collect::<Vec<_>>().into_iter()
}
