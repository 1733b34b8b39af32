//! The native lock of a parked thread, and what the at-fork handlers have done with it by the fork.

use nix::unistd::Pid;
use procfs::process::MMPermissions;

use crate::checks::sweep::site::Site;
use crate::model::LockKind;
use crate::sys::{glibc, proc};

pub struct HeldLock {
    kind: LockKind,
    address: u64,
    /// The state of the lock while the parked thread held it.
    held_state: Vec<u8>,
    /// An at-fork handler has waited for this very lock.
    is_awaited: bool,
    /// The forking thread held the lock at the fork, as a correct handler has it.
    pub is_held_by_forker: bool,
}

impl HeldLock {
    pub fn of(site: &Site, pid: Pid) -> Option<HeldLock> {
        let (kind, address) = (site.kind, site.address?);
        let held_state = proc::memory(pid, address, glibc::state_size(kind));
        Some(HeldLock { kind, address, held_state, is_awaited: false, is_held_by_forker: false })
    }

    /// The forking thread waits on this futex, or with none it spins.
    pub fn note_wait(&mut self, futex: Option<u64>) {
        self.is_awaited |= match futex {
            Some(futex) => {
                (self.address..self.address + glibc::lock_size(self.kind)).contains(&futex)
            }
            None => self.kind == LockKind::SpinLock,
        };
    }

    /// Call this inside the fork. If a handler has waited for the lock and freed it again, another
    /// thread could have taken it since, so the child gets the lock held. Returns whether it did.
    pub fn on_fork(&mut self, forker: Pid, child: Pid) -> bool {
        let HeldLock { kind, address, .. } = *self;
        self.is_held_by_forker =
            kind == LockKind::Mutex && glibc::mutex_owner(forker, address) == Some(forker);
        let is_drained = self.is_awaited
            && !kind.is_initialiser()
            && glibc::is_locked(kind, forker, address) == Some(false);
        // A lock in shared memory is the parent's too, whose thread would release it.
        let is_copied = || {
            proc::mapping_at(&proc::maps(forker), address)
                .is_some_and(|map| !map.perms.contains(MMPermissions::SHARED))
        };
        is_drained && is_copied() && proc::write_memory(child, address, &self.held_state).is_some()
    }
}
