//! `foldspar serve`.

use std::path::PathBuf;
use std::time::Duration;

use foldspar::{Device, Error, Result};
use foldspar_serve::Options;
use foldspar_serve::http::{Server, ServerOptions};
use tracing_subscriber::filter::LevelFilter;

#[derive(clap::Args)]
pub struct Serve {
    /// The directory to watch. DIR/NAME.pt2 is served as NAME
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The port to listen on, or 0 for any that is free
    #[arg(short, long, default_value_t = 8000)]
    port: u16,
    /// The address to listen on. 0.0.0.0 lets other machines in
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// A secret that clients must send as `Authorization: Bearer TOKEN` [default: $FOLDSPAR_TOKEN, if that is set]
    #[arg(long)]
    token: Option<String>,
    /// A device that `foldspar devices` lists, or `auto` for the fastest
    #[arg(short, long, default_value_t, value_parser = foldspar::find_device)]
    device: Device,
    /// The number of threads that compute [default: one for each core]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// How many batches of one model may run at once [default: the threads, or 2 on a GPU]
    #[arg(long)]
    workers: Option<usize>,
    /// The most rows in a batch; 1 turns batching off [default: 32]
    #[arg(long, value_name = "ROWS")]
    max_batch: Option<usize>,
    /// The most time that batching should add to a request [default: 0.1]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    latency_budget: Option<Duration>,
    /// How many requests may wait for one model; more get a 429 [default: 128]
    #[arg(long, value_name = "REQUESTS")]
    max_queue: Option<usize>,
    /// How long an answer may take before the request gets a 504 [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The most bytes in a request's body [default: 67108864]
    #[arg(long, value_name = "BYTES")]
    max_body: Option<usize>,
    /// The most bytes in tensors on the device; a request that needs more gets a 503 [default: 3/4 of the machine's
    /// or the container's memory; on a GPU, all there are]
    #[arg(long, value_name = "BYTES")]
    max_memory: Option<usize>,
    /// The most open connections [default: 4096]
    #[arg(long, value_name = "COUNT")]
    max_connections: Option<usize>,
    /// How long a client may take over its headers, stay idle, or fall behind 16 KiB a second [default: 20]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    client_timeout: Option<Duration>,
    /// What to log to standard error: off, error, warn, info, or debug for every request
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
}

impl Serve {
    pub fn execute(self) -> Result<String> {
        // A log that can no longer be written must not take the server down.
        let log = tracing_subscriber::fmt().with_writer(std::io::stderr).log_internal_errors(false);
        log.with_max_level(self.log).with_target(false).init();
        if let Some(threads) = self.threads {
            foldspar::set_num_threads(threads.into());
        }
        // The rest is for bodies, stacks and the system, which would kill a process that took it all.
        foldspar::memory::set_limit(Device::Cpu, Some(foldspar::bindings::host_memory() / 4 * 3));
        if self.max_memory.is_some() {
            foldspar::memory::set_limit(self.device, self.max_memory);
        }
        let server = Server::bind((self.host.as_str(), self.port), self.server_options()?)?;
        server.watch(&self.directory, self.engine_options())?;
        server.run().map(|()| "stopped".into())
    }

    fn engine_options(&self) -> Options {
        let options = Options::new().device(self.device);
        let options = self.workers.into_iter().fold(options, Options::workers);
        let options = self.max_batch.into_iter().fold(options, Options::max_batch);
        let options = self.latency_budget.into_iter().fold(options, Options::latency_budget);
        let options = self.max_queue.into_iter().fold(options, Options::max_queue);
        self.timeout.into_iter().fold(options, Options::timeout)
    }

    fn server_options(&self) -> Result<ServerOptions> {
        let inherited = std::env::var_os("FOLDSPAR_TOKEN").map(|token| token.into_string()).transpose();
        let inherited = inherited.map_err(|_| Error::value("serve", "FOLDSPAR_TOKEN is not text"))?;
        let options =
            self.token.clone().or(inherited).into_iter().fold(ServerOptions::new(), ServerOptions::token);
        let options = self.max_body.into_iter().fold(options, ServerOptions::max_body);
        let options = self.max_connections.into_iter().fold(options, ServerOptions::max_connections);
        Ok(self.client_timeout.into_iter().fold(options, ServerOptions::client_timeout))
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.ok_or("it must be a number of seconds, such as 0.5")
}
