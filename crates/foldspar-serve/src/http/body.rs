//! Reads a request's body, within limits on its size, its pace, and the memory that all bodies hold.

use std::future::poll_fn;
use std::io::Read;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, StatusCode};
use flate2::read::{GzDecoder, ZlibDecoder};
use tokio::time::{Instant, timeout_at};

use super::App;
use super::refusal::Refusal;

/// A client may fall behind this pace by the client timeout, and no more.
const LEAST_BYTES_PER_SECOND: f64 = 16384.0;

/// The most that is set aside on the word of a header alone.
const MOST_RESERVED: usize = 1 << 20;

/// The bytes that bodies may still take.
pub(super) struct Budget(AtomicUsize);

impl Budget {
    pub fn new(bytes: usize) -> Arc<Budget> {
        Arc::new(Budget(AtomicUsize::new(bytes)))
    }
}

/// A part of the budget, which goes back when this is dropped.
pub(super) struct Share {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.0.fetch_add(self.bytes, Relaxed);
    }
}

pub(super) struct Payload {
    pub bytes: Vec<u8>,
    pub share: Share,
    limit: usize,
}

impl Payload {
    pub async fn read(mut body: Body, app: &App) -> Result<Payload, Refusal> {
        let (limit, patience) = (app.options.max_body, app.options.client_timeout);
        let promised = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if promised > limit {
            return Err(too_large(limit));
        }
        let share = Share { budget: app.body_bytes.clone(), bytes: 0 };
        let mut payload = Payload { bytes: Vec::with_capacity(promised.min(MOST_RESERVED)), share, limit };
        let mut deadline = Instant::now() + patience;
        loop {
            let frame =
                timeout_at(deadline, poll_fn(|context| Pin::new(&mut body).poll_frame(context))).await;
            let Some(frame) = frame.map_err(|_| too_slow(patience))? else { return Ok(payload) };
            let frame = frame.map_err(|error| Refusal::bad(format!("the body is broken: {error}")))?;
            let bytes = frame.into_data().unwrap_or_default();
            payload.extend(&bytes)?;
            let earned = Duration::from_secs_f64(bytes.len() as f64 / LEAST_BYTES_PER_SECOND);
            deadline = (deadline + earned).min(Instant::now() + patience);
        }
    }

    /// Undoes the `encoding` that `Content-Encoding` names.
    pub fn expand(&mut self, encoding: &HeaderValue) -> Result<(), Refusal> {
        let name = encoding.as_bytes().to_ascii_lowercase();
        if name == b"identity" {
            return Ok(());
        }
        let packed = std::mem::take(&mut self.bytes);
        let mut decoder: Box<dyn Read> = match &name[..] {
            b"gzip" => Box::new(GzDecoder::new(&packed[..])),
            b"deflate" => Box::new(ZlibDecoder::new(&packed[..])),
            _ => {
                let message = format!("got Content-Encoding {encoding:?}; only gzip and deflate are read");
                return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
            }
        };
        let mut buffer = vec![0; 64 << 10];
        loop {
            match decoder.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(len) => self.extend(&buffer[..len])?,
                Err(error) => return Err(Refusal::bad(format!("the body does not decompress: {error}"))),
            }
        }
    }

    fn extend(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        if bytes.len() > self.limit - self.bytes.len() {
            return Err(too_large(self.limit));
        }
        if self.share.budget.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes.len())).is_err() {
            let message = "the server is overloaded: it holds too many bodies; try again later";
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        self.share.bytes += bytes.len();
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}

fn too_large(limit: usize) -> Refusal {
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is too large; the limit is {limit} bytes"))
}

fn too_slow(patience: Duration) -> Refusal {
    let rule = format!("it may fall at most {patience:?} behind {LEAST_BYTES_PER_SECOND} bytes a second");
    Refusal::new(StatusCode::REQUEST_TIMEOUT, format!("the body came too slowly; {rule}"))
}
