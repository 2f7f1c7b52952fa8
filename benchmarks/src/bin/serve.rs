//! The load generator of `python/serve.py`: `serve REQUEST_FILE CLIENTS RATE PORT...`.
//!
//! Each client keeps one connection to localhost and sends the file's bytes, until standard input ends. With a `RATE`
//! of 0 it sends again as soon as it is answered. Otherwise the clients together send that many requests a second.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use foldspar_benchmarks::report;

/// How much of the end of each answer is compared with the others.
const ENDING: usize = 32;

#[derive(Default)]
struct Tally {
    /// The seconds of each response, by its status. A broken connection has status 0.
    seconds: BTreeMap<u16, Vec<f64>>,
    endings: BTreeMap<Vec<u8>, u64>,
}

struct Load {
    request: Vec<u8>,
    rate: f64,
    start: Instant,
    sent: AtomicU64,
    is_over: AtomicBool,
}

impl Load {
    fn client(&self, port: u16) -> Tally {
        let (mut tally, mut connection, mut body) = (Tally::default(), None, Vec::new());
        while let Some(due) = self.next_turn() {
            let status = self.exchange(&mut connection, port, &mut body).unwrap_or(0);
            tally.seconds.entry(status).or_default().push(due.elapsed().as_secs_f64());
            if status == 200 {
                *tally.endings.entry(body[body.len().saturating_sub(ENDING)..].to_vec()).or_default() += 1;
            }
        }
        tally
    }

    /// Waits until the next request is due. Its time counts from then, even if every client was busy.
    fn next_turn(&self) -> Option<Instant> {
        let mut due = Instant::now();
        if self.rate > 0.0 {
            due = self.start + Duration::from_secs_f64(self.sent.fetch_add(1, Relaxed) as f64 / self.rate);
            while !self.is_over.load(Relaxed) && due > Instant::now() {
                thread::park_timeout(due.saturating_duration_since(Instant::now()));
            }
        }
        (!self.is_over.load(Relaxed)).then_some(due)
    }

    /// The status of one response. The connection is kept unless it fails.
    fn exchange(
        &self,
        kept: &mut Option<BufReader<TcpStream>>,
        port: u16,
        body: &mut Vec<u8>,
    ) -> io::Result<u16> {
        let connect =
            || TcpStream::connect(("127.0.0.1", port)).and_then(|it| it.set_nodelay(true).map(|()| it));
        let mut stream = kept.take().map_or_else(|| connect().map(BufReader::new), Ok)?;
        stream.get_mut().write_all(&self.request)?;
        let (mut head, broken) = (String::new(), || io::Error::other("the response is broken"));
        while stream.read_line(&mut head)? > 2 {}
        head.make_ascii_lowercase();
        let status = head.get(9..12).and_then(|code| code.parse().ok()).ok_or_else(broken)?;
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        body.resize(length.ok_or_else(broken)?, 0);
        stream.read_exact(body)?;
        *kept = Some(stream);
        Ok(status)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [file, clients, rate, ports @ ..] = &arguments[..] else {
        Err("usage: REQUEST_FILE CLIENTS RATE PORT...")?
    };
    let (clients, ports) =
        (clients.parse()?, ports.iter().map(|it| it.parse()).collect::<Result<Vec<u16>, _>>()?);
    let (request, rate) = (fs::read(file)?, rate.parse()?);
    let load = &Load { request, rate, start: Instant::now(), sent: 0.into(), is_over: false.into() };
    let tallies: Vec<Tally> = thread::scope(|scope| {
        let start = |&port| scope.spawn(move || load.client(port));
        let threads: Vec<_> = ports.iter().cycle().take(clients).map(start).collect();
        let _ = io::stdin().read_to_end(&mut Vec::new());
        load.is_over.store(true, Relaxed);
        threads.iter().for_each(|client| client.thread().unpark());
        threads.into_iter().map(|client| client.join().expect("a client does not panic")).collect()
    });
    report("seconds", load.start.elapsed().as_secs_f64());
    print_totals(tallies);
    Ok(())
}

fn print_totals(tallies: Vec<Tally>) {
    let mut total = Tally::default();
    for Tally { seconds, endings } in tallies {
        seconds
            .into_iter()
            .for_each(|(status, times)| total.seconds.entry(status).or_default().extend(times));
        endings.into_iter().for_each(|(ending, count)| *total.endings.entry(ending).or_default() += count);
    }
    for (status, mut times) in total.seconds {
        times.sort_by(f64::total_cmp);
        report(&format!("count {status}"), times.len() as f64);
        report(&format!("p50 {status}"), times[times.len() / 2]);
        report(&format!("p99 {status}"), times[times.len() * 99 / 100]);
    }
    for (ending, count) in total.endings {
        let digits: String = ending.iter().map(|byte| format!("{byte:02x}")).collect();
        report(&format!("ending {digits}"), count as f64);
    }
}
