//! A whole exploration: its controls, then trials on every core until none is left or the budget is.

mod campaign;
mod control;
mod excerpt;
mod expected;
mod hits;
mod injections;
mod judge;
mod orders;
mod player;
mod search;
mod shrink;
pub mod steps;
mod trial;

use std::ffi::OsString;
use std::time::Duration;

use super::{Prepared, ProgressListener, Readiness, SetupError, Slot};
use crate::case::{Action, Script};
use crate::keeper::jobs::explore::Target;
use crate::model::{FaultKind, Identity, KernelId, NfsBehaviour, Record, Start};
use control::Control;

pub use trial::{MOST_RANKS, Trial};

const KERNEL: &str = "sub";

#[derive(Clone, Copy)]
pub enum Explored<'a> {
    Subject(&'a Prepared),
    Command(&'a [OsString]),
}

pub struct Aim {
    pub faults: Vec<FaultKind>,
    pub nfs: Vec<NfsBehaviour>,
    pub ranks: usize,
    pub budget: Duration,
    pub replay: Option<Trial>,
    pub jobs: usize,
    pub shard: (usize, usize),
    /// What reports call the subject or the command, and the end of the names of their cases.
    pub label: String,
    pub case_suffix: &'static str,
    /// The words of a replay's command that follow its id.
    pub replay_words: String,
}

pub struct Exploration {
    /// One for each kind of fault.
    pub records: Vec<Record>,
    pub identity: Option<Identity>,
    /// Why the exploration ended early, if it did.
    pub error: Option<SetupError>,
}

impl Aim {
    pub fn blank_record(&self, kind: FaultKind) -> Record {
        Record::new(&self.label, &format!("explore-{kind}{}", self.case_suffix), Some(Start::Spawn))
    }
}

pub fn explore(
    explored: Explored,
    aim: &Aim,
    slot: &mut Slot,
    progress: &dyn ProgressListener,
) -> Result<Exploration, SetupError> {
    let target = match explored {
        Explored::Command(words) => Target::Command(words.to_vec()),
        Explored::Subject(subject) => match subject.prepare(slot, progress) {
            Readiness::Ready(launch) => Target::Subject(
                launch.clone(),
                Box::new(slot.settings.kernels(&[KERNEL]).remove(0)),
            ),
            Readiness::Absent(why) => return Err(SetupError::Broken(why.clone(), None)),
            Readiness::Failed(error) => return Err(error.clone()),
        },
    };
    // A replay is always made in fresh processes.
    let (timeout, may_fork) = (slot.settings.timeout, aim.replay.is_none());
    let control = Control::learn(&target, aim.ranks, aim.jobs, timeout, may_fork)?;
    if let (Explored::Subject(subject), Target::Subject(launch, kernel)) = (explored, &target) {
        let identity = control.identity.clone().unwrap_or_default();
        subject.spec.check_loaded(&identity).map_err(|why| SetupError::Broken(why, None))?;
        // A second cache outside the folder could answer for the ranks. Any case's control looks for one.
        if control.written_elsewhere.iter().any(|folder| !folder.contains("/forkcheck-")) {
            let id = KernelId { name: kernel.name.clone(), variant: 0, tier: None };
            let script = Script::on(
                std::slice::from_ref(kernel),
                [Action::Compile(id.clone()), Action::Run(id)],
            );
            subject.baseline(&subject.control_for(&script), launch, slot)?;
        }
    }
    Ok(search::search(&target, control, aim, progress))
}
