//! What the runner asks of a keeper for one run of a case, and what it is told.

use crate::model::Gap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::conclusion::Conclusion;
use crate::cache::{FaultPlan, Operation};
use crate::case::Script;
use crate::model::{FakeGpu, Hazard, Identity, KernelId, Start};
use crate::protocol::Job;
use crate::subject::Launch;
use crate::targets::agents::Limits;

/// One run of one script.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CaseJob {
    pub launch: Launch,
    /// The old release, for a case that starts it.
    pub old_release: Option<Launch>,
    pub script: Script,
    pub start: Start,
    pub limits: Limits,
    /// What each kernel should give, as far as that is known.
    pub expected: Vec<Expected>,
    /// The control's compiles, to aim at a moment within one.
    pub timings: Vec<Timing>,
    /// That moment, as a fraction from 0 to 1.
    pub moment: f64,
    /// What the steps that aim at the cache do in this run.
    pub plans: Vec<StepPlan>,
    /// The files that a control left in the cache, which are no drafts, with their sizes.
    pub cache_entries: Vec<(String, u64)>,
    /// A control is not judged for leaks, which are a finding and no fault of the set-up.
    pub is_control: bool,
    /// False in a control whose `dump` has failed before.
    pub dumps: bool,
    /// Kernels are launched by a clean process, and not by those of the case.
    pub launches_elsewhere: bool,
    /// The busy kernel, and how many multiprocessors the device has.
    pub busy: Option<(Vec<u8>, u32)>,
    pub trace: bool,
}

/// What a control was doing when it failed, where its kernels may be right all the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SideTask {
    Dump,
    Exit,
}

/// What was measured and noticed in a run, whatever its conclusion.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    /// The side task that was under way when the run ended.
    pub side_task: Option<SideTask>,
    pub hazards: Vec<Hazard>,
    pub identity: Option<Identity>,
    /// What a control's kernels gave, and whether it could dump them.
    pub results: Vec<Expected>,
    pub saves: bool,
    /// Whether every kernel that should have been run gave a result; `None` if there was none.
    pub checked: Option<bool>,
    /// Whether binaries were compared in place of results.
    pub compared: bool,
    /// The longest step of each kind.
    pub times: Limits,
    pub timings: Vec<Timing>,
    /// What a control's first compile of each kernel did to the cache.
    pub operations: Vec<(KernelId, Vec<Operation>)>,
    /// A compile made more operations on the cache than can be recorded.
    pub lacks_operations: bool,
    /// Whether a control had a file in the cache, before its exit or after.
    pub wrote_cache: bool,
    /// Whether a control that looked for one had a lasting helper.
    pub has_helpers: bool,
    /// The files that a control left in the cache, with their sizes.
    pub cache_entries: Vec<(String, u64)>,
    /// Why there are no stacks, if that is so.
    pub untraced: Option<String>,
    pub fake_gpu: Option<FakeGpu>,
    /// Why the faked GPU may be what has failed the run.
    pub excuse: Option<Gap>,
    pub gaps: Vec<Gap>,
}

impl Job for CaseJob {
    const NAME: &str = "case";
    type Update = ();
    type Output = (Conclusion, Measured);
}

/// One compile of a control.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub id: KernelId,
    pub time: Duration,
}

/// The plan for the step with this number and kernel. That of a race is its first step's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepPlan {
    pub step: usize,
    pub id: KernelId,
    pub plan: FaultPlan,
}

/// What one kernel gives in a clean process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expected {
    pub id: KernelId,
    /// `None` from a subject that does not run it.
    pub result: Option<String>,
    /// The size and the digest of its binary, where that is worth comparing.
    pub binary: Option<(usize, String)>,
}

pub const NO_HELPER: &str = "the subject starts no process that outlives a compile";
