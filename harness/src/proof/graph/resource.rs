//! What a sleeping thread waits on, and whether a given process holds it.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::os::unix::fs::{DirEntryExt, MetadataExt};

use nix::libc;
use nix::unistd::Pid;
use procfs::process::{MMapPath, MemoryMap};

use crate::inspect::waits::{self, Thread, Wait, is_private};
use crate::sys::descriptors::{self, Descriptor, FileLock, LockFamily};
use crate::sys::proc;
use crate::sys::sockets::{self, UnixSocket, unix_socket};
use crate::text;

/// How `multiprocessing` and loky begin the random names of their semaphores. They tell those names
/// only to their own workers.
const PRIVATE_SEMAPHORES: [&str; 2] = ["sem.mp-", "sem.loky-"];

#[derive(Clone, Debug, PartialEq)]
pub enum Resource {
    /// A futex that only the thread's own process can reach.
    OwnLock,
    /// A futex in the memory with this device and inode.
    SharedMemory {
        device: (i32, i32),
        inode: u64,
        path: String,
    },
    /// The end of one of these processes.
    End(Vec<Pid>),
    Pipe {
        name: String,
        reads: bool,
    },
    Socket {
        name: String,
        peer: String,
    },
    /// A TCP socket. The graph makes a [`Self::Socket`] of it, if it finds the other end.
    Tcp {
        inode: u64,
        /// PyTorch's backend waits on it.
        is_backends: bool,
    },
    /// A Unix socket, with this inode, that takes new connections. Any process counts as a holder.
    Listener(u64),
    FileLock {
        path: String,
        on: Descriptor,
        wanted: FileLock,
    },
}

/// What one process has open and mapped. Each is read when it is first asked for.
pub struct Holdings {
    pub pid: Pid,
    open: OnceCell<HashMap<String, Vec<Descriptor>>>,
    maps: OnceCell<Vec<MemoryMap>>,
}

impl Holdings {
    /// `pid` may be any thread of the process.
    pub fn of(pid: Pid) -> Holdings {
        Holdings { pid, open: OnceCell::new(), maps: OnceCell::new() }
    }

    fn living_thread(&self) -> Pid {
        // A main thread that has ended before the others shows no files and no memory.
        let is_living = |&tid: &Pid| proc::living_name(tid).is_some();
        let others = || proc::threads(self.pid).into_iter().find(is_living);
        Some(self.pid).filter(is_living).or_else(others).unwrap_or(self.pid)
    }

    pub fn open(&self) -> &HashMap<String, Vec<Descriptor>> {
        self.open.get_or_init(|| descriptors::by_target(self.living_thread()))
    }

    pub fn open_on(&self, target: &str) -> impl Iterator<Item = Descriptor> + use<'_> {
        self.open().get(target).into_iter().flatten().copied()
    }

    fn maps(&self) -> &[MemoryMap] {
        self.maps.get_or_init(|| proc::maps(self.living_thread()))
    }
}

impl Resource {
    /// All that could end a thread's wait. `None` if time could, or anything that has no holder.
    pub fn awaited_by(pid: Pid, thread: &Thread) -> Option<Vec<Resource>> {
        let descriptor = |number| Descriptor { pid: thread.tid, number };
        let one = match &thread.wait {
            &Wait::Futex { address, private } if private || is_private(thread.tid, address) => {
                Resource::OwnLock
            }
            Wait::Futex { address, .. } => shared_memory(thread.tid, *address)?,
            Wait::Child(Some(child)) => Resource::End(vec![child_by_own_id(pid, *child)?]),
            Wait::Child(None) => Resource::End(proc::children(pid)),
            Wait::Transfer(number) => behind(descriptor(*number))?,
            Wait::Files(numbers) if !numbers.is_empty() => {
                return numbers.iter().map(|&number| behind(descriptor(number))).collect();
            }
            Wait::FileLock(number, wanted) => Resource::FileLock {
                path: proc::target(thread.tid, *number)?,
                on: descriptor(*number),
                wanted: wanted.clone(),
            },
            _ => return None,
        };
        Some(vec![one])
    }

    pub fn socket(inode: u64, peer: u64) -> Resource {
        Resource::Socket { name: format!("socket:[{inode}]"), peer: format!("socket:[{peer}]") }
    }

    /// The TCP sockets that a thread of PyTorch's backend waits on. It has its other descriptors
    /// only for its own process to wake it.
    pub fn connections_of_event_loop(tid: Pid) -> Option<Vec<Resource>> {
        let Wait::Files(numbers) = waits::without_limit(tid)? else { return None };
        let descriptors = numbers.into_iter().map(|number| Descriptor { pid: tid, number });
        let connection = |socket: Descriptor| {
            Some(Resource::Tcp { inode: socket.metadata()?.ino(), is_backends: true })
        };
        descriptors.filter(|it| sockets::is_tcp(&it.link())).map(connection).collect()
    }

    /// Whether `other` holds what would end the wait of the process `waiter`.
    pub fn is_held_by(&self, waiter: Pid, other: &Holdings) -> bool {
        match self {
            Resource::OwnLock => other.pid == waiter,
            Resource::SharedMemory { device, inode, .. } => {
                other.maps().iter().any(|map| (map.dev, map.inode) == (*device, *inode))
            }
            Resource::End(pids) => pids.contains(&other.pid),
            Resource::Pipe { name, reads } => {
                let own_end = if *reads { libc::O_RDONLY } else { libc::O_WRONLY };
                other.open_on(name).any(|end| access_mode(end) != Some(own_end))
            }
            Resource::Socket { peer, .. } => other.open().contains_key(peer),
            Resource::Tcp { .. } => false,
            Resource::Listener(_) => other.pid != waiter,
            Resource::FileLock { path, on, wanted } => other.open_on(path).any(|through| {
                let is_waiters_own = |held: &FileLock| match (wanted.family, held.family) {
                    (LockFamily::Process, LockFamily::Process) => other.pid == waiter,
                    (wanted, held) => {
                        wanted == held && other.pid == waiter && through.number == on.number
                    }
                };
                let blocks = |held: &FileLock| held.conflicts_with(wanted) && !is_waiters_own(held);
                through.locks().iter().any(blocks) && through.is_same_file(*on)
            }),
        }
    }

    /// Whether `other` could end the wait without being a holder: by `shutdown` of the waiter's own
    /// socket, or by mapping the memory.
    pub fn is_within_reach_of(&self, other: &Holdings) -> bool {
        match self {
            Resource::Socket { name, .. } => other.open().contains_key(name),
            Resource::SharedMemory { inode, path, .. } => {
                other.open_on(path).any(|file| file.metadata().is_none_or(|it| it.ino() == *inode))
            }
            _ => false,
        }
    }

    /// Whether the process itself could write to it without blocking, as a signal handler does to
    /// wake an event loop.
    pub fn is_for_signals(&self, own: &Holdings) -> bool {
        let (Resource::Pipe { name: other_end, reads: true }
        | Resource::Socket { peer: other_end, .. }) = self
        else {
            return false;
        };
        let is_for_handler =
            |flags: i32| flags & libc::O_NONBLOCK != 0 && flags & libc::O_ACCMODE != libc::O_RDONLY;
        own.open_on(other_end).filter_map(Descriptor::flags).any(is_for_handler)
    }

    pub fn listener(&self) -> Option<u64> {
        if let Resource::Listener(inode) = self { Some(*inode) } else { None }
    }

    /// The name in `/proc` of a pipe or of a socket's peer.
    pub fn channel(&self) -> Option<&str> {
        match self {
            Resource::Pipe { name, .. } | Resource::Socket { peer: name, .. } => Some(name),
            _ => None,
        }
    }

    /// The rest of a sentence about a thread that waits on it, up to the names of the holders.
    pub fn describe(&self) -> String {
        let words = match self {
            Resource::OwnLock => "waits on a lock or condition of its own process",
            Resource::SharedMemory { .. } => "waits on a lock or semaphore that is shared by",
            Resource::End(_) => "waits for the end of",
            Resource::Pipe { reads: true, .. } => {
                "waits to read from a pipe whose write end is held by"
            }
            Resource::Pipe { reads: false, .. } => {
                "waits to write to a full pipe whose read end is held by"
            }
            Resource::Socket { .. } | Resource::Tcp { .. } => {
                "waits on a socket whose other end is held by"
            }
            Resource::Listener(_) => "waits for a connection from",
            Resource::FileLock { path, .. } => {
                return format!("waits for a file lock on {}, held by", text::shorten(path, 200));
            }
        };
        words.to_owned()
    }
}

/// A process in a container knows its children by other ids than we do.
fn child_by_own_id(parent: Pid, id: Pid) -> Option<Pid> {
    let mut children = proc::children(parent).into_iter();
    children.find(|&child| proc::id_in_own_namespace(child) == Some(id.as_raw()))
}

fn access_mode(descriptor: Descriptor) -> Option<i32> {
    descriptor.flags().map(|flags| flags & libc::O_ACCMODE)
}

/// `None` for memory that has a name by which any process could open it.
fn shared_memory(tid: Pid, address: u64) -> Option<Resource> {
    let maps = proc::maps(tid);
    let map = proc::mapping_at(&maps, address)?;
    let MMapPath::Path(path) = &map.pathname else { return None };
    let is_private = |name: &str| PRIVATE_SEMAPHORES.iter().any(|start| name.starts_with(start));
    // `sem_open` maps a temporary file and links it to the real name, so even a semaphore that
    // has a name may show as deleted.
    let named = std::fs::read_dir(proc::path_for(tid, "/dev/shm".as_ref()));
    let mut named = named.into_iter().flatten().flatten();
    let path = path.to_string_lossy().into_owned();
    let is_closed = match named.find(|entry| entry.ino() == map.inode) {
        Some(entry) => is_private(&entry.file_name().to_string_lossy()),
        None => path.ends_with(" (deleted)"),
    };
    is_closed.then_some(Resource::SharedMemory { device: map.dev, inode: map.inode, path })
}

/// What a wait on a descriptor is for. `None` for a named pipe, a device or a socket of another kind.
fn behind(descriptor: Descriptor) -> Option<Resource> {
    let name = proc::target(descriptor.pid, descriptor.number)?;
    if name.starts_with("pipe:") {
        // A pipe that another user made came from outside, where we may not see who holds it.
        let is_own = descriptor.metadata()?.uid() == proc::status(descriptor.pid)?.euid;
        let mode = access_mode(descriptor).filter(|&mode| is_own && mode != libc::O_RDWR)?;
        return Some(Resource::Pipe { name, reads: mode == libc::O_RDONLY });
    }
    if name.contains("[pidfd]") {
        return Some(Resource::End(vec![descriptor.process()?]));
    }
    let inode = name.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()?;
    if sockets::is_tcp(&descriptor.link()) {
        return Some(Resource::Tcp { inode, is_backends: false });
    }
    match unix_socket(inode)? {
        UnixSocket::Connected(peer) => Some(Resource::socket(inode, peer)),
        UnixSocket::Listening => Some(Resource::Listener(inode)),
    }
}
