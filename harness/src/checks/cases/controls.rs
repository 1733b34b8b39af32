//! A subject with the controls that have been run on it, which its cases share.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

use sha2::{Digest, Sha256};

use super::control::{Baseline, Control};
use super::outside_cache::CacheCheck;
use crate::case::Script;
use crate::protocol::SetupError;
use crate::runner::Slot;
use crate::subject::Launch;
use crate::subject::Spec;
use crate::targets::Prepared;
use crate::targets::Required;

pub struct Controlled {
    pub subject: Arc<Prepared>,
    /// By a digest of each one's script.
    controls: Mutex<HashMap<Vec<u8>, Arc<Control>>>,
    cache_check: CacheCheck,
}

impl Deref for Controlled {
    type Target = Prepared;

    fn deref(&self) -> &Prepared {
        &self.subject
    }
}

impl Controlled {
    pub fn new(spec: Spec, required: &Required) -> Controlled {
        Controlled::of(Arc::new(Prepared::new(spec, required)))
    }

    pub fn of(subject: Arc<Prepared>) -> Controlled {
        Controlled { subject, controls: Mutex::default(), cache_check: CacheCheck::default() }
    }

    /// Runs a control if it has not run, and checks that what it loaded is fit to be tested.
    pub fn baseline<'a>(
        &self,
        control: &'a Control,
        launch: &Launch,
        slot: &mut Slot,
    ) -> Result<&'a Baseline, SetupError> {
        // Each further control would write to the user's own cache.
        self.cache_check.so_far(self)?;
        let baseline = control.baseline(launch, slot)?;
        let identity =
            self.identity.get_or_init(|| baseline.measured.identity.clone().unwrap_or_default());
        self.spec.check_loaded(identity).map_err(|why| SetupError::Broken(why, None))?;
        self.cache_check.extend(self, launch, &control.script, baseline, slot)?;
        Ok(baseline)
    }

    pub fn control_for(&self, script: &Script) -> Arc<Control> {
        let script = script.control();
        let key = Sha256::digest(format!("{script:?}")).to_vec();
        let mut controls = self.controls.lock().unwrap_or_else(PoisonError::into_inner);
        let has_references = self.spec.builtin().is_some_and(|builtin| builtin.has_references);
        let new = || Arc::new(Control::new(script, has_references));
        controls.entry(key).or_insert_with(new).clone()
    }
}
