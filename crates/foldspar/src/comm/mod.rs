//! Sends tensors between threads, processes and machines.
//!
//! A [`Group`] numbers its members from 0. A message carries its shape and dtype, and is matched by its sender and a
//! tag. Those with one sender and tag arrive in the order that they were sent.
//!
//! ```
//! use foldspar::comm::{Group, ReduceOp};
//! use foldspar::prelude::*;
//!
//! // In two processes these would be `Group::local("job", rank, 2)`, or `Group::mpi()`.
//! let mut groups = Group::in_process(2)?;
//! let (second, first) = (groups.remove(1), groups.remove(0));
//! let other = std::thread::spawn(move || {
//!     let mut x = second.recv(0, 7)?;
//!     second.all_reduce(&mut x, ReduceOp::Sum)
//! });
//!
//! let mut x = Tensor::new([2], [1., 2.])?;
//! first.send(&x, 1, 7)?;
//! first.all_reduce(&mut x, ReduceOp::Sum)?;
//! assert_eq!(x, [2., 4.]);
//! other.join().unwrap()?;
//! # Ok::<(), foldspar::Error>(())
//! ```
//!
//! No thread works in the background: messages move while some call on the group runs. A call that waits gives an
//! error of kind [`Io`](crate::ErrorKind::Io) when its peer is gone or the [timeout](GroupOptions::timeout) has passed.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod collective;
mod engine;
mod gradients;
mod in_process;
mod inbox;
mod label;
#[cfg(target_os = "linux")]
pub(crate) mod local;
#[cfg(feature = "mpi")]
mod mpi;
mod request;
mod shared;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use collective::ReduceOp;
use engine::Engine;
use request::Pending;
pub use request::Request;

use crate::ops::named;
use crate::{Error, Result, Tensor};

/// Every member has a link to every other, and so a few open files for each.
const MAX_MEMBERS: usize = 1024;

options! {
    /// The options of a [`Group`].
    pub struct GroupOptions {
        /// How long joining, and each later call, may wait. It is five minutes by default.
        timeout: Duration = Duration::from_secs(300),
    }
}

/// One member of a set of threads or processes that exchange tensors.
///
/// Clones are the same member, and any thread may use one. When the last clone and the last [`Request`] are dropped,
/// the member finishes its sends and leaves.
#[derive(Clone)]
pub struct Group {
    engine: Arc<Engine>,
    timeout: Duration,
}

impl Group {
    fn new(engine: Arc<Engine>, options: &GroupOptions) -> Group {
        Group { engine, timeout: options.timeout }
    }

    /// All `size` members of a group within this process, in the order of their ranks.
    ///
    /// A message shares the sender's memory, on its device, until either side writes. So
    /// [`recv_into`](Group::recv_into) a tensor on another GPU is one peer copy.
    pub fn in_process(size: usize) -> Result<Vec<Group>> {
        named("Group", || check_membership(0, size))?;
        let options = GroupOptions::new();
        let engines = in_process::members(size).enumerate();
        let group = |(rank, member)| Group::new(Engine::new(rank, size, member, options.timeout), &options);
        Ok(engines.map(group).collect())
    }

    /// Joins, as `rank`, the `size` processes of this user and machine that give the same `name`. It returns when all
    /// have. It needs Linux.
    ///
    /// Messages pass through shared memory. A tensor that [is shared](Tensor::share_memory_) is not copied, and a CUDA
    /// tensor arrives on the same GPU. Nothing has a name in the file system, so a killed process leaves nothing.
    pub fn local(name: &str, rank: usize, size: usize) -> Result<Group> {
        Group::local_with(name, rank, size, GroupOptions::new())
    }

    /// [`Group::local`], with options.
    pub fn local_with(name: &str, rank: usize, size: usize, options: GroupOptions) -> Result<Group> {
        named("Group", || {
            check_membership(rank, size)?;
            #[cfg(target_os = "linux")]
            return local::join(name, rank, size, options.timeout)
                .map(|links| Group::new(Engine::new(rank, size, links, options.timeout), &options));
            #[cfg(not(target_os = "linux"))]
            Err(Error::io("", format!("the local group {name:?} needs Linux; use MPI, with {options:?}")))
        })
    }

    /// Joins the processes that `mpirun` started with this one. Unless another library has, it initialises MPI, and
    /// finalises it when the process exits. Messages arrive on the CPU. It needs the feature `mpi`.
    #[cfg(any(feature = "mpi", doc))]
    pub fn mpi() -> Result<Group> {
        Group::mpi_with(GroupOptions::new())
    }

    /// [`Group::mpi`], with options.
    #[cfg(any(feature = "mpi", doc))]
    pub fn mpi_with(options: GroupOptions) -> Result<Group> {
        named("Group", || Ok(Group::new(mpi::join(options.timeout)?, &options)))
    }

    /// This member's number.
    pub fn rank(&self) -> usize {
        self.engine.rank
    }

    /// How many members there are.
    pub fn size(&self) -> usize {
        self.engine.size
    }

    /// The same member, whose calls wait for at most `timeout`.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Group {
        Group { engine: self.engine.clone(), timeout }
    }

    /// Sends the values of `tensor` to rank `dst`. It returns when they have been handed over, which may be before
    /// they are received. Gradients do not pass.
    pub fn send(&self, tensor: &Tensor, dst: usize, tag: u32) -> Result<()> {
        named("send", || Pending::send(self, tensor, dst, tag.into())?.wait().map(drop))
    }

    /// The next message with `tag` from rank `src`. After a timeout, a later call can still receive it.
    pub fn recv(&self, src: usize, tag: u32) -> Result<Tensor> {
        named("recv", || Pending::recv(self, src, tag.into(), None)?.receive())
    }

    /// [`Group::recv`] into `target`, which may be on any device.
    ///
    /// # Errors
    /// Also if the message has another shape or dtype. It is then used up, and `target` is unchanged. If an MPI
    /// transfer breaks off midway, the values of `target` are unspecified.
    pub fn recv_into(&self, target: &mut Tensor, src: usize, tag: u32) -> Result<()> {
        named("recv", || Pending::recv(self, src, tag.into(), Some(&mut *target))?.fill(target))
    }

    /// Starts a [`Group::send`]. Memory that another library can write must not change until the request has ended.
    pub fn isend(&self, tensor: &Tensor, dst: usize, tag: u32) -> Result<Request<()>> {
        let pending = named("isend", || Pending::send(self, tensor, dst, tag.into()))?;
        Ok(Request::new("isend", pending, |pending| pending.wait().map(drop)))
    }

    /// Starts a [`Group::recv`]. Requests get their messages in the order that they were made.
    pub fn irecv(&self, src: usize, tag: u32) -> Result<Request<Tensor>> {
        let pending = named("irecv", || Pending::recv(self, src, tag.into(), None))?;
        Ok(Request::new("irecv", pending, Pending::receive))
    }

    /// Starts a [`Group::recv_into`]. The request gives `target` back.
    pub fn irecv_into(&self, mut target: Tensor, src: usize, tag: u32) -> Result<Request<Tensor>> {
        let pending = named("irecv", || Pending::recv(self, src, tag.into(), Some(&mut target)))?;
        Ok(Request::new("irecv", pending, move |pending| pending.fill(&mut target).map(|()| target)))
    }
}

fn check_membership(rank: usize, size: usize) -> Result<()> {
    if !(1..=MAX_MEMBERS).contains(&size) {
        return Err(Error::value("", format!("got a size of {size}; it must be 1 to {MAX_MEMBERS}")));
    }
    check_rank(rank, size)
}

fn check_rank(rank: usize, size: usize) -> Result<()> {
    if rank < size {
        return Ok(());
    }
    Err(Error::value("", format!("there is no rank {rank}; a group of {size} has 0 to {}", size - 1)))
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group(rank {} of {})", self.rank(), self.size())
    }
}
