//! Bounds the memory that the bodies of all requests and responses hold together.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use foldspar::{Tensor, bindings};
use serde::Serialize;

use super::refusal::Refusal;

/// The room that a response starts with, which most of a small model's fit in.
const FIRST_ROOM: usize = 512;

pub(super) struct Budget {
    total: usize,
    left: AtomicUsize,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Budget> {
        Arc::new(Budget { total, left: AtomicUsize::new(total) })
    }

    /// An empty share.
    pub fn share(self: &Arc<Budget>) -> Share {
        Share { budget: self.clone(), bytes: 0 }
    }
}

/// A part of the budget, which goes back when this is dropped.
pub(super) struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Share {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        if self.budget.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_err() {
            let message = "the server is overloaded: it holds too many bodies; try again later";
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.left.fetch_add(self.bytes, Relaxed);
    }
}

/// The body of a response. It holds its share until the last byte has been written to the socket.
pub(super) struct Outgoing {
    bytes: Vec<u8>,
    share: Share,
    /// Why a write has failed, which an `io::Error` cannot say.
    refusal: Option<Refusal>,
}

impl Outgoing {
    /// An empty body, which has room for a small answer.
    pub fn new(budget: &Arc<Budget>) -> Result<Outgoing, Refusal> {
        let mut body = Outgoing { bytes: Vec::new(), share: budget.share(), refusal: None };
        body.make_room(FIRST_ROOM.min(budget.total)).map(|()| body)
    }

    pub fn add_bytes(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        self.make_room(bytes.len()).map(|()| self.bytes.extend_from_slice(bytes))
    }

    pub fn add_json(&mut self, value: &impl Serialize) -> Result<(), Refusal> {
        serde_json::to_writer(&mut *self, value).map_err(|error| {
            let internal = || Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string());
            self.refusal.take().unwrap_or_else(internal)
        })
    }

    pub fn add_tensor(&mut self, tensor: &Tensor) -> Result<(), Refusal> {
        self.make_room(tensor.numel().saturating_mul(tensor.element_size()))?;
        Ok(bindings::write_bytes(&mut self.bytes, tensor)?)
    }

    pub fn into_body(self) -> Body {
        Bytes::from_owner(self).into()
    }

    fn make_room(&mut self, more: usize) -> Result<(), Refusal> {
        let (needed, room, total) =
            (self.bytes.len().saturating_add(more), self.share.bytes, self.share.budget.total);
        if needed <= room {
            return Ok(());
        }
        if needed > total {
            return Err(Refusal::bad(format!("the response is too large; the limit is {total} bytes")));
        }
        // Spare room saves copies, but takes at most half of what others could still have.
        let spare = (room / 2).min(self.share.budget.left.load(Relaxed) / 2);
        let wanted = (room + spare).clamp(needed, total);
        self.share.grow(wanted - room)?;
        self.bytes.reserve_exact(wanted - self.bytes.len());
        Ok(())
    }
}

impl AsRef<[u8]> for Outgoing {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Write for Outgoing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add_bytes(bytes).map(|()| bytes.len()).map_err(|refusal| {
            self.refusal = Some(refusal);
            io::ErrorKind::OutOfMemory.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_response_can_take_all_that_is_left_and_no_more() {
        for piece in [1, 7, 3000] {
            let budget = Budget::new(21_100);
            let mut other = budget.share();
            assert!(other.grow(100).is_ok());
            let Ok(mut body) = Outgoing::new(&budget) else { panic!("there is room") };
            assert!(
                (0..21_000 / piece).all(|_| body.add_bytes(&vec![0; piece]).is_ok()),
                "{piece} at a time"
            );
            let status = body.add_bytes(&[0]).map_err(|refusal| refusal.status);
            assert_eq!(status, Err(StatusCode::SERVICE_UNAVAILABLE));
        }
    }
}
