//! Puts what was seen of CUDA down to the tests.

use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::notes::{Note, NoteKind};
use crate::checks::cuda::{CudaWatch, LoadNotice};
use crate::model::{CudaInit, Finding, Hazard, Record, Stack, ThreadState};
use crate::report::{Style, cuda};
use crate::trace::Tracer;

/// What the plugin was asked to do about CUDA.
#[derive(Clone, Copy)]
pub struct CudaRules {
    pub has_fake_gpu: bool,
    pub denies_init: bool,
    pub denies_hazards: bool,
    /// The plugin found CUDA initialised when it was loaded.
    pub was_initialised: bool,
}

impl CudaRules {
    /// Whether it would be a false pass to see nothing.
    pub fn are_strict(self) -> bool {
        self.has_fake_gpu || self.denies_init || self.denies_hazards
    }

    /// Only where there may be a driver, as watching for it puts a breakpoint into every process.
    pub fn begin_watching(self, tracer: &mut Tracer, runner: Pid) {
        if !(self.are_strict() || self.was_initialised || crate::gpu::may_have_driver()) {
            return;
        }
        let Some(mut thread) = tracer.halt(runner) else { return };
        let earlier = self.was_initialised.then(|| CudaInit {
            process: "pytest".to_owned(),
            step: None,
            stack: Stack {
                pid: runner.as_raw(),
                tid: runner.as_raw(),
                thread: String::new(),
                state: ThreadState::Running,
                native: Vec::new(),
                python: Vec::new(),
                holds_gil: false,
            },
            is_fake: false,
        });
        let mut watch = CudaWatch::new(LoadNotice::Breakpoint);
        watch.adopt(&mut thread, earlier);
        tracer.observe(watch);
        tracer.resume(thread);
    }

    /// The notes of what has happened since the last call.
    pub fn take_notes(self, tracer: &mut Tracer, style: Style) -> Vec<Note> {
        await_execs(tracer);
        let test = tracer.table.step.as_ref().map(|step| step.text.clone()).unwrap_or_default();
        let Some(log) = CudaWatch::log_of(tracer) else { return Vec::new() };
        let failing = |finding: &Finding, hazards: Vec<Hazard>| {
            let record = Record { hazards, ..Record::of(finding) };
            Note::of_record(NoteKind::Cuda, &test, record, style)
        };
        let mut notes = Vec::new();
        for init in log.inits.drain(..).filter(|_| self.denies_init) {
            notes.push(failing(&init.denied(), Vec::new()));
        }
        let mut hazards = log.take_hazards(|_| None);
        for used in log.uses.drain(..) {
            let told = used.fork.hazard(None);
            hazards.retain(|hazard| hazard.signature() != told.signature());
            notes.push(failing(&used.finding(), vec![told]));
        }
        let kind = if self.denies_hazards { NoteKind::Cuda } else { NoteKind::Hazard };
        for hazard in hazards {
            let line = style.harmless_hazard(&hazard).filter(|_| !self.denies_hazards);
            let text = line.unwrap_or_else(|| style.hazard_lines(&hazard).join("\n"));
            let text = format!("hazard: {text}");
            notes.push(Note::plain(kind, &test, &text));
        }
        if self.has_fake_gpu {
            let doubts = std::mem::take(&mut log.doubts);
            let kind =
                if doubts.gap(false).is_some() { NoteKind::Refused } else { NoteKind::MadeUp };
            notes.extend(doubts.gap(true).map(|gap| Note::plain(kind, &test, &gap.detail)));
            let caveats = cuda::caveats(&log.stand_in).into_iter();
            notes.extend(caveats.map(|text| Note::plain(NoteKind::FakeGpu, &test, &text)));
            (log.stand_in.real_driver, log.stand_in.was_hidden) = (None, false);
        }
        notes
    }
}

/// Gives the children of the latest forks a moment to `exec`, after which they are no hazard.
fn await_execs(tracer: &mut Tracer) {
    const MOMENT: Duration = Duration::from_millis(250);
    let began = Instant::now();
    while began.elapsed() < MOMENT
        && CudaWatch::log_of(tracer).is_some_and(|log| log.has_open_fork())
    {
        let _ = tracer.turn(&[], Duration::from_millis(10));
    }
}

/// Takes the breakpoints out of the processes that outlive the monitor.
pub fn end_watching(tracer: &mut Tracer) {
    if let Some(watch) = tracer.observer::<CudaWatch>() {
        watch.withdraw();
        // A thread may have hit one just before.
        std::thread::sleep(Duration::from_millis(2));
        tracer.take_news();
    }
}
