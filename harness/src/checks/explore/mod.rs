//! A whole exploration: its controls, then trials on every core until none is left or the budget is.

mod campaign;
mod control;
mod excerpt;
mod expected;
mod hits;
mod injections;
pub mod job;
mod judge;
pub mod options;
mod orders;
mod player;
pub mod search;
mod shrink;
mod trial;

use std::ffi::OsString;

use crate::case::{Action, Script};
use crate::checks::cases::Controlled;
use crate::keeper::JobKind;
use crate::model::KernelId;
use crate::protocol::SetupError;
use crate::runner::{ProgressListener, Slot};
use crate::targets::Readiness;
use control::Control;
use job::Target;
use options::Aim;
use search::Exploration;

pub use trial::{MOST_RANKS, Trial};

const KERNEL: &str = "sub";

#[derive(Clone, Copy)]
pub enum Explored<'a> {
    Subject(&'a Controlled),
    Command(&'a [OsString]),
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

pub const JOBS: &[JobKind] = &[JobKind::of::<job::ExploreJob>()];
