//! Reads a request's body, within limits on its size, its pace, and the memory that all bodies hold.

use std::future::poll_fn;
use std::io::Read;
use std::pin::Pin;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, StatusCode};
use flate2::read::{GzDecoder, ZlibDecoder};
use tokio::time::{Instant, timeout};

use super::budget::Share;
use super::patience::{LEAST_BYTES_PER_SECOND, Patience};
use super::refusal::Refusal;
use super::{App, ServerOptions};

/// The most that is set aside on the word of a header alone.
const MOST_RESERVED: usize = 1 << 20;

pub(super) struct Payload {
    pub bytes: Vec<u8>,
    pub share: Share,
    limit: usize,
}

impl Payload {
    pub async fn read(mut body: Body, app: &App) -> Result<Payload, Refusal> {
        let ServerOptions { max_body: limit, client_timeout, .. } = app.options;
        let promised = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        if promised > limit {
            return Err(too_large(limit));
        }
        let share = app.body_bytes.share();
        let mut payload = Payload { bytes: Vec::with_capacity(promised.min(MOST_RESERVED)), share, limit };
        let mut patience = Patience::new(client_timeout);
        loop {
            let since = Instant::now();
            let frame =
                timeout(patience.left, poll_fn(|context| Pin::new(&mut body).poll_frame(context))).await;
            let Some(frame) = frame.map_err(|_| too_slow(client_timeout))? else { return Ok(payload) };
            let frame = frame.map_err(|error| Refusal::bad(format!("the body is broken: {error}")))?;
            let bytes = frame.into_data().unwrap_or_default();
            payload.extend(&bytes)?;
            patience.note(since.elapsed(), bytes.len());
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
        self.share.grow(bytes.len())?;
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
