//! Length-prefixed JSON messages on a Unix socket, with descriptors beside them.
//!
//! One implementation serves blocking ends (agents, the runner) and the keeper's, which must never
//! block: its peer may be stopped, stuck or hostile.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MESSAGE_LIMIT: usize = 16 << 20;
const PREFIX: usize = size_of::<u32>();
const CONTROL_SPACE: usize = rustix::cmsg_space!(ScmRights(2));
/// Above the low numbers that compilers and shells redirect by habit.
const CHANNEL_FLOOR: i32 = 100;

pub struct Channel {
    socket: OwnedFd,
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    sent: usize,
    to_pass: Vec<OwnedFd>,
    passed: Vec<OwnedFd>,
    closed: bool,
}

impl Channel {
    pub fn new(socket: OwnedFd) -> Self {
        let (inbox, outbox, to_pass, passed) = Default::default();
        Channel { socket, inbox, outbox, sent: 0, to_pass, passed, closed: false }
    }

    /// A channel that never blocks, and the blocking socket for its other end.
    pub fn pair() -> io::Result<(Channel, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        Ok((Channel::new(ours.into()), theirs.into()))
    }

    /// A channel on a copy of `socket`, out of a subject's way.
    pub fn moved_up(socket: impl AsFd) -> io::Result<Self> {
        let copy = |floor| rustix::io::fcntl_dupfd_cloexec(&socket, floor);
        Ok(Channel::new(copy(CHANNEL_FLOOR).or_else(|_| copy(3))?))
    }

    /// Takes over the socket on standard input, and leaves `/dev/null` there.
    pub fn from_stdin() -> io::Result<Self> {
        let channel = Channel::moved_up(io::stdin())?;
        nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        Ok(channel)
    }

    /// Queues a message, to go out with the next one that is sent.
    pub fn queue(&mut self, message: &impl Serialize) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        check_length(body.len())?;
        self.outbox.extend((body.len() as u32).to_le_bytes());
        self.outbox.extend(body);
        Ok(())
    }

    /// Queues a message, and sends as much as the socket takes.
    pub fn send(&mut self, message: &impl Serialize, descriptors: Vec<OwnedFd>) -> io::Result<()> {
        self.queue(message)?;
        self.to_pass.extend(descriptors);
        self.flush()
    }

    /// Sends more of what is queued. A peer that is gone shows when reading, not here.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.is_sending() {
            let descriptors: Vec<BorrowedFd> = self.to_pass.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
            }
            let data = [IoSlice::new(&self.outbox[self.sent..])];
            match rustix::net::sendmsg(&self.socket, &data, &mut control, SendFlags::NOSIGNAL) {
                Ok(length) => self.sent += length,
                Err(Errno::INTR) => continue,
                Err(Errno::AGAIN) => return Ok(()),
                Err(Errno::PIPE | Errno::CONNRESET) => self.sent = self.outbox.len(),
                Err(error) => return Err(error.into()),
            }
            self.to_pass.clear();
        }
        self.outbox.clear();
        self.sent = 0;
        Ok(())
    }

    pub fn is_sending(&self) -> bool {
        self.sent < self.outbox.len()
    }

    /// What to wait for on a channel that never blocks.
    pub fn poll_fd(&self) -> PollFd<'_> {
        let writable = if self.is_sending() { PollFlags::POLLOUT } else { PollFlags::empty() };
        PollFd::new(self.socket.as_fd(), PollFlags::POLLIN | writable)
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// The next message. `None` means that the peer is gone, or that reading would block.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some(message) = self.take()? {
                return Ok(Some(message));
            }
            if self.closed || !self.read_some()? {
                return Ok(None);
            }
        }
    }

    /// The next message of those that [`Self::read_some`] has read.
    pub fn take<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        take_message(&mut self.inbox)
    }

    /// The descriptors that came with the messages received so far.
    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.passed)
    }

    /// Tells the peer that nothing more will come.
    pub fn hang_up(&self) {
        // This fails only if the peer is gone already.
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
    }

    /// Reads once. Returns false if that would block.
    pub fn read_some(&mut self) -> io::Result<bool> {
        let mut chunk = [0; 8192];
        let mut space = [MaybeUninit::uninit(); CONTROL_SPACE];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let data = &mut [IoSliceMut::new(&mut chunk)];
        match rustix::net::recvmsg(&self.socket, data, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(read) if read.bytes > 0 => self.inbox.extend(&chunk[..read.bytes]),
            Ok(_) | Err(Errno::CONNRESET) => self.closed = true,
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.passed.extend(descriptors);
            }
        }
        Ok(true)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn check_length(length: usize) -> io::Result<()> {
    if length > MESSAGE_LIMIT {
        let why = format!("a message of {length} bytes is over the limit of 16 MiB");
        return Err(io::Error::new(io::ErrorKind::InvalidData, why));
    }
    Ok(())
}

/// Removes a whole message from the front. Nothing is allocated on the word of the prefix.
fn take_message<T: DeserializeOwned>(inbox: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((prefix, rest)) = inbox.split_first_chunk() else {
        return Ok(None);
    };
    let length = u32::from_le_bytes(*prefix) as usize;
    check_length(length)?;
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    let message = serde_json::from_slice(body)?;
    inbox.drain(..PREFIX + length);
    Ok(Some(message))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_message_larger_than_the_socket_arrives_without_blocking() {
        let (mut sender, theirs) = Channel::pair().unwrap();
        rustix::io::ioctl_fionbio(&theirs, true).unwrap();
        let (mut receiver, message) = (Channel::new(theirs), "x".repeat(3 << 20));
        sender.send(&message, vec![]).unwrap();
        assert!(sender.is_sending());
        let received = (0..10_000).find_map(|_| {
            sender.flush().unwrap();
            receiver.receive::<String>().unwrap()
        });
        assert_eq!(received, Some(message));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn messages_survive_any_split(messages in vec("\\PC{0,30}", 0..5), piece in 1..20usize) {
            let (mut channel, theirs) = Channel::pair().unwrap();
            let (mut theirs, mut bytes, mut received) = (UnixStream::from(theirs), vec![], vec![]);
            for body in messages.iter().map(|message| serde_json::to_vec(message).unwrap()) {
                bytes.extend((body.len() as u32).to_le_bytes().into_iter().chain(body));
            }
            for piece in bytes.chunks(piece) {
                theirs.write_all(piece).unwrap();
                received.extend(std::iter::from_fn(|| channel.receive::<String>().unwrap()));
            }
            prop_assert_eq!(received, messages);
        }

        #[test]
        fn a_claimed_length_allocates_nothing(claim: u32, junk in vec(any::<u8>(), 0..64)) {
            let (mut channel, theirs) = Channel::pair().unwrap();
            UnixStream::from(theirs).write_all(&[&claim.to_le_bytes()[..], &junk].concat()).unwrap();
            let received = channel.receive::<crate::protocol::Reply>();
            prop_assert!(!matches!(received, Ok(Some(_))));
            prop_assert!(claim as usize <= MESSAGE_LIMIT || received.is_err());
            prop_assert!(channel.inbox.capacity() < 1024);
        }
    }
}
