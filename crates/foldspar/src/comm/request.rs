//! Transfers that have started.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::engine::Deadline;
use super::inbox::Ticket;
use super::{Group, check_rank, label};
use crate::autograd::no_grad;
use crate::compile::trace;
use crate::ops::named;
use crate::threads::lock;
use crate::{Error, Result, Tensor};

/// A transfer that [`Group::isend`], [`Group::irecv`] or [`Group::irecv_into`] has started.
///
/// If it is dropped, a send goes on, and a receive leaves its message to the next one.
#[must_use = "only `wait` tells whether the transfer has succeeded"]
pub struct Request<T> {
    name: &'static str,
    pending: Pending,
    finish: Box<dyn FnOnce(Pending) -> Result<T> + Send + Sync>,
}

impl<T> Request<T> {
    pub(super) fn new(
        name: &'static str,
        pending: Pending,
        finish: impl FnOnce(Pending) -> Result<T> + Send + Sync + 'static,
    ) -> Request<T> {
        Request { name, pending, finish: Box::new(finish) }
    }

    /// Whether [`Request::wait`] would return at once. It moves messages, but does not wait.
    pub fn is_completed(&self) -> bool {
        let Pending { group, ticket, .. } = &self.pending;
        if group.engine.check_process().is_err() {
            return true;
        }
        group.engine.with(|state| state.pump());
        ticket.is_finished()
    }

    /// Waits for the transfer, for at most the group's timeout.
    pub fn wait(self) -> Result<T> {
        named(self.name, || (self.finish)(self.pending))
    }

    /// [`Request::wait`], for at most `timeout`.
    pub fn wait_timeout(mut self, timeout: Duration) -> Result<T> {
        self.pending.group.timeout = timeout;
        self.wait()
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({}, waiting for {})", self.name, self.pending.awaited())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Send,
    /// It has a place in the inbox to give up.
    Receive,
    Ended,
}

pub(super) struct Pending {
    group: Group,
    ticket: Arc<Ticket>,
    role: Role,
    peer: usize,
    tag: u64,
    has_landing: bool,
    /// Whether others can write to the landing.
    is_exposed: bool,
}

impl Pending {
    pub fn send(group: &Group, tensor: &Tensor, peer: usize, tag: u64) -> Result<Pending> {
        check_call(group, peer)?;
        let (tensor, ticket) = (tensor.readable("")?.detach(), Arc::<Ticket>::default());
        group.engine.with(|state| {
            if peer == group.rank() {
                let values = super::in_process::as_sent(&tensor)?;
                state.inbox.arrive((peer, tag)).finish(Ok(Some(values)));
                ticket.finish(Ok(None));
                return Ok(());
            }
            state.pump();
            state.inbox.check(peer)?;
            state.transport.send(peer, tag, &tensor, &ticket)
        })?;
        Ok(Pending {
            group: group.clone(),
            ticket,
            role: Role::Send,
            peer,
            tag,
            has_landing: false,
            is_exposed: false,
        })
    }

    pub fn recv(group: &Group, peer: usize, tag: u64, target: Option<&mut Tensor>) -> Result<Pending> {
        check_call(group, peer)?;
        let landing = target.map(landing).transpose()?.flatten();
        let is_exposed = landing.as_ref().is_some_and(Tensor::is_exposed);
        let (ticket, has_landing) = group.engine.with(|state| state.inbox.expect((peer, tag), landing))?;
        Ok(Pending { group: group.clone(), ticket, role: Role::Receive, peer, tag, has_landing, is_exposed })
    }

    fn awaited(&self) -> String {
        let Pending { peer, tag, .. } = *self;
        match (u32::try_from(tag), self.role) {
            (Err(_), _) => format!("rank {peer}"),
            (Ok(tag), Role::Send) => format!("rank {peer} to take a message with tag {tag}"),
            (Ok(tag), _) => format!("a message with tag {tag} from rank {peer}"),
        }
    }

    /// Whether the transport has begun to write to the receiver's own memory.
    fn has_landed(&self) -> bool {
        self.has_landing && lock(&self.ticket.landing).is_none()
    }

    fn outcome(&mut self) -> Result<Option<Tensor>> {
        self.group.engine.check_process()?;
        let outcome = self.group.finish(&self.ticket, || self.awaited())?;
        self.role = Role::Ended;
        outcome
    }

    pub fn wait(mut self) -> Result<Option<Tensor>> {
        self.outcome()
    }

    pub fn receive(self) -> Result<Tensor> {
        Ok(self.wait()?.expect("a message holds a tensor"))
    }

    pub fn fill(mut self, target: &mut Tensor) -> Result<()> {
        let (outcome, peer) = (self.outcome(), self.peer);
        let has_landed = self.withdraw();
        drop(self);
        match outcome {
            Ok(_) if has_landed => Ok(()),
            Ok(values) => {
                let values = values.expect("a message holds a tensor");
                label::check_fit(peer, (values.dtype(), values.shape()), target)?;
                no_grad(|| target.copy_(&values))
            }
            Err(error) => {
                if has_landed && !target.is_exposed() {
                    // The transport may yet write to the old memory, which then goes to the next receive.
                    target.data = Tensor::zeros_with(target.shape(), &*target)?.data;
                }
                Err(error)
            }
        }
    }

    /// Gives up the receive, and says whether its landing was used.
    fn withdraw(&mut self) -> bool {
        if self.role == Role::Send || self.group.engine.check_process().is_err() {
            return false;
        }
        let (has_landed, unused) = self.group.engine.with(|state| {
            let has_landed = self.has_landed();
            if self.role == Role::Receive {
                if has_landed && self.is_exposed {
                    self.ticket.fault.get_or_init(|| spoiled(self.peer));
                }
                state.inbox.withdraw((self.peer, self.tag), &self.ticket);
            }
            (has_landed, lock(&self.ticket.landing).take())
        });
        drop(unused);
        (self.role, self.has_landing) = (Role::Ended, false);
        has_landed
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.role == Role::Receive {
            self.withdraw();
        }
    }
}

impl Group {
    /// The outcome in `ticket`. The outer error says that none came in time.
    pub(super) fn finish(
        &self,
        ticket: &Arc<Ticket>,
        awaited: impl Fn() -> String,
    ) -> Result<Result<Option<Tensor>>> {
        if let Some(outcome) = ticket.take() {
            return Ok(outcome);
        }
        let waited = self.engine.wait(Deadline::after(self.timeout), |_| ticket.is_finished(), awaited);
        self.engine.with(|state| {
            ticket.take().ok_or_else(|| {
                state.transport.abandon(ticket);
                waited.expect_err("the wait ends well only with an outcome")
            })
        })
    }
}

/// For the receive that follows one which was given up in mid-message, and left it in memory that others can write.
fn spoiled(peer: usize) -> Error {
    let place = "went to the borrowed tensor of a receive that was given up";
    Error::io("", format!("the message from rank {peer} {place}; it must be sent again"))
}

fn check_call(group: &Group, peer: usize) -> Result<()> {
    trace::refuse("", "send and receive outside")?;
    group.engine.check_process()?;
    check_rank(peer, group.size())
}

/// `target`, if a payload can be written straight into it.
fn landing(target: &mut Tensor) -> Result<Option<Tensor>> {
    if !(target.is_writable("")? && target.device().is_cpu() && target.is_contiguous()) {
        return Ok(None);
    }
    target.data.storage.memory().wait()?;
    target.data.storage.forget_packed();
    Ok(Some(target.detach()))
}
