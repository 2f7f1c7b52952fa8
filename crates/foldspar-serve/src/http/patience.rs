//! Holds a client to a least pace, whether it sends or reads.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

/// A client may fall behind this pace by the client timeout, and no more.
pub(super) const LEAST_BYTES_PER_SECOND: f64 = 16384.0;

/// How much longer a client may keep the server waiting.
pub(super) struct Patience {
    pub left: Duration,
    most: Duration,
}

impl Patience {
    pub fn new(most: Duration) -> Patience {
        Patience { left: most, most }
    }

    /// Notes that so many `bytes` have passed after the server `waited` for them.
    pub fn note(&mut self, waited: Duration, bytes: usize) {
        let earned = Duration::from_secs_f64(bytes as f64 / LEAST_BYTES_PER_SECOND);
        self.left = (self.left + earned).saturating_sub(waited).min(self.most);
    }
}

/// A stream whose writes fail once the client has been too slow to take them.
pub(super) struct Impatient<S> {
    stream: S,
    patience: Patience,
    /// Since when a write has waited, and the end of the wait.
    stall: Option<(Instant, Pin<Box<Sleep>>)>,
}

impl<S> Impatient<S> {
    pub fn new(stream: S, patience: Duration) -> Impatient<S> {
        Impatient { stream, patience: Patience::new(patience), stall: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Impatient<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Impatient<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(context, parts)? {
            let waited = self.stall.take().map_or(Duration::ZERO, |(since, _)| since.elapsed());
            self.patience.note(waited, written);
            return Poll::Ready(Ok(written));
        }
        let left = self.patience.left;
        let (_, end) = self.stall.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(left))));
        ready!(end.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use super::*;

    const PAUSE: Duration = Duration::from_millis(20);

    /// A client that takes so many bytes after each pause.
    struct Sipping(usize, Pin<Box<Sleep>>);

    impl AsyncWrite for Sipping {
        fn poll_write(
            mut self: Pin<&mut Self>,
            context: &mut Context<'_>,
            _: &[u8],
        ) -> Poll<io::Result<usize>> {
            ready!(self.1.as_mut().poll(context));
            self.1 = Box::pin(sleep(PAUSE));
            Poll::Ready(Ok(self.0))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    #[test]
    fn a_reader_that_trickles_is_cut_off_and_one_that_keeps_the_pace_is_not() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let response = vec![0; 1 << 20];
        for (sip, wanted) in [(1, Err(io::ErrorKind::TimedOut)), (1 << 20, Ok(()))] {
            let outcome = runtime.block_on(async {
                let mut stream = Impatient::new(Sipping(sip, Box::pin(sleep(PAUSE))), 10 * PAUSE);
                for _ in 0..30 {
                    poll_fn(|context| Pin::new(&mut stream).poll_write(context, &response)).await?;
                }
                io::Result::Ok(())
            });
            assert_eq!(outcome.map_err(|error| error.kind()), wanted, "{sip} bytes at a time");
        }
    }
}
