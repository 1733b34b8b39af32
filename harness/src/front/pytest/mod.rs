//! The monitor of the pytest plugin: a process that traces the one that runs the tests, the runner.
//!
//! The plugin sends one word on a line, and gets one line of JSON back. When a test is blocked, the
//! monitor sends the runner SIGURG, whose handler fails the test, and kills what is stuck.

mod board;
mod cuda;
mod journal;
mod notes;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::libc::{SIGKILL, SIGURG};
use nix::poll::{PollFd, PollFlags};
use nix::unistd::{Pid, getpid};

use crate::model::{Finding, Observation, StepRef};
use crate::proof::clues::History;
use crate::proof::{Prover, waits_on_itself};
use crate::report::Style;
use crate::supervise::{Leftovers, NOTE_LIMIT, Ruling, Supervisor, Top, Weight, policy};
use crate::sys::proc;
use crate::trace::Tracer;
use crate::{sys, text};
use board::{Board, Test};
use journal::Journal;
use notes::{Note, NoteKind};

pub use cuda::CudaRules;

/// The longest that the monitor sleeps.
const TICK: Duration = Duration::from_millis(100);
/// How long the monitor waits for the processes that it has killed to end.
const END_LIMIT: Duration = Duration::from_secs(2);
/// The runner is killed, as nothing else helps, once it has not answered this many signals in a row,
/// or once one test has been found blocked this often. Each of a test's subtests may be blocked.
const UNANSWERED_LIMIT: usize = 8;
const ATTEMPT_LIMIT: usize = 1000;

pub struct Settings {
    pub runner: Pid,
    pub patience: Duration,
    pub style: Style,
    pub cuda: CudaRules,
}

struct Monitor {
    runner: Pid,
    style: Style,
    cuda: CudaRules,
    tracer: Tracer,
    supervisor: Supervisor,
    board: Board,
    test: Test,
    /// How often the current test was found blocked.
    attempts: usize,
    /// How often the runner was signalled since its last request.
    unanswered: usize,
    notes: Vec<Note>,
}

/// Serves the plugin until its session has ended. `board` is the memory that the two share.
pub fn serve(
    socket: UnixStream,
    board: File,
    Settings { runner, patience, style, cuda }: Settings,
) -> io::Result<()> {
    let mut requests = BufReader::new(&socket).lines();
    // Under Yama, the plugin must name the monitor as its tracer first.
    writeln!(&socket, "{}", getpid())?;
    requests.next().transpose()?;
    let mut tracer = Tracer::new()?;
    tracer.adopt(runner);
    let supervisor = Supervisor::new(&policy::PLUGIN, &mut tracer);
    tracer.observe(History::default());
    cuda.begin_watching(&mut tracer, runner);
    tracer.observe(Board { file: board.try_clone()?, runner });
    let refusal = proc::check_access(runner)
        .err()
        .map(|error| format!("{error}; {}", sys::how_to_allow_ptrace(None)))
        .or(tracer.table.untraced.clone().filter(|_| cuda.are_strict()));
    writeln!(
        &socket,
        "{}",
        serde_json::json!({ "refusal": refusal, "untraced": tracer.table.untraced })
    )?;

    let prover =
        Prover::inheriting((0..3).filter_map(|stream| proc::target(runner, stream)).collect());
    let (supervisor, board) =
        (supervisor.with_patience(patience, prover), Board { file: board, runner });
    let (test, attempts, unanswered, notes) = Default::default();
    let mut monitor = Monitor {
        runner,
        style,
        cuda,
        tracer,
        supervisor,
        board,
        test,
        attempts,
        unanswered,
        notes,
    };
    let served = monitor.answer(&socket, requests);
    cuda::end_watching(&mut monitor.tracer);
    served
}

impl Monitor {
    fn answer(
        &mut self,
        mut socket: &UnixStream,
        mut requests: impl Iterator<Item = io::Result<String>>,
    ) -> io::Result<()> {
        // Until its session begins, the plugin could not fail what a hang blocks.
        let mut has_begun = false;
        while proc::is_alive(self.runner) {
            let has_request = self.turn(PollFd::new(socket.as_fd(), PollFlags::POLLIN))?;
            if has_request {
                let Some(request) = requests.next().transpose()? else { break };
                self.unanswered = 0;
                match request.as_str() {
                    "begin" => has_begun = true,
                    "failed" => self.note_stuck(),
                    "finish" => self.note_leftovers(),
                    _ => {}
                }
                let about_cuda = self.cuda.take_notes(&mut self.tracer, self.style);
                self.notes.extend(about_cuda.into_iter().filter(|_| !self.test.is_exempt));
                self.note_gaps();
                self.board.set_has_notes(false);
                writeln!(socket, "{}", serde_json::to_string(&std::mem::take(&mut self.notes))?)?;
                match request.as_str() {
                    "finish" => return self.await_exit(socket),
                    "leave" => break,
                    _ => {}
                }
            } else if has_begun && !self.test.is_exempt {
                self.look();
            }
        }
        Ok(())
    }

    /// Returns whether the plugin has a request.
    fn turn(&mut self, socket: PollFd) -> io::Result<bool> {
        let has_request = self.tracer.sleep(&[socket], TICK)?[0];
        self.read_board();
        self.tracer.take_news();
        if let Some(finding) = self.supervisor.take_interrupt(&mut self.tracer, false) {
            self.say_now(&self.test.name, "got a signal to end", &finding);
        }
        for pid in self.tracer.take_ended() {
            if pid == self.runner {
                continue;
            }
            let top = Top::busy(self.runner, "pytest");
            if let Some(Ruling { mut finding, .. }) =
                self.supervisor.judge_child_end(&mut self.tracer, &[top], pid)
            {
                let owner = self.test_of(pid).to_owned();
                if owner != self.test.name {
                    finding.detail += &format!(", during {}", self.test.name);
                }
                self.note(NoteKind::Crashed, &owner, &finding);
            }
            self.tracer.forget(pid);
        }
        Ok(has_request)
    }

    fn read_board(&mut self) {
        let Some(test) = self.board.test() else { return };
        if test.name != self.test.name {
            self.attempts = 0;
            self.supervisor.forget_killed();
            self.tracer.table.step = Some(StepRef::implicit("pytest", &test.name));
            if let Some(history) = self.tracer.observer::<History>() {
                history.deaths.clear();
            }
        }
        self.tracer.spares_newborns = test.is_exempt;
        self.test = test;
    }

    /// The test in which a process was started.
    fn test_of(&self, pid: Pid) -> &str {
        let born_in =
            self.tracer.table.processes.get(&pid).and_then(|process| process.born_in.as_ref());
        born_in.map_or("", |step| &step.text)
    }

    fn note(&mut self, kind: NoteKind, test: &str, finding: &Finding) {
        if kind == NoteKind::Blocked || self.notes.len() < NOTE_LIMIT {
            self.notes.push(Note::new(kind, test, finding, self.style));
            self.board.set_has_notes(true);
        }
    }

    fn top(&self) -> Top<'static> {
        let (timer_thread, alarm) = (self.test.timer_thread, self.test.alarm_time());
        Top { timer_thread, alarm, ..Top::busy(self.runner, "pytest") }
    }

    fn look(&mut self) {
        let tops = [self.top()];
        match self.supervisor.judge_waits(&mut self.tracer, &tops) {
            Some(Ruling { weight: Weight::Fails, process, finding, .. }) => {
                self.unblock(process, &finding)
            }
            Some(Ruling { finding, .. }) if awaits_tests(&finding) => {}
            Some(Ruling { finding, .. }) => {
                let what = match finding.observation {
                    Some(Observation::NoProgress) => "makes no progress, and goes on",
                    _ => "seems to hang, and goes on",
                };
                self.say_now(&self.test.name, what, &finding)
            }
            None => {}
        }
    }

    /// A denial that could not have failed is no pass, so a gap fails the test under one.
    fn note_gaps(&mut self) {
        let is_denying = self.cuda.denies_init || self.cuda.denies_hazards;
        let kind = if is_denying { NoteKind::Cuda } else { NoteKind::Warning };
        for gap in self.tracer.take_gaps().into_iter().filter(|_| !self.test.is_exempt) {
            let text = format!("gap: {}\nremedy: {}", gap.detail, gap.remedy);
            self.notes.push(Note::plain(kind, &self.test.name, &text));
        }
    }

    fn note_leftovers(&mut self) {
        let tops = [self.top()];
        if let Leftovers::Judged(rulings) = self.supervisor.judge_leftovers(&mut self.tracer, &tops)
        {
            for Ruling { process, finding, .. } in rulings {
                let owner = self.test_of(process).to_owned();
                self.note(NoteKind::LeftOver, &owner, &finding);
            }
        }
    }

    /// Stays while a left-over process could still get stuck and keep pytest from its exit. The plugin
    /// ends this by closing `socket`.
    fn await_exit(&mut self, socket: &UnixStream) -> io::Result<()> {
        while proc::is_alive(self.runner)
            && !self.turn(PollFd::new(socket.as_fd(), PollFlags::POLLIN))?
        {
            let top = self.top();
            let Some(rulings) = self.supervisor.judge_exit(&mut self.tracer, &top) else { break };
            for Ruling { process, finding, .. } in rulings {
                self.say_now(self.test_of(process), "left a process behind", &finding);
            }
        }
        Ok(())
    }

    /// Writes to pytest's standard error, as the plugin can print nothing while its test waits.
    fn say_now(&self, test: &str, what: &str, finding: &Finding) {
        let Note { test, text, .. } = Note::new(NoteKind::Warning, test, finding, self.style);
        let test = if test.is_empty() { "pytest".to_owned() } else { text::printable(&test) };
        let _ = writeln!(io::stderr(), "\nforkcheck: {test} {what}\n{text}");
    }

    /// Has the test fail, and ends what blocks it.
    fn unblock(&mut self, culprit: Pid, finding: &Finding) {
        let (own, _) = self.tracer.table.born_in_this_step(self.runner);
        self.attempts += 1;
        self.unanswered += 1;
        if self.unanswered > UNANSWERED_LIMIT || self.attempts > ATTEMPT_LIMIT {
            self.say_now(
                &self.test.name,
                "cannot be interrupted, so its process is killed",
                finding,
            );
            if let Err(error) = self.save_results(finding) {
                let _ =
                    writeln!(io::stderr(), "forkcheck: cannot save the results so far: {error}");
            }
            own.iter().chain([&self.runner]).for_each(|&pid| self.tracer.signal(pid, SIGKILL));
            return;
        }
        self.note(NoteKind::Blocked, &self.test.name.clone(), finding);
        sys::signals::send_to_main_thread(self.runner, SIGURG);
        // At first the idle workers are spared: one may hold a lock that its pool needs for closing.
        let is_victim = |pid: &&Pid| self.attempts > 1 || waits_on_itself(**pid);
        let mut victims = Vec::from_iter(own.iter().filter(is_victim).chain([&culprit]).copied());
        victims.retain(|&pid| pid != self.runner);
        for &pid in &victims {
            self.tracer.signal(pid, SIGKILL);
            self.supervisor.forget_stuck(pid);
        }
        self.await_ends(&victims);
    }

    /// Does for pytest what it would have done at its end.
    fn save_results(&self, finding: &Finding) -> io::Result<()> {
        let journal = Journal::read(&self.board.journal()?);
        let _ = write!(io::stderr(), "{}", journal.failures());
        let cause = Note::new(NoteKind::Blocked, &self.test.name, finding, self.style);
        journal.write_junit(&cause.test, &cause.text)
    }

    /// The plugin gets its answer only after this, so that no SIGCHLD of these reaches a later test.
    fn await_ends(&mut self, killed: &[Pid]) {
        let began = Instant::now();
        while self.tracer.table.living().iter().any(|pid| killed.contains(pid))
            && began.elapsed() < END_LIMIT
        {
            std::thread::sleep(Duration::from_millis(1));
            self.tracer.take_news();
        }
    }

    /// After a test has failed, notes a process of it that could not wake.
    fn note_stuck(&mut self) {
        let stuck = self.supervisor.stuck_children(|pid| self.test_of(pid) == self.test.name);
        let first = stuck.into_iter().next();
        if let Some(finding) = first.filter(|_| self.attempts == 0) {
            self.note(NoteKind::Stuck, &self.test.name.clone(), &finding);
        }
    }
}

/// Whether a stall is only that of a worker of pytest-xdist that has no test to run.
fn awaits_tests(finding: &Finding) -> bool {
    let mut frames = finding.stacks.iter().flat_map(|stack| &stack.python);
    matches!(finding.observation, Some(Observation::NoProgress))
        && frames
            .find(|it| !it.is_standard())
            .is_some_and(|it| it.file.ends_with("/xdist/remote.py"))
}
