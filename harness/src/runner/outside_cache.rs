//! Refuses a subject whose cache forkcheck cannot keep apart from the user's.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use super::control::{self, Baseline};
use super::{SetupError, Slot};
use crate::case::Script;
use crate::keeper::jobs::outside_cache::{OutsideCache, OutsideCacheJob};
use crate::model::KernelId;
use crate::subject::{CACHE_VARIABLE, Launch};
use crate::text;

/// `id` is a kernel that the control of `script` has compiled.
pub fn check(
    launch: &Launch,
    script: &Script,
    id: &KernelId,
    baseline: &Baseline,
    slot: &mut Slot,
) -> Result<(), SetupError> {
    // Not from the seed, as a variant that an earlier run compiled would be in that cache already.
    let variant = 1000 + (RandomState::new().hash_one(()) % 98_000) as u32;
    let job = OutsideCacheJob {
        launch: launch.clone(),
        // A stop at each system call slows these processes, so a short `--timeout` does not apply.
        limits: baseline
            .outcome
            .times
            .map(|usual| control::deadline(usual).max(slot.settings.timeout.unwrap_or_default())),
        kernel: script.kernel(&KernelId { variant, tier: None, name: id.name.clone() }),
        runs: script.runs().next().is_some(),
    };
    let Some(OutsideCache { folder, entry }) = slot.run(&job, drop)? else { return Ok(()) };
    let why = format!(
        "the subject keeps a cache outside forkcheck's directory, in {folder}\n\
         one process wrote {entry} there and the next used it, so a child could pass without compiling\n\
         point that cache at the directory that {CACHE_VARIABLE} names: {}",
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
