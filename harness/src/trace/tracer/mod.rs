//! The one launch and the one event loop.

mod ending;

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::AsFd;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpid};

use super::restart::Restarter;
use super::table::{ProcessTable, StackSnapshot};
use super::{Birth, Observer};
use crate::model::Gap;
use crate::sys::ptrace::{self, IfTracerDies, Stop, Stopped};
use crate::sys::signals;
use crate::sys::{self, Filter, Gate, News, Status, Surroundings, proc};

/// How long a newborn is held for its creator's report, which never comes if that one is killed.
const CLAIM: Duration = Duration::from_millis(200);
/// Stops come in bursts, and falling asleep costs more than waiting this long for the next.
const LINGER: Duration = Duration::from_micros(100);

/// The tracer is busy while it gets this many stops within this time.
const BUSY_STOPS: usize = 10;
const BUSY_TIME: Duration = Duration::from_millis(100);

/// Owns every child of this process, and all that they start. A process has one tracer.
pub struct Tracer {
    pub table: ProcessTable,
    observers: Vec<Box<dyn Observer>>,
    restarter: Restarter,
    unclaimed: HashMap<Pid, (Instant, Stopped)>,
    ended: Vec<Pid>,
    is_empty: bool,
    /// When the latest few stops were taken in, the oldest first.
    recent_stops: VecDeque<Instant>,
    /// Whether the processes that are born from now on are left untraced.
    pub spares_newborns: bool,
    /// Such processes, until their first stop.
    spared: Vec<Pid>,
    /// The processes that outlived SIGKILL.
    survivors: Vec<Pid>,
    /// Readable after SIGCHLD.
    child_signals: SignalFd,
}

impl Tracer {
    pub fn new() -> io::Result<Tracer> {
        nix::sys::prctl::set_child_subreaper(true)?;
        // While SIGCHLD is ignored, the kernel neither sends it nor keeps a child's status.
        signals::set_ignored(libc::SIGCHLD, false);
        let sigchld = SigSet::from(Signal::SIGCHLD);
        sigchld.thread_block()?;
        let child_signals =
            SignalFd::with_flags(&sigchld, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let (table, observers, restarter, unclaimed, ended, survivors) = Default::default();
        Ok(Tracer {
            table,
            observers,
            restarter,
            unclaimed,
            ended,
            is_empty: true,
            recent_stops: VecDeque::new(),
            spares_newborns: false,
            spared: Vec::new(),
            survivors,
            child_signals,
        })
    }

    /// Forgets the last job's processes and observers. `trace` says whether to use ptrace from now on.
    pub fn reset(&mut self, trace: bool) {
        let untraced = (!trace).then(|| "ptrace is switched off (--no-trace)".to_owned());
        self.table = ProcessTable { untraced, ..ProcessTable::default() };
        self.observers.retain(|observer| observer.is_guard());
        (self.restarter, self.unclaimed, self.ended) = Default::default();
        sys::missed::take_all();
    }

    /// Starts a program, which is traced before its first instruction and runs once its gate is opened.
    pub fn launch(&mut self, command: &Command, surroundings: Surroundings) -> io::Result<Gate> {
        let mut gate = Gate::start(command, surroundings).map_err(sys::explain_limit)?;
        self.is_empty = false;
        self.table.add_process(None, gate.pid);
        // A child that has ended already cannot be seized, and that is no refusal.
        if self.table.is_traced()
            && let Err(error) = ptrace::seize(gate.pid, IfTracerDies::Kill)
            && proc::living_name(gate.pid).is_some()
        {
            self.table.untraced = Some(format!("ptrace was refused ({})", error.desc()));
        }
        if self.observers.iter().any(|observer| observer.is_guard())
            && let Some(why) = self.why_untraceable()
        {
            return Err(io::Error::other(format!("its use of files cannot be seen: {why}")));
        }
        if self.table.is_traced() {
            let filters = self.observers.iter().map(|observer| observer.filter());
            gate.filter = filters.fold(Filter::default(), Filter::union);
        }
        Ok(gate)
    }

    /// Follows a running process that we did not start, and all that it starts from now on. None of
    /// them ends with the tracer.
    pub fn adopt(&mut self, root: Pid) {
        self.table = ProcessTable { foreign_root: Some(root), ..ProcessTable::default() };
        self.table.add_process(None, root);
        if let Err(error) = ptrace::seize(root, IfTracerDies::LetGo) {
            self.table.untraced = Some(format!("ptrace was refused ({})", error.desc()));
            return;
        }
        // A thread that is started meanwhile by one that we trace already cannot be seized again.
        for tid in proc::threads(root).into_iter().filter(|&tid| tid != root) {
            if ptrace::seize(tid, IfTracerDies::LetGo).is_ok() {
                self.table.add_thread(root, tid, None);
            }
        }
    }

    fn fate(&self) -> IfTracerDies {
        if self.table.foreign_root.is_some() { IfTracerDies::LetGo } else { IfTracerDies::Kill }
    }

    /// Why the observers that need breakpoints and filters would see nothing, if that is so.
    pub fn why_untraceable(&self) -> Option<String> {
        let unfiltered = || (!sys::can_filter()).then(|| "seccomp was refused".to_owned());
        let unreadable = || {
            let error = proc::check_access(getpid()).err()?;
            Some(format!("reading the memory of a process was refused ({})", error.kind()))
        };
        self.table.untraced.clone().or_else(unfiltered).or_else(unreadable)
    }

    /// What tracing has failed to see since the last call. With no tracing, nothing was looked for.
    pub fn take_gaps(&mut self) -> Vec<Gap> {
        let missed = sys::missed::take_all();
        if self.table.is_traced() { missed } else { Vec::new() }
    }

    pub fn observe(&mut self, observer: impl Observer) {
        self.observers.push(Box::new(observer));
    }

    pub fn observer<T: Observer>(&mut self) -> Option<&mut T> {
        self.observers
            .iter_mut()
            .find_map(|observer| (&mut **observer as &mut dyn Any).downcast_mut())
    }

    pub fn take_observer<T: Observer>(&mut self) -> Option<Box<T>> {
        let place = self.observers.iter().position(|it| (&**it as &dyn Any).is::<T>())?;
        (self.observers.remove(place) as Box<dyn Any>).downcast().ok()
    }

    /// Drops the observers of one type, which lets the threads that they hold go on.
    pub fn remove_observer<T: Observer>(&mut self) {
        self.observers.retain(|observer| !(&**observer as &dyn Any).is::<T>());
    }

    /// Has `pid`, and all that it has started, stop at system calls for a new observer.
    pub fn follow(&mut self, pid: Pid) {
        let branch = std::iter::once(pid).chain(self.table.started_by(pid));
        self.follow_threads(branch.flat_map(proc::threads));
    }

    pub fn follow_threads(&mut self, tids: impl IntoIterator<Item = Pid>) {
        for tid in tids {
            if let Some(thread) = self.halt(tid) {
                self.resume(thread);
            }
        }
    }

    /// One turn of the event loop: sleeps until a process has news, one of `others` is ready or
    /// the time is up, and takes the news in. Returns which of `others` are ready.
    pub fn turn(&mut self, others: &[PollFd], limit: Duration) -> io::Result<Vec<bool>> {
        let ready = self.sleep(others, limit)?;
        self.take_news_lingering(LINGER.min(limit));
        Ok(ready)
    }

    /// The first half of a [turn](Self::turn), for a caller that acts before the news is taken in.
    pub fn sleep(&mut self, others: &[PollFd], limit: Duration) -> io::Result<Vec<bool>> {
        let claims = self.unclaimed.values().map(|(since, _)| *since + CLAIM);
        let due = claims.chain(self.restarter.next_deadline()).min();
        let limit =
            due.map_or(limit, |due| limit.min(due.saturating_duration_since(Instant::now())));
        let own = PollFd::new(self.child_signals.as_fd(), PollFlags::POLLIN);
        let mut ready = sys::poll(&mut [others, &[own]].concat(), limit)?;
        if ready.pop() == Some(true) {
            self.child_signals.read_signal()?;
        }
        Ok(ready)
    }

    /// Takes in the news of children and tracees, and never sleeps.
    pub fn take_news(&mut self) {
        self.take_news_lingering(Duration::ZERO);
    }

    fn take_news_lingering(&mut self, linger: Duration) {
        // Bounded, so that a storm of threads cannot keep the caller from its deadlines. What is
        // left has raised SIGCHLD anew, as tracees were resumed.
        const BATCH: usize = 4096;
        let mut last_news: Option<Instant> = None;
        for _ in 0..BATCH {
            match sys::news(self.table.is_traced()) {
                News::Stopped(thread) => {
                    self.recent_stops
                        .drain(..self.recent_stops.len().saturating_sub(BUSY_STOPS - 1));
                    self.recent_stops.push_back(Instant::now());
                    self.resume(thread);
                }
                News::Ended(tid, status) => self.note_end(tid, status),
                News::JobControl(pid, signal) => {
                    // Each stop is a new one: the kernel reports no continuation that a stop has followed.
                    self.table.note_job_control(pid, None);
                    self.table.note_job_control(pid, signal);
                }
                News::Nothing if last_news.is_some_and(|at| self.hears_more_until(at + linger)) => {
                    continue;
                }
                last @ (News::Nothing | News::NoOne) => {
                    self.is_empty = matches!(last, News::NoOne);
                    break;
                }
            }
            last_news = Some(Instant::now());
        }
        self.restarter.interrupt_overdue();
        self.observers.iter_mut().for_each(|observer| observer.on_turn(&self.table));
        let overdue = self.unclaimed.iter().filter(|(_, (since, _))| since.elapsed() >= CLAIM);
        for tid in Vec::from_iter(overdue.map(|(&tid, _)| tid)) {
            self.claim(None, tid, true);
            self.release(tid);
        }
    }

    /// Stays awake for the next SIGCHLD. Asking `wait` again would search every tracee, under a lock
    /// that their forks and exits need.
    fn hears_more_until(&self, end: Instant) -> bool {
        while Instant::now() < end {
            if let Ok(Some(_)) = self.child_signals.read_signal() {
                return true;
            }
            std::thread::yield_now();
        }
        false
    }

    /// Whether the tracees stop so often that any other work of this process would hold them up.
    pub fn is_busy(&self) -> bool {
        self.recent_stops.len() == BUSY_STOPS && self.recent_stops[0].elapsed() < BUSY_TIME
    }

    /// The processes that have ended since the last call.
    pub fn take_ended(&mut self) -> Vec<Pid> {
        std::mem::take(&mut self.ended)
    }

    /// Whether the last news was that no child and no tracee is left.
    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Drops the record of a process that has ended.
    pub fn forget(&mut self, pid: Pid) {
        self.table.processes.remove(&pid);
        self.observers.iter_mut().for_each(|observer| observer.on_forget(pid));
    }

    fn note_end(&mut self, tid: Pid, status: Status) {
        self.table.threads.remove(&tid);
        self.unclaimed.remove(&tid);
        self.restarter.forget(tid);
        if !self.table.is_traced() {
            self.table.entry(tid);
        }
        // An orphan is reported twice: to its tracer, and then to its parent.
        if let Some(process) = self.table.processes.get_mut(&tid)
            && process.status.replace(status).is_none()
        {
            self.ended.push(tid);
            self.observers
                .iter_mut()
                .for_each(|observer| observer.on_end(&self.table, tid, status));
        }
    }

    /// Stops a thread, for [`Self::resume`] to let go. `None` without tracing, or if it does not stop.
    pub fn halt(&mut self, tid: Pid) -> Option<Stopped> {
        let mut thread = self.table.is_traced().then(|| ptrace::halt(tid))??;
        // A thread whose calls are followed first leaves the call that it is in. The interrupt is
        // asked for again before it goes on, so that it gets no further.
        while thread.stop() == Stop::Syscall {
            self.restarter.on_stop(&mut thread);
            thread = ptrace::halt_again(thread)?;
        }
        Some(thread)
    }

    /// Notes why a tracee has stopped, tells the observers, and lets it go on unless one holds it.
    pub fn resume(&mut self, thread: Stopped) {
        drop(self.take_in(thread));
    }

    /// Returns the thread, unless it is held.
    fn take_in(&mut self, mut thread: Stopped) -> Option<Stopped> {
        let tid = thread.tid();
        if self.observers.iter().any(|observer| observer.follows_syscalls(tid)) {
            thread.follow_syscalls();
        }
        let Some(pid) = self.table.threads.get(&tid).map(|known| known.process) else {
            if self.spared.extract_if(.., |spared| *spared == tid).count() > 0 {
                thread.detach();
            // A newborn may report before its creator. Holding it keeps the records in order.
            } else if matches!(thread.stop(), Stop::Paused | Stop::Suspended(_)) {
                self.unclaimed.insert(tid, (Instant::now(), thread));
            }
            return None;
        };
        self.restarter.on_stop(&mut thread);
        // Every newborn pauses. Its `exec` is worth a stop only if that would outdate a record.
        if self.observers.iter().any(|observer| observer.follows_exec(pid)) {
            thread.stop_at_exec(true, self.fate());
        } else if thread.stop() == Stop::Paused {
            thread.stop_at_exec(tid != pid || !self.table.lost(pid).is_empty(), self.fate());
        }
        if thread.stop() == Stop::Paused {
            self.observers.iter_mut().for_each(|observer| observer.on_pause(pid, &thread));
        }
        match thread.stop() {
            Stop::Event(libc::PTRACE_EVENT_EXEC) => {
                self.table.threads.retain(|&other, known| known.process != pid || other == pid);
                self.table.entry(pid).lost.clear();
                self.observers.iter_mut().for_each(|observer| observer.on_exec(pid, &thread));
            }
            Stop::Event(libc::PTRACE_EVENT_SECCOMP) => {
                for observer in &mut self.observers {
                    observer.on_filtered_call(pid, &mut thread);
                }
            }
            Stop::Event(event) => self.note_birth(pid, &thread, event)?,
            Stop::Suspended(signal) if tid == pid => self.table.note_job_control(pid, Some(signal)),
            Stop::Paused if tid == pid => self.table.note_job_control(pid, None),
            Stop::Suspended(_) | Stop::Paused | Stop::Signal(_) | Stop::Syscall => {}
        }
        for observer in self.observers.iter_mut().rev() {
            thread = match thread.stop() {
                Stop::Signal(_) => observer.on_signal(&self.table, pid, thread)?,
                Stop::Syscall => observer.on_syscall(thread)?,
                Stop::Event(libc::PTRACE_EVENT_SECCOMP) => {
                    observer.hold_filtered_call(&self.table, pid, thread)?
                }
                Stop::Paused | Stop::Suspended(_) | Stop::Event(_) => break,
            };
        }
        Some(thread)
    }

    fn note_birth(&mut self, pid: Pid, creator: &Stopped, event: i32) -> Option<()> {
        let new = creator.created()?;
        let may_be_thread = event == libc::PTRACE_EVENT_CLONE;
        let is_copy = event == libc::PTRACE_EVENT_FORK;
        let is_spared = self.spares_newborns && !may_be_thread;
        match is_spared {
            true => self.spared.push(new),
            false => self.claim(Some((pid, creator)), new, may_be_thread),
        }
        if !may_be_thread || self.table.threads.get(&new).is_some_and(|it| it.process == new) {
            let birth = Birth { parent: pid, creator, child: new, is_copy, is_spared };
            self.observers.iter_mut().for_each(|observer| observer.on_birth(&self.table, &birth));
        } else {
            for observer in &mut self.observers {
                observer.on_new_thread(&self.table, pid, creator, new);
            }
        }
        if is_copy && !is_spared {
            self.table.entry(new).is_copy = true;
            self.table.note_lost(pid, creator.tid(), new);
        }
        self.release(new);
        Some(())
    }

    /// Records a newborn. `creator` is a process and its thread.
    fn claim(&mut self, creator: Option<(Pid, &Stopped)>, new: Pid, may_be_thread: bool) {
        let status = may_be_thread.then(|| proc::status(new)).flatten();
        match status.map(|status| Pid::from_raw(status.tgid)).filter(|&pid| pid != new) {
            Some(pid) => {
                let stack = creator.and_then(|(_, thread)| StackSnapshot::take(thread));
                self.table.add_thread(pid, new, stack);
            }
            None => self.table.add_process(creator.map(|(pid, _)| pid), new),
        }
    }

    /// Lets a newborn go on, if it was held until it was recorded.
    fn release(&mut self, new: Pid) {
        if let Some((_, thread)) = self.unclaimed.remove(&new) {
            self.resume(thread);
        }
    }
}
