//! Makes one operation, as it is or with the plan's error or the model's change, and records it.

use std::time::Instant;

use nix::errno::Errno;

use super::pending::{Pending, UnderWay};
use super::{Scheduler, Sources};
use crate::cache::footprint::Access;
use crate::cache::nfs::Decision;
use crate::cache::nfs::change::Change;
use crate::cache::operation::{Alteration, ERRORS, Operation};
use crate::cache::plan::{Action, Fault};
use crate::inspect::source;
use crate::sys::calls::Verb;
use crate::sys::ptrace::Stopped;

/// Of the operations with one verb and one shape of path, this many get their source line.
const SOURCES_OF_A_KIND: u32 = 24;
/// A result from this one down is the kernel's own word that the call is to be made again.
const RESTARTS: i64 = -512;

impl Scheduler {
    pub(super) fn make(&mut self, rank: usize, pending: Pending) {
        let Pending { pid, mut thread, call, others, point, is_poll, is_retry, .. } = pending;
        let (tid, registers) = (thread.tid(), call.registers);
        let mut access_of =
            |call| Access { rank, pid, tid, found: self.files.find(tid, &call), call };
        let (access, others) = (access_of(call), Vec::from_iter(others.into_iter().map(access_of)));
        let mut operation = Operation {
            is_write: access.call.is_write(),
            is_poll,
            old_path: access.call.old_path.as_ref().map(|path| self.within(path)),
            thread: self.threads.number(tid),
            possible_errors: self.files.possible_errors(&access),
            ..Operation::new(rank, point, access.call.verb, self.within(&access.call.path))
        };
        let error = self.injected_error(&operation);
        let uses = std::iter::once(&access).chain(&others);
        let decisions = Vec::from_iter(uses.map(|used| match error {
            Some(_) => Decision::default(),
            None => self.nfs.before(used, is_poll),
        }));
        let change = match error.map(|error| -(error as i64)) {
            // A close that fails has still closed the descriptor.
            Some(result) if operation.verb == Verb::Close => {
                Some((Alteration::Injected, Change::Replace(registers, result)))
            }
            Some(result) => Some((Alteration::Injected, Change::Answer(result))),
            None => decisions
                .iter()
                .find_map(|it| it.change)
                .map(|(behaviour, change)| (Alteration::Nfs(behaviour), change)),
        };
        operation.alteration = change.as_ref().map(|(alteration, _)| *alteration);
        let is_fault = self.plan.fault.is_some_and(|fault| (fault.rank, fault.at) == (rank, point));
        let is_shown = self.sources == Sources::Exact && point.nth < SOURCES_OF_A_KIND && !is_retry;
        if is_fault || is_shown {
            operation.source = source::of(pid, &thread);
        } else if self.sources == Sources::Places && access.call.descriptor.is_none() {
            operation.source = self.places.of(pid, tid).filter(|_| self.log.unrecorded == 0);
        }
        // Once every rank has found its lock taken, the kernel makes them wait, and a deadlock shows.
        let may_try = self.vain_tries <= self.ranks.len();
        let trying = access.call.without_waiting().filter(|_| may_try);
        let is_try = trying.is_some();
        let mut call =
            UnderWay { access, others, decisions, operation, result: None, is_try, is_retry };
        match change.map(|(_, change)| change).or(trying.map(Change::Rewrite)) {
            Some(Change::Answer(result)) => {
                let result = self.finish(call, result).unwrap_or(result);
                return thread.set_registers(registers.outside_syscall().with_result(result));
            }
            Some(Change::Rewrite(changed)) => thread.set_registers(changed),
            Some(Change::Replace(changed, result)) => {
                thread.set_registers(trying.unwrap_or(changed));
                call.result = Some(result);
            }
            None => {}
        }
        if call.access.call.may_not_return() {
            let result = if call.access.found.is_some() { 0 } else { -(Errno::ENOENT as i64) };
            self.finish(call, result);
        } else {
            thread.follow_syscalls();
            self.under_way.insert(tid, call);
        }
    }

    fn injected_error(&mut self, operation: &Operation) -> Option<Errno> {
        let Fault { rank, at, action: Action::Fail { error, is_lasting } } = self.plan.fault?
        else {
            return None;
        };
        let is_due = operation.point == at || is_lasting && self.log.fired.is_some();
        let fails = operation.rank == rank && is_due && operation.can_give(error);
        if fails {
            self.note_fired();
        }
        fails.then_some(ERRORS[error])
    }

    /// Takes in the return of a call, and gives the thread its result and its own arguments back.
    pub(super) fn take_return(&mut self, call: UnderWay, thread: &Stopped) {
        let Some(returned) = thread.registers() else { return };
        let (entered, is_altered) =
            (call.access.call.registers, call.operation.alteration.is_some());
        if returned.result() <= RESTARTS && returned.result() > RESTARTS - 16 {
            self.retries.insert(thread.tid(), call.operation.point);
            return;
        }
        let is_rewritten = is_altered || call.is_try;
        let result = call.result.unwrap_or(returned.result());
        match self.finish(call, result) {
            None => thread.set_registers(entered.repeating()),
            Some(result) if is_rewritten || result != returned.result() => {
                let restored = returned.with_syscall_arguments(entered.syscall_arguments());
                thread.set_registers(restored.with_result(result));
            }
            Some(_) => {}
        }
    }

    /// Records a call. Returns its result, or `None` if it is to wait for its lock.
    fn finish(&mut self, call: UnderWay, mut result: i64) -> Option<i64> {
        let UnderWay { access, others, decisions, mut operation, is_try, is_retry, .. } = call;
        let mut decisions = decisions.into_iter();
        let behaviour = self.nfs.after(&access, decisions.next().unwrap_or_default(), &mut result);
        operation.alteration = operation.alteration.or(behaviour.map(Alteration::Nfs));
        operation.error = (-4095..0).contains(&result).then_some(-result as i32);
        let has_succeeded = operation.error.is_none();
        operation.footprint = self.files.note(&self.roots, &access, has_succeeded);
        for (other, decision) in others.iter().zip(decisions) {
            self.nfs.after(other, decision, &mut result);
            operation.footprint.add(self.files.note(&self.roots, other, has_succeeded));
        }
        operation.is_change = has_succeeded && (access.changes_name() || access.changes_content());
        operation.bytes = match operation.verb {
            Verb::Read | Verb::Write if has_succeeded => result as u64,
            Verb::Mmap | Verb::Exec if has_succeeded => access.size(),
            _ => 0,
        };
        if access.call.maps_for_writing() {
            self.log.unseen.insert("stores through a shared mapping".to_owned());
        }
        if let Some((_, used)) = &mut self.clock {
            *used = Instant::now();
        }
        let polling = &mut self.ranks[access.rank].polling;
        polling.note_activity();
        // A poll may write a file of its own each time, which gains it nothing.
        let is_elsewhere = polling.polled.as_ref().is_some_and(|path| *path != access.call.path);
        if operation.is_change && !is_elsewhere {
            polling.note_progress();
        }
        let is_taken = [Errno::EAGAIN, Errno::EACCES].map(|error| Some(error as i32));
        if is_try && is_taken.contains(&operation.error) {
            self.vain_tries += 1;
            self.retries.insert(access.tid, operation.point);
            if !is_retry {
                self.log.push(Operation { alteration: Some(Alteration::Waits), ..operation });
            }
            return None;
        }
        self.vain_tries = 0;
        if self.log.unrecorded == 0 {
            self.log
                .shared_by_threads
                .extend(self.threads.note_use(access.pid, access.tid, &operation));
        }
        self.log.push(operation);
        Some(result)
    }
}
