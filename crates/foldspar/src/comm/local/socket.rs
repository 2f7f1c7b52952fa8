//! Sends and receives bytes and files on a Unix socket, without blocking.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use rustix::process::Pid;

/// Sends a few bytes, which go whole or not at all.
pub(super) fn send(socket: &UnixStream, bytes: &[u8], file: Option<&File>) -> rustix::io::Result<()> {
    let (mut space, descriptor) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], file.map(File::as_fd));
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, flags).map(drop)
}

/// How many bytes came, which is 0 at the end of the stream. They stop after the first that were sent with a file.
/// That is missing if the process has no descriptor left.
pub(super) fn receive(socket: &UnixStream, bytes: &mut [u8]) -> io::Result<(usize, Option<File>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let received = rustix::net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((received.bytes, descriptor.map(File::from)))
}

/// Who is at the other end of a socket.
pub(super) struct Peer {
    pub user: u32,
    /// `None` if this process's namespace has no number for it.
    pub process: Option<Pid>,
}

/// rustix's `socket_peercred` cannot be used: it stores the kernel's 0 for no process in a type that is never 0.
pub(super) fn peer(socket: &impl AsFd) -> Option<Peer> {
    let mut found = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (descriptor, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&found) as libc::socklen_t);
    // SAFETY: the option is a `ucred`, which any bytes are, and `len` is its size.
    let code = unsafe {
        libc::getsockopt(
            descriptor,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut found).cast(),
            &raw mut len,
        )
    };
    (code == 0).then(|| Peer { user: found.uid, process: Pid::from_raw(found.pid) })
}

pub(super) fn watch(source: &impl AsFd) -> PollFd<'_> {
    PollFd::new(source, PollFlags::IN)
}

/// Waits until one of `sources` is readable, a signal comes, or `timeout` has passed.
pub(super) fn poll(sources: &mut [PollFd<'_>], timeout: Duration) {
    // After a failure none is marked as ready, and the caller comes back.
    let _ = rustix::event::poll(sources, Timespec::try_from(timeout).ok().as_ref());
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;

    use rustix::process::{geteuid, getpid};

    use super::*;

    #[test]
    fn a_peer_whose_process_has_no_number_is_told_from_one_that_has() {
        let known = peer(&UnixStream::pair().unwrap().0).unwrap();
        assert_eq!((known.user, known.process), (geteuid().as_raw(), Some(getpid())));
        // The kernel gives 0 for it, as it does for a peer in another namespace.
        assert_eq!(peer(&UnixDatagram::unbound().unwrap()).and_then(|nobody| nobody.process), None);
    }
}
