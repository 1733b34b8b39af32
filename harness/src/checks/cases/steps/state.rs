//! What the interpreter knows while a case runs.

use std::collections::BTreeMap;
use std::collections::VecDeque;

use super::stored;
use crate::case::Step;
use crate::checks::cases::job::{CaseJob, Measured};
use crate::model::{Identity, KernelId, Observation, StepRef};
use crate::protocol::Handle;
use crate::targets::agents::{AgentClient, AgentId, Swap, WorkerPool};

pub fn step_ref(step: &Step) -> StepRef {
    let implicit = StepRef::implicit(&step.process, &step.action.to_string());
    let kernel = step.action.kernel().map(|id| id.name.clone());
    StepRef { number: Some(step.number), verb: step.action.verb().to_owned(), kernel, ..implicit }
}

/// A named process of the case, and what it has.
#[derive(Default)]
pub struct ProcessState {
    pub agent: AgentId,
    /// What the process loaded, if it runs the old release.
    pub old_release: Option<Identity>,
    pub held: BTreeMap<KernelId, Handle>,
    pub swaps: BTreeMap<KernelId, Swap>,
    pub pool: Option<WorkerPool>,
    /// The uncollected jobs of the pool.
    pub jobs: BTreeMap<u64, KernelId>,
    pub has_second_thread: bool,
}

pub struct Interpreter<'a> {
    pub job: &'a CaseJob,
    pub client: AgentClient<'a>,
    /// Every living process of the case, except the one that is running a step.
    pub processes: BTreeMap<&'a str, ProcessState>,
    pub launcher: Option<AgentId>,
    /// The agents whose busy kernels run.
    pub holders: Vec<AgentId>,
    /// The second threads that steps have started.
    pub background_threads: Vec<nix::unistd::Pid>,
    /// The processes whose `race` steps wait for the next step of another kind.
    pub racers: Vec<Racer<'a>>,
    /// What the first `compile` of each kernel has left in the cache, where a step expects a hit.
    pub stored: BTreeMap<KernelId, stored::Stored>,
    /// What was done to the cache or to a helper, for a finding to say.
    pub circumstance: Option<String>,
    pub observation: Option<Observation>,
    pub measured: Measured,
}

/// One process of a race, and the steps that it has not finished.
pub struct Racer<'a> {
    pub agent: AgentId,
    pub steps: VecDeque<(&'a Step, &'a KernelId)>,
    pub under_way: Option<Handle>,
}
