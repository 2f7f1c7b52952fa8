//! Finds the other members. Each listens at an abstract socket address, which vanishes with it, and calls those of
//! lower rank.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use rustix::process::geteuid;

use super::link::Link;
use super::ring::Rings;
use super::socket;
use crate::comm::engine::Deadline;
use crate::{Error, Result};

/// It changes with the form of the rings and of the frames.
const VERSION: u32 = 1;
/// An address has 107 bytes in all.
const MAX_NAME: usize = 80;
const RETRY: Duration = Duration::from_millis(2);

struct Joiner<'a> {
    name: &'a str,
    rank: usize,
    size: usize,
    deadline: Deadline,
}

/// The links to the other members, in no order.
pub(super) fn links(name: &str, rank: usize, size: usize, timeout: Duration) -> Result<Vec<Link>> {
    if name.len() > MAX_NAME {
        return Err(Error::value("", format!("the name has {} bytes; the limit is {MAX_NAME}", name.len())));
    }
    let joiner = Joiner { name, rank, size, deadline: Deadline::after(timeout) };
    let listener = joiner.listen().map_err(|cause| match cause.kind() {
        ErrorKind::AddrInUse => Error::io("", format!("another process is joining {name:?} as rank {rank}")),
        _ => failure(cause),
    })?;
    let mut links = (0..rank).map(|peer| joiner.call(peer)).collect::<Result<Vec<_>>>()?;
    while links.len() < size - 1 {
        let missing = (rank + 1..size).find(|&peer| links.iter().all(|link| link.peer != peer));
        let link = joiner.answer(&listener, missing.expect("a link is lacking"))?;
        links.extend(link.filter(|new| links.iter().all(|old| old.peer != new.peer)));
    }
    Ok(links)
}

fn failure(cause: impl Into<io::Error>) -> Error {
    Error::io("", format!("cannot reach the other processes: {}", cause.into()))
}

/// Anyone may bind or call an abstract address, so each side asks the kernel who the other is.
fn is_own_user(stream: &UnixStream) -> bool {
    socket::peer(stream).is_some_and(|peer| peer.user == geteuid().as_raw())
}

impl Joiner<'_> {
    fn address(&self, rank: usize) -> io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(format!("foldspar/{}/{}/{rank}", geteuid().as_raw(), self.name))
    }

    fn listen(&self) -> io::Result<UnixListener> {
        let listener = UnixListener::bind_addr(&self.address(self.rank)?)?;
        listener.set_nonblocking(true).map(|()| listener)
    }

    fn slice(&self, peer: usize) -> Result<Duration> {
        self.deadline.slice(|| format!("rank {peer} to join {:?}", self.name))
    }

    fn call(&self, peer: usize) -> Result<Link> {
        let (address, (rings, file)) =
            (self.address(peer).map_err(failure)?, Rings::create().map_err(failure)?);
        loop {
            match UnixStream::connect_addr(&address) {
                Ok(stream) if !is_own_user(&stream) => {
                    return Err(Error::io("", format!("another user holds the address of rank {peer}")));
                }
                Ok(stream) => {
                    if self.greet(&stream, Some(&file))
                        && let Some((greeting, _)) = self.greeting(&stream, peer)?
                    {
                        return Ok(Link::new(self.check(greeting)?, stream, rings));
                    }
                }
                Err(cause)
                    if matches!(cause.kind(), ErrorKind::ConnectionRefused | ErrorKind::Interrupted) => {}
                Err(cause) => return Err(failure(cause)),
            }
            thread::sleep(self.slice(peer)?.min(RETRY));
        }
    }

    /// The link to the next caller, unless there is none yet or it is no member.
    fn answer(&self, listener: &UnixListener, awaited: usize) -> Result<Option<Link>> {
        socket::poll(&mut [socket::watch(listener)], self.slice(awaited)?);
        let stream = match listener.accept() {
            Ok((stream, _)) if is_own_user(&stream) => stream,
            Err(cause) if !matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) => {
                return Err(failure(cause));
            }
            _ => return Ok(None),
        };
        let Some((greeting, Some(file))) = self.greeting(&stream, awaited)? else { return Ok(None) };
        // Before the check, so that the caller learns of a mismatch too.
        let is_there = self.greet(&stream, None);
        let peer = self.check(greeting)?;
        let link = || Rings::open(&file).map(|rings| Link::new(peer, stream, rings)).map_err(failure);
        (is_there && peer > self.rank).then(link).transpose()
    }

    /// False if the other side has hung up.
    fn greet(&self, stream: &UnixStream, file: Option<&File>) -> bool {
        let words = [VERSION, self.rank as u32, self.size as u32].map(u32::to_ne_bytes);
        socket::send(stream, words.as_flattened(), file).is_ok()
    }

    /// The other side's greeting, unless it hangs up.
    fn greeting(&self, stream: &UnixStream, awaited: usize) -> Result<Option<([u32; 3], Option<File>)>> {
        let mut words = [[0; 4]; 3];
        loop {
            socket::poll(&mut [socket::watch(stream)], self.slice(awaited)?);
            match socket::receive(stream, words.as_flattened_mut()) {
                Ok((12, file)) => return Ok(Some((words.map(u32::from_ne_bytes), file))),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => {}
                _ => return Ok(None),
            }
        }
    }

    /// The rank in a greeting.
    fn check(&self, [version, rank, size]: [u32; 3]) -> Result<usize> {
        if version != VERSION {
            return Err(Error::value(
                "",
                format!("another process in {:?} has another version of foldspar", self.name),
            ));
        }
        if size as usize != self.size || rank >= size {
            let sizes = format!("a size of {size}, and rank {} one of {}", self.rank, self.size);
            return Err(Error::value("", format!("rank {rank} gives {:?} {sizes}", self.name)));
        }
        Ok(rank as usize)
    }
}
