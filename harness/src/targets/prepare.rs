//! A subject as the runner holds it: found or installed once.

use std::sync::OnceLock;
use std::time::Duration;

use super::install;
use super::require::Required;
use crate::model::Identity;
use crate::protocol::{SetupError, probe};
use crate::runner::{ProgressListener, Slot};
use crate::subject::locate;
use crate::subject::{Interpreter, Launch, Presence, Spec};

pub enum Readiness {
    Ready(Launch),
    Absent(String),
    Failed(SetupError),
}

pub struct Prepared {
    pub spec: Spec,
    /// What the subject's first control loaded.
    pub identity: OnceLock<Identity>,
    /// Why no more controls may run, once one has shown that the subject must not be tested.
    pub refusal: OnceLock<SetupError>,
    pub gpu_required: bool,
    required: bool,
    readiness: OnceLock<Readiness>,
}

impl Prepared {
    pub fn new(spec: Spec, required: &Required) -> Prepared {
        let (gpu_required, required) = (required.gpu(), required.covers(&spec));
        let (identity, refusal, readiness) = Default::default();
        Prepared { spec, identity, refusal, gpu_required, required, readiness }
    }

    /// Whether the subject's tests should run, as far as that shows at once and with no network.
    pub fn is_wanted(&self) -> bool {
        self.required
            || self.ask_python(None).is_err()
            || matches!(locate(&self.spec), Presence::Found(_))
    }

    /// An interpreter that never answers is a broken set-up, and not an absent subject.
    fn ask_python(&self, timeout: Option<Duration>) -> Result<(), SetupError> {
        let (Some(python), limit) = (&self.spec.python, timeout.unwrap_or(probe::DEFAULT_LIMIT))
        else {
            return Ok(());
        };
        Interpreter::find_within(Some(python), limit).map(drop)
    }

    /// Finds the subject, and installs it if it names a release that is not here yet.
    pub fn prepare(&self, slot: &mut Slot, progress: &dyn ProgressListener) -> &Readiness {
        self.readiness.get_or_init(|| {
            if let Err(error) = self.ask_python(slot.settings.timeout) {
                return Readiness::Failed(error);
            }
            if let Presence::NotInstalled(release) = locate(&self.spec)
                && let Err(setup_error) = install::install(&release, slot, progress)
            {
                return Readiness::Failed(setup_error);
            }
            let broken = |why| Readiness::Failed(SetupError::Broken(why, None));
            match locate(&self.spec) {
                _ if crate::sys::interrupt::is_raised() => {
                    Readiness::Failed(SetupError::Interrupted)
                }
                Presence::Found(launch) => Readiness::Ready(launch),
                Presence::Absent(why) if self.required => broken(format!("required, but {why}")),
                Presence::Absent(why) => Readiness::Absent(why),
                Presence::NotInstalled(release) => {
                    broken(format!("{} has no working Python", release.folder.display()))
                }
            }
        })
    }

    /// Like [`Self::prepare`], for a check that has nothing to do without the subject.
    pub fn launch(
        &self,
        slot: &mut Slot,
        progress: &dyn ProgressListener,
    ) -> Result<&Launch, SetupError> {
        match self.prepare(slot, progress) {
            Readiness::Ready(launch) => Ok(launch),
            Readiness::Absent(why) => Err(SetupError::Broken(why.clone(), None)),
            Readiness::Failed(error) => Err(error.clone()),
        }
    }

    /// The subject, if it has been prepared and was found.
    pub fn found(&self) -> Option<&Launch> {
        match self.readiness.get()? {
            Readiness::Ready(launch) => Some(launch),
            Readiness::Absent(_) | Readiness::Failed(_) => None,
        }
    }

    pub fn readiness(&self) -> &Readiness {
        self.readiness.get().expect("a subject is prepared before its cases run")
    }
}
