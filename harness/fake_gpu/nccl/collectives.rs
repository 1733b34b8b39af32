//! The collectives, and sends and receives. Small buffers are really passed. A large one counts as a launch.

use std::ffi::{CStr, c_int};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::communicator::Handle;
use super::errors::*;
use super::group::{self, Call};
use super::peers::{Message, POINT_TO_POINT};
use super::reduce::{element_size, reduce};
use super::waiting::AwaitedCall;
use crate::driver::copies::{self, SMALL};
use crate::driver::queue::{Queue, Work, lock};
use crate::driver::streams;
use crate::notes;
use crate::runtime::calls::call;
use crate::status::{Error, Status, require};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    AllReduce = 1,
    Reduce,
    ReduceScatter,
    Broadcast,
    Scatter,
    AllGather,
    Gather,
    AllToAll,
}

impl Kind {
    /// Its name in `torch.distributed`, and whether it has a root.
    fn name_and_has_root(self) -> (&'static CStr, bool) {
        match self {
            Kind::AllReduce => (c"all_reduce", false),
            Kind::Reduce => (c"reduce", true),
            Kind::ReduceScatter => (c"reduce_scatter", false),
            Kind::Broadcast => (c"broadcast", true),
            Kind::Scatter => (c"scatter", true),
            Kind::AllGather => (c"all_gather", false),
            Kind::Gather => (c"gather", true),
            Kind::AllToAll => (c"all_to_all", false),
        }
    }
}

#[derive(Clone, Copy)]
struct Collective {
    kind: Kind,
    /// The addresses of this rank's input and output.
    buffers: (usize, usize),
    /// The number of elements that one rank sends to another, and their type.
    elements: (usize, c_int),
    operation: c_int,
    root: c_int,
}

fn read(address: usize, size: usize) -> Vec<u8> {
    if size <= SMALL { copies::bytes_at(address, size) } else { Vec::new() }
}

/// `bytes` are `None` if they are not known.
fn write(address: usize, bytes: Option<Vec<u8>>) {
    match bytes {
        Some(bytes) => copies::copy(address, bytes.as_ptr() as usize, bytes.len()),
        None => notes::launch(),
    }
}

fn queue_of(handle: Handle, stream: streams::Handle) -> Result<Arc<Queue>, Error> {
    let queue = call(|| Ok(())).and_then(|()| streams::queue(stream)).or(Err(CUDA_ERROR))?;
    *lock(&handle.last_queue) = queue.clone();
    Ok(queue)
}

impl Collective {
    fn new(kind: Kind, from: usize, to: usize, count: usize, element: c_int) -> Collective {
        Collective { kind, buffers: (from, to), elements: (count, element), operation: 0, root: 0 }
    }

    fn submit(self, handle: Handle, stream: streams::Handle) -> Status {
        let size = self.elements.0 * element_size(self.elements.1)?;
        require((self.root as usize) < handle.count, INVALID_ARGUMENT)?;
        group::add(Call::Other(
            queue_of(handle, stream)?,
            Work::blocking(move || _ = self.perform(handle, size)),
        ))
    }

    fn perform(self, handle: Handle, size: usize) -> Option<()> {
        use Kind::*;
        let (Collective { kind, buffers: (from, to), .. }, root) = (self, self.root as usize);
        let bytes_for = |rank: usize| match kind {
            Broadcast | Scatter if handle.rank != root => Vec::new(),
            ReduceScatter | Scatter | AllToAll => read(from + rank * size, size),
            _ => read(from, size),
        };
        let (name, has_root) = kind.name_and_has_root();
        let awaited = AwaitedCall {
            name,
            communicator: handle.id,
            number: handle.collectives.fetch_add(1, Ordering::SeqCst) + 1,
            bytes: size,
            peer: has_root.then_some(root),
        };
        let signature = [kind as u64, size as u64, root as u64];
        let messages = awaited.show_during(|| handle.exchange(signature, bytes_for))?;
        if messages.iter().any(|message| message.is_made_up) {
            notes::launch();
        }
        let parts = Vec::from_iter(messages.iter().map(|message| &*message.bytes));
        let result = match kind {
            Reduce | Gather if handle.rank != root => return None,
            _ if size > SMALL => None,
            AllReduce | Reduce | ReduceScatter => reduce(&parts, self.elements.1, self.operation),
            Broadcast | Scatter => Some(parts[root].to_vec()),
            AllGather | Gather | AllToAll => Some(parts.concat()),
        };
        write(to, result);
        Some(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllReduce(
    from: usize,
    to: usize,
    count: usize,
    element: c_int,
    operation: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    Collective { operation, ..Collective::new(Kind::AllReduce, from, to, count, element) }
        .submit(handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduceScatter(
    from: usize,
    to: usize,
    count: usize,
    element: c_int,
    operation: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    Collective { operation, ..Collective::new(Kind::ReduceScatter, from, to, count, element) }
        .submit(handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclReduce(
    from: usize,
    to: usize,
    count: usize,
    element: c_int,
    operation: c_int,
    root: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    Collective { operation, root, ..Collective::new(Kind::Reduce, from, to, count, element) }
        .submit(handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclBroadcast(
    from: usize,
    to: usize,
    count: usize,
    element: c_int,
    root: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    Collective { root, ..Collective::new(Kind::Broadcast, from, to, count, element) }
        .submit(handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclBcast(
    buffer: usize,
    count: usize,
    element: c_int,
    root: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    ncclBroadcast(buffer, buffer, count, element, root, handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclScatter(
    from: usize,
    to: usize,
    count: usize,
    element: c_int,
    root: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    Collective { root, ..Collective::new(Kind::Scatter, from, to, count, element) }
        .submit(handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclGather(
    from: usize,
    to: usize,
    count: usize,
    element: c_int,
    root: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    Collective { root, ..Collective::new(Kind::Gather, from, to, count, element) }
        .submit(handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclAllGather(
    from: usize,
    to: usize,
    count: usize,
    element: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    Collective::new(Kind::AllGather, from, to, count, element).submit(handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclAlltoAll(
    from: usize,
    to: usize,
    count: usize,
    element: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    Collective::new(Kind::AllToAll, from, to, count, element).submit(handle, stream)
}

#[unsafe(no_mangle)]
extern "C" fn ncclSend(
    from: usize,
    count: usize,
    element: c_int,
    peer: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    let size = count * element_size(element)?;
    require((peer as usize) < handle.count, INVALID_ARGUMENT)?;
    let send = move || {
        handle
            .peers
            .send(peer as usize, &Message::new([POINT_TO_POINT, size as u64, 0], read(from, size)));
    };
    group::add(Call::Send(queue_of(handle, stream)?, Work::quick(send)))
}

#[unsafe(no_mangle)]
extern "C" fn ncclRecv(
    to: usize,
    count: usize,
    element: c_int,
    peer: c_int,
    handle: Handle,
    stream: streams::Handle,
) -> Status {
    let size = count * element_size(element)?;
    require((peer as usize) < handle.count, INVALID_ARGUMENT)?;
    let receive = move || {
        let (communicator, sender) = (handle.id, peer as usize);
        let awaited =
            AwaitedCall { name: c"recv", communicator, number: 0, bytes: size, peer: Some(sender) };
        let wait = || handle.peers.receive(sender, [POINT_TO_POINT, size as u64, 0]);
        let Some(message) = awaited.show_during(wait) else { return };
        if message.is_made_up {
            notes::launch();
        }
        write(to, (size <= SMALL).then_some(message.bytes));
    };
    group::add(Call::Other(queue_of(handle, stream)?, Work::blocking(receive)))
}
