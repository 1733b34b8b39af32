//! Refuses a subject whose cache forkcheck cannot keep apart from the user's.

use crate::targets::Prepared;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use super::control::{self, Baseline};
use super::outside_cache_job::{OutsideCache, OutsideCacheJob};
use crate::case::Script;
use crate::model::Kernel;
use crate::protocol::SetupError;
use crate::runner::Slot;
use crate::subject::{CACHE_VARIABLE, Launch};
use crate::text;

/// Lists files and folders that look like a cache and are none, as `PATH` lists folders.
const EXEMPT_VARIABLE: &str = "FORKCHECK_NOT_A_CACHE";

/// The kernels that have been checked for one subject, as it may cache only some.
#[derive(Default)]
pub struct CacheCheck(Mutex<Vec<Kernel>>);

impl CacheCheck {
    /// Waits for a check that is under way, and returns the subject's refusal.
    pub fn so_far(&self, subject: &Prepared) -> Result<(), SetupError> {
        let _checked = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        subject.refusal.get().cloned().map_or(Ok(()), Err)
    }

    /// Checks the kernels that the control of `script` has compiled, unless they have been checked.
    pub fn extend(
        &self,
        subject: &Prepared,
        launch: &Launch,
        script: &Script,
        baseline: &Baseline,
        slot: &mut Slot,
    ) -> Result<(), SetupError> {
        let mut checked = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        subject.refusal.get().cloned().map_or(Ok(()), Err)?;
        let is_compiled = |kernel: &&Kernel| {
            baseline.measured.timings.iter().any(|timing| timing.id.name == kernel.name)
        };
        let compiled = script.kernels.values().filter(is_compiled);
        let kernels = Vec::from_iter(compiled.filter(|kernel| !checked.contains(kernel)).cloned());
        if kernels.is_empty() || baseline.measured.untraced.is_some() {
            return Ok(());
        }
        checked.extend(kernels.clone());
        check(launch, kernels, script.runs().next().is_some(), baseline, slot)
            .inspect_err(|error| _ = subject.refusal.set(error.clone()))
    }
}

fn check(
    launch: &Launch,
    kernels: Vec<Kernel>,
    runs: bool,
    baseline: &Baseline,
    slot: &mut Slot,
) -> Result<(), SetupError> {
    let exempt = std::env::var_os(EXEMPT_VARIABLE).unwrap_or_default();
    // Not from the seed, as a variant that an earlier run compiled would be in that cache already.
    let variant = 1000 + (RandomState::new().hash_one(()) % 98_000) as u32;
    let job = OutsideCacheJob {
        launch: launch.clone(),
        // A stop at each system call slows these processes, so a short `--timeout` does not apply.
        limits: baseline
            .measured
            .times
            .map(|usual| control::deadline(usual).max(slot.settings.timeout.unwrap_or_default())),
        kernels,
        variant,
        runs,
        exempt: std::env::split_paths(&exempt)
            .filter_map(|path| path.canonicalize().ok())
            .collect(),
    };
    let Some(OutsideCache { folder, entry }) = slot.run(&job, drop)? else { return Ok(()) };
    let why = format!(
        "the subject keeps a cache outside forkcheck's directory, in {folder}\n\
         one process wrote {entry} there and the next used it, so a child could pass without compiling\n\
         point that cache at the directory that {CACHE_VARIABLE} names: {}\n\
         if it is no cache, name it in {EXEMPT_VARIABLE}",
        way_to_redirect(folder.as_ref())
    );
    Err(SetupError::Broken(why, None))
}

fn way_to_redirect(folder: &Path) -> String {
    let holds = |root: &Path| {
        root.is_absolute() && root.canonicalize().is_ok_and(|root| folder.starts_with(root))
    };
    let is_place = |name: &str| name == "HOME" || name.contains("CACHE");
    let named = std::env::vars_os()
        .filter(|(name, value)| name.to_str().is_some_and(is_place) && holds(value.as_ref()));
    let own = "in the adapter, set the compiler's own variable or option to it; or write `{cache}` in an option of the subject";
    match named.max_by_key(|(_, value)| value.len()) {
        Some((name, _)) => format!(
            "{own}. The cache is under ${}, so setting that before the import may do",
            text::printable(&name.to_string_lossy())
        ),
        None => own.to_owned(),
    }
}
