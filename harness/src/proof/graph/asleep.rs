//! Reads what each thread of one process waits on.

use std::cell::LazyCell;
use std::rc::Rc;

use nix::unistd::Pid;

use super::passive;
use super::premises::Premises;
use super::resource::Resource;
use crate::inspect::pytorch::{self, Role};
use crate::inspect::stack::AddressSpace;
use crate::inspect::waits::{self, Thread, Wait};
use crate::inspect::{collective, evidence};
use crate::proof::wakers;
use crate::sys::proc;

/// A process whose every thread sleeps on something that has holders, or counts for nothing.
#[derive(Default)]
pub struct Asleep {
    pub threads: Rc<[Thread]>,
    pub awaited: Vec<(Pid, Resource)>,
    /// The threads that wake by themselves, with no effect on the others.
    pub restless: Vec<Pid>,
    /// A thread waits in a way that is made for signals to end.
    pub awaits_signal: bool,
    /// A thread waits for other ranks, in PyTorch's backend or in the stand-in for NCCL.
    pub awaits_ranks: bool,
    /// What is known of PyTorch was used, which holds only while some process `awaits_ranks`.
    pub needs_collective: bool,
}

pub struct Reader<'a> {
    pub premises: Premises<'a>,
    /// The pipes and sockets that the tree was started with, as `/proc` names them.
    pub inherited: &'a [String],
}

impl Reader<'_> {
    /// `None` if the process may wake by itself, or by something that has no holder.
    pub fn read(&self, pid: Pid) -> Option<Asleep> {
        let (premises, threads) = (&self.premises, waits::sample(pid));
        let space = LazyCell::new(|| AddressSpace::of(threads[0].tid));
        let stacks = LazyCell::new(|| {
            let sleeping = threads.iter().filter(|thread| thread.wait != Wait::Running);
            evidence::python_frames_in(&space, &Vec::from_iter(sleeping.map(|it| it.tid)))
        });
        let is_passive = |thread: &Thread| {
            let may_be = thread.tid != pid || matches!(thread.wait, Wait::Timed(_));
            premises.ignores_passive
                && threads.len() > 1
                && may_be
                && passive::threads(pid, &stacks).contains(&thread.tid)
        };
        let role_of = |thread: &Thread| {
            if premises.ignores_backend_limits && pytorch::is_watchdog(thread) {
                return Some(Role::Helper);
            }
            let is_asleep = !matches!(thread.wait, Wait::Running | Wait::Stopped);
            (premises.ignores_backend_limits && is_asleep && space.has("libtorch")).then(|| {
                let own = stacks.iter().find(|(tid, _)| *tid == thread.tid);
                pytorch::role_of(thread, own.map_or(&[], |(_, frames)| frames), &space)
            })?
        };
        let mut asleep = Asleep { threads: threads.as_slice().into(), ..Asleep::default() };
        for thread in threads.iter().filter(|it| !premises.idle_threads.contains(&it.tid)) {
            asleep.awaits_signal |= thread.wait == Wait::Signal;
            if premises.background_threads.contains(&thread.tid) {
                asleep.restless.push(thread.tid);
                continue;
            }
            let all = match self.resources(pid, thread) {
                Some(all) if all == [Resource::OwnLock] || !is_passive(thread) => all,
                _ if is_passive(thread) => {
                    asleep.restless.push(thread.tid);
                    Vec::new()
                }
                _ => self.resources_by_role(pid, thread, role_of(thread)?, &mut asleep)?,
            };
            asleep.awaited.extend(all.into_iter().map(|resource| (thread.tid, resource)));
        }
        asleep.awaits_ranks |= premises.ignores_backend_limits
            && threads.iter().any(|thread| thread.name == "cuda-faked")
            && collective::awaited(&space).is_some();
        let has_timer = !premises.ignores_timers && wakers::has_timer(pid);
        (!threads.is_empty() && !has_timer).then_some(asleep)
    }

    fn resources_by_role(
        &self,
        pid: Pid,
        thread: &Thread,
        role: Role,
        asleep: &mut Asleep,
    ) -> Option<Vec<Resource>> {
        asleep.needs_collective = true;
        asleep.awaits_ranks |= role == Role::AwaitsRanks;
        asleep.restless.extend((role != Role::AwaitsRanks).then_some(thread.tid));
        match role {
            Role::Helper => Some(Vec::new()),
            Role::Launcher => Some(vec![Resource::End(proc::children(pid))]),
            Role::EventLoop => Resource::connections_of_event_loop(thread.tid),
            Role::Loader | Role::AwaitsRanks => {
                let wait = waits::without_limit(thread.tid)?;
                self.resources(pid, &thread.clone().in_wait(wait))
            }
        }
    }

    fn resources(&self, pid: Pid, thread: &Thread) -> Option<Vec<Resource>> {
        if thread.wait == Wait::Signal && self.premises.signals_are_from_children {
            return Some(vec![Resource::End(proc::children(pid))]);
        }
        let mut all = Resource::awaited_by(pid, thread)?;
        let listeners = Vec::from_iter(all.iter().filter_map(Resource::listener));
        if !listeners.is_empty() && passive::is_forkserver(pid) {
            all.retain(|resource| resource.listener().is_none());
            let children = proc::children(pid);
            if !children.is_empty() {
                all.insert(0, Resource::End(children));
            }
        } else {
            let is_for_tree =
                |inode| self.premises.ignores_passive && passive::is_private_listener(inode);
            listeners.into_iter().all(is_for_tree).then_some(())?;
        }
        let is_inherited = |name: &str| self.inherited.iter().any(|own| own == name);
        (!all.iter().filter_map(Resource::channel).any(is_inherited)).then_some(all)
    }
}
