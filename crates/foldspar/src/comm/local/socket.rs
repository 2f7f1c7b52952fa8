//! Sends and receives bytes and files on a Unix socket, without blocking.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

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

pub(super) fn watch(source: &impl AsFd) -> PollFd<'_> {
    PollFd::new(source, PollFlags::IN)
}

/// Waits until one of `sources` is readable, a signal comes, or `timeout` has passed.
pub(super) fn poll(sources: &mut [PollFd<'_>], timeout: Duration) {
    // After a failure none is marked as ready, and the caller comes back.
    let _ = rustix::event::poll(sources, Timespec::try_from(timeout).ok().as_ref());
}
