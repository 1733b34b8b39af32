//! A call on the cache: while it is held, and while the kernel makes it.

use nix::unistd::Pid;

use crate::cache::footprint::Access;
use crate::cache::guide::Position;
use crate::cache::nfs::Decision;
use crate::cache::operation::{Operation, Point};
use crate::sys::calls::FileCall;
use crate::sys::ptrace::Stopped;

/// A call that the kernel is making.
pub(super) struct UnderWay {
    pub access: Access,
    /// The other files of the cache that the same call reads or closes.
    pub others: Vec<Access>,
    /// What the model of NFS has decided about the call's own use, and then about those others.
    pub decisions: Vec<Decision>,
    pub operation: Operation,
    /// The result to give once the call has been made.
    pub result: Option<i64>,
    /// The call would have waited for a lock, and was changed so that it fails instead.
    pub is_try: bool,
    pub is_retry: bool,
}

/// A thread that is held before an operation.
pub struct Pending {
    pub pid: Pid,
    pub thread: Stopped,
    pub call: FileCall,
    pub others: Vec<FileCall>,
    pub point: Point,
    /// In the route of the guide.
    pub position: Option<Position>,
    pub is_poll: bool,
    /// The rank is to give up its turn before this operation.
    pub yields: bool,
    /// The plan has the rank let each of its fellows make an operation first.
    pub alternates: bool,
    /// The call has found a lock taken before.
    pub is_retry: bool,
}
