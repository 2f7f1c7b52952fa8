//! Serves engines over HTTP, in the Open Inference Protocol (KServe v2) that Triton's clients speak.
//!
//! ```no_run
//! use foldspar_serve::Options;
//! use foldspar_serve::http::{Server, ServerOptions};
//!
//! let server = Server::bind("127.0.0.1:8000", ServerOptions::new())?;
//! server.watch("models", Options::new())?;
//! server.run()?;
//! # Ok::<(), foldspar::Error>(())
//! ```

mod body;
mod budget;
mod connection;
mod datatype;
mod decode;
mod encode;
mod infer;
mod json;
mod metadata;
mod metrics;
mod models;
mod page;
mod patience;
mod refusal;
mod routes;
mod watch;

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use foldspar::{Error, Result, bindings};

use crate::{Engine, Options};
use budget::Budget;
use models::Models;

/// The most bytes in the bodies of all requests and responses, unless one body may have more or the machine is small.
const MAX_HELD_BYTES: usize = 512 << 20;

/// The options of a [`Server`].
#[derive(Clone)]
pub struct ServerOptions {
    token: Option<String>,
    max_body: usize,
    max_connections: usize,
    client_timeout: Duration,
}

impl Default for ServerOptions {
    fn default() -> ServerOptions {
        ServerOptions {
            token: None,
            max_body: 64 << 20,
            max_connections: 4096,
            client_timeout: Duration::from_secs(20),
        }
    }
}

impl ServerOptions {
    /// The defaults.
    pub fn new() -> ServerOptions {
        ServerOptions::default()
    }

    setters! {
        /// A secret that every request but the health checks must send, as `Authorization: Bearer TOKEN`.
        token: String,
        /// The most bytes in a request's body, before and after decompression. It is 64 MiB by default.
        max_body: usize,
        /// The most open connections, 4,096 by default. More get a 503.
        max_connections: usize,
        /// How long a client may take over its headers, stay idle, or fall behind 16 KiB a second as it sends or
        /// reads a body. It is 20 s by default.
        client_timeout: Duration,
    }

    fn check(&self) -> Result<()> {
        let is_sendable =
            |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let fault = if !self.token.as_ref().is_none_or(is_sendable) {
            "a token must be one or more visible ASCII characters, with no spaces"
        } else if self.client_timeout.is_zero() || self.client_timeout.as_secs() > 86_400 {
            "`client_timeout` must be over 0, and at most a day"
        } else if self.max_body == 0 || self.max_connections == 0 {
            "`max_body` and `max_connections` must be 1 or more"
        } else {
            return Ok(());
        };
        Err(Error::value("serve", fault))
    }
}

/// Leaves the token out.
impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerOptions")
            .field("max_body", &self.max_body)
            .field("max_connections", &self.max_connections)
            .field("client_timeout", &self.client_timeout)
            .finish_non_exhaustive()
    }
}

/// What all requests share.
struct App {
    options: ServerOptions,
    models: Arc<Models>,
    body_bytes: Arc<Budget>,
    /// Each inference request holds a clone, and so can tell whether it is the only one.
    company: Arc<()>,
    /// How many responses have had each status.
    statuses: Mutex<BTreeMap<u16, u64>>,
}

/// An HTTP server, with threads of its own. It logs through `tracing`.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    app: App,
}

impl Server {
    /// Listens at `address`. Connections wait until [`Server::run`].
    pub fn bind(address: impl ToSocketAddrs + fmt::Debug, options: ServerOptions) -> Result<Server> {
        options.check()?;
        let refused = |error| Error::io("serve", format!("cannot listen at {address:?}: {error}"));
        let listener = connection::listen(&address).map_err(refused)?;
        let affordable = MAX_HELD_BYTES.min(bindings::host_memory() / 8);
        let app = App {
            body_bytes: Budget::new(affordable.max(options.max_body.saturating_mul(2))),
            options,
            models: Arc::default(),
            company: Arc::default(),
            statuses: Mutex::default(),
        };
        Ok(Server { address: listener.local_addr().map_err(refused)?, listener, app })
    }

    /// Where it listens, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves `engine` as the model `name`, in place of any other of that name.
    pub fn add(&self, name: &str, engine: Engine) {
        self.app.models.set(name, Some(engine), None);
    }

    /// Serves each `NAME.pt2` in `directory` as the model `NAME`, and follows the files as they come, change and go.
    ///
    /// They load in the background, and the server is ready once each has been tried.
    pub fn watch(&self, directory: impl Into<PathBuf>, options: Options) -> Result<()> {
        options.check()?;
        watch::start(directory.into(), options, &self.app.models)
    }

    /// Serves until SIGTERM or Ctrl-C, and then finishes the requests that it has accepted.
    pub fn run(self) -> Result<()> {
        self.serve(connection::signalled)
    }

    /// [`Server::run`], which stops when `stop` completes and leaves signals alone. It blocks, so it must not be
    /// called from an async task.
    pub fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        self.serve(|| Ok(stop))
    }

    /// `stop` is called within the runtime.
    fn serve<F: Future<Output = ()>>(self, stop: impl FnOnce() -> io::Result<F>) -> Result<()> {
        let threads = foldspar::num_threads();
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        // Most cores are the models' to use. The blocking threads read and write large bodies.
        builder
            .worker_threads(threads.div_ceil(4))
            .max_blocking_threads(threads)
            .thread_name("foldspar-http");
        let served = builder.enable_all().build().and_then(|runtime| {
            runtime.block_on(async {
                let stop = stop()?;
                tracing::info!("listening at http://{}", self.address);
                connection::accept_until(self.listener, Arc::new(self.app), stop).await
            })
        });
        served.map_err(|error| Error::io("serve", error.to_string()))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
