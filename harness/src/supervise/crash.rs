//! Records a process as it is when a signal is about to end it.

use std::collections::HashMap;

use nix::libc::{self, SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
use nix::libc::{SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
use nix::unistd::Pid;

use crate::inspect::evidence::{lost_threads, stack_of};
use crate::model::{Finding, LostThread, SIGNAL_FRAME, Stack, Verdict};
use crate::sys::ptrace::{self, Origin, Stop, Stopped};
use crate::sys::signals::bit;
use crate::sys::{Status, proc};
use crate::trace::{Observer, ProcessTable, Tracer};

/// The signals of a fault in the code.
const FAULTS: [i32; 7] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS];
/// The signals that do not end a process.
const HARMLESS: [i32; 8] = [SIGCHLD, SIGURG, SIGWINCH, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU];

struct Crash {
    command: String,
    cause: String,
    stack: Option<Stack>,
    lost: Vec<LostThread>,
}

#[derive(Default)]
pub struct CrashRecorder(HashMap<Pid, Crash>);

impl CrashRecorder {
    /// The command line of a process whose crash was recorded.
    pub fn command_of(tracer: &mut Tracer, pid: Pid) -> Option<String> {
        Some(tracer.observer::<CrashRecorder>()?.0.get(&pid)?.command.clone())
    }
}

impl Observer for CrashRecorder {
    fn on_signal(&mut self, table: &ProcessTable, pid: Pid, thread: Stopped) -> Option<Stopped> {
        if !self.0.contains_key(&pid) {
            self.0.extend(record(table, pid, &thread).map(|crash| (pid, crash)));
        }
        Some(thread)
    }

    fn on_forget(&mut self, pid: Pid) {
        self.0.remove(&pid);
    }
}

/// `None` unless the thread's signal will end its process, and that end is a crash.
///
/// A signal that has a handler is left alone, as many runtimes handle faults as routine. If the
/// handler raises it again, the stack is unwound through the handler to the fault.
fn record(table: &ProcessTable, pid: Pid, thread: &Stopped) -> Option<Crash> {
    let Stop::Signal(signal) = thread.stop() else { return None };
    let status = (!HARMLESS.contains(&signal)).then(|| proc::status(thread.tid()))??;
    let is_fatal = (status.sigcgt | status.sigign) & bit(signal) == 0;
    // A healthy helper may be terminated, or die of a closed pipe or Ctrl-C.
    let origin = ptrace::origin(thread);
    let raised_itself =
        origin == Origin::Process(pid) && ![libc::SIGPIPE, libc::SIGINT].contains(&signal);
    let is_judged = table.processes.get(&pid).is_some_and(|process| process.is_judged);
    if !is_fatal || !(is_judged || FAULTS.contains(&signal) || raised_itself) {
        return None;
    }
    let (command, lost) =
        (proc::command_line(thread.tid()), lost_threads(table, pid, thread.tid()));
    let stack = stack_of(pid, thread, "got the signal");
    let mut frames = stack.iter().flat_map(|stack| &stack.native);
    let in_handler = frames.any(|frame| frame.function.as_deref() == Some(SIGNAL_FRAME));
    let cause = match origin {
        Origin::Process(_) if raised_itself && in_handler => {
            ", from its handler of a signal".to_owned()
        }
        Origin::Process(sender) if sender == pid => ", which it raised itself".to_owned(),
        Origin::Process(sender) => format!(", sent by `{}`", proc::command_line(sender)),
        Origin::Fault(address) => format!(", on a bad access to {address:#x}"),
        Origin::Kernel => String::new(),
    };
    Some(Crash { command, cause, stack, lost })
}

/// The finding for a process that a signal ended.
pub fn crash_finding(tracer: &mut Tracer, pid: Pid, name: &str, status: Status) -> Finding {
    let mut finding = Finding::new(Verdict::Crash, name, format!("it {status}"));
    finding.essence = status.to_string();
    match tracer.observer::<CrashRecorder>().and_then(|recorder| recorder.0.remove(&pid)) {
        Some(Crash { cause, stack, lost, .. }) => {
            finding.detail += &cause;
            (finding.stacks, finding.lost_threads) = (Vec::from_iter(stack), lost);
        }
        None => finding.lost_threads = lost_threads(&tracer.table, pid, pid),
    }
    finding
}
