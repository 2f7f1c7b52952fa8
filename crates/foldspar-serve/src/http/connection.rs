//! Accepts connections, holds their clients to time, and lets them finish at the end.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::patience::Impatient;
use super::{App, routes};

const MAX_HEADER_BYTES: usize = 64 << 10;

/// A connection keeps its buffer while it is idle, and by default that grows to 400 KiB.
const MAX_BUFFER_BYTES: usize = MAX_HEADER_BYTES;

/// The standard library's 128 would make a burst of clients wait a second to try again.
const BACKLOG: i32 = 4096;

/// How long a closing connection is still read from, at most and without a pause.
const LINGER: Duration = Duration::from_secs(5);
const LINGER_PAUSE: Duration = Duration::from_millis(250);

const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\
    content-type: application/json\r\ncontent-length: 47\r\n\r\n{\"error\":\"the server has too many connections\"}";

/// A listener at the first of `addresses` that is free.
pub(super) fn listen(addresses: &impl ToSocketAddrs) -> io::Result<std::net::TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(cfg!(unix))?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG).map(|()| socket.into())
    };
    let none = Err(io::Error::other("the name has no address"));
    addresses.to_socket_addrs()?.fold(none, |bound, address| bound.or_else(|_| bind(address)))
}

#[cfg(unix)]
pub(super) fn signalled() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut signals = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    Ok(poll_fn(move |context| {
        let has_come = signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
        if has_come { Poll::Ready(()) } else { Poll::Pending }
    }))
}

#[cfg(not(unix))]
pub(super) fn signalled() -> io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}

/// What `work` gives, unless `stop` completes while it is pending.
async fn until<T>(stop: impl Future, work: impl Future<Output = T>) -> Option<T> {
    let (mut stop, mut work) = (pin!(stop), pin!(work));
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => stop.as_mut().poll(context).map(|_| None),
    })
    .await
}

pub(super) async fn accept_until(
    listener: std::net::TcpListener,
    app: Arc<App>,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let (listener, router, mut stop) =
        (TcpListener::from_std(listener)?, routes::router(app.clone()), pin!(stop));
    // Each connection holds a receiver.
    let stopping = watch::Sender::new(());
    while let Some(accepted) = until(&mut stop, listener.accept()).await {
        match accepted {
            Ok((stream, _)) if stopping.receiver_count() < app.options.max_connections => {
                tokio::spawn(converse(
                    stream,
                    router.clone(),
                    app.options.client_timeout,
                    stopping.subscribe(),
                ));
            }
            Ok((stream, _)) => drop(tokio::spawn(turn_away(stream))),
            Err(error) => {
                // Descriptors have run out, most likely, and some will come free.
                tracing::warn!(%error, "cannot accept a connection");
                if until(&mut stop, sleep(Duration::from_millis(250))).await.is_none() {
                    break;
                }
            }
        }
    }
    drop(listener);
    tracing::info!(connections = stopping.receiver_count(), "finishing the accepted requests");
    stopping.send_replace(());
    stopping.closed().await;
    tracing::info!("stopped");
    Ok(())
}

async fn converse(
    mut stream: TcpStream,
    router: Router,
    patience: Duration,
    mut stopping: watch::Receiver<()>,
) {
    let _ = stream.set_nodelay(true);
    // A slow reader shows progress only when the socket takes more, which by default waits for megabytes to drain.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(128 << 10);
    // Until then, the runtime may not know of a request that has already come.
    let _ = timeout(patience, stream.writable()).await;
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(patience).max_header_size(MAX_HEADER_BYTES);
    builder.max_buf_size(MAX_BUFFER_BYTES);
    let io = TokioIo::new(Impatient::new(&mut stream, patience));
    let ended = {
        let mut connection = pin!(builder.serve_connection(io, TowerToHyperService::new(router)));
        match until(stopping.changed(), &mut connection).await {
            Some(ended) => ended,
            None => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection ended");
    }
    linger(stream).await;
}

async fn turn_away(stream: TcpStream) {
    if stream.writable().await.and_then(|()| stream.try_write(TOO_MANY)).is_ok() {
        linger(stream).await;
    }
}

/// Closes `stream` once the client has stopped sending. Closing with bytes unread would reset the connection, and a
/// client that is refused in mid-upload would never see why.
async fn linger(mut stream: TcpStream) {
    let _ = poll_fn(|context| Pin::new(&mut stream).poll_shutdown(context)).await;
    let mut waste = vec![0; 16 << 10];
    let mut read = async || {
        let mut buffer = ReadBuf::new(&mut waste);
        let outcome = poll_fn(|context| Pin::new(&mut stream).poll_read(context, &mut buffer)).await;
        outcome.is_ok() && !buffer.filled().is_empty()
    };
    let _ = timeout(LINGER, async { while timeout(LINGER_PAUSE, read()).await == Ok(true) {} }).await;
}
