//! A subject as the runner holds it: found or installed once, with the controls of its cases.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::control::{Baseline, Control};
use super::outside_cache::CacheCheck;
use super::{ProgressListener, Required, SetupError, Slot, install};
use crate::case::Script;

use crate::model::Identity;
use crate::protocol::probe;
use crate::subject::{Interpreter, Launch, Presence, Spec, locate};

pub enum Readiness {
    Ready(Launch),
    Absent(String),
    Failed(SetupError),
}

pub struct Prepared {
    pub spec: Spec,
    /// What the subject's first control loaded.
    pub identity: OnceLock<Identity>,
    pub gpu_required: bool,
    required: bool,
    readiness: OnceLock<Readiness>,
    controls: Mutex<HashMap<Vec<u8>, Arc<Control>>>,
    cache_check: CacheCheck,
}

impl Prepared {
    pub fn new(spec: Spec, required: &Required) -> Prepared {
        let (gpu_required, required) = (required.gpu(), required.covers(&spec));
        let (identity, readiness, controls, cache_check) = Default::default();
        Prepared { spec, identity, gpu_required, required, readiness, controls, cache_check }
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

    /// Runs a control if it has not run, and checks that what it loaded is fit to be tested.
    pub(super) fn baseline<'a>(
        &self,
        control: &'a Control,
        launch: &Launch,
        slot: &mut Slot,
    ) -> Result<&'a Baseline, SetupError> {
        // Each further control would write to the user's own cache.
        self.cache_check.so_far()?;
        let baseline = control.baseline(launch, slot)?;
        let identity =
            self.identity.get_or_init(|| baseline.outcome.identity.clone().unwrap_or_default());
        self.spec.check_loaded(identity).map_err(|why| SetupError::Broken(why, None))?;
        self.cache_check.extend(launch, &control.script, baseline, slot)?;
        Ok(baseline)
    }

    pub(super) fn readiness(&self) -> &Readiness {
        self.readiness.get().expect("a subject is prepared before its cases run")
    }

    pub(super) fn control_for(&self, script: &Script) -> Arc<Control> {
        let script = script.control();
        let key = Sha256::digest(format!("{script:?}")).to_vec();
        let mut controls = self.controls.lock().unwrap_or_else(PoisonError::into_inner);
        let has_references = self.spec.builtin().is_some_and(|builtin| builtin.has_references);
        let new = || Arc::new(Control::new(script, has_references));
        controls.entry(key).or_insert_with(new).clone()
    }
}
