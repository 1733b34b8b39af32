//! The sockets between the ranks of one communicator, and the messages that have come in on them.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use crate::driver::queue::{lock, start_thread};
use crate::notes;

/// What the ranks must agree on for one call. The first number is the kind of call.
pub type Signature = [u64; 3];
/// The kind of a message between two ranks alone. These have an order apart from the collectives.
pub const POINT_TO_POINT: u64 = 0;

#[derive(Clone)]
pub struct Message {
    pub signature: Signature,
    /// The sender has launched a kernel, so the bytes may be made up.
    pub is_made_up: bool,
    /// The sender has read a made-up value, so the size may be one.
    has_read: bool,
    /// Empty for a large buffer, whose bytes are not passed on.
    pub bytes: Vec<u8>,
}

impl Message {
    pub fn new(signature: Signature, bytes: Vec<u8>) -> Message {
        Message { signature, is_made_up: notes::has_launched(), has_read: notes::has_read(), bytes }
    }

    /// Whether this answers a call. A size that may be made up must not hang the job.
    fn answers(&self, signature: Signature) -> bool {
        let ([kind, size, root], [own_kind, own_size, own_root]) = (self.signature, signature);
        (kind, root) == (own_kind, own_root)
            && (size == own_size || self.has_read || notes::has_read())
    }
}

#[derive(Default)]
struct Inbox {
    /// For each sender, and whether they are point to point.
    messages: BTreeMap<(usize, bool), VecDeque<Message>>,
    is_closed: bool,
}

#[derive(Default)]
pub struct Peers {
    sockets: Mutex<BTreeMap<usize, UnixStream>>,
    inbox: Mutex<Inbox>,
    arrival: Condvar,
}

fn read_words<const COUNT: usize>(mut socket: &UnixStream) -> io::Result<[u64; COUNT]> {
    let mut words = [[0; 8]; COUNT];
    socket.read_exact(words.as_flattened_mut())?;
    Ok(words.map(u64::from_ne_bytes))
}

fn read_message(mut socket: &UnixStream) -> io::Result<Message> {
    let [kind, size, root, is_made_up, has_read, length] = read_words(socket)?;
    let mut bytes = vec![0; length as usize];
    socket.read_exact(&mut bytes)?;
    Ok(Message {
        signature: [kind, size, root],
        is_made_up: is_made_up != 0,
        has_read: has_read != 0,
        bytes,
    })
}

impl Peers {
    /// Returns once every rank has come.
    pub fn connect(self: &Arc<Self>, id: u64, own: usize, count: usize) -> io::Result<()> {
        let address =
            |rank| SocketAddr::from_abstract_name(format!("forkcheck-nccl-{id:x}-{rank}"));
        let listener = UnixListener::bind_addr(&address(own)?)?;
        for lower in 0..own {
            let mut socket = loop {
                match UnixStream::connect_addr(&address(lower)?) {
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                        std::thread::sleep(Duration::from_millis(10))
                    }
                    answer => break answer?,
                }
            };
            socket.write_all(&(own as u64).to_ne_bytes())?;
            self.add(lower, socket)?;
        }
        for socket in listener.incoming().take(count - own - 1) {
            let socket = socket?;
            let [higher] = read_words(&socket)?;
            self.add(higher as usize, socket)?;
        }
        Ok(())
    }

    /// A thread takes in all that the peer sends, so that no sender waits.
    fn add(self: &Arc<Self>, rank: usize, socket: UnixStream) -> io::Result<()> {
        lock(&self.sockets).insert(rank, socket.try_clone()?);
        let peers = self.clone();
        start_thread(move || {
            while let Ok(message) = read_message(&socket) {
                peers.deliver(rank, message);
            }
        });
        Ok(())
    }

    fn deliver(&self, sender: usize, message: Message) {
        let key = (sender, message.signature[0] == POINT_TO_POINT);
        lock(&self.inbox).messages.entry(key).or_default().push_back(message);
        self.arrival.notify_all();
    }

    /// A message to a rank that has ended is lost.
    pub fn send(&self, rank: usize, message: &Message) {
        let [kind, size, root] = message.signature;
        let header = [
            kind,
            size,
            root,
            message.is_made_up.into(),
            message.has_read.into(),
            message.bytes.len() as u64,
        ];
        match lock(&self.sockets).get_mut(&rank) {
            Some(socket) => {
                _ = socket.write_all(
                    &[header.map(u64::to_ne_bytes).as_flattened(), &message.bytes].concat(),
                )
            }
            // Only a rank's own number has no socket.
            None => self.deliver(rank, message.clone()),
        }
    }

    /// Waits for a rank's next message. As on a real machine, the wait goes on if that rank has made
    /// another call, or has ended. `None` if its size is another, and once the communicator is closed.
    pub fn receive(&self, rank: usize, signature: Signature) -> Option<Message> {
        let (key, mut inbox) = ((rank, signature[0] == POINT_TO_POINT), lock(&self.inbox));
        while !inbox.is_closed {
            let next =
                inbox.messages.entry(key).or_default().pop_front_if(|it| it.answers(signature));
            if let Some(message) = next {
                if message.signature != signature {
                    notes::refusal(c"a call of NCCL whose size differs between the ranks, after a made-up value");
                    notes::launch();
                }
                return Some(message).filter(|it| it.signature == signature);
            }
            inbox = self.arrival.wait(inbox).ok()?;
        }
        None
    }

    pub fn close(&self) {
        lock(&self.inbox).is_closed = true;
        self.arrival.notify_all();
        for socket in lock(&self.sockets).values() {
            let _ = socket.shutdown(std::net::Shutdown::Both);
        }
    }
}
