//! Lock sites: the kinds of lock, and the names that a site keeps from run to run.

use crate::checks::sweep::Means;
use crate::model::Gap;
use crate::targets::Target;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::options::Sweep;
use crate::model::{Finding, Frame, Identity, KernelId, LockKind, PythonFrame, Stack};
use crate::text::operand;

/// How far a site got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SiteProgress {
    /// The site was reached only while another site was being tried.
    Missed,
    /// The site's thread held the GIL each time, so no other thread could have forked.
    UnderGil,
    /// The site stands for the locks past the limit on those of one caller.
    Excess,
    /// The site is a one-time initialiser past the first few.
    Deferred,
    /// The fork took so long that the thread was let go, but it was not seen to wait for the lock.
    Unsure,
    /// The thread reached the site inside a lock that a fork was waiting for.
    Shielded,
    /// The child failed in the whole sweep, and a replay could not try the site.
    Unconfirmed,
    /// The command made no fork while the lock was held, and was not seen to wait for it.
    Unforked,
    /// One run of the command listed the site, and no thread came to it in the runs that aimed at it.
    Unreached,
    /// The budget had run out before the site's turn.
    OutOfTime,
    /// A brief sweep had ended on a finding before the site's turn.
    AfterFinding,
    Tried,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub id: String,
    pub kind: LockKind,
    /// The lock, where it is a static variable.
    pub variable: Option<Frame>,
    /// The module whose import it guards.
    pub module: Option<String>,
    /// The code that takes it: one of these is empty.
    pub caller: Option<Frame>,
    pub python: Vec<PythonFrame>,
    pub progress: SiteProgress,
    /// False while each attempt to take the lock here has failed.
    pub is_reached: bool,
    /// The address of a native lock, in the process that was swept.
    pub address: Option<u64>,
    /// The lock's name in every run, which is the id of the first site that took it.
    pub lock: Option<String>,
    /// The names of the Python locks that the thread held already, the outermost first.
    pub outer_locks: Vec<String>,
    pub holder: Option<Stack>,
    /// The fork waited until the lock was released.
    pub guarded: bool,
    /// An at-fork handler waited for the lock and freed it again, so the child was given it held.
    pub is_drained: bool,
    /// The child failed in the whole sweep, and not when the site was tried alone.
    pub failed_beside_others: bool,
    pub finding: Option<Finding>,
    /// What the child's kernel gave, until that is checked against a control.
    pub result: Option<(KernelId, String)>,
    pub is_checked: bool,
}

/// What `forkcheck_locks.py` tells the tracer.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PythonLockNews {
    Taken(PythonLockEvent),
    Released,
    /// The at-fork handlers have waited for the parked thread's lock, and freed it again.
    Drained,
}

/// A Python lock that was taken.
#[derive(Deserialize)]
pub struct PythonLockEvent {
    kind: LockKind,
    key: Vec<String>,
    module: Option<String>,
    frames: Vec<PythonFrame>,
    /// The addresses of the locks that the thread holds, of which this one is the last.
    pub held: Vec<u64>,
}

impl Site {
    fn new(kind: LockKind, key: &str) -> Site {
        Site {
            id: format!("{:x}", Sha256::digest(format!("{} {key}", kind.name_in_ids())))[..10]
                .to_owned(),
            kind,
            variable: None,
            module: None,
            caller: None,
            python: Vec::new(),
            progress: SiteProgress::Missed,
            is_reached: false,
            address: None,
            lock: None,
            outer_locks: Vec::new(),
            holder: None,
            guarded: false,
            is_drained: false,
            failed_beside_others: false,
            finding: None,
            result: None,
            is_checked: false,
        }
    }

    /// Whether a fork could have been made at the site, and none was judged.
    pub fn is_untried(&self) -> bool {
        use SiteProgress::*;
        matches!(
            self.progress,
            Missed | Excess | OutOfTime | AfterFinding | Unsure | Unconfirmed | Unreached
        )
    }

    /// `ordinal` tells apart the shared locks on the heap that one caller takes.
    pub fn native(
        kind: LockKind,
        caller: Option<Frame>,
        variable: Option<Frame>,
        ordinal: Option<usize>,
    ) -> Site {
        // Code that no file holds is at another address in each run.
        let place =
            |frame: &Frame| Some(format!("{}+{:x} ", frame.library.as_ref()?, frame.address));
        let key = String::from_iter(caller.iter().chain(&variable).filter_map(place));
        Site { variable, caller, ..Site::new(kind, &format!("{key}{ordinal:?}")) }
    }

    pub fn python(PythonLockEvent { kind, key, module, frames, .. }: PythonLockEvent) -> Site {
        let site = Site::new(kind, &format!("{key:?} {module:?}"));
        Site { module, python: frames, ..site }
    }
}

/// What is swept.
#[derive(Clone, Copy, PartialEq)]
pub enum SweepScope {
    WarmCompiles,
    FirstCompiles,
    Command,
}

/// What a whole sweep found.
pub struct SweepReport {
    pub subject: String,
    pub identity: Identity,
    pub scope: SweepScope,
    /// What repeats the whole sweep, but for the words of a swept command.
    pub command: String,
    /// The words that name the target, after any option.
    pub target_words: String,
    /// What repeats any one site, where `--site` cannot.
    pub replay: Option<String>,
    pub sites: Vec<Site>,
    /// A fault that no site is to blame for.
    pub unaimed: Option<Finding>,
    /// How many of a command's forks could not be held.
    pub unaimed_forks: usize,
    /// How many of a command's threads slept for as long as its fork was held.
    pub sleeping_threads: usize,
    /// What else the runs have missed.
    pub gaps: Vec<Gap>,
    pub has_fake_gpu: bool,
    pub began: Instant,
    pub time: Duration,
    /// How long a clean run takes.
    pub usual_time: Option<Duration>,
    /// When each site was judged, by its id.
    pub judged: HashMap<String, Duration>,
}

impl SweepReport {
    pub fn new(target: &Target, sweep: &Sweep, means: &Means) -> SweepReport {
        let (subject, flags) = (target.label(), target.flags() + &means.settings.flags());
        let (scope, words) = match target {
            Target::Command(_) => (SweepScope::Command, flags),
            Target::Subject(_) if sweep.cold => {
                (SweepScope::FirstCompiles, format!(" -s {} --cold{flags}", operand(&subject)))
            }
            Target::Subject(_) => {
                (SweepScope::WarmCompiles, format!(" -s {}{flags}", operand(&subject)))
            }
        };
        let command = target.invocation("sweep") + &words;
        SweepReport {
            subject,
            scope,
            command,
            target_words: target.words(),
            replay: means.replay.clone(),
            has_fake_gpu: target.fake_gpu().is_some(),
            ..SweepReport::empty()
        }
    }

    /// For a replay whose sites are read, and never told.
    pub fn empty() -> SweepReport {
        let (subject, command, identity, sites, unaimed, gaps, time, judged) = Default::default();
        let (scope, has_fake_gpu, began) = (SweepScope::WarmCompiles, false, Instant::now());
        SweepReport {
            subject,
            identity,
            scope,
            command,
            target_words: String::new(),
            replay: None,
            sites,
            unaimed,
            unaimed_forks: 0,
            sleeping_threads: 0,
            gaps,
            has_fake_gpu,
            began,
            time,
            usual_time: None,
            judged,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users store ids in replay commands, so no release may change them.
    #[test]
    fn ids_are_those_of_the_first_release() {
        let frame = |address| Frame { function: None, library: Some("liba.so".into()), address };
        let kinds = "mutex read-lock write-lock spin-lock semaphore once static-guard \
                     python-lock python-rlock import-lock module-lock";
        let ids = kinds.split(' ').map(|name| {
            let kind = || serde_json::from_value(name.into()).unwrap();
            let (key, module) = (vec!["a.py:7".to_owned(), "0".to_owned()], Some("b".to_owned()));
            let sites = [
                Site::native(kind(), Some(frame(0x1a)), Some(frame(0x2b)), None),
                Site::native(kind(), Some(frame(0x1a)), None, Some(3)),
                Site::python(PythonLockEvent {
                    kind: kind(),
                    key,
                    module,
                    frames: Vec::new(),
                    held: Vec::new(),
                }),
            ];
            format!("{name} {}\n", sites.map(|site| site.id).join(" "))
        });
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!("site-ids", String::from_iter(ids));
        });
    }
}
