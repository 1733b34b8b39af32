//! Says where each process of a job waits, and why if that can be told, where no hang is proved.

use std::time::{Duration, Instant};

use nix::libc::{SIGINT, SIGTERM};
use nix::unistd::Pid;

use crate::inspect::evidence;
use crate::inspect::waits::{Wait, wait_of};
use crate::model::{Finding, Observation, Position, Verdict};
use crate::proof::clues;
use crate::proof::survey::Survey;
use crate::sys::proc;
use crate::sys::ptrace::{self, Origin, Stop, Stopped};
use crate::trace::{Observer, ProcessTable};

/// The finding leads with the likeliest process: a fork that waits for its lost threads, else the
/// odd rank, else the first of `survey`. `None` if no process is left.
pub fn explain(table: &ProcessTable, survey: Survey, detail: String) -> Option<Finding> {
    let mut finding = Finding::new(Verdict::Timeout, "", detail);
    let first = Position::odd_rank(&survey.positions).or(survey.positions.first())?;
    let with_lost_threads = survey.stacks.iter().find_map(|stack| {
        let pid = Pid::from_raw(stack.pid);
        let lost = evidence::lost_threads(table, pid, pid);
        Some((stack.pid, clues::of_lost_threads(stack, &lost)?, lost))
    });
    match with_lost_threads {
        Some((pid, clue, lost)) => {
            survey.blame(pid, &mut finding);
            (finding.clues, finding.lost_threads) = (vec![clue], lost);
        }
        None => survey.blame(first.pid, &mut finding),
    }
    Some(Finding { positions: survey.positions, ..finding })
}

/// The finding for a job that a signal from outside is about to end.
pub fn at_interrupt(table: &ProcessTable) -> Option<Finding> {
    let detail = "this is where the job was when the signal came".to_owned();
    let finding = explain(table, Survey::of_tree(table), detail)?;
    Some(Finding { observation: Some(Observation::Interrupted), ..finding })
}

/// Surveys the job when SIGINT or SIGTERM comes from outside, before any of its processes acts on that.
#[derive(Default)]
pub struct InterruptRecorder {
    pub finding: Option<Finding>,
    /// For how long the surveys have held signals up.
    pub delay: Duration,
    taken: Option<Instant>,
}

impl Observer for InterruptRecorder {
    fn on_signal(&mut self, table: &ProcessTable, pid: Pid, thread: Stopped) -> Option<Stopped> {
        /// A signal to a group reaches each process in turn, and a user may press the key again.
        const SAME_INTERRUPT: Duration = Duration::from_secs(10);
        let is_from_outside = || match ptrace::origin(&thread) {
            Origin::Process(sender) => !table.processes.contains_key(&sender),
            Origin::Kernel | Origin::Fault(_) => true,
        };
        if matches!(thread.stop(), Stop::Signal(SIGINT | SIGTERM))
            && self.taken.is_none_or(|taken| taken.elapsed() > SAME_INTERRUPT)
            && table.foreign_root.is_none_or(|pytest| pytest == pid)
            && is_from_outside()
        {
            let began = Instant::now();
            (self.finding, self.taken) = (at_interrupt(table), Some(Instant::now()));
            self.delay += began.elapsed();
        }
        Some(thread)
    }
}

/// Whether a process waits for its user to type, or was suspended by job control.
pub fn awaits_user(table: &ProcessTable, root: Pid) -> bool {
    let reads_terminal = |pid: Pid| {
        let descriptors = match wait_of(pid) {
            Wait::Transfer(descriptor) => vec![descriptor],
            Wait::Files(descriptors) => descriptors,
            _ => return false,
        };
        let mut targets = descriptors.into_iter().filter_map(|it| proc::target(pid, it));
        targets.any(|path| path.starts_with("/dev/pts/") || path.starts_with("/dev/tty"))
    };
    table.processes.get(&root).is_some_and(|top| top.stopped_by.is_some())
        || table.living().into_iter().any(reads_terminal)
}
