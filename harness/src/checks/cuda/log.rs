//! What a [`CudaWatch`](super::CudaWatch) has seen, and the hazards and findings that it makes.

use std::cell::Cell;
use std::rc::Rc;

use nix::unistd::Pid;

use super::doubts::Doubts;
use crate::model::{Clue, ClueKind, CudaInit, FakeGpu, Finding, Hazard, Stack, StepRef, Verdict};

/// The most entries of each list. The processes of a large job repeat the same few places.
const LIMIT: usize = 64;

/// A fork of a process that has initialised CUDA, or that is such a fork itself.
pub struct Fork {
    pub init: Rc<CudaInit>,
    pub parent: Pid,
    pub parent_name: String,
    pub step: Option<StepRef>,
    pub stack: Option<Stack>,
    /// The child has become another program or is about to, which starts with a clean driver.
    pub is_for_exec: Cell<bool>,
}

/// A child's first attempt to use CUDA, which cannot work.
pub struct Use {
    pub pid: Pid,
    pub name: String,
    pub fork: Rc<Fork>,
    pub stack: Stack,
    /// What the child did, as a sentence.
    pub attempt: String,
}

#[derive(Default)]
pub struct Log {
    pub inits: Vec<Rc<CudaInit>>,
    pub forks: Vec<Rc<Fork>>,
    pub uses: Vec<Use>,
    pub stand_in: FakeGpu,
    pub doubts: Doubts,
    /// Some process has asked for a device.
    pub was_asked: bool,
}

fn is_same_place(one: Option<&Stack>, other: Option<&Stack>) -> bool {
    one.map(Stack::place) == other.map(Stack::place)
}

impl Log {
    pub(super) fn add_init(&mut self, init: Rc<CudaInit>) {
        let is_known = self.inits.iter().any(|old| old.stack.place() == init.stack.place());
        if !is_known && self.inits.len() < LIMIT {
            self.inits.push(init);
        }
    }

    pub(super) fn add_fork(&mut self, fork: Rc<Fork>) {
        self.forks.retain(|old| !old.is_for_exec.get());
        // Only the log holds the fork of a child that has ended, and that one can no longer `exec`.
        let is_known = self.forks.iter().any(|old| {
            Rc::strong_count(old) == 1
                && old.init.stack.place() == fork.init.stack.place()
                && is_same_place(old.stack.as_ref(), fork.stack.as_ref())
        });
        if !is_known && self.forks.len() < LIMIT {
            self.forks.push(fork);
        }
    }

    pub(super) fn add_use(&mut self, new: Use) {
        // A pool's workers all fail at one place.
        let is_known = self.uses.iter().any(|old| old.stack.place() == new.stack.place());
        if !is_known && self.uses.len() < LIMIT {
            self.uses.push(new);
        }
    }

    /// Whether the child of some fork is alive, and may yet `exec`.
    pub fn has_open_fork(&self) -> bool {
        let is_used = |fork| self.uses.iter().any(|used| Rc::ptr_eq(&used.fork, fork));
        let mut forks = self.forks.iter();
        forks.any(|fork| Rc::strong_count(fork) > 1 && !fork.is_for_exec.get() && !is_used(fork))
    }

    /// Takes the distinct hazards so far. `name_of` may give a process a better name than its command.
    pub fn take_hazards(&mut self, name_of: impl Fn(Pid) -> Option<String>) -> Vec<Hazard> {
        let mut hazards: Vec<Hazard> = Vec::new();
        for fork in self.forks.drain(..).filter(|fork| !fork.is_for_exec.get()) {
            let hazard = fork.hazard(name_of(fork.parent));
            if hazards.iter().all(|old| old.signature() != hazard.signature()) {
                hazards.push(hazard);
            }
        }
        hazards
    }
}

impl Fork {
    pub fn hazard(&self, name: Option<String>) -> Hazard {
        Hazard::GpuDriver {
            process: name.unwrap_or_else(|| self.parent_name.clone()),
            device: if self.init.is_fake { "fake" } else { "/dev/nvidiactl" }.to_owned(),
            initialised_in: self.init.step.clone(),
            initialised_at: Some(Box::new(self.init.stack.clone())),
            forked_in: self.step.clone(),
            forked_at: self.stack.clone().map(Box::new),
        }
    }
}

impl Use {
    pub fn finding(&self) -> Finding {
        let detail = "CUDA cannot be used in a fork of a process that has initialised it";
        let mut finding = Finding::new(Verdict::Error, &self.name, detail.to_owned());
        self.explain(&mut finding);
        finding
    }

    /// Adds this use to the finding that it led to.
    pub fn explain(&self, finding: &mut Finding) {
        finding.clues.push(Clue { kind: ClueKind::CudaAfterFork, detail: self.attempt.clone() });
        if finding.stacks.is_empty() {
            finding.stacks.push(self.stack.clone());
        }
    }
}
