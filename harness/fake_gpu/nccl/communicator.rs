//! Makes and ends communicators.

use std::ffi::c_int;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::errors::*;
use super::group::{self, Call};
use super::peers::{Message, Peers, Signature};
use crate::driver::queue::{Mark, Queue, lock};
use crate::driver::{context, init};
use crate::runtime::calls::call;
use crate::status::{Error, Out, Status, give, require};

/// It is never freed, as work on a stream may outlive it.
pub struct Communicator {
    pub id: u64,
    pub rank: usize,
    pub count: usize,
    ordinal: c_int,
    pub peers: Arc<Peers>,
    splits: AtomicU64,
    /// How many collectives it has begun.
    pub collectives: AtomicU64,
    /// The stream of its latest call.
    pub last_queue: Mutex<Arc<Queue>>,
}

pub type Handle = &'static Communicator;

/// An `ncclUniqueId`, of which the first word is used.
#[repr(C)]
#[derive(Clone, Copy)]
struct Id([u64; 16]);

impl Communicator {
    /// Sends each rank its message, and waits for one from each. `None` if one is not to be had.
    pub fn exchange(
        &self,
        signature: Signature,
        bytes_for: impl Fn(usize) -> Vec<u8>,
    ) -> Option<Vec<Message>> {
        for rank in 0..self.count {
            self.peers.send(rank, &Message::new(signature, bytes_for(rank)));
        }
        // Each rank's message is taken, whatever the others' were.
        let messages =
            Vec::from_iter((0..self.count).map(|rank| self.peers.receive(rank, signature)));
        messages.into_iter().collect()
    }
}

fn create(id: u64, rank: c_int, count: c_int, ordinal: c_int) -> Result<Handle, Error> {
    require((0..count).contains(&rank), INVALID_ARGUMENT)?;
    let (rank, count, (peers, splits, collectives, last_queue)) =
        (rank as usize, count as usize, Default::default());
    let new: Handle = Box::leak(Box::new(Communicator {
        id,
        rank,
        count,
        ordinal,
        peers,
        splits,
        collectives,
        last_queue,
    }));
    group::add(Call::Connect(Box::new(move || {
        new.peers.connect(id, rank, count).or(Err(SYSTEM_ERROR))?;
        // As the real one does, it refuses two ranks on one device.
        let device = init::device(ordinal).or(Err(CUDA_ERROR))?.0 as u8;
        let devices = new.exchange([u64::MAX; 3], |_| vec![device]).ok_or(SYSTEM_ERROR)?;
        require(devices.iter().filter(|it| it.bytes == [device]).count() == 1, INVALID_USAGE)
    })))?;
    Ok(new)
}

fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetUniqueId(id: Out<Id>) -> Status {
    give(id, Id([random(); 16])).or(Err(INVALID_ARGUMENT))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRank(handle: Out<Handle>, count: c_int, id: Id, rank: c_int) -> Status {
    ncclCommInitRankScalable(handle, count, rank, 1, &id)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankConfig(
    handle: Out<Handle>,
    count: c_int,
    id: Id,
    rank: c_int,
) -> Status {
    ncclCommInitRank(handle, count, id, rank)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommInitRankScalable(
    handle: Out<Handle>,
    count: c_int,
    rank: c_int,
    _ids: c_int,
    first: &Id,
) -> Status {
    let ordinal = call(|| Ok(())).and_then(|()| context::current()).or(Err(CUDA_ERROR))?;
    give(handle, create(first.0[0], rank, count, ordinal)?).or(Err(INVALID_ARGUMENT))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ncclCommInitAll(
    handles: *mut Handle,
    count: c_int,
    ordinals: *const c_int,
) -> Status {
    call(|| Ok(())).or(Err(CUDA_ERROR))?;
    let id = random();
    group::ncclGroupStart()?;
    for rank in 0..count {
        // SAFETY: both arrays have `count` elements, unless the ordinals are left out.
        unsafe {
            let ordinal = if ordinals.is_null() { rank } else { *ordinals.offset(rank as isize) };
            handles.offset(rank as isize).write(create(id, rank, count, ordinal)?);
        }
    }
    group::ncclGroupEnd()
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommSplit(
    parent: Handle,
    colour: c_int,
    key: c_int,
    handle: Out<Option<Handle>>,
) -> Status {
    const NO_COLOUR: c_int = -1;
    let number = parent.splits.fetch_add(1, Ordering::SeqCst);
    lock(&parent.last_queue).clone().mark().wait();
    let own = [colour.to_ne_bytes(), key.to_ne_bytes()].concat();
    let all = parent.exchange([u64::MAX, number, 0], |_| own.clone()).ok_or(SYSTEM_ERROR)?;
    let key_of = |message: &Message| message.bytes.last_chunk().copied().map(c_int::from_ne_bytes);
    let members =
        Vec::from_iter((0..parent.count).filter(|&rank| all[rank].bytes[..4] == own[..4]));
    let earlier =
        members.iter().filter(|&&rank| (key_of(&all[rank]), rank) < (Some(key), parent.rank));
    let mut id = DefaultHasher::new();
    (parent.id, number, colour).hash(&mut id);
    let new =
        || create(id.finish(), earlier.count() as c_int, members.len() as c_int, parent.ordinal);
    give(handle, (colour != NO_COLOUR).then(new).transpose()?).or(Err(INVALID_ARGUMENT))
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommAbort(handle: Option<Handle>) -> Status {
    // A fork shares the sockets with its parent.
    init::check().or(Err(CUDA_ERROR))?;
    handle.inspect(|it| it.peers.close());
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommDestroy(handle: Option<Handle>) -> Status {
    init::check().or(Err(CUDA_ERROR))?;
    handle.map(|it| lock(&it.last_queue).mark()).inspect(Mark::wait);
    ncclCommAbort(handle)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommGetAsyncError(_: Handle, error: Out<c_int>) -> Status {
    give(error, 0)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommCount(handle: Handle, count: Out<c_int>) -> Status {
    give(count, handle.count as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommUserRank(handle: Handle, rank: Out<c_int>) -> Status {
    give(rank, handle.rank as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn ncclCommCuDevice(handle: Handle, ordinal: Out<c_int>) -> Status {
    give(ordinal, handle.ordinal)
}

/// Registering only makes a real transfer faster.
#[unsafe(no_mangle)]
extern "C" fn ncclCommRegister(
    _: Handle,
    buffer: usize,
    _size: usize,
    registration: Out<usize>,
) -> Status {
    give(registration, buffer)
}
