//! Where each process of a job is, and who could end its wait. This proves nothing, and stops no thread.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::graph::{Holdings, Resource};
use crate::inspect::census::Census;
use crate::inspect::stack::AddressSpace;
use crate::inspect::waits::{self, Thread, Wait};
use crate::inspect::{collective, name_of, pytorch, ranks};
use crate::model::{Finding, Position, PythonFrame, Stack, ThreadState};
use crate::sys::proc;
use crate::sys::sockets::{self, TcpSocket};
use crate::trace::ProcessTable;

/// The most processes that are read, the oldest first, and the most lines of each.
const PROCESS_LIMIT: usize = 256;
const LINE_LIMIT: usize = 8;

pub struct Survey {
    pub positions: Vec<Position>,
    /// Of their main threads.
    pub stacks: Vec<Stack>,
}

impl Survey {
    pub fn of_tree(table: &ProcessTable) -> Survey {
        Survey::of(table, &table.members())
    }

    pub fn of(table: &ProcessTable, pids: &[Pid]) -> Survey {
        let pids = &pids[..pids.len().min(PROCESS_LIMIT)];
        await_sleep(pids);
        Survey::with_stacks(table, Census::of_main_threads(pids).stacks())
    }

    pub fn with_stacks(table: &ProcessTable, mut stacks: Vec<Stack>) -> Survey {
        let tree = Vec::from_iter(table.members().into_iter().map(Holdings::of));
        let tcp = LazyCell::new(|| tree.first().map(|top| sockets::tcp_sockets(top.pid)));
        let resolve = |resource: Resource| match resource {
            Resource::Tcp { inode, .. } => match tcp.as_ref()?.get(&inode)? {
                TcpSocket::Connected { peer, .. } => Some(Resource::socket(inode, *peer)),
                TcpSocket::Listening => None,
            },
            Resource::OwnLock | Resource::Listener(_) => None,
            other => Some(other),
        };
        let mut positions = Vec::new();
        stacks.retain(|stack| stack.tid == stack.pid);
        for stack in &mut stacks {
            let pid = Pid::from_raw(stack.pid);
            let Some(thread) = main_thread(table, pid) else { continue };
            stack.state = thread.state();
            let mut position = position(stack);
            let awaited = Resource::awaited_by(pid, &thread).filter(|all| all.len() == 1);
            let awaited = awaited.filter(|_| position.backend_call.is_none());
            if let Some(resource) = awaited.and_then(|mut all| resolve(all.pop()?)) {
                let holders = tree.iter().filter(|other| resource.is_held_by(pid, other));
                position.held_by = holders.map(|holder| holder.pid.as_raw()).collect();
                if position.held_by.iter().any(|&holder| holder != stack.pid) {
                    position.waits = resource.describe();
                } else {
                    position.held_by.clear();
                }
            }
            positions.push(position);
        }
        Survey { positions, stacks }
    }

    pub fn stack_of(&self, pid: i32) -> Option<&Stack> {
        self.stacks.iter().find(|stack| stack.pid == pid)
    }

    /// Adds the wait of one process to its finding, and its stack if it runs Python.
    pub fn with_wait_of(&self, pid: Pid, finding: Finding) -> Finding {
        let position = self.positions.iter().filter(|it| it.pid == pid.as_raw());
        let stack = self.stack_of(pid.as_raw()).filter(|stack| !stack.python.is_empty());
        let stacks = Vec::from_iter(stack.cloned());
        Finding { positions: position.cloned().collect(), stacks, ..finding }
    }

    /// Makes a finding one about this process, with its stack alone.
    pub fn blame(&self, pid: i32, finding: &mut Finding) {
        let process = Pid::from_raw(pid);
        finding.process = name_of(process, &proc::command_line(process));
        finding.stacks = Vec::from_iter(self.stack_of(pid).cloned());
    }
}

/// Gives the threads that poll a moment to fall asleep, so that they are shown where they wait.
pub fn await_sleep(tids: &[Pid]) {
    let began = Instant::now();
    for &tid in tids {
        while waits::wait_of(tid) == Wait::Running && began.elapsed() < Duration::from_millis(50) {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

fn main_thread(table: &ProcessTable, pid: Pid) -> Option<Thread> {
    let is_suspended = table.processes.get(&pid).is_some_and(|it| it.stopped_by.is_some());
    let thread = Thread::sample(pid)?;
    Some(if table.is_traced() && !is_suspended { thread.before_stop() } else { thread })
}

fn position(stack: &Stack) -> Position {
    let pid = Pid::from_raw(stack.pid);
    let rank = ranks::rank_of(pid);
    Position {
        pid: stack.pid,
        parent: proc::parent(pid).map_or(0, Pid::as_raw),
        host: crate::sys::host_name(),
        command: proc::command_line(pid),
        rank: rank.map(|rank| rank.number),
        world_size: rank.and_then(|rank| rank.world_size),
        waits: stack.state.to_string(),
        held_by: Vec::new(),
        backend_call: backend_call(stack),
        lines: lines(stack),
        collective: rank.and_then(|_| collective::awaited(&AddressSpace::of(pid))),
    }
}

/// The user's own lines. A process with none gets those of its packages, or else its innermost one.
fn lines(stack: &Stack) -> Vec<PythonFrame> {
    let frames = stack.own_python();
    let kinds: [fn(&PythonFrame) -> bool; 3] = [
        PythonFrame::is_users,
        |frame| !frame.is_standard() && !frame.is_agents() && !is_backends(frame),
        |_| true,
    ];
    let kind = kinds.into_iter().find(|is_of_kind| frames.iter().any(is_of_kind));
    let chosen = frames.iter().filter(|frame| kind.is_some_and(|is_of_kind| is_of_kind(frame)));
    chosen.take(LINE_LIMIT).map(|it| PythonFrame { native_index: None, ..it.clone() }).collect()
}

fn is_backends(frame: &PythonFrame) -> bool {
    frame.file.contains("/torch/distributed/") && !frame.file.contains("/elastic/")
}

/// The function through which a thread has come to wait for other ranks, or for its GPU.
fn backend_call(stack: &Stack) -> Option<String> {
    let of_mpi = stack.native.iter().rev().filter_map(|frame| frame.function.as_deref());
    if let Some(call) =
        of_mpi.map(|it| it.trim_start_matches('P')).find(|it| it.starts_with("MPI_"))
    {
        return Some(call.to_owned());
    }
    let called = stack.own_python().iter().take_while(|frame| !frame.is_users());
    let called = Vec::from_iter(called);
    let collective = called.iter().rfind(|it| pytorch::is_collective(it));
    let is_waiting = stack.state != ThreadState::Running
        && stack.innermost_native().any(|it| it.is_in("libtorch") || it.is_in("libcuda"));
    let is_public = |frame: &&&PythonFrame| {
        let is_wrapper = ["wrapper", "inner", "decorate_context"].contains(&&*frame.function);
        !is_wrapper && !frame.function.starts_with('_')
    };
    match collective.or_else(|| called.iter().rfind(is_public).filter(|_| is_waiting)) {
        Some(frame) => Some(frame.function.clone()),
        None => is_waiting.then(|| "a wait of PyTorch's".to_owned()),
    }
}
